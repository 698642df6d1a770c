// Operators that copy elements to places that depend only on shapes.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/slicing.h"
#include "graph/operators/term.h"
#include "graph/permutation.h"

namespace doppio {

Stretch resolve_slice(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (step == 0) reject("a step is zero");
  if (size <= 0) return {};
  if (start < 0) start += size;
  if (end < 0) end += size;
  step = std::clamp(step, -size, size);
  const int64_t first = std::clamp<int64_t>(start, 0, step > 0 ? size : size - 1);
  const int64_t distance =
      step > 0 ? std::clamp<int64_t>(end, 0, size) - first : first - std::clamp<int64_t>(end, -1, size - 1);
  return {first, step, distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1};
}

std::vector<Stretch> resolve_slice(const Shape& shape, const Tensor& starts, const Tensor& ends,
                                   const Tensor& axes, const Tensor& steps) {
  std::vector<Stretch> stretches;
  for (const int64_t size : shape) stretches.push_back({0, 1, size});
  const Integers firsts = starts.to_integers();
  const Integers lasts = ends.to_integers();
  const Integers named = axes ? axes.to_integers() : operators::count_up(0, starts.size());
  const Integers strides = steps ? steps.to_integers() : Integers(firsts.size(), 1);
  for (size_t index = 0; index < firsts.size(); ++index) {
    const int axis = normalize_axis(named[index], std::ssize(shape));
    stretches[axis] = resolve_slice(shape[axis], firsts[index], lasts[index], strides[index]);
  }
  return stretches;
}

SlicePlace place_slice(const Shape& shape, const std::vector<Stretch>& stretches) {
  SlicePlace place{strides_of(shape)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    place.offset += stretches[axis].first * place.strides[axis];
    // A step that is never taken may be huge.
    if (stretches[axis].count > 1) place.strides[axis] *= stretches[axis].step;
  }
  return place;
}

Integers resolve_pads(int rank, const Integers& pads, const Integers* axes) {
  const Integers named =
      axes != nullptr ? operators::normalize_axes(*axes, rank) : operators::count_up(0, rank);
  if (pads.size() != 2 * named.size()) reject("{} pads do not suit {} axes", pads.size(), named.size());
  Integers all(2 * static_cast<size_t>(rank));
  for (size_t index = 0; index < named.size(); ++index) {
    all[named[index]] = pads[index];
    all[rank + named[index]] = pads[named.size() + index];
  }
  return all;
}

namespace operators {
namespace {

void infer_transpose(Inference& node) {
  if (!node.input(0).shape && !node.attributes().has("perm")) return;
  const Dims shape =
      node.input(0).shape ? node.shape(0) : unknown_dims(node.attributes().integers("perm").size());
  node.set_shape(permute(shape, permutation_of(node.attributes(), static_cast<int>(shape.size()))));
}

// Kernels move whole bytes, so types under 8 bits are unpacked around them.
Values expand_unpacked(Builder& builder, const Node& node) {
  const DType dtype = node.input(0)->dtype;
  if (!is_integer(dtype) || bit_count(dtype) >= 8) {
    fail(Fault::kUnsupported, "{} is not supported here", name_of(dtype));
  }
  Values inputs = node.inputs;
  for (Value*& input : inputs) {
    if (input != nullptr && input->dtype == dtype) input = builder.cast(input, DType::kInt8);
  }
  return {builder.cast(builder.op(node.op(), inputs, node.attributes), dtype)};
}

void follow_concat(Inference& node) {
  Dims content;
  bool is_followed = false;
  for (size_t index = 0; index < node.input_count(); ++index) {
    if (node.dtype(index) != DType::kInt64) return;
    const auto piece = node.content(index);
    if (!piece || content.size() + piece->size() > kMaxContent) return;
    is_followed |= node.input(index).content || node.input(index).constant;
    content = join(std::move(content), *piece);
  }
  if (is_followed) node.output().content = std::move(content);
}

void infer_concat(Inference& node) {
  Dims shape = node.shape(0);
  const int rank = node.rank(0);
  const int joined = normalize_axis(node.attributes().integer("axis"), rank);
  for (size_t index = 1; index < node.input_count(); ++index) {
    const Dims& other = node.shape(index, rank);
    for (int axis = 0; axis < rank; ++axis) {
      shape[axis] = axis == joined ? shape[axis] + other[axis]
                                   : unify(shape[axis], other[axis], "the sizes on the other axes");
    }
  }
  node.set_shape(shape);
  if (rank == 1) follow_concat(node);
}

Dims split_sizes(const Inference& node, const Dim& total) {
  const auto count = static_cast<int64_t>(node.output_count());
  if (node.has(1)) {
    const auto given = node.integers(1);
    if (!given) return unknown_dims(count);
    if (std::ssize(*given) != count) reject("{} sizes do not suit {} outputs", given->size(), count);
    Dim sum = 0;
    for (const int64_t size : *given) sum = sum + size;
    unify(sum, total, "the sum of the sizes and the axis");
    return to_dims(*given);
  }
  if (node.attributes().integer("num_outputs", count) != count) reject("num_outputs is not {}", count);
  if (!total.is_known()) return unknown_dims(count);
  Dims sizes;
  const int64_t share = checked_add(total.value(), count - 1) / count;
  for (int64_t left = total.value(); std::ssize(sizes) < count; left -= share) {
    sizes.push_back(std::clamp<int64_t>(left, 0, std::max<int64_t>(share, 0)));
  }
  return sizes;
}

void infer_split(Inference& node) {
  Dims shape = node.shape(0);
  const int axis = normalize_axis(node.attributes().integer("axis", 0), node.rank(0));
  const Dims sizes = split_sizes(node, shape[axis]);
  for (size_t index = 0; index < sizes.size(); ++index) {
    shape[axis] = sizes[index];
    node.set_shape(shape, index);
  }
}

// A device takes the parts one by one, so that each can join the kernel that reads it.
Values expand_split(Builder& builder, const Node& node) {
  const Term whole(builder, node.input(0));
  const int axis = normalize_axis(node.attributes.integer("axis", 0), whole->rank());
  Values parts;
  int64_t first = 0;
  for (const Value* output : node.outputs) {
    const int64_t end = first + shape_of(output)[axis];
    parts.push_back(whole.slice(axis, first, end));
    first = end;
  }
  return parts;
}

void infer_slice(Inference& node) {
  Dims shape = node.shape(0);
  const auto starts = node.content(1);
  const auto ends = node.content(2);
  const size_t count = starts ? starts->size() : 0;
  const auto axes = node.has(3) ? node.integers(3) : count_up(0, static_cast<int64_t>(count));
  const auto steps = node.has(4) ? node.content(4) : Dims(count, 1);
  if (!starts || !ends || !axes || !steps) return node.set_shape(unknown_dims(shape.size()));
  if (ends->size() != count || axes->size() != count || steps->size() != count) {
    reject("starts, ends, axes and steps must have the same length");
  }

  const Integers named = normalize_axes(*axes, node.rank(0));
  for (size_t index = 0; index < count; ++index) {
    Dim& size = shape[named[index]];
    const Dim &start = (*starts)[index], &end = (*ends)[index], &step = (*steps)[index];
    const auto numbers = to_shape({size, start, end, step});
    if (!numbers) {
      const bool is_whole = start.is(0) && step.is(1) && (end == size || end.is(INT64_MAX));
      if (!is_whole) size = Dim::unknown();
      continue;
    }
    const Stretch stretch = resolve_slice(size.value(), start.value(), end.value(), step.value());
    size = stretch.count;
    if (const auto content = followed_content(node, 0); content && shape.size() == 1) {
      Dims& kept = node.output().content.emplace();
      for (int64_t item = 0; item < stretch.count; ++item) {
        kept.push_back(content->at(stretch.first + item * stretch.step));
      }
    }
  }
  node.set_shape(shape);
}

void infer_expand(Inference& node) {
  if (const auto shape = node.content(1)) node.set_shape(broadcast(node.shape(0), *shape));
}

void infer_tile(Inference& node) {
  Dims shape = node.shape(0);
  const Dims repeats = node.content(1).value_or(unknown_dims(shape.size()));
  if (repeats.size() != shape.size()) reject("{} repeats do not suit {} axes", repeats.size(), shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (repeats[axis].is_known() && repeats[axis].value() < 0) reject("a repeat is negative");
    shape[axis] = shape[axis] * repeats[axis];
  }
  node.set_shape(shape);
}

void infer_pad(Inference& node) {
  node.attributes().choice("mode", {"constant", "reflect", "edge", "wrap"});
  expect_one_element(node, 2);
  Dims shape = node.shape(0);
  const auto given = node.integers(1);
  const auto axes = node.has(3) ? node.integers(3) : count_up(0, node.rank(0));
  if (!given || !axes) return node.set_shape(unknown_dims(shape.size()));

  const Integers pads = resolve_pads(node.rank(0), *given, &*axes);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = shape[axis] + checked_add(pads[axis], pads[shape.size() + axis]);
  }
  node.set_shape(shape);
}

Integers crop_axes(const Attributes& attributes, int rank) {
  return normalize_axes(attributes.integers("axes", count_up(0, rank)), rank);
}

void infer_center_crop_pad(Inference& node) {
  Dims shape = node.shape(0);
  const Integers axes = crop_axes(node.attributes(), node.rank(0));
  const Dims sizes = node.content(1).value_or(unknown_dims(axes.size()));
  if (sizes.size() != axes.size()) reject("{} sizes do not suit {} axes", sizes.size(), axes.size());
  for (size_t index = 0; index < axes.size(); ++index) shape[axes[index]] = sizes[index];
  node.set_shape(shape);
}

Values expand_center_crop_pad(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Shape from = x.shape();
  const Shape to = shape_of(node.outputs[0]);
  Integers pads(2 * from.size());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    pads[axis] = (to[axis] - from[axis]) / 2;
    pads[from.size() + axis] = to[axis] - from[axis] - pads[axis];
  }
  return {x.op("Pad", {x.integers(pads)})};
}

Dim divide_exactly(const Dim& size, const Dim& divisor) {
  if (differ(size / divisor * divisor, size))
    reject("{} is not a multiple of {}", size.value(), divisor.value());
  return size / divisor;
}

void infer_depth_to_space(Inference& node) {
  const Dims& shape = node.shape(0, 4);
  const Dim block = positive_attribute(node.attributes(), "blocksize");
  node.set_shape({shape[0], divide_exactly(shape[1], block * block), shape[2] * block, shape[3] * block});
}

void infer_space_to_depth(Inference& node) {
  const Dims& shape = node.shape(0, 4);
  const Dim block = positive_attribute(node.attributes(), "blocksize");
  node.set_shape(
      {shape[0], shape[1] * block * block, divide_exactly(shape[2], block), divide_exactly(shape[3], block)});
}

// Both are a transpose between [N,C,H,block,W,block] and one of two orders of the deep tensor.
Values expand_blocks(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Shape result = shape_of(node.outputs[0]);
  const bool spreads = node.is("DepthToSpace");
  const Shape wide = spreads ? result : x.shape();
  const int64_t block = node.attributes.integer("blocksize");
  const Shape tiles = {wide[0], wide[1], wide[2] / block, block, wide[3] / block, block};
  const bool is_depth_first = node.attributes.choice("mode", {"DCR", "CRD"}) == 0;
  const Integers to_deep = is_depth_first ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  if (spreads) return {x.reshape(permute(tiles, to_deep)).transpose(inverse(to_deep)).reshape(result)};
  return {x.reshape(tiles).transpose(to_deep).reshape(result)};
}

void infer_trilu(Inference& node) {
  expect_one_element(node, 1);
  node.set_shape(shape_at_least(node, 0, 2));
}

Values expand_trilu(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = in[0];
  const Term diagonal = x.positions(x.size(-1)) - x.positions(x.size(-2)).unsqueeze({1});
  const Term limit = in.has(1) ? in[1].reshape({}) : x.integer(0);
  const Term is_kept =
      diagonal.op(node.attributes.flag("upper", true) ? "GreaterOrEqual" : "LessOrEqual", {limit});
  return {is_kept.where(x, builder.constant(Tensor::zeros(x->dtype, {})))};
}

constexpr Schema kMovementSchemas[] = {
    {.name = "CenterCropPad",
     .inputs = {2},
     .shape_inputs = inputs_at(1),
     .shapes = infer_center_crop_pad,
     .expand = expand_center_crop_pad},
    {.name = "Concat", .inputs = {1, kVariadic}, .shapes = infer_concat, .expand = expand_unpacked},
    {.name = "DepthToSpace", .shapes = infer_depth_to_space, .expand = expand_blocks},
    {.name = "Expand",
     .inputs = {2},
     .shape_inputs = inputs_at(1),
     .shapes = infer_expand,
     .expand = expand_unpacked},
    {.name = "Pad",
     .inputs = {2, 4},
     .shape_inputs = inputs_at(1, 3),
     .shapes = infer_pad,
     .expand = expand_unpacked},
    {.name = "Slice",
     .inputs = {3, 5},
     .shape_inputs = inputs_at(1, 2, 3, 4),
     .shapes = infer_slice,
     .expand = expand_unpacked},
    {.name = "SpaceToDepth", .shapes = infer_space_to_depth, .expand = expand_blocks},
    {.name = "Split",
     .inputs = {1, 2},
     .outputs = {1, kVariadic},
     .shape_inputs = inputs_at(1),
     .shapes = infer_split,
     .expand = expand_split},
    {.name = "Tile", .inputs = {2}, .shape_inputs = inputs_at(1), .shapes = infer_tile},
    {.name = "Transpose", .traits = kAcceptsUnranked, .shapes = infer_transpose, .expand = expand_unpacked},
    {.name = "Trilu", .inputs = {1, 2}, .shapes = infer_trilu, .expand = expand_trilu},
};

}  // namespace

Family movement() { return kMovementSchemas; }

}  // namespace operators
}  // namespace doppio
