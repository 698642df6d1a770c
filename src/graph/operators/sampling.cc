// Sampling at computed coordinates, and the operators of object detectors.
//
// doppio.PixelSample(x, grid) is GridSample with coordinates that count pixels.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

void infer_grid_sample(Inference& node) {
  const Dims& input = shape_at_least(node, 0, 3);
  const Dims& grid = node.shape(1, node.rank(0));
  unify(grid.back(), node.rank(0) - 2, "the numbers of coordinates and spatial axes");
  node.set_shape(join({unify(input[0], grid[0], "the batches"), input[1]}, part(grid, 1, grid.size() - 1)));
}

void infer_affine_grid(Inference& node) {
  const auto size = node.content(1);
  if (!size) return;
  if (size->size() != 4 && size->size() != 5) reject("the size must have 4 or 5 entries");
  const int64_t axes = std::ssize(*size) - 2;
  expect_shape(node, 0, {size->front(), axes, axes + 1});
  node.set_shape(join(join({size->front()}, part(*size, 2)), {axes}));
}

// The grid is the translation plus, for each axis, its column of theta times the coordinate along it.
Values expand_affine_grid(Builder& builder, const Node& node) {
  const Term theta = Term(builder, node.input(0)).cast(DType::kFloat64);
  const Shape shape = shape_of(node.outputs[0]);
  const int64_t axes = shape.back();
  const auto column = [&](int64_t index) {
    return theta.gather(theta.integer(index), 2).unsqueeze(count_up(1, axes + 1));
  };
  Term grid = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const auto size = static_cast<double>(shape[axis + 1]);
    const Term doubled = theta.positions(shape[axis + 1]).cast_like(theta) * 2;
    const Term coordinate = node.attributes.flag("align_corners") ? doubled / std::max(size - 1, 1.0) - 1
                                                                  : (doubled + 1) / size - 1;
    grid = grid + column(axes - 1 - axis) * coordinate.unsqueeze(count_up(1, axes - axis + 1));
  }
  return {grid.cast_like(node.input(0))};
}

void infer_roi_align(Inference& node) {
  const Dim& regions = node.shape(2, 1)[0];
  expect_shape(node, 1, {regions, 4});
  node.set_shape({regions, node.shape(0, 4)[1], positive_attribute(node.attributes(), "output_height", 1),
                  positive_attribute(node.attributes(), "output_width", 1)});
}

void infer_max_roi_pool(Inference& node) {
  const Integers& size = node.attributes().integers("pooled_shape");
  if (size.size() != 2) reject("pooled_shape must have 2 entries");
  expect_shape(node, 1, {Dim::unknown(), 5});
  node.set_shape({node.shape(1)[0], node.shape(0, 4)[1], size[0], size[1]});
}

void infer_suppression(Inference& node) { node.set_shape({Dim::unknown(), 3}); }

constexpr Schema kSamplingSchemas[] = {
    {.name = "AffineGrid",
     .inputs = {2},
     .shape_inputs = inputs_at(1),
     .shapes = infer_affine_grid,
     .expand = expand_affine_grid},
    {.name = "GridSample", .inputs = {2}, .shapes = infer_grid_sample},
    {.name = "MaxRoiPool", .inputs = {2}, .shapes = infer_max_roi_pool},
    {.name = "NonMaxSuppression",
     .inputs = {2, 5},
     .traits = kDynamic | kAcceptsUnranked,
     .types = gives<DType::kInt64>,
     .shapes = infer_suppression},
    {.name = "RoiAlign", .inputs = {3}, .shapes = infer_roi_align},
    {.name = "doppio.PixelSample", .inputs = {2}, .shapes = infer_grid_sample},
};

}  // namespace

Family sampling() { return kSamplingSchemas; }

}  // namespace doppio::operators
