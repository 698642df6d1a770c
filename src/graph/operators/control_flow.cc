// Operators with subgraphs. The runtime executes them itself; these rules only pass on what is known.
#include "graph/operators/families.h"

namespace doppio::operators {
namespace {

// A subgraph's outputs, once it is known to have the right number of inputs and outputs.
const Values& results_of(const Inference& node, const char* name, size_t input_count, size_t output_count) {
  const Graph& graph = node.attributes().graph(name);
  if (graph.inputs().size() != input_count || graph.outputs().size() < output_count) {
    reject("\"{}\" must have {} inputs and {} outputs, counting what it captures, but has {} and {}", name,
           input_count, output_count, graph.inputs().size(), graph.outputs().size());
  }
  return graph.outputs();
}

size_t capture_count(const Inference& node) { return node.attributes().integer("captures", 0); }

Facts type_of(const Facts& value) { return {value.dtype, value.item_dtype, value.is_optional}; }

// What holds for a value that is one or the other.
Facts either(const Facts& left, const Facts& right) {
  if (left.dtype != right.dtype) return {};
  Facts facts = type_of(left);
  facts.is_optional |= right.is_optional;
  if (!left.shape || left.rank() != right.rank()) return facts;

  facts.shape = left.shape;
  for (int axis = 0; axis < left.rank(); ++axis) {
    if (left.dim(axis) != right.dim(axis)) (*facts.shape)[axis] = Dim::unknown();
  }
  return facts;
}

void infer_if(Inference& node) {
  if (node.input_count() != capture_count(node) + 1) reject("it takes one input, the condition");
  const Values& when_true = results_of(node, "then_branch", capture_count(node), node.output_count());
  const Values& when_false = results_of(node, "else_branch", capture_count(node), node.output_count());
  for (size_t index = 0; index < node.output_count(); ++index) {
    node.output(index) = either(*when_true[index], *when_false[index]);
  }
}

// The body takes (iteration, condition, carried...) and gives (condition, carried..., stacked...).
void infer_loop(Inference& node) {
  const size_t own = node.input_count() - capture_count(node);
  if (own < 2) reject("it needs a trip count and a condition, even if their names are empty");
  const size_t carried = own - 2;
  const Values& results =
      results_of(node, "body", node.input_count(), 1 + std::max(carried, node.output_count()));
  for (size_t index = 0; index < node.output_count(); ++index) {
    Facts& output = node.output(index) = type_of(*results[1 + index]);
    if (index < carried) output.is_optional |= node.input(2 + index).is_optional;
  }
}

void infer_scan_loop(Inference& node) {
  const Values& results = results_of(node, "body", node.input_count(), node.output_count());
  for (size_t index = 0; index < node.output_count(); ++index) node.output(index) = type_of(*results[index]);
}

void infer_sequence_map(Inference& node) {
  if (node.input_count() == capture_count(node)) reject("it needs a sequence to map");
  const Values& results = results_of(node, "body", node.input_count(), node.output_count());
  for (size_t index = 0; index < node.output_count(); ++index) {
    node.output(index) = {.dtype = DType::kSequence, .item_dtype = results[index]->dtype};
  }
}

constexpr Arity kSome = {1, kVariadic};

// A subgraph may draw random numbers, so none of these is folded or merged.
constexpr unsigned kTraits = kControlFlow | kDynamic | kRandom;

constexpr Schema kControlFlowSchemas[] = {
    {.name = "If", .inputs = kSome, .outputs = kSome, .traits = kTraits, .types = infer_if},
    {.name = "Loop", .inputs = {0, kVariadic}, .outputs = kSome, .traits = kTraits, .types = infer_loop},
    {.name = "Scan", .inputs = kSome, .outputs = kSome, .traits = kTraits, .types = infer_scan_loop},
    {.name = "SequenceMap",
     .inputs = kSome,
     .outputs = kSome,
     .traits = kTraits,
     .types = infer_sequence_map},
};

}  // namespace

Family control_flow() { return kControlFlowSchemas; }

}  // namespace doppio::operators
