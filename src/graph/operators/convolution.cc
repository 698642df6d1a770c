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

constexpr Schema kSchemas[] = {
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

Family convolution() { return kSchemas; }

}  // namespace doppio::operators
