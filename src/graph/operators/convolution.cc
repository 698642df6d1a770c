// Convolution, and its transpose.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"
#include "graph/window.h"

namespace doppio::operators {
namespace {

int64_t groups_of(const Attributes& attributes, const Dim& channels) {
  const int64_t groups = positive_attribute(attributes, "group", 1);
  if (channels.is_known() && channels.value() % groups != 0) {
    reject("{} groups do not divide {} channels", groups, channels.value());
  }
  return groups;
}

void check_bias(const Inference& node, size_t index, const Dim& channels) {
  if (!node.has(index) || !node.input(index).shape) return;
  unify(node.shape(index, 1)[0], channels, "the bias's size and the output channels");
}

void infer_conv(Inference& node) {
  infer_convolution(node);
  if (node.output().shape) check_bias(node, 2, node.output().dim(1));
}

// A list with `count` entries, each at least `least`, which is also the default.
Integers list_attribute(const Attributes& attributes, const char* name, size_t count, int64_t least) {
  Integers values = attributes.integers(name, Integers(count, least));
  if (values.size() != count) reject("attribute \"{}\" must have {} entries", name, count);
  for (const int64_t value : values) {
    if (value < least) reject("attribute \"{}\" has {}, but the least is {}", name, value, least);
  }
  return values;
}

// A transposed convolution spreads its input over `full` positions, then drops `pads` at each end. A pad is
// negative where the output reaches past them.
struct Spread {
  Dims full;
  Dims output;
  Dims pads_begin;
};

Spread resolve_spread(const Attributes& attributes, const Dims& input, const Dims& kernel) {
  enum { kExplicit, kSameUpper, kSameLower, kValid };
  const size_t rank = kernel.size();
  const int padding = attributes.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  const Integers strides = list_attribute(attributes, "strides", rank, 1);
  const Integers dilations = list_attribute(attributes, "dilations", rank, 1);
  const Integers extra = list_attribute(attributes, "output_padding", rank, 0);
  const Integers pads =
      padding == kExplicit ? list_attribute(attributes, "pads", 2 * rank, 0) : Integers(2 * rank);
  const Integers wanted = attributes.integers("output_shape", {});
  if (!wanted.empty() && wanted.size() < rank) reject("output_shape needs {} entries", rank);

  Spread spread;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (kernel[axis].is(0) || input[axis].is(0)) reject("the input and the kernel cannot be empty");
    const Dim full = (input[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
    Dim output = full + extra[axis] - pads[axis] - pads[rank + axis];
    Dim begin = pads[axis];
    if (!wanted.empty() || padding == kSameUpper || padding == kSameLower) {
      output = wanted.empty() ? input[axis] * strides[axis] : wanted[wanted.size() - rank + axis];
      Dim total = full + extra[axis] - output;
      if (total.is_known()) total = std::max<int64_t>(total.value(), 0);
      begin = padding == kSameUpper ? total / 2 : total - total / 2;
    }
    spread.full.push_back(full);
    spread.output.push_back(output);
    spread.pads_begin.push_back(begin);
  }
  return spread;
}

void infer_conv_transpose(Inference& node) {
  const Dims& weight = shape_at_least(node, 1, 3);
  const Dims& input = node.shape(0, node.rank(1));
  const Dim channels = unify(input[1], weight[0], "the input's and the weight's channels");
  const Dim filters = weight[1] * groups_of(node.attributes(), channels);
  check_bias(node, 2, filters);
  node.set_shape(
      join({input[0], filters}, resolve_spread(node.attributes(), part(input, 2), part(weight, 2)).output));
}

// A matrix product gives each input position's contribution to every tap, and Col2Im adds them up.
Values expand_conv_transpose(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape input = in[0].shape();
  const Shape weight = in[1].shape();
  const int64_t rank = std::ssize(weight);
  const int64_t groups = node.attributes.integer("group", 1);
  const int64_t taps = element_count(weight, 1, rank);
  const int64_t positions = element_count(input, 2, rank);
  const Spread spread = resolve_spread(node.attributes, part(*in[0]->shape, 2), part(*in[1]->shape, 2));

  const Term filters = in[1].widened().reshape({groups, weight[0] / groups, taps}).transpose_matrices();
  const Term columns =
      filters.op("MatMul", {in[0].widened().reshape({input[0], groups, input[1] / groups, positions})});

  // Col2Im's pads cannot be negative, so positions past the last tap are added afterwards.
  Shape image = *to_shape(spread.output);
  Integers pads = *to_shape(spread.pads_begin);
  Integers beyond(2 * rank);
  for (size_t axis = 0; axis < image.size(); ++axis) {
    const int64_t end = spread.full[axis].value() - pads[axis] - image[axis];
    pads.push_back(std::max<int64_t>(end, 0));
    beyond[rank + 2 + axis] = std::max<int64_t>(-end, 0);
    image[axis] -= beyond[rank + 2 + axis];
  }
  Attributes attributes = node.attributes;
  attributes.erase("auto_pad");
  attributes.set({"pads", pads});
  const Term kernel = columns.integers({weight.begin() + 2, weight.end()});
  Term result = columns.reshape({input[0], groups * taps, positions})
                    .op("Col2Im", {columns.integers(image), kernel}, attributes);
  if (beyond != Integers(2 * rank)) result = result.op("Pad", {result.integers(beyond)});
  if (in.has(2)) result = result + in[2].widened().unsqueeze(count_up(1, rank - 1));
  return {result.cast_like(in[0])};
}

void infer_col2im(Inference& node) {
  const Dims& columns = node.shape(0, 3);
  const auto image = node.content(1);
  const auto block = node.content(2);
  if (!image || !block) return;
  if (image->size() != block->size() || image->empty()) reject("the image and the block need the same rank");
  unify(product(window_output(node.attributes(), *image, *block)), columns[2], "the numbers of blocks");
  const Dim channels = columns[1] / product(*block);
  unify(channels * product(*block), columns[1], "the sizes of a column");
  node.set_shape(join({columns[0], channels}, *image));
}

Dim history_length(const Attributes& attributes, const Dim& kernel) {
  if (kernel.is(0)) reject("the kernel cannot be empty");
  return (kernel - 1) * positive_attribute(attributes, "dilation", 1);
}

void infer_causal_conv(Inference& node) {
  const Dims& input = node.shape(0, 3);
  const Dims state = {input[0], input[1], history_length(node.attributes(), node.shape(1, 3)[2])};
  expect_shape(node, 1, {input[1], 1, Dim::unknown()});
  expect_shape(node, 2, {input[1]});
  expect_shape(node, 3, state);
  same_shape(node);
  node.set_shape(state, 1);
}

Values expand_causal_conv(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const int64_t history = history_length(node.attributes, in[1].size(2)).value();
  const int64_t length = in[0].size(2);
  const Term padded =
      in.has(3) ? in[3].concat(in[0], 2) : in[0].op("Pad", {in[0].integers({0, 0, history, 0, 0, 0})});
  const Term state = padded.slice(2, length, length + history);
  if (length == 0) return outputs_for(node, {in[0], state});

  const Attributes window = {{"group", in[0].size(1)},
                             {"dilations", Integers{node.attributes.integer("dilation", 1)}}};
  Term result = padded.widened().op("Conv", {in[1].widened(), in.has(2) ? in[2].widened() : in[2]}, window);
  if (node.attributes.choice("activation", {"none", "silu", "swish"}) != 0) result = result.op("Swish");
  return outputs_for(node, {result.cast_like(in[0]), state});
}

// (x, weight, offsets [N,groups x taps x axes,spatial...], bias?, mask [N,groups x taps,spatial...]?)
void infer_deform_conv(Inference& node) {
  infer_convolution(node);
  const Dims result = *node.output().shape;
  const Dim taps = product(part(node.shape(1), 2)) * positive_attribute(node.attributes(), "offset_group", 1);
  expect_shape(node, 2, join({result[0], taps * (node.rank(0) - 2)}, part(result, 2)));
  expect_shape(node, 4, join({result[0], taps}, part(result, 2)));
  check_bias(node, 3, result[1]);
}

// Where each tap of each window reads along `axis`, before its offset: [taps,windows].
Term tap_positions(const Term& any, const Window& window, int axis) {
  const auto along = [&](const Shape& shape, int64_t step) {
    const Term index = any.positions(element_count(shape)) / any.integer(strides_of(shape)[axis]);
    return index.op("Mod", {any.integer(shape[axis])}) * any.integer(step);
  };
  const Term starts = along(window.output, window.strides[axis]) - any.integer(window.pads_begin[axis]);
  return along(window.kernel, window.dilations[axis]).unsqueeze({1}) + starts;
}

// The displaced taps are interpolated, and a matrix product weighs them.
Values expand_deform_conv(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = in[0].widened();
  const Shape input = x.shape();
  const Shape weight = in[1].shape();
  const Window window =
      resolve_window(node.attributes, std::span(input).subspan(2), std::span(weight).subspan(2));
  const int64_t images = checked_multiply(input[0], node.attributes.integer("offset_group", 1));
  const int64_t taps = element_count(window.kernel);
  const int64_t windows = element_count(window.output);

  const Term offsets = in[2].cast_like(x).reshape({images, taps, window.rank(), windows});
  Values coordinates;
  for (int axis = window.rank(); axis-- > 0;) {
    const Term position = offsets.gather(x.integer(axis), 2) + tap_positions(x, window, axis).cast_like(x);
    coordinates.push_back(position.unsqueeze({3}));
  }
  Shape planes = window.input;
  planes.insert(planes.begin(), {images, -1});
  Shape points(window.rank() - 1, 1);
  points.insert(points.begin(), images);
  points.insert(points.end(), {-1, window.rank()});
  const Term grid = x.with(builder.op("Concat", coordinates, {{"axis", 3}})).reshape(points);
  Term columns = x.reshape(planes).op("doppio.PixelSample", {grid}).reshape({images, -1, taps, windows});
  if (in.has(4)) columns = columns * in[4].cast_like(x).reshape({images, 1, taps, windows});

  const int64_t groups = node.attributes.integer("group", 1);
  const Term filters = in[1].cast_like(x).reshape({groups, weight[0] / groups, -1});
  Term result = filters.op("MatMul", {columns.reshape({input[0], groups, -1, windows})})
                    .reshape(shape_of(node.outputs[0]));
  if (in.has(3)) result = result + in[3].cast_like(x).unsqueeze(count_up(1, window.rank() + 1));
  return {result.cast_like(in[0])};
}

constexpr Schema kConvolutionSchemas[] = {
    {.name = "CausalConvWithState",
     .inputs = {2, 4},
     .outputs = {1, 2},
     .shapes = infer_causal_conv,
     .expand = expand_causal_conv},
    {.name = "DeformConv", .inputs = {3, 5}, .shapes = infer_deform_conv, .expand = expand_deform_conv},
    {.name = "Col2Im", .inputs = {3}, .shape_inputs = inputs_at(1, 2), .shapes = infer_col2im},
    {.name = "Conv", .inputs = {2, 3}, .traits = kAcceptsUnranked, .shapes = infer_conv},
    {.name = "ConvTranspose",
     .inputs = {2, 3},
     .shapes = infer_conv_transpose,
     .expand = expand_conv_transpose},
};

}  // namespace

void infer_convolution(Inference& node) {
  const int rank = std::max(node.input(0).rank(), node.input(1).rank());
  if (rank < 0) return;
  if (rank < 3) reject("the input and the weight need at least 3 dimensions");
  const Dims input = node.input(0).shape ? node.shape(0, rank) : unknown_dims(rank);
  const Dims weight = node.input(1).shape ? node.shape(1, rank) : unknown_dims(rank);
  unify(input[1], weight[1] * groups_of(node.attributes(), weight[0]),
        "the input's and the weight's channels");
  node.set_shape(
      join({input[0], weight[0]}, window_output(node.attributes(), part(input, 2), part(weight, 2))));
}

Family convolution() { return kConvolutionSchemas; }

}  // namespace doppio::operators
