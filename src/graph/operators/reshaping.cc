// Operators that read or change a shape, and move no data.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"

namespace doppio::operators {
namespace {

void set_view(Inference& node, Dims shape) {
  node.set_shape(std::move(shape));
  node.output().content = followed_content(node, 0);
}

void type_identity(Inference& node) {
  node.output().item_dtype = node.input(0).item_dtype;
  node.output().is_optional = node.input(0).is_optional;
}

void infer_identity(Inference& node) { set_view(node, node.shape(0)); }

void infer_shape(Inference& node) {
  const int64_t rank = node.rank(0);
  const auto bound = [&](const char* name, int64_t fallback) {
    const int64_t axis = node.attributes().integer(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  Dims content = part(node.shape(0), bound("start", 0), bound("end", rank));
  node.set_shape({std::ssize(content)});
  node.output().content = std::move(content);
}

void infer_size(Inference& node) {
  node.set_shape({});
  node.output().content = Dims{product(node.shape(0))};
}

void infer_reshape(Inference& node) {
  if (node.input(1).rank() > 1) reject("the new shape must have one dimension");
  std::optional<Dims> shape = node.content(1);
  if (!shape) return;
  const std::optional<Dims>& input = node.input(0).shape;

  Dim* inferred = nullptr;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    Dim& size = (*shape)[axis];
    if (size.is(0) && !node.attributes().flag("allowzero")) {
      if (input && axis >= input->size())
        reject("the new shape copies dimension {}, which is not there", axis);
      size = input ? (*input)[axis] : Dim::unknown();
    } else if (size.is(-1) && inferred == nullptr) {
      inferred = &size;
      size = 1;
    } else if (size.is_known() && size.value() < 0) {
      reject("{} is not a valid shape", describe(*node.content(1)));
    }
  }

  const Dim count = input ? product(*input) : Dim::unknown();
  if (inferred != nullptr) {
    if (product(*shape).is(0)) reject("-1 is ambiguous in a shape that has no elements");
    *inferred = count / product(*shape);
  }
  if (differ(count, product(*shape))) {
    reject("{} elements cannot take the shape {}", count.value(), describe(*node.content(1)));
  }
  set_view(node, *shape);
}

void infer_flatten(Inference& node) {
  const Dims& shape = node.shape(0);
  int64_t axis = node.attributes().integer("axis", 1);
  if (axis != node.rank(0)) axis = normalize_axis(axis, node.rank(0));
  set_view(node, {product(part(shape, 0, axis)), product(part(shape, axis))});
}

void infer_squeeze(Inference& node) {
  const Dims& input = node.shape(0);
  Integers axes;
  if (node.has(1)) {
    const auto given = node.integers(1);
    if (!given) return;
    axes = normalize_axes(*given, node.rank(0));
  }
  if (axes.empty() && !to_shape(input)) return;

  Dims shape;
  for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
    const bool is_dropped = axes.empty() ? input[axis].is(1) : std::count(axes.begin(), axes.end(), axis) > 0;
    if (is_dropped && differ(input[axis], 1)) reject("axis {} has size {}, not 1", axis, input[axis].value());
    if (!is_dropped) shape.push_back(input[axis]);
  }
  set_view(node, shape);
}

void infer_unsqueeze(Inference& node) {
  const auto given = node.integers(1);
  if (!given) return;
  if (given->size() > kMaxRank) fail(Fault::kLimit, "{} axes are too many", given->size());
  Integers axes = normalize_axes(*given, node.rank(0) + static_cast<int>(given->size()));
  std::sort(axes.begin(), axes.end());
  Dims shape = node.shape(0);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  set_view(node, shape);
}

constexpr Schema kReshapingSchemas[] = {
    {.name = "Flatten", .traits = kView, .shapes = infer_flatten},
    {.name = "Identity", .traits = kView, .types = type_identity, .shapes = infer_identity},
    {.name = "Reshape",
     .inputs = {2},
     .traits = kView | kAcceptsUnranked,
     .shape_inputs = inputs_at(1),
     .shapes = infer_reshape},
    {.name = "Shape", .traits = kReadsShapeOnly, .types = gives<DType::kInt64>, .shapes = infer_shape},
    {.name = "Size", .traits = kReadsShapeOnly, .types = gives<DType::kInt64>, .shapes = infer_size},
    {.name = "Squeeze",
     .inputs = {1, 2},
     .traits = kView,
     .shape_inputs = inputs_at(1),
     .shapes = infer_squeeze},
    {.name = "Unsqueeze",
     .inputs = {2},
     .traits = kView,
     .shape_inputs = inputs_at(1),
     .shapes = infer_unsqueeze},
};

}  // namespace

Family reshaping() { return kReshapingSchemas; }

}  // namespace doppio::operators
