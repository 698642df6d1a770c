// What the graph knows about an operator. Each family in graph/operators has a table of these.
#pragma once

#include <span>
#include <string_view>

#include "core/error.h"
#include "graph/graph.h"

namespace doppio {

class Builder;
class Inference;

enum Trait : unsigned {
  // Output 0 is input 0's bytes under another shape. It needs no kernel.
  kView = 1U << 0,
  // Each output element depends only on the same, broadcast, element of each input.
  kElementwise = 1U << 1,
  // Only running it gives its outputs' shapes, so it splits a plan and has a dynamic kernel. Its shape rule,
  // if any, says what it can.
  kDynamic = 1U << 2,
  // Two runs differ, so it is never folded or merged.
  kRandom = 1U << 3,
  // It reads its input's shape, never its elements. Its shape rule sets the output's content.
  kReadsShapeOnly = 1U << 4,
  // Its shape rule copes with inputs of unknown rank.
  kAcceptsUnranked = 1U << 5,
  // It has subgraphs, and the runtime executes it.
  kControlFlow = 1U << 6,
  // It has subgraphs, which its expansion copies in.
  kInlinesSubgraphs = 1U << 7,
  // It is dynamic, but its outputs are always new, so a caller can have them without a copy.
  kMakesNewOutputs = 1U << 8,
  // A model brings it as a plugin, so a caller may define it instead. No pass knows it by name.
  kReplaceable = 1U << 9,
};

constexpr size_t kVariadic = SIZE_MAX;

struct Arity {
  size_t least = 1;  // None of the first `least` may be omitted.
  size_t most = least;
};

// A set of input positions, as a mask. Its last bit stands for every later position too.
template <typename... Positions>
constexpr unsigned inputs_at(Positions... positions) {
  return (0U | ... | (1U << positions));
}

constexpr unsigned inputs_from(size_t position) { return ~0U << position; }

constexpr bool contains(unsigned mask, size_t position) {
  return ((mask >> (position < 31 ? position : 31)) & 1U) != 0;
}

struct Schema {
  // With its domain unless that is the default: "Conv", "com.microsoft.Attention", "doppio.Linear".
  std::string_view name;
  Arity inputs = {};
  Arity outputs = {};
  unsigned traits = 0;

  // The inputs whose elements the shape rule reads. A plan knows them, and its kernel sees them as constants.
  unsigned shape_inputs = 0;

  // The inputs that are state tensors, which it changes. Such nodes keep their order, and are never merged.
  unsigned updates = 0;

  // Sets the outputs' dtypes where they are not input 0's. Inputs' dtypes may still be undefined.
  void (*types)(Inference&) = nullptr;

  // Checks the inputs' shapes and the attributes, and sets the outputs' shapes. It runs at load if every
  // input has a rank, and again with numbers for each plan: kernels rely on its checks.
  void (*shapes)(Inference&) = nullptr;

  // Spells the operator in simpler ones, returning a value for each output (null for one that is unread).
  // With no shape rule, and not kDynamic, it is expanded at load. Otherwise it is expanded while planning,
  // with every shape known, if no kernel takes it: for a fused operator, this is the specification.
  Values (*expand)(Builder&, const Node&) = nullptr;

  bool has(Trait trait) const { return (traits & trait) != 0; }
  bool is_expanded_at_load() const { return expand != nullptr && shapes == nullptr && !has(kDynamic); }
};

// Null if there is no such operator.
const Schema* find_schema(std::string_view name);

// Sorted by name.
std::span<const Schema* const> all_schemas();

// What a type or shape rule works on. A rule that cannot tell a rank yet leaves that output alone.
class Inference {
 public:
  Inference(const Node& node, std::span<const Facts* const> inputs, std::span<Facts> outputs)
      : node_(node), inputs_(inputs), outputs_(outputs) {}

  const Attributes& attributes() const { return node_.attributes; }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return outputs_.size(); }
  bool has(size_t index) const { return index < inputs_.size() && inputs_[index] != nullptr; }

  // These reject an omitted input.
  const Facts& input(size_t index) const;
  DType dtype(size_t index) const { return input(index).dtype; }
  const Dims& shape(size_t index) const;
  int rank(size_t index) const { return static_cast<int>(shape(index).size()); }

  // The shape of an input whose rank must be `rank`.
  const Dims& shape(size_t index, int rank) const;

  // The elements of a small integer input, with symbols for the unknown ones; absent if their number is
  // unknown or large.
  std::optional<Dims> content(size_t index) const;

  // The elements of an input, if all are known.
  std::optional<Integers> integers(size_t index) const;
  std::optional<std::vector<double>> reals(size_t index) const;

  Facts& output(size_t index = 0) { return outputs_[index]; }

  // These ignore an output that the node does not have.
  void set_dtype(DType dtype, size_t index = 0);
  void set_shape(Dims shape, size_t index = 0);

 private:
  const Node& node_;
  std::span<const Facts* const> inputs_;
  std::span<Facts> outputs_;
};

// The most elements that Facts::content follows.
constexpr size_t kMaxContent = 2 * kMaxRank;

// Runs a node's rules on `inputs`, where an omitted one is null.
std::vector<Facts> infer(const Node& node, std::span<const Facts* const> inputs);

// The tensor that `facts` describe, if its content is wholly known; otherwise null.
Tensor constant_from_content(const Facts& facts);

// Throws `error` again, naming the node and its inputs' types.
[[noreturn]] void rethrow_at(const Error& error, const Node& node, std::span<const Facts* const> inputs);

}  // namespace doppio
