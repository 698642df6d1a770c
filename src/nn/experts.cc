#include "nn/experts.h"

#include "nn/linear.h"

namespace doppio::nn {

Term experts(const Scope& layer, const Mixture& mixture, const Term& x, const Term& routed, Value* addend) {
  mixture.routing.check();
  const int64_t count = mixture.routing.count;
  const int64_t width = x->dim(1).value();
  const int64_t hidden = mixture.hidden_width;
  Experts op = {mixture.routing, {}, mixture.activation, mixture.is_squared, mixture.limit};
  Values inputs = {x, linear(layer / "ffn_gate_inp", routed, count), (layer / "exp_probs_b").bias(count),
                   addend};
  inputs.resize(Experts::kFirstMatrix);

  std::vector<float> scales;
  const auto add_role = [&](const char* name, const Shape& shape, int64_t begin, int64_t end) {
    const Scope module = layer / name;
    const std::vector<EncodedTensor> matrices = layer.weights().stack(module.path(), count, shape);
    if (module.has("bias") && end - begin == shape[0])
      inputs[Experts::kFirstBias + op.encodings.size()] = module.parameter("bias", {count, shape[0]});
    op.encodings.push_back(matrices[0].encoding);
    for (const EncodedTensor& matrix : matrices) {
      inputs.push_back(x.constant(matrix.bytes.rows(begin, end)));
      scales.push_back(matrix.scale);
    }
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
  if (std::ranges::count(scales, 1.0F) != std::ssize(scales))
    inputs[Experts::kScales] = x.constant(Tensor::from(scales, {std::ssize(op.encodings), count}));
  return x.with((layer / "experts").enter().op("doppio.Experts", std::move(inputs), op.write()));
}

}  // namespace doppio::nn
