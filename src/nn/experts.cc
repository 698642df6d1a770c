#include "nn/experts.h"

#include "nn/activation.h"
#include "nn/linear.h"

namespace doppio::nn {

Term experts(const Scope& layer, const Mixture& mixture, const Term& x, const Term& routed, Value* addend) {
  mixture.routing.check();
  const int64_t count = mixture.routing.count;
  const int64_t width = x->dim(1).value();
  const int64_t hidden = mixture.hidden_width;
  const NamedActivation& activation = find_activation(mixture.activation);
  Experts op = {mixture.routing, {}, activation.activation, activation.is_squared};
  Values inputs = {x, linear(layer / "ffn_gate_inp", routed, count), (layer / "exp_probs_b").bias(count),
                   addend};

  const auto add_role = [&](const char* name, const Shape& shape, int64_t begin, int64_t end) {
    const std::vector<EncodedTensor> matrices = layer.weights().stack((layer / name).path(), count, shape);
    op.encodings.push_back(matrices[0].encoding);
    for (const EncodedTensor& matrix : matrices) inputs.push_back(x.constant(matrix.bytes.rows(begin, end)));
  };
  if ((layer / "ffn_gate_up_exps").has()) {
    add_role("ffn_gate_up_exps", {2 * hidden, width}, 0, hidden);
    add_role("ffn_gate_up_exps", {2 * hidden, width}, hidden, 2 * hidden);
  } else {
    const Scope gates = layer / "ffn_gate_exps";
    if (gates.has() || (gates / 0).has()) add_role("ffn_gate_exps", {hidden, width}, 0, hidden);
    add_role("ffn_up_exps", {hidden, width}, 0, hidden);
  }
  add_role("ffn_down_exps", {width, hidden}, 0, width);
  return x.with((layer / "experts").enter().op("doppio.Experts", std::move(inputs), op.write()));
}

}  // namespace doppio::nn
