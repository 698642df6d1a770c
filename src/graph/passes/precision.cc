// Changes the type that a graph computes in. A converted node reads casts of its inputs and is read through
// casts of its outputs; where two converted nodes meet, the second looks through the cast, which then dies.
#include <cmath>
#include <cstring>
#include <limits>

#include "core/function_ref.h"
#include "graph/passes/passes.h"

namespace doppio {
namespace {

constexpr size_t kAttentionMask = 3;

// The products, which are what a narrow type makes faster.
const std::initializer_list<std::string_view> kProducts = {"doppio.Attention", "doppio.Conv",
                                                           "doppio.Linear"};

// These only choose among their inputs' elements, so any type holds their results exactly.
const std::initializer_list<std::string_view> kMovers = {"Concat",   "Expand",    "Gather", "GatherElements",
                                                         "GatherND", "Pad",       "Slice",  "Split",
                                                         "Tile",     "Transpose", "Where"};

// The results of these are no larger than their inputs, or bounded, and kernels keep their sums in float32.
const std::initializer_list<std::string_view> kBounded = {"Abs",
                                                          "Clip",
                                                          "Erf",
                                                          "Gelu",
                                                          "HardSigmoid",
                                                          "HardSwish",
                                                          "IsNaN",
                                                          "LayerNormalization",
                                                          "LeakyRelu",
                                                          "Max",
                                                          "Min",
                                                          "Neg",
                                                          "PRelu",
                                                          "RMSNormalization",
                                                          "ReduceMax",
                                                          "ReduceMean",
                                                          "ReduceMin",
                                                          "Relu",
                                                          "Sigmoid",
                                                          "Softmax",
                                                          "Swish",
                                                          "Tanh",
                                                          "doppio.AveragePool",
                                                          "doppio.MaxPool"};

// Those of these are about as large. Powers, exponentials, logarithms, angles and long sums are in no list.
const std::initializer_list<std::string_view> kModerate = {
    "Add", "Mul", "Sub", "doppio.BatchNorm", "doppio.CrossEntropy", "doppio.Dropout", "doppio.Moments"};

bool only_moves(const Node& node) {
  return is_one_of(node, kMovers) || node.schema->has(kView) || node.schema->has(kReadsShapeOnly);
}

// What `value` was cast from, if that has the type `dtype`; otherwise null.
Value* cast_source(const Value* value, DType dtype) {
  const Node* producer = value->producer;
  const bool is_cast = producer != nullptr && producer->is("Cast") && producer->input(0)->dtype == dtype;
  return is_cast ? producer->input(0) : nullptr;
}

// The node again, on other inputs, with its results cast back to their types. `mark` goes on those casts.
Values rebuild(Builder& builder, const Node& node, Values inputs, const Attributes& mark = {}) {
  Values outputs = builder.op(node.op(), std::move(inputs), node.attributes, node.outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const DType dtype = node.outputs[index]->dtype;
    if (outputs[index] == nullptr || outputs[index]->dtype == dtype) continue;
    Attributes attributes = mark;
    attributes.set({"to", static_cast<int>(dtype)});
    outputs[index] = builder.op("Cast", {outputs[index]}, attributes);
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
  } else if (only_moves(node) || is_one_of(node, kBounded) || is_one_of(node, kModerate)) {
    const bool squares = node.is("Mul") && node.input(0) == node.input(1);
    lowers = has_narrow && !squares && std::none_of(floats.begin(), floats.end(), is_wide);
  }

  const auto is_misfit = [&](const Value* value) {
    return value->constant && !fits(value->constant, narrow);
  };
  if (!lowers || std::any_of(floats.begin(), floats.end(), is_misfit)) return {};

  Values inputs = node.inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Value*& input = inputs[index];
    if (input == nullptr || input->dtype != DType::kFloat32) continue;
    if (is_narrow(input)) {
      input = cast_source(input, narrow);
    } else if (!contains(spared, index)) {
      input = builder.cast(input, narrow);
    }
  }
  return rebuild(builder, node, inputs);
}

class Raiser {
 public:
  explicit Raiser(Raising extent) : extent_(extent) {}

  bool is_narrow(const Value* value) const {
    return value != nullptr && (value->dtype == DType::kFloat16 ||
                                (value->dtype == DType::kBfloat16 && extent_ != Raising::kAroundProducts));
  }

  bool raises(const Node& node) const {
    // A dynamic operator's subgraphs and sequences have their own types, and a custom one's code does.
    if (node.is("BitCast") || node.is("doppio.CastLike") || node.schema->has(kDynamic) ||
        find_schema(node.op()) != node.schema ||
        std::ranges::none_of(node.inputs, [&](auto* input) { return is_narrow(input); }) ||
        std::ranges::any_of(node.inputs,
                            [](const Value* input) { return input != nullptr && input->is_state; })) {
      return false;
    }
    const bool has_wide =
        std::ranges::any_of(node.inputs, [&](auto* input) { return wide_source(input) != nullptr; });
    if (node.is("Cast") || only_moves(node)) return has_wide;
    if (extent_ != Raising::kAroundProducts) return true;
    if (is_one_of(node, kBounded)) return has_wide;
    return node.schema->has(kElementwise) || node.op().starts_with("Reduce") || node.is("CumSum");
  }

  Values operator()(Builder& builder, const Node& node) const {
    if (!raises(node)) return {};
    Values inputs = node.inputs;
    for (Value*& input : inputs) {
      if (!is_narrow(input)) continue;
      Value* wide = wide_source(input);
      input = wide != nullptr ? wide : builder.cast(input, DType::kFloat32);
    }
    return rebuild(builder, node, inputs, {{kRaisedMark, 1}});
  }

 private:
  // On a cast that is not the model's own.
  static constexpr const char* kRaisedMark = "raised";

  // The float32 value that stands for a narrow one; null if there is none.
  Value* wide_source(const Value* value) const {
    Value* source = is_narrow(value) ? cast_source(value, DType::kFloat32) : nullptr;
    const bool is_skipped =
        source != nullptr && (extent_ == Raising::kCastsToo || value->producer->attributes.has(kRaisedMark));
    return is_skipped ? source : nullptr;
  }

  Raising extent_;
};

bool any_node(const Graph& graph, FunctionRef<bool(const Node&)> holds) {
  const auto is_inside = [&](const Attribute& attribute) {
    return attribute.graph() != nullptr && any_node(*attribute.graph(), holds);
  };
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return holds(node) || std::any_of(node.attributes.begin(), node.attributes.end(), is_inside);
  });
}

}  // namespace

void lower_precision(Graph& graph, const Folding& folding, DType narrow) {
  const Rule rule = [narrow](Builder& builder, const Node& node) {
    return lower_node(builder, node, narrow);
  };
  rewrite(graph, folding, std::span(&rule, 1));
  // Each reader of a value made its own cast.
  simplify(graph, folding);
}

void raise_precision(Graph& graph, const Folding& folding, Raising extent) {
  const Raiser raiser(extent);
  if (!any_node(graph, [&](const Node& node) { return raiser.raises(node); })) return;
  const Rule rule = raiser;
  rewrite(graph, without_halves(folding), std::span(&rule, 1));
  simplify(graph, folding);
}

}  // namespace doppio
