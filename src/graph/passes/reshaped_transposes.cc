// Transpose, Reshape, Transpose is how models go between images and sequences. Cut finely enough, the axes
// on both sides of the Reshape are the same parts, and the three are one transpose of those parts, or none.
#include "graph/passes/fusions.h"
#include "graph/permutation.h"

namespace doppio::fusions {
namespace {

using namespace pattern;

struct AxisPart {
  Dim size;
  int64_t before;  // The axis that holds it, before the Reshape and after.
  int64_t after;
};

// In the order that they have at the Reshape. Nothing if the two shapes' axes do not nest.
std::optional<std::vector<AxisPart>> common_parts(Dims before, Dims after) {
  const auto divides = [](const Dim& part, const Dim& whole) {
    return !part.is(0) && whole / part * part == whole;
  };
  std::vector<AxisPart> parts;
  while (true) {
    while (!before.empty() && before.back().is(1)) before.pop_back();
    while (!after.empty() && after.back().is(1)) after.pop_back();
    if (before.empty() || after.empty())
      return before.empty() && after.empty() ? std::optional(parts) : std::nullopt;
    const Dim size = divides(before.back(), after.back()) ? before.back() : after.back();
    if (!divides(size, before.back()) || !divides(size, after.back())) return std::nullopt;
    parts.insert(parts.begin(), {size, std::ssize(before) - 1, std::ssize(after) - 1});
    before.back() = before.back() / size;
    after.back() = after.back() / size;
  }
}

// The parts' numbers, in the order of `key`.
template <typename Key>
Integers order_by(const std::vector<AxisPart>& parts, Key key) {
  Integers order = identity_permutation(static_cast<int>(parts.size()));
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t left, int64_t right) { return key(parts[left]) < key(parts[right]); });
  return order;
}

// As a Reshape's constant, if at most one size is unknown.
std::optional<Shape> with_one_inferred(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.is_known() ? dim.value() : -1);
  return std::ranges::count(shape, -1) <= 1 ? std::optional(shape) : std::nullopt;
}

}  // namespace

Value* transpose_through_reshape(Builder& builder, const Value* value, const Integers& permutation,
                                 bool must_vanish) {
  constexpr size_t kMostParts = 6;
  const Node* reshape = made_by(value, "Reshape");
  if (reshape == nullptr) return nullptr;
  bool saves_one = value->reader_count == 1;
  const Value* inner = value;
  while (const Value* earlier = argument_of(inner, "Reshape")) {
    inner = earlier;
    saves_one = saves_one && inner->reader_count == 1;
  }
  const Transposed first = as_transposed(inner);
  if (first.source == nullptr || !first.source->shape || value->rank() != std::ssize(permutation))
    return nullptr;
  const auto parts = common_parts(permute(*first.source->shape, first.permutation), *value->shape);
  if (!parts) return nullptr;

  const Integers places = inverse(permutation);
  const Integers stored =
      order_by(*parts, [&](const AxisPart& part) { return first.permutation[part.before]; });
  const Integers wanted = order_by(*parts, [&](const AxisPart& part) { return places[part.after]; });
  Value* result = first.source;
  const std::optional<Shape> shape = with_one_inferred(permute(*value->shape, permutation));
  if (!shape && !reshape->attributes.flag("allowzero")) return nullptr;
  if (stored != wanted) {
    Dims sizes;
    for (const int64_t part : stored) sizes.push_back((*parts)[part].size);
    const std::optional<Shape> cut = with_one_inferred(sizes);
    if (must_vanish || !saves_one || !cut || parts->size() > kMostParts) return nullptr;
    result = builder.transpose(builder.reshape(result, *cut), compose(inverse(stored), wanted));
  }
  if (shape) return builder.reshape(result, *shape);
  Value* sizes = builder.op("Gather", {reshape->input(1), builder.integers(permutation)});
  return builder.op("Reshape", {result, sizes}, reshape->attributes);
}

}  // namespace doppio::fusions
