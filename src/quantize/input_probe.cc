#include "quantize/input_probe.h"

#include <cmath>
#include <set>

#include "graph/operators/experts.h"
#include "graph/operators/language.h"

namespace doppio::quantize {
namespace {

using operators::Term;

Term sum_along(const Term& x, int64_t axis) {
  return x.op("ReduceSum", {x.integers({axis})}, {{"keepdims", 0}});
}

Values largest(const Term& x, int64_t count) {
  return x.builder().op("TopK", {x, x.integers({count})}, {}, 2);
}

// One more axis, of this size, with a one at each index.
Term marks(const Term& indices, int64_t size) {
  return indices.unsqueeze({-1}).op("Equal", {indices.positions(size)}).cast(DType::kFloat32);
}

// doppio.Experts in other operators, which shows what each expert's matrices are given. S is the number of
// experts that a token uses.
class OpenExperts {
 public:
  OpenExperts(Builder& builder, const Node& node)
      : node_(node),
        op_(Experts::read(node.attributes)),
        in_(builder, node),
        scores_(in_[Experts::kLogits].op(op_.routing.is_sigmoid ? "Sigmoid" : "Softmax")),
        choices_(choose()),
        hidden_(activate()) {}

  const Term& choices() const { return choices_; }  // [T,S]
  const Term& hidden() const { return hidden_; }    // [T,S,H]

  Term result() const {
    constexpr float kLeastSum = 1e-20F;
    Term weights = scores_.op("GatherElements", {choices_}, {{"axis", 1}});
    if (op_.routing.normalizes) weights = weights / (weights.reduce("ReduceSum", {1}) + kLeastSum);
    const Term rows =
        multiply(op_.down_role(), hidden_.reshape({-1, hidden_->dim(2).value()}), choices_.reshape({-1, 1}));
    const Term parts = rows.reshape({-1, op_.routing.used, rows->dim(2).value()});
    const Term sum = sum_along(parts * (weights * op_.routing.scale).unsqueeze({2}), 1);
    return in_.has(Experts::kResidual) ? sum + in_[Experts::kResidual] : sum;
  }

 private:
  Term choose() const {
    const Routing& routing = op_.routing;
    Term ranks = in_.has(Experts::kBias) ? scores_ + in_[Experts::kBias] : scores_;
    if (routing.used_groups < routing.groups) {
      const Term groups = ranks.reshape({-1, routing.groups, routing.count / routing.groups});
      const Term best =
          ranks.with(largest(sum_along(ranks.with(largest(groups, 2)[0]), 2), routing.used_groups)[1]);
      const Term stays = sum_along(marks(best, routing.groups), 1).cast(DType::kBool).unsqueeze({2});
      ranks = stays.where(groups, ranks.scalar(-INFINITY)).reshape({-1, routing.count});
    }
    return ranks.with(largest(ranks, routing.used)[1]);
  }

  Tensor stacked(size_t role) const {
    Tensors matrices;
    for (int64_t expert = 0; expert < op_.routing.count; ++expert)
      matrices.push_back(node_.input(op_.input_of(role, expert))->constant);
    const int64_t rows = matrices[0].shape()[0];
    const int64_t size = matrices[0].shape()[1];
    return Tensor::deferred(
        op_.routing.count * rows, size, matrices, [=](int64_t begin, int64_t end, std::byte* next) {
          for (int64_t first = begin / rows * rows; first < end; first += rows) {
            const Tensor part = matrices[first / rows]
                                    .rows(std::max(begin, first) - first, std::min(end - first, rows))
                                    .transient();
            next = std::copy_n(part.bytes(), part.byte_count(), next);
          }
        });
  }

  Term multiply(size_t role, const Term& x, const Term& experts) const {
    Attributes attributes = BlockRows{op_.encodings[role]}.write();
    attributes.set({"count", op_.routing.count});
    Term y =
        x.op("doppio.GroupedLinear", {x.constant(stacked(role)), experts.cast(DType::kInt32)}, attributes);
    if (in_.has(Experts::kScales)) {
      const Term scales = in_[Experts::kScales].gather(x.integer(static_cast<int64_t>(role)), 0);
      y = y * scales.gather(experts, 0).unsqueeze({2});
    }
    return in_.has(Experts::kFirstBias + role) ? y + in_[Experts::kFirstBias + role].gather(experts, 0) : y;
  }

  Term activate() const {
    Term first = multiply(0, in_[Experts::kX], choices_);
    if (op_.limit != 0) first = first.op("Min", {first.scalar(op_.limit)});
    first = first.with(op_.activation.apply(first.builder(), first));
    if (op_.is_squared) first = first * first;
    if (!op_.is_gated()) return first;
    const Term up = multiply(1, in_[Experts::kX], choices_);
    return first * (op_.limit != 0 ? up.op("Clip", {up.scalar(-op_.limit), up.scalar(op_.limit)}) + 1.0 : up);
  }

  const Node& node_;
  Experts op_;
  operators::Terms in_;
  Term scores_;
  Term choices_;
  Term hidden_;
};

}  // namespace

void InputProbe::watch(Graph& graph, std::vector<std::string> modules, Value* sums, Value* counts) {
  graph.add_output(sums);
  graph.add_output(counts);
  modules_.push_back(std::move(modules));
}

void InputProbe::watch_product(Graph& graph, const std::string& module, const Term& x) {
  watch(graph, {module}, sum_along(x * x, 0), x.dimension(0).cast(DType::kFloat32));
}

void InputProbe::watch_experts(Graph& graph, Builder& builder, const Node& node) {
  const Experts op = Experts::read(node.attributes);
  const OpenExperts open(builder, node);
  const Term x(builder, node.input(Experts::kX));
  const Term chosen = marks(open.choices(), op.routing.count);
  const Term by_token = sum_along(chosen, 1);
  const Term counts = sum_along(by_token, 0);
  const auto sums = [](const Term& takers, const Term& rows) {
    return takers.transpose({1, 0}).op("MatMul", {rows * rows});
  };

  // A folder's fused gates are written apart.
  const std::string layer = node.name.substr(0, node.name.rfind('.') + 1);
  std::vector modules = {layer + "ffn_gate_up_exps"};
  if (checkpoint_.config || !checkpoint_.tensors.contains(modules[0] + ".weight")) {
    modules = {layer + "ffn_up_exps"};
    if (op.is_gated()) modules.push_back(layer + "ffn_gate_exps");
  }
  watch(graph, modules, sums(by_token, x), counts);
  const Term hidden = open.hidden().reshape({-1, open.hidden()->dim(2).value()});
  watch(graph, {layer + "ffn_down_exps"}, sums(chosen.reshape({-1, op.routing.count}), hidden), counts);
  graph.replace(node.outputs[0], open.result());
}

void InputProbe::attach(Graph& graph) {
  const Folding no_folding;
  std::set<std::string> seen;  // A product may take only some rows of a matrix.
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    Graph::refresh(*node);
    Builder builder(graph, node, no_folding, node->name);
    const Term x(builder, node->input(0));
    if (node->is("doppio.Experts")) {
      watch_experts(graph, builder, *node);
    } else if (node->is("doppio.GroupedLinear")) {
      watch_product(graph, node->name,
                    x.reshape({-1, node->attributes.integer("count") * x->dim(1).value()}));
    } else if (node->is("doppio.BlockLinear")) {
      const std::string& module = node->input(BlockLinear::kFirstWeight)->name;
      if (!module.starts_with("blk.") || !seen.insert(module).second) continue;
      const bool is_reordered = static_cast<bool>(checkpoint_.tensors.at(module + ".weight").columns);
      watch_product(graph, module, is_reordered ? x.with(x->producer->input(0)) : x);
    }
  }
  graph.sweep();
}

void InputProbe::add(std::span<const Tensor> outputs) {
  const auto accumulate = [](std::vector<double>& totals, const Tensor& step) {
    totals.resize(step.size());
    std::ranges::transform(totals, step.to_floats(), totals.begin(), std::plus());
  };
  auto next = outputs.last(2 * modules_.size()).begin();
  for (const std::vector<std::string>& modules : modules_) {
    for (const std::string& module : modules) {
      accumulate(totals_[module + ".weight"].sums, next[0]);
      accumulate(totals_[module + ".weight"].counts, next[1]);
    }
    next += 2;
  }
}

}  // namespace doppio::quantize
