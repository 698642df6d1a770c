#include "graph/rows/independence.h"

#include <unordered_map>

#include "graph/rows/row_facts.h"
#include "graph/subgraph.h"

namespace doppio {
namespace rows {
namespace {

// Enough for the positions of a long text, and too few for weights.
constexpr int64_t kMostEvaluated = 1 << 15;

// doppio.Attention's summary is taken over all the rows, but it is a hint that changes no result.
constexpr size_t kAttentionSummary = 4;

RowFacts shared(const Tensor& constant) { return {Facts::of(constant), Dependence::kShared}; }

std::vector<RowFacts> unproved(const Node& node, const Node* cause) {
  RowFacts facts;
  facts.cause = cause;
  return {node.outputs.size(), facts};
}

std::optional<Shape> known_shape(const Facts& facts) {
  return facts.shape ? to_shape(*facts.shape) : std::nullopt;
}

bool is_evaluable(const Facts& facts) {
  const std::optional<Shape> shape = known_shape(facts);
  return shape && element_count(*shape) <= kMostEvaluated;
}

// Broadcasting the number of rows against a fixed size gives that size, but then only some numbers can run.
bool expands_as_asked(const Site& site) {
  const std::optional<Dims>& sizes = site.input(1).content;
  for (int back = 1; sizes && back <= std::ssize(*sizes); ++back) {
    const Dim& size = sizes->end()[-back];
    if (!size.is_known() && size != site.outputs[0].dim(-back)) return false;
  }
  return true;
}

class Prover {
 public:
  Prover(const Dim& rows, const Evaluator& evaluate) : rows_(rows), evaluate_(evaluate) {}

  std::vector<RowFacts> visit(const Graph& graph, std::span<const RowFacts* const> inputs) {
    for (size_t index = 0; index < inputs.size(); ++index) known_[graph.inputs()[index]] = *inputs[index];
    for (const Node& node : graph.nodes()) {
      std::vector<RowFacts> outputs = visit(node);
      for (size_t index = 0; index < outputs.size(); ++index)
        known_[node.outputs[index]] = std::move(outputs[index]);
    }

    std::vector<RowFacts> results;
    for (const Value* output : graph.outputs()) results.push_back(*find(output));
    return results;
  }

 private:
  using Inputs = std::vector<const RowFacts*>;

  // A state tensor is neither known nor constant, so it is unproved.
  const RowFacts* find(const Value* value) {
    if (value == nullptr) return nullptr;
    const auto [entry, is_new] = known_.try_emplace(value);
    if (is_new && value->constant) entry->second = shared(value->constant);
    return &entry->second;
  }

  std::vector<RowFacts> visit(const Node& node) {
    Inputs inputs;
    for (const Value* value : node.inputs) inputs.push_back(find(value));
    if (node.is("doppio.Attention") && inputs.size() > kAttentionSummary) inputs[kAttentionSummary] = nullptr;
    for (const RowFacts* input : inputs) {
      if (input == nullptr || input->dependence != Dependence::kUnknown) continue;
      // One that has an axis lost its proof only for holding the rows' numbers, so its shape is still good.
      if (!node.schema->has(kReadsShapeOnly) || input->axis < 0) return unproved(node, input->cause);
    }

    if (node.is("If") && inputs[0]->scalar()) return visit_branch(node, inputs);
    // Loops and custom operators count as random.
    if (node.schema->has(kRandom) || node.schema->updates != 0) return unproved(node, &node);
    const std::vector<const Facts*> facts(inputs.begin(), inputs.end());
    try {
      return apply_rules(node, inputs, infer(node, facts));
    } catch (const Error& error) {
      rethrow_at(error, node, facts);
    }
  }

  std::vector<RowFacts> visit_branch(const Node& node, const Inputs& inputs) {
    const Graph& branch = node.attributes.graph(*inputs[0]->scalar() != 0 ? "then_branch" : "else_branch");
    std::vector<RowFacts> results = visit(branch, std::span(inputs).subspan(own_input_count(node)));
    results.resize(node.outputs.size());
    return results;
  }

  std::vector<RowFacts> apply_rules(const Node& node, const Inputs& inputs,
                                    std::vector<Facts> inferred) const {
    std::vector<RowFacts> outputs = unproved(node, &node);
    for (size_t index = 0; index < outputs.size(); ++index)
      static_cast<Facts&>(outputs[index]) = std::move(inferred[index]);

    const Site site{node, inputs, outputs, rows_};
    if (node.is("Expand") && !expands_as_asked(site)) return unproved(node, &node);
    const auto any_input = [&](Dependence dependence) {
      return std::any_of(inputs.begin(), inputs.end(), [&](const RowFacts* input) {
        return input != nullptr && input->dependence == dependence;
      });
    };
    if (any_input(Dependence::kRows) && !node.schema->has(kReadsShapeOnly)) {
      follow_axes(site);
      follow_indices(site);
      follow_own_rows(site);
    } else if (any_input(Dependence::kSizes) || node.schema->has(kReadsShapeOnly)) {
      follow_sizes(site);
      follow_indices(site);
    } else {
      compute_shared(site);
    }
    return outputs;
  }

  void compute_shared(const Site& site) const {
    Tensors operands;
    bool is_wanted = site.node.schema->has(kDynamic) ||
                     std::all_of(site.outputs.begin(), site.outputs.end(), is_evaluable);
    for (const RowFacts* input : site.inputs) {
      operands.push_back(input != nullptr ? input->constant : Tensor());
      is_wanted &= input == nullptr || (input->constant && is_evaluable(*input));
    }

    const Tensors results = is_wanted ? evaluate_(site.node, operands) : Tensors();
    for (size_t index = 0; index < site.outputs.size(); ++index) {
      RowFacts& output = site.outputs[index];
      if (index < results.size() && results[index]) output = shared(results[index]);
      if (known_shape(output)) output.dependence = Dependence::kShared;
    }
  }

  Dim rows_;
  const Evaluator& evaluate_;
  std::unordered_map<const Value*, RowFacts> known_;
};

Dim count_rows(const Graph& graph, std::span<const Tensor> inputs) {
  Dim rows = Dim::unknown();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Value& formal = *graph.inputs()[index];
    const Tensor& input = inputs[index];
    if (bit_count(input.dtype()) == 0 || input.rank() == 0 || input.shape()[0] != inputs[0].shape()[0])
      fail(Fault::kUnsupported, "input \"{}\" does not have an entry for each row", formal.name);
    if (formal.dim(0).is_known()) rows = formal.dim(0);
  }
  return rows;
}

void check_output(const RowFacts& output, size_t index, const Dim& rows) {
  if (output.dependence == Dependence::kUnknown && output.cause != nullptr)
    fail(Fault::kUnsupported, "rows may affect each other at {}", describe(*output.cause));
  if (!output.has_rows() || output.axis != 0 || output.dim(0) != rows)
    fail(Fault::kUnsupported, "output {} does not have an entry for each row", index);
  if (output.indices.stride != 0) fail(Fault::kUnsupported, "output {} has the rows' numbers", index);
}

}  // namespace

void Site::place(size_t output, int axis, int64_t outer, const Dim& size) const {
  RowFacts& facts = outputs[output];
  if (axis < 0 || axis >= facts.rank() || facts.dim(axis) != size) return;
  for (int other = 0; other < facts.rank(); ++other) {
    if (other != axis && !facts.dim(other).is_known()) return;
  }
  facts.dependence = Dependence::kRows;
  facts.axis = axis;
  facts.outer = outer;
  facts.content.reset();
}

std::optional<int64_t> exact_quotient(const Dim& dividend, const Dim& divisor) {
  if (divisor.is(0)) return std::nullopt;
  const Dim quotient = dividend / divisor;
  if (!quotient.is_known() || quotient.value() < 1 || quotient * divisor != dividend) return std::nullopt;
  return quotient.value();
}

}  // namespace rows

void check_row_independence(const Graph& graph, std::span<const Tensor> inputs, const Evaluator& evaluate) {
  const Dim count = rows::count_rows(graph, inputs);
  std::vector<rows::RowFacts> facts;
  for (const Tensor& input : inputs) {
    Dims shape = to_dims(input.shape());
    shape[0] = count;
    facts.push_back({{.dtype = input.dtype(), .shape = std::move(shape)}, rows::Dependence::kRows, 0});
  }
  std::vector<const rows::RowFacts*> pointers;
  for (const rows::RowFacts& input : facts) pointers.push_back(&input);

  const std::vector<rows::RowFacts> outputs = rows::Prover(count, evaluate).visit(graph, pointers);
  for (size_t index = 0; index < outputs.size(); ++index) rows::check_output(outputs[index], index, count);
}

}  // namespace doppio
