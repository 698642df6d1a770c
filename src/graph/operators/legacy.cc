// Old operators whose modern spelling depends on a dtype or a rank, which the importer does not know. Each
// names the modern operator in its attribute "op".
//
// doppio.OnMatrix(x): flattens x to a matrix at "axis", applies the operator to its rows, and restores the
// shape. doppio.AlignedAt(a, b): the operator, with b's first axis lined up with a's axis "axis".
// doppio.WithTypedScalars(x, ...): the operator, with float32 inputs after the first cast to x's dtype.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

// The name comes from the importer or, like any attribute, from the file.
const std::string& modern_op(const Node& node) {
  const std::string& op = node.attributes.string("op");
  if (op.find('.') != std::string::npos || find_schema(op) == nullptr)
    reject("\"{}\" is not an operator", op);
  return op;
}

Attributes modern_attributes(const Node& node) {
  Attributes attributes = node.attributes;
  attributes.erase("op");
  attributes.erase("axis");
  return attributes;
}

Values expand_on_matrix(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const int64_t axis = node.attributes.integer("axis", 1);
  if (axis == -1 || (x->rank() > 0 && axis == x->rank() - 1))
    return {x.op(modern_op(node), {}, {{"axis", -1}})};
  const Term rows = x.op("Flatten", {}, {{"axis", axis}}).op(modern_op(node), {}, {{"axis", -1}});
  return {rows.op("Reshape", {x.op("Shape")}, {{"allowzero", 1}})};
}

Values expand_aligned_at(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  if (!in[0]->shape || !in[1]->shape) fail(Fault::kUnsupported, "the inputs' ranks must be known at load");
  const int64_t axis = std::clamp<int64_t>(node.attributes.integer("axis"), 0, kMaxRank);
  const Term aligned = in[1].unsqueeze(count_up(in[1]->rank(), in[0]->rank() - axis));
  return {in[0].op(modern_op(node), {aligned}, modern_attributes(node))};
}

Values expand_with_typed_scalars(Builder& builder, const Node& node) {
  Values inputs = node.inputs;
  for (Value*& input : inputs) {
    if (input != nullptr && input->dtype == DType::kFloat32)
      input = Term(builder, input).cast_like(inputs[0]);
  }
  return {builder.op(modern_op(node), inputs, modern_attributes(node))};
}

constexpr Schema kLegacySchemas[] = {
    {.name = "doppio.AlignedAt", .inputs = {2}, .expand = expand_aligned_at},
    {.name = "doppio.OnMatrix", .expand = expand_on_matrix},
    {.name = "doppio.WithTypedScalars", .inputs = {1, 3}, .expand = expand_with_typed_scalars},
};

}  // namespace

Family legacy() { return kLegacySchemas; }

}  // namespace doppio::operators
