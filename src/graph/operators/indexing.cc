// Operators that read or write at positions that another tensor gives.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

int axis_of(const Inference& node) {
  return normalize_axis(node.attributes().integer("axis", 0), node.rank(0));
}

void unify_all(const Dims& left, const Dims& right, const char* what) {
  if (left.size() != right.size())
    reject("{} must be equal, but are {} and {}", what, describe(left), describe(right));
  for (size_t axis = 0; axis < left.size(); ++axis) unify(left[axis], right[axis], what);
}

void follow_gather(Inference& node) {
  const auto content = followed_content(node, 0);
  const Tensor& indices = node.input(1).constant;
  if (!content || !indices || static_cast<size_t>(indices.size()) > kMaxContent) return;
  const int64_t size = std::ssize(*content);
  Dims result;
  for (const int64_t index : indices.to_integers()) {
    if (index < -size || index >= size) return;
    result.push_back((*content)[index < 0 ? index + size : index]);
  }
  node.output().content = std::move(result);
}

void infer_gather(Inference& node) {
  const Dims& data = node.shape(0);
  const int axis = axis_of(node);
  node.set_shape(join(join(part(data, 0, axis), node.shape(1)), part(data, axis + 1)));
  if (data.size() == 1) follow_gather(node);
}

// doppio.KnownRows(x, rows [N]) is a Gather of rows that are known to exist. So one of one needs no kernel.
void infer_known_rows(Inference& node) {
  if (node.rank(0) == 0) reject("the data must have rows");
  node.set_shape(join(node.shape(1, 1), part(node.shape(0), 1)));
}

Values expand_known_rows(Builder& builder, const Node& node) {
  const bool is_whole = node.input(0)->dim(0) == Dim(1) && node.input(1)->dim(0) == Dim(1);
  return {is_whole ? builder.op("Identity", {node.input(0)}) : builder.op("Gather", node.inputs)};
}

void check_element_indices(const Inference& node) {
  const Dims& data = node.shape(0);
  const Dims& indices = node.shape(1, node.rank(0));
  const int indexed = axis_of(node);
  for (int axis = 0; axis < node.rank(0); ++axis) {
    if (axis == indexed || !data[axis].is_known() || !indices[axis].is_known()) continue;
    if (indices[axis].value() > data[axis].value())
      reject("the indices are larger than the data on axis {}", axis);
  }
}

void infer_gather_elements(Inference& node) {
  check_element_indices(node);
  node.set_shape(node.shape(1));
}

void infer_scatter_elements(Inference& node) {
  check_element_indices(node);
  unify_all(node.shape(1), node.shape(2), "the shapes of indices and updates");
  same_shape(node);
}

// The shape of the slices that index tuples address, if the tuples' length is known.
std::optional<Dims> addressed_shape(const Inference& node, int64_t batch_rank) {
  const Dims& data = node.shape(0);
  const Dims& indices = shape_at_least(node, 1, 1);
  if (batch_rank < 0 || batch_rank >= node.rank(1) || batch_rank > node.rank(0)) {
    reject("batch_dims {} is out of range", batch_rank);
  }
  unify_all(part(data, 0, batch_rank), part(indices, 0, batch_rank), "the batch dimensions");
  if (!indices.back().is_known()) return std::nullopt;
  const int64_t length = indices.back().value();
  if (length > node.rank(0) - batch_rank) reject("{} indices are more than the data has axes", length);
  return join(part(indices, 0, indices.size() - 1), part(data, batch_rank + length));
}

void infer_gather_nd(Inference& node) {
  if (const auto shape = addressed_shape(node, node.attributes().integer("batch_dims", 0)))
    node.set_shape(*shape);
}

void infer_scatter_nd(Inference& node) {
  if (const auto shape = addressed_shape(node, 0)) {
    unify_all(*shape, node.shape(2), "the addressed shape and the updates' shape");
  }
  same_shape(node);
}

// Kernels leave the mean: it is a sum over a count, which rounds down for integers.
Values expand_scatter_mean(Builder& builder, const Node& node) {
  if (node.attributes.string("reduction", "none") != "mean") {
    fail(Fault::kUnsupported, "this reduction is not supported for these element types");
  }
  const Terms in(builder, node);
  Attributes attributes = node.attributes;
  attributes.set({"reduction", "add"});
  const DType wide = is_integer(in[0]->dtype) ? DType::kInt64 : DType::kFloat64;
  const Term sum = in[0].cast(wide).op(node.op(), {in[1], in[2].cast(wide)}, attributes);
  const Term one = sum.scalar(1);
  const Term count = one.expand(in[0].shape()).op(node.op(), {in[1], one.expand(in[2].shape())}, attributes);
  const Term exact = wide == DType::kInt64 ? sum - sum.op("Mod", {count}) : sum;
  return {(exact / count).cast_like(in[0])};
}

void infer_one_hot(Inference& node) {
  expect_one_element(node, 1);
  unify(product(node.shape(2)), 2, "the number of values and 2");
  Dim depth = Dim::unknown();
  if (const Tensor& given = node.input(1).constant) {
    const double size = given.to_doubles()[0];
    if (!(size >= 0 && size < 0x1p53)) reject("the depth cannot be {}", size);
    depth = static_cast<int64_t>(size);
  }
  Dims shape = node.shape(0);
  shape.insert(shape.begin() + normalize_axis(node.attributes().integer("axis", -1), node.rank(0) + 1),
               depth);
  node.set_shape(shape);
}

Values expand_one_hot(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape shape = shape_of(node.outputs[0]);
  const int axis = normalize_axis(node.attributes.integer("axis", -1), std::ssize(shape));
  const Term indices = in[0].cast(DType::kInt64).unsqueeze({axis});
  const Term classes = indices.positions(shape[axis]).unsqueeze(count_up(1, std::ssize(shape) - axis));
  const Term is_hot = indices.op("Equal", {classes})
                          .op("Or", {indices.op("Equal", {classes - indices.integer(shape[axis])})});
  const Term values = in[2].reshape({2});
  return {is_hot.where(values.slice(0, 1, 2), values.slice(0, 0, 1))};
}

void infer_reverse_sequence(Inference& node) {
  const int64_t batch_axis = node.attributes().integer("batch_axis", 1);
  const int64_t time_axis = node.attributes().integer("time_axis", 0);
  if (std::min(batch_axis, time_axis) != 0 || std::max(batch_axis, time_axis) != 1) {
    reject("batch_axis and time_axis must be 0 and 1, in either order");
  }
  unify(shape_at_least(node, 0, 2)[batch_axis], node.shape(1, 1)[0], "the batch and the number of lengths");
  same_shape(node);
}

Values expand_reverse_sequence(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape shape = in[0].shape();
  const int64_t time_axis = node.attributes.integer("time_axis", 0);
  const Term time = in[0].positions(shape[time_axis]).unsqueeze({1 - time_axis});
  const Term length = in[1].cast(DType::kInt64).unsqueeze({time_axis});
  const Term source = time.op("Less", {length}).where(length - time - 1.0, time);
  const Term indices = source.unsqueeze(count_up(2, std::ssize(shape))).expand(shape);
  return {in[0].op("GatherElements", {indices}, {{"axis", time_axis}})};
}

int sequence_axis(const Attributes& attributes, int rank) {
  const int axis = normalize_axis(attributes.integer("axis", -2), rank);
  if (axis == 0) reject("the sequence axis cannot be the batch axis");
  return axis;
}

void infer_tensor_scatter(Inference& node) {
  Dims update = node.shape(1, node.rank(0));
  const int axis = sequence_axis(node.attributes(), node.rank(0));
  update[axis] = node.shape(0)[axis];
  unify_all(update, node.shape(0), "the sizes of the update and the cache");
  if (node.has(2)) unify(node.shape(2, 1)[0], update[0], "the number of indices and the batch");
  same_shape(node);
}

Values expand_tensor_scatter(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape shape = in[1].shape();
  const int rank = in[1]->rank();
  const int axis = sequence_axis(node.attributes, rank);
  Term target = in[0].positions(shape[axis]).unsqueeze(count_up(1, rank - axis));
  if (in.has(2)) target = target + in[2].unsqueeze(count_up(1, rank));
  if (node.attributes.choice("mode", {"linear", "circular"}) == 1) {
    target = target.op("Mod", {target.integer(in[0].size(axis))});
  }
  return {in[0].op("ScatterElements", {target.expand(shape), in[1]}, {{"axis", axis}})};
}

void type_values_then_indices(Inference& node) {
  for (size_t index = 1; index < node.output_count(); ++index) node.set_dtype(DType::kInt64, index);
}

void infer_top_k(Inference& node) {
  Dims shape = node.shape(0);
  Dim& size = shape[normalize_axis(node.attributes().integer("axis", -1), node.rank(0))];
  const Dim count = single_integer(node, 1);
  if (count.is_known() && size.is_known() && count.value() > size.value()) {
    reject("k is {}, but the axis has {} elements", count.value(), size.value());
  }
  size = count;
  node.set_shape(shape, 0);
  node.set_shape(shape, 1);
}

void infer_non_zero(Inference& node) { node.set_shape({std::max(node.rank(0), 1), Dim::unknown()}); }

void infer_compress(Inference& node) {
  node.shape(1, 1);
  if (!node.attributes().has("axis")) return node.set_shape(unknown_dims(1));
  Dims shape = node.shape(0);
  shape[axis_of(node)] = Dim::unknown();
  node.set_shape(shape);
}

void infer_unique(Inference& node) {
  node.set_shape(unknown_dims(node.attributes().has("axis") ? node.rank(0) : 1));
  for (size_t index = 1; index < node.output_count(); ++index) node.set_shape(unknown_dims(1), index);
}

constexpr Schema kIndexingSchemas[] = {
    {.name = "Compress", .inputs = {2}, .traits = kDynamic, .shapes = infer_compress},
    {.name = "Gather", .inputs = {2}, .shapes = infer_gather},
    {.name = "GatherElements", .inputs = {2}, .shapes = infer_gather_elements},
    {.name = "GatherND", .inputs = {2}, .shapes = infer_gather_nd},
    {.name = "NonZero", .traits = kDynamic, .types = gives<DType::kInt64>, .shapes = infer_non_zero},
    {.name = "OneHot",
     .inputs = {3},
     .shape_inputs = inputs_at(1),
     .types = type_of_input<2>,
     .shapes = infer_one_hot,
     .expand = expand_one_hot},
    {.name = "ReverseSequence",
     .inputs = {2},
     .shapes = infer_reverse_sequence,
     .expand = expand_reverse_sequence},
    {.name = "ScatterElements",
     .inputs = {3},
     .shapes = infer_scatter_elements,
     .expand = expand_scatter_mean},
    {.name = "ScatterND", .inputs = {3}, .shapes = infer_scatter_nd, .expand = expand_scatter_mean},
    {.name = "TensorScatter",
     .inputs = {2, 3},
     .shapes = infer_tensor_scatter,
     .expand = expand_tensor_scatter},
    {.name = "TopK",
     .inputs = {2},
     .outputs = {1, 2},
     .shape_inputs = inputs_at(1),
     .types = type_values_then_indices,
     .shapes = infer_top_k},
    {.name = "Unique",
     .outputs = {1, 4},
     .traits = kDynamic,
     .types = type_values_then_indices,
     .shapes = infer_unique},
    {.name = "doppio.KnownRows", .inputs = {2}, .shapes = infer_known_rows, .expand = expand_known_rows},
};

}  // namespace

Family indexing() { return kIndexingSchemas; }

}  // namespace doppio::operators
