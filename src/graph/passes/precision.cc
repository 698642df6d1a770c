// Changes the type that a graph computes in. A converted node reads casts of its inputs and is read through
// casts of its outputs; where two converted nodes meet, the second looks through the cast, which then dies.
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/passes/passes.h"

namespace doppio {
namespace {

constexpr size_t kAttentionMask = 3;

// The products, which are what a narrow type makes faster.
const std::initializer_list<std::string_view> kProducts = {"doppio.Attention", "doppio.Conv",
                                                           "doppio.Linear"};

// These stay narrow if their inputs are: their results are about as large as their inputs, and kernels keep
// their sums in float32. Powers, exponentials, logarithms, angles and long sums are not among them.
const std::initializer_list<std::string_view> kFollowers = {"Abs",
                                                            "Add",
                                                            "Clip",
                                                            "Concat",
                                                            "Erf",
                                                            "Expand",
                                                            "Gather",
                                                            "GatherElements",
                                                            "GatherND",
                                                            "Gelu",
                                                            "HardSigmoid",
                                                            "HardSwish",
                                                            "IsNaN",
                                                            "LayerNormalization",
                                                            "LeakyRelu",
                                                            "Max",
                                                            "Min",
                                                            "Mul",
                                                            "Neg",
                                                            "PRelu",
                                                            "Pad",
                                                            "RMSNormalization",
                                                            "ReduceMax",
                                                            "ReduceMean",
                                                            "ReduceMin",
                                                            "Relu",
                                                            "Sigmoid",
                                                            "Slice",
                                                            "Softmax",
                                                            "Split",
                                                            "Sub",
                                                            "Swish",
                                                            "Tanh",
                                                            "Tile",
                                                            "Transpose",
                                                            "Where",
                                                            "doppio.AveragePool",
                                                            "doppio.BatchNorm",
                                                            "doppio.CrossEntropy",
                                                            "doppio.Dropout",
                                                            "doppio.MaxPool",
                                                            "doppio.Moments"};

// What `value` was cast from, if that has the type `dtype`; otherwise null.
Value* cast_source(const Value* value, DType dtype) {
  const Node* producer = value->producer;
  const bool is_cast = producer != nullptr && producer->is("Cast") && producer->input(0)->dtype == dtype;
  return is_cast ? producer->input(0) : nullptr;
}

// The node again, with the inputs of type `from` (but for those in `spared`) converted to `to`.
Values convert_node(Builder& builder, const Node& node, DType from, DType to, unsigned spared = 0) {
  Values inputs = node.inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Value*& input = inputs[index];
    if (input == nullptr || input->dtype != from) continue;
    if (Value* source = cast_source(input, to)) {
      input = source;
    } else if (!contains(spared, index)) {
      input = builder.cast(input, to);
    }
  }

  Values outputs = builder.op(node.op(), std::move(inputs), node.attributes, node.outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index] != nullptr) outputs[index] = builder.cast(outputs[index], node.outputs[index]->dtype);
  }
  return outputs;
}

// Whether a float32 constant survives narrowing: no mask's -3.4e38 becomes infinite, and no epsilon zero.
bool fits(const Tensor& constant, DType narrow) {
  constexpr float kLargestFloat16 = 0x1.ffcp15F;
  constexpr float kLargestBfloat16 = 0x1.fep127F;
  constexpr float kSmallestNormalFloat16 = 0x1p-14F;
  const float largest = narrow == DType::kFloat16 ? kLargestFloat16 : kLargestBfloat16;
  const float smallest = narrow == DType::kFloat16 && constant.size() == 1 ? kSmallestNormalFloat16 : 0;

  const std::byte* elements = constant.bytes();
  const int64_t count = constant.size();
  int misfits = 0;
  for (int64_t index = 0; index < count; ++index) {
    float value = 0;
    std::memcpy(&value, elements + index * sizeof value, sizeof value);
    const float size = std::abs(value);
    // Without short cuts, so that it is vectorised: it reads every weight.
    misfits |= (int{size > largest} & int{size < std::numeric_limits<float>::infinity()}) |
               (int{size > 0} & int{size < smallest});
  }
  return misfits == 0;
}

Values lower_node(Builder& builder, const Node& node, DType narrow) {
  unsigned spared = node.is("doppio.Attention") ? inputs_at(kAttentionMask) : 0;
  // A norm's few weights cost nothing to keep exact.
  if (node.is("LayerNormalization")) spared = inputs_at(1, 2);
  if (node.is("doppio.BatchNorm")) spared = inputs_at(1, 2, 3);
  Values floats;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    Value* input = node.inputs[index];
    if (input != nullptr && input->dtype == DType::kFloat32 && !contains(spared, index))
      floats.push_back(input);
  }
  const auto is_narrow = [&](const Value* value) { return cast_source(value, narrow) != nullptr; };
  const bool has_narrow = std::any_of(floats.begin(), floats.end(), is_narrow);
  const auto is_wide = [&](const Value* value) {
    return !value->constant && !value->is_state && !is_narrow(value);
  };

  bool lowers = false;
  if (is_one_of(node, kProducts)) {
    lowers = !floats.empty();
  } else if (node.is("MatMul")) {
    // With no narrow operand it may be making rotary angles.
    lowers = has_narrow;
  } else if (is_one_of(node, kFollowers) || node.schema->has(kView) || node.schema->has(kReadsShapeOnly)) {
    const bool squares = node.is("Mul") && node.input(0) == node.input(1);
    lowers = has_narrow && !squares && std::none_of(floats.begin(), floats.end(), is_wide);
  }

  const auto is_misfit = [&](const Value* value) {
    return value->constant && !fits(value->constant, narrow);
  };
  if (!lowers || std::any_of(floats.begin(), floats.end(), is_misfit)) return {};
  return convert_node(builder, node, DType::kFloat32, narrow, spared);
}

Values raise_node(Builder& builder, const Node& node) {
  // A cast names its own types, and a dynamic operator's subgraphs and sequences have theirs.
  if (node.is("Cast") || node.is("BitCast") || node.is("doppio.CastLike") || node.schema->has(kDynamic))
    return {};
  for (const Value* input : node.inputs) {
    if (input != nullptr && (input->dtype == DType::kFloat16 || input->dtype == DType::kBfloat16)) {
      return convert_node(builder, node, input->dtype, DType::kFloat32);
    }
  }
  return {};
}

void apply(Graph& graph, const Folding& folding, const Rule& rule) {
  rewrite(graph, folding, std::span(&rule, 1));
  // Each reader of a value made its own cast.
  simplify(graph, folding);
}

}  // namespace

void lower_precision(Graph& graph, const Folding& folding, DType narrow) {
  apply(graph, folding,
        [narrow](Builder& builder, const Node& node) { return lower_node(builder, node, narrow); });
}

void raise_precision(Graph& graph, const Folding& folding) { apply(graph, folding, raise_node); }

}  // namespace doppio
