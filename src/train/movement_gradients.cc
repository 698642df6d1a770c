// The gradients of operators that move or choose elements.
#include "graph/operators/rules.h"
#include "graph/operators/slicing.h"
#include "graph/permutation.h"
#include "train/gradients.h"

namespace doppio::train {
namespace {

int axis_of(const Backward& node) {
  return normalize_axis(node.attributes().integer("axis", 0), node.input(0)->rank());
}

Term zeros_like(const Term& term) { return term.scalar(0).expand(term.shape()); }

Term pad_axis(const Term& term, int axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return term;
  return term.op("Pad", {term.integers({before, after}), nullptr, term.integers({axis})});
}

// Undoes a Gather along `axis` of a tensor with `shape`.
Term scatter_along(const Term& gradient, const Term& indices, const Shape& shape, int axis) {
  const int64_t extent = shape[axis];
  const Term flat = indices.cast(DType::kInt64).reshape({-1, 1});
  const Term blocks = gradient.reshape({element_count(shape, 0, axis), flat.size(0), -1});
  if (const std::optional<double> only = flat->scalar()) {
    const int64_t index = static_cast<int64_t>(*only) + (*only < 0 ? extent : 0);
    return pad_axis(blocks, 1, index, extent - 1 - index).reshape(shape);
  }

  const Term rows = blocks.transpose({1, 0, 2}).reshape({flat.size(0), -1});
  // A product with a matrix of ones and zeros adds in a fixed order, and on any device.
  constexpr int64_t kMostCompared = 1024;
  const Term wrapped = flat.op("Less", {flat.integer(0)}).where(flat + flat.integer(extent), flat);
  const Term sums = extent <= kMostCompared ? wrapped.op("Equal", {flat.positions(extent)})
                                                  .cast_like(rows)
                                                  .op("doppio.Product", {rows}, {{"left_transposed", 1}})
                                            : rows.scalar(0)
                                                  .expand({extent, rows.size(1)})
                                                  .op("ScatterND", {flat, rows}, {{"reduction", "add"}});
  return sums.reshape({extent, blocks.size(0), -1}).transpose({1, 0, 2}).reshape(shape);
}

void view(Backward& node) { node.give(0, node.gradient().reshape(node.input(0).shape())); }

void expand(Backward& node) { node.give(0, node.gradient()); }

void transpose(Backward& node) {
  node.give(0, node.gradient().transpose(inverse(permutation_of(node.attributes(), node.input(0)->rank()))));
}

void concat(Backward& node) {
  const int axis = axis_of(node);
  int64_t first = 0;
  for (size_t index = 0; index < node.node().inputs.size(); ++index) {
    const int64_t end = first + node.input(index).size(axis);
    node.give(index, node.gradient().slice(axis, first, end));
    first = end;
  }
}

void split(Backward& node) {
  Values parts;
  for (size_t index = 0; index < node.node().outputs.size(); ++index) parts.push_back(node.gradient(index));
  node.give(0, node.input(0).with(node.builder().op("Concat", parts, {{"axis", axis_of(node)}})));
}

void slice(Backward& node) {
  const auto operand = [&](size_t index) {
    return node.node().input(index) != nullptr ? Tensor::from(node.constant(index)) : Tensor();
  };
  const Shape whole = node.input(0).shape();
  const std::vector<Stretch> stretches = resolve_slice(whole, operand(1), operand(2), operand(3), operand(4));
  Term gradient = node.gradient();
  for (int axis = 0; axis < std::ssize(whole); ++axis) {
    const auto [first, step, count] = stretches[axis];
    if (step == 1 || count <= 1) {
      gradient = pad_axis(gradient, axis, first, whole[axis] - first - count);
      continue;
    }
    Shape shape = gradient.shape();
    shape[axis] = whole[axis];
    const Term indices = gradient.positions(count) * gradient.integer(step) + gradient.integer(first);
    gradient = scatter_along(gradient, indices, shape, axis);
  }
  node.give(0, gradient);
}

void pad(Backward& node) {
  if (node.wants(2)) fail(Fault::kUnsupported, "the padding's value has no gradient");
  const Shape whole = node.input(0).shape();
  const auto rank = static_cast<int>(whole.size());
  const Integers axes = node.node().input(3) != nullptr ? node.constant(3) : operators::count_up(0, rank);
  const Integers pads = resolve_pads(rank, node.constant(1), &axes);
  Term gradient = node.gradient();
  for (int axis = 0; axis < rank; ++axis) {
    const Integers ends = {pads[axis], pads[rank + axis]};
    if (node.attributes().string("mode", "constant") == "constant" || ends == Integers{0, 0}) {
      gradient = pad_axis(gradient, axis, -ends[0], -ends[1]);
      continue;
    }
    Shape shape = gradient.shape();
    shape[axis] = whole[axis];
    const Term sources =
        gradient.positions(whole[axis]).op("Pad", {gradient.integers(ends)}, node.attributes());
    gradient = scatter_along(gradient, sources, shape, axis);
  }
  node.give(0, gradient);
}

void tile(Backward& node) {
  const Shape shape = node.input(0).shape();
  const Integers repeats = node.constant(1);
  Shape copies;
  Shape one;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    copies.insert(copies.end(), {repeats[axis], shape[axis]});
    one.insert(one.end(), {1, shape[axis]});
  }
  node.give(0, sum_to(node.gradient().reshape(copies), one).reshape(shape));
}

void gather(Backward& node) {
  const Shape shape = node.input(0).shape();
  const bool takes_rows = shape.size() == 2 && axis_of(node) == 0;
  if (takes_rows && node.give_rows(0, node.gradient().reshape({-1, shape[1]}), node.input(1).reshape({-1})))
    return;
  node.give(0, scatter_along(node.gradient(), node.input(1), shape, axis_of(node)));
}

void gather_elements(Backward& node) {
  node.give(0, zeros_like(node.input(0))
                   .op("ScatterElements", {node.input(1), node.gradient()},
                       {{"axis", axis_of(node)}, {"reduction", "add"}}));
}

void gather_nd(Backward& node) {
  if (node.attributes().integer("batch_dims", 0) != 0)
    fail(Fault::kUnsupported, "it has no gradient with batch_dims");
  node.give(
      0, zeros_like(node.input(0)).op("ScatterND", {node.input(1), node.gradient()}, {{"reduction", "add"}}));
}

void resample(Backward& node) {
  const Shape shape = node.input(0).shape();
  const int axis = axis_of(node);
  const Term weights = node.input(2).unsqueeze(operators::count_up(2, std::ssize(shape) + 1 - axis));
  node.give(0, scatter_along(node.gradient().unsqueeze({axis + 1}) * weights, node.input(1), shape, axis));
}

constexpr GradientRule kMovementRules[] = {
    {"Concat", concat},
    {"Expand", expand},
    {"Flatten", view},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"Identity", view},
    {"Pad", pad},
    {"Reshape", view},
    {"Slice", slice},
    {"Split", split},
    {"Squeeze", view},
    {"Tile", tile},
    {"Transpose", transpose},
    {"Unsqueeze", view},
    {"doppio.Resample", resample},
};

}  // namespace

GradientRules movement_gradients() { return kMovementRules; }

}  // namespace doppio::train
