#include "graph/passes/fuse_gates.h"

#include "graph/activation.h"
#include "graph/operators/slicing.h"
#include "graph/passes/pattern.h"

namespace doppio {
namespace {

// Of the last axis.
struct AxisHalf {
  Value* whole = nullptr;
  bool is_first = false;
};

// A null whole, unless a Slice or a Split makes `value` as one, and only one node reads it.
AxisHalf as_half(const Value* value) {
  const Node* cut = value->producer;
  if (cut == nullptr || !is_one_of(*cut, {"Slice", "Split"}) || value->reader_count != 1) return {};
  Value* whole = cut->input(0);
  const Dim width = value->dim(-1);
  if (!width.is_known() || whole->dim(-1) != width * 2) return {};
  // Either has shortened the last axis, so if it cuts only one axis, it is that.
  if (cut->is("Split")) return {cut->outputs.size() == 2 ? whole : nullptr, cut->outputs[0] == value};

  const Value* start = cut->input(1);
  const Value* step = cut->input(4);
  if (!start->constant || start->constant.size() != 1 || (step != nullptr && step->scalar() != 1.0))
    return {};
  const int64_t first =
      resolve_slice(2 * width.value(), start->constant.to_integers()[0], INT64_MAX, 1).first;
  return {first == 0 || first == width.value() ? whole : nullptr, first == 0};
}

Values fuse_gate(Builder& builder, const Node& node) {
  if (!node.is("Mul") || node.outputs[0]->dtype != DType::kFloat32) return {};
  for (size_t side = 0; side < 2; ++side) {
    const Value* gate = node.input(side);
    if (gate->producer == nullptr || gate->reader_count != 1) continue;
    const std::optional<Activation> activation = Activation::of(*gate->producer);
    if (!activation) continue;
    const AxisHalf gates = as_half(gate->producer->input(0));
    const AxisHalf values = as_half(node.input(1 - side));
    if (gates.whole == nullptr || gates.whole != values.whole || gates.is_first == values.is_first ||
        gate->rank() != gates.whole->rank())
      continue;
    Attributes attributes = {{"gate_first", gates.is_first ? 1 : 0}};
    activation->write(attributes);
    return {builder.op("doppio.GatedHalves", {gates.whole}, attributes)};
  }
  return {};
}

}  // namespace

void fuse_gates(Graph& graph, const Folding& folding) {
  const Rule rules[] = {fuse_gate};
  rewrite(graph, folding, rules);
}

}  // namespace doppio
