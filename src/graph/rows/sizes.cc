// Values that depend on the number of rows, but on no row. Such a number may only ever become the size of the
// rows' axis.
#include "core/convert.h"
#include "graph/passes/passes.h"
#include "graph/rows/row_facts.h"

namespace doppio::rows {
namespace {

// A small integer input's elements, repeated to `count` if it has just one.
std::optional<Dims> elements_of(const RowFacts& input, size_t count) {
  std::optional<Dims> elements = input.content;
  if (input.constant && static_cast<size_t>(input.constant.size()) <= count)
    elements = to_dims(input.constant.to_integers());
  if (elements && elements->size() == 1) elements->resize(count, Dim(elements->front()));
  return elements && elements->size() == count ? elements : std::nullopt;
}

// Whether a size is at least `bound`, with any number of rows.
bool is_at_least(const Dim& size, const Dim& bound, const Dim& rows) {
  const std::optional<int64_t> least = size.is_known() ? size.value() : exact_quotient(size, rows);
  return least && bound.is_known() && *least >= bound.value();
}

// One element of the result.
Dim select_element(const Node& node, const Dims& operands, const Dim& rows) {
  const Dim& first = operands[0];
  if (node.is("Where")) return first.is_known() ? operands[first.is(0) ? 2 : 1] : Dim::unknown();
  if (node.is("Abs")) {
    if (is_at_least(first, 0, rows)) return first;
    return first.is_known() ? first * -1 : Dim::unknown();
  }
  const Dim& second = operands[1];
  if (first == second) return 1;
  return is_at_least(first, second + 1, rows) || is_at_least(second, first + 1, rows) ? 0 : Dim::unknown();
}

// Exporters spell expand(batch, -1) with these, and the shape rules do not follow them.
std::optional<Dims> follow_selection(const Site& site) {
  const RowFacts& output = site.outputs[0];
  if (!is_one_of(site.node, {"Abs", "Equal", "Where"}) || output.rank() > 1) return std::nullopt;
  const auto count = static_cast<size_t>(product(*output.shape).value());
  if (count > kMaxContent) return std::nullopt;

  std::vector<Dims> operands(count);
  for (const RowFacts* input : site.inputs) {
    const std::optional<Dims> elements = elements_of(*input, count);
    if (!elements) return std::nullopt;
    for (size_t index = 0; index < count; ++index) operands[index].push_back((*elements)[index]);
  }
  Dims result;
  for (const Dims& element : operands) result.push_back(select_element(site.node, element, site.rows));
  return result;
}

void settle_content(RowFacts& output) {
  output.dependence = Dependence::kSizes;
  const std::optional<Integers> numbers = to_shape(*output.content);
  if (!numbers) return;
  const Tensor constant = convert(Tensor::from(*numbers, *to_shape(*output.shape)), output.dtype);
  output = {Facts::of(constant), Dependence::kShared};
}

// Each row gets the same part or, from Range, the next numbers.
void repeat_for_rows(const Site& site) {
  const Node& node = site.node;
  const bool copies =
      (node.is("Expand") || node.is("Tile")) && site.input(0).dependence == Dependence::kShared;
  if (!copies && !node.is("ConstantOfShape") && !node.is("Range")) return;
  const RowFacts& output = site.outputs[0];
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (exact_quotient(output.dim(axis), site.rows)) site.place(0, axis, 1, output.dim(axis));
  }
}

}  // namespace

void follow_sizes(const Site& site) {
  RowFacts& output = site.outputs[0];
  if (!output.shape) return;
  if (!to_shape(*output.shape)) return repeat_for_rows(site);
  if (!output.content) output.content = follow_selection(site);
  if (output.content) settle_content(output);
}

}  // namespace doppio::rows
