// RNN, GRU and LSTM. One matrix product projects the inputs of every step, and what is left is:
//
// doppio.Recurrence(projected [steps,batch,directions x gates x hidden], R, B?, lengths?, h?, c?, P?) -> (Y,
// h, c)
//   The loop over steps, with the ONNX operator's inputs, outputs and attributes; "gates" is 1, 3 or 4.
//   "row_scales" is a hint: each row of R, or of a direction's R, was dequantised with that scale.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

void infer_recurrence(Inference& node) {
  const Attributes& attributes = node.attributes();
  const int64_t gates = attributes.integer("gates");
  if (gates != 1 && gates != 3 && gates != 4) reject("no cell has {} gates", gates);
  const Dim directions = attributes.choice("direction", {"forward", "reverse", "bidirectional"}) == 2 ? 2 : 1;
  const Dims& projected = node.shape(0, 3);
  const Dim hidden = node.shape(1, 3)[2];
  if (attributes.has("hidden_size"))
    unify(hidden, attributes.integer("hidden_size"), "R's last size and hidden_size");

  const Dims state = {directions, projected[1], hidden};
  const Dims wanted[] = {{projected[0], projected[1], directions * hidden * gates},
                         {directions, hidden * gates, hidden},
                         {directions, hidden * gates * 2},
                         {projected[1]},
                         state,
                         state,
                         {directions, hidden * 3}};
  for (size_t index = 0; index < std::size(wanted); ++index) expect_shape(node, index, wanted[index]);
  node.set_shape(join({projected[0]}, state));
  node.set_shape(state, 1);
  node.set_shape(state, 2);
}

template <int kGates>
Values expand_recurrent(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const bool is_batch_first = node.attributes.flag("layout");
  const auto steps_first = [&](const Term& x) {
    return is_batch_first && x != nullptr ? x.transpose({1, 0, 2}) : x;
  };
  const Term weight = in[1].op("Flatten", {}, {{"axis", 2}}).transpose({1, 0});
  Attributes attributes = node.attributes;
  attributes.set({"gates", kGates});
  const Values inputs = {steps_first(in[0]).op("MatMul", {weight}),
                         in[2],
                         in[3],
                         in[4],
                         steps_first(in[5]),
                         steps_first(in[6]),
                         in[7]};
  Values outputs = builder.op("doppio.Recurrence", inputs, attributes, node.outputs.size());
  for (size_t index = 0; is_batch_first && index < outputs.size(); ++index) {
    outputs[index] = builder.transpose(outputs[index], index == 0 ? Integers{2, 0, 1, 3} : Integers{1, 0, 2});
  }
  return outputs;
}

// The same as the expansion below. Folding leaves a weight alone if it would grow fourfold, and it would then
// be converted on each run.
Tensor dequantize_gates(const Tensor& codes, const Tensor& scale, const Tensor& zero_point) {
  const int64_t directions = codes.shape()[0];
  const int64_t inputs = codes.shape()[1];
  const int64_t gates = codes.shape()[2];
  if ((scale.size() != directions && scale.size() != directions * gates) || zero_point.size() != scale.size())
    reject("there must be a scale and a zero point for each direction, or for each of its columns");
  const std::vector<float> stored = codes.to_floats();
  const std::vector<float> scales = scale.to_floats();
  const std::vector<float> zeros = zero_point.to_floats();
  const Tensor weights = Tensor::allocate(DType::kFloat32, {directions, gates, inputs});
  float* next = weights.data<float>();
  for (int64_t row = 0; row < directions * gates; ++row) {
    const int64_t parameter = scale.size() == directions ? row / gates : row;
    for (int64_t input = 0; input < inputs; ++input)
      *next++ = (stored[(row / gates * inputs + input) * gates + row % gates] - zeros[parameter]) *
                scales[parameter];
  }
  return weights;
}

// Its weights are int8 [directions,inputs,gates x hidden]. The activations are not quantised here.
Values expand_quantized_lstm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const auto weight = [&](size_t codes, size_t scale) {
    const auto spread = [&](size_t index) { return in[index].cast_like(in[0]).reshape_keeping({0, -1, 1}); };
    const Term stored = in[codes];
    if (stored->constant && stored->rank() == 3 && in[scale]->constant && in[scale + 1]->constant)
      return stored.constant(
          dequantize_gates(stored->constant, in[scale]->constant, in[scale + 1]->constant));
    return (stored.transpose({0, 2, 1}).cast_like(in[0]) - spread(scale + 1)) * spread(scale);
  };
  Attributes attributes = node.attributes;
  if (in[10]->constant) attributes.set({"row_scales", in[10]->constant.to_floats()});
  return builder.op("LSTM", {in[0], weight(1, 8), weight(2, 10), in[3], in[4], in[5], in[6], in[7]},
                    attributes, node.outputs.size());
}

constexpr Schema kRecurrentSchemas[] = {
    {.name = "GRU", .inputs = {3, 6}, .outputs = {1, 2}, .expand = expand_recurrent<3>},
    {.name = "LSTM", .inputs = {3, 8}, .outputs = {1, 3}, .expand = expand_recurrent<4>},
    {.name = "RNN", .inputs = {3, 6}, .outputs = {1, 2}, .expand = expand_recurrent<1>},
    {.name = "com.microsoft.DynamicQuantizeLSTM",
     .inputs = {3, 12},
     .outputs = {1, 3},
     .expand = expand_quantized_lstm},
    {.name = "doppio.Recurrence", .inputs = {2, 7}, .outputs = {1, 3}, .shapes = infer_recurrence},
};

}  // namespace

Family recurrent() { return kRecurrentSchemas; }

}  // namespace doppio::operators
