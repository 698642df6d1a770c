// Indices that hold the rows' numbers. Exporters index a whole batch at once, as in mask[arange(batch),
// keys], which is right for each row alone only if no index can leave its own row.
#include "graph/passes/passes.h"
#include "graph/rows/row_facts.h"

namespace doppio::rows {
namespace {

Indices indices_of(const RowFacts& facts) {
  if (!facts.constant || facts.dtype != DType::kInt64 || facts.constant.size() == 0) return facts.indices;
  const Integers numbers = facts.constant.to_integers();
  const auto [least, greatest] = std::minmax_element(numbers.begin(), numbers.end());
  return {.offsets = std::pair(*least, *greatest)};
}

bool has_stride(const RowFacts* input) { return input != nullptr && input->indices.stride != 0; }

Indices add_indices(const Indices& left, const Indices& right) {
  Indices sum{checked_add(left.stride, right.stride)};
  if (left.offsets && right.offsets) {
    sum.offsets = {checked_add(left.offsets->first, right.offsets->first),
                   checked_add(left.offsets->second, right.offsets->second)};
  }
  return sum;
}

std::optional<Indices> scale_indices(const Indices& indices, const Indices& factor) {
  if (factor.stride != 0 || !factor.offsets || factor.offsets->first != factor.offsets->second) return {};
  const int64_t scale = factor.offsets->first;
  if (scale < 1 || !indices.offsets) return {};
  return Indices{checked_multiply(indices.stride, scale),
                 std::pair(checked_multiply(indices.offsets->first, scale),
                           checked_multiply(indices.offsets->second, scale))};
}

std::optional<Indices> make_tuples(const Site& site) {
  const RowFacts& first = site.input(0);
  const bool is_last_axis =
      normalize_axis(site.node.attributes.integer("axis"), first.rank()) == first.rank() - 1;
  if (!is_last_axis || !first.dim(-1).is(1) ||
      std::any_of(site.inputs.begin() + 1, site.inputs.end(), has_stride))
    return {};
  return Indices{first.indices.stride, first.indices.offsets, true};
}

// Of an output that has rows. Nothing if it depends on the rows' numbers in some other way.
std::optional<Indices> find_indices(const Site& site) {
  const Node& node = site.node;
  const RowFacts& output = site.outputs[0];
  if (node.is("Range")) {
    const int64_t count = *exact_quotient(output.dim(0), site.rows);
    return Indices{count, std::pair(0, count - 1)};
  }

  const bool reads_numbers = std::any_of(site.inputs.begin(), site.inputs.end(), has_stride);
  const std::optional<Indices> otherwise = reads_numbers ? std::nullopt : std::optional(Indices());
  const auto is_tuple = [](const RowFacts* input) { return input != nullptr && input->indices.is_tuple; };
  if (output.dtype != DType::kInt64 || std::any_of(site.inputs.begin(), site.inputs.end(), is_tuple))
    return otherwise;

  if (node.schema->has(kView) || is_one_of(node, {"Cast", "Expand", "Slice", "Tile", "Transpose"}))
    return indices_of(site.input(0));
  if (!reads_numbers && is_one_of(node, {"ArgMax", "ArgMin"})) {
    const Dim size = site.input(0).dim(static_cast<int>(node.attributes.integer("axis", 0)));
    return Indices{.offsets = std::pair(0, size.value() - 1)};
  }
  if (!reads_numbers && node.is("Mod") && !node.attributes.flag("fmod")) {
    const auto divisors = indices_of(site.input(1)).offsets;
    if (divisors && divisors->first > 0) return Indices{.offsets = std::pair(0, divisors->second - 1)};
  }
  if (!reads_numbers) return otherwise;
  if (node.is("Add")) return add_indices(indices_of(site.input(0)), indices_of(site.input(1)));
  if (node.is("Mul")) {
    const size_t numbers = has_stride(site.inputs[0]) ? 0 : 1;
    return scale_indices(site.input(numbers).indices, indices_of(site.input(1 - numbers)));
  }
  return node.is("Concat") ? make_tuples(site) : std::nullopt;
}

// Whether each of a row's indices lies in that row's part of the data's `axis`.
bool stays_in_row(const Site& site, int axis) {
  const RowFacts& data = site.input(0);
  const auto& [stride, offsets, is_tuple] = site.input(1).indices;
  return data.has_rows() && data.axis == axis && data.outer == 1 && data.indices.stride == 0 &&
         data.dim(axis) == site.rows * stride && offsets && offsets->first >= 0 && offsets->second < stride;
}

}  // namespace

void follow_indices(const Site& site) {
  const bool reads_numbers = std::any_of(site.inputs.begin(), site.inputs.end(), has_stride);
  for (size_t index = 0; index < site.outputs.size(); ++index) {
    RowFacts& output = site.outputs[index];
    if (!output.has_rows() || (index > 0 && !reads_numbers)) continue;
    const std::optional<Indices> indices = index == 0 ? find_indices(site) : std::nullopt;
    output.indices = indices.value_or(Indices());
    if (!indices) output.dependence = Dependence::kUnknown;
  }
}

void follow_own_rows(const Site& site) {
  const Node& node = site.node;
  if (!is_one_of(node, {"Gather", "GatherND", "ScatterND"}) || !has_stride(site.inputs[1])) return;
  const RowFacts& indices = site.input(1);
  if (node.is("Gather")) {
    const int axis = normalize_axis(node.attributes.integer("axis", 0), site.rank(0));
    if (!indices.indices.is_tuple && stays_in_row(site, axis))
      site.place_like(0, axis + indices.axis, indices);
    return;
  }

  const bool has_tuples = indices.indices.is_tuple || indices.dim(-1).is(1);
  if (!has_tuples || node.attributes.integer("batch_dims", 0) != 0 || !stays_in_row(site, 0)) return;
  if (node.is("GatherND")) return site.place_like(0, indices.axis, indices);
  const RowFacts& updates = site.input(2);
  if (updates.has_rows() && updates.axis == indices.axis && updates.outer == indices.outer &&
      updates.dim(updates.axis) == indices.dim(indices.axis) && !has_stride(&updates)) {
    site.place_like(0, 0, site.input(0));
  }
}

}  // namespace doppio::rows
