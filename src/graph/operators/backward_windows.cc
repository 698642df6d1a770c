// The gradients of convolution and pooling. Data and weights [M,kernel...,C/group] are channels-last, and the
// attributes are the forward operator's, with "kernel_shape".
//
// doppio.BareConv(x, weight)
// doppio.ConvInputGradient(gradient, weight), for an input whose spatial sizes are "input_shape".
// doppio.ConvWeightGradient(gradient, x)
// doppio.MaxPoolGradient(gradient, x): each window's goes to its first largest element.
#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"
#include "graph/permutation.h"
#include "graph/window.h"

namespace doppio::operators {
namespace {

Dims kernel_of(const Inference& node) { return to_dims(node.attributes().integers("kernel_shape")); }

Dims around(const Dim& first, const Dims& spatial, const Dim& last) {
  return join(join({first}, spatial), {last});
}

// The shape of the forward operator's result.
Dims slide_back(const Inference& node, const Dims& input, const Dim& channels) {
  const Dims kernel = kernel_of(node);
  if (input.size() != kernel.size() + 2) reject("the kernel does not suit the input's rank");
  return around(input[0], window_output(node.attributes(), part(input, 1, input.size() - 1), kernel),
                channels);
}

Dims weight_shape(const Inference& node, const Dim& outputs, const Dim& inputs) {
  const int64_t groups = positive_attribute(node.attributes(), "group", 1);
  for (const Dim& channels : {outputs, inputs}) {
    if (differ(channels / groups * groups, channels)) reject("{} groups do not divide the channels", groups);
  }
  return around(outputs, kernel_of(node), inputs / groups);
}

void infer_bare_conv(Inference& node) {
  const Dim& outputs = shape_at_least(node, 1, 3)[0];
  expect_shape(node, 1, weight_shape(node, outputs, shape_at_least(node, 0, 3).back()));
  node.set_shape(slide_back(node, node.shape(0), outputs));
}

void infer_input_gradient(Inference& node) {
  const Dims& weight = shape_at_least(node, 1, 3);
  const Dims input = around(shape_at_least(node, 0, 3)[0], to_dims(node.attributes().integers("input_shape")),
                            weight.back() * positive_attribute(node.attributes(), "group", 1));
  expect_shape(node, 0, slide_back(node, input, weight[0]));
  expect_shape(node, 1, weight_shape(node, weight[0], input.back()));
  node.set_shape(input);
}

void infer_weight_gradient(Inference& node) {
  const Dim& outputs = shape_at_least(node, 0, 3).back();
  expect_shape(node, 0, slide_back(node, node.shape(1), outputs));
  node.set_shape(weight_shape(node, outputs, node.shape(1).back()));
}

void infer_pool_gradient(Inference& node) {
  expect_shape(node, 0, slide_back(node, node.shape(1), shape_at_least(node, 1, 3).back()));
  node.set_shape(node.shape(1));
}

Window window_over(const Node& node, const Shape& input) {
  return resolve_window(node.attributes, std::span(input).subspan(1, input.size() - 2),
                        node.attributes.integers("kernel_shape"));
}

// Input positions that differ by whole strides meet the same taps. Each such phase of the input's gradient is
// therefore an unstrided window over the output's gradient, and all the phases can share one.
class Phases {
 public:
  explicit Phases(Window window) : window_(std::move(window)) {
    Integers pads_end;
    for (int axis = 0; axis < window_.rank(); ++axis) {
      const int64_t stride = window_.strides[axis];
      const int64_t extent = (window_.kernel[axis] - 1) * window_.dilations[axis] + 1;
      kernel_.push_back(stride == 1 ? window_.kernel[axis] : ceil_div(extent, stride));
      dilations_.push_back(stride == 1 ? window_.dilations[axis] : 1);

      const int64_t reach = (kernel_.back() - 1) * dilations_.back();
      const int64_t skipped = std::min(window_.pads_begin[axis] / stride, reach);
      firsts_.push_back(window_.pads_begin[axis] - skipped * stride);
      pads_.push_back(reach - skipped);
      const int64_t needed = ceil_div(firsts_.back() + window_.input[axis], stride);
      pads_end.push_back(std::max<int64_t>(needed + skipped - window_.output[axis], 0));
    }
    pads_.insert(pads_.end(), pads_end.begin(), pads_end.end());
  }

  const Integers& kernel() const { return kernel_; }
  Attributes attributes() const {
    return {{"kernel_shape", kernel_}, {"pads", pads_}, {"dilations", dilations_}};
  }

  // [the shared window's taps, phases]: the forward window's tap that each stands for, or -1.
  Tensor forward_taps() const {
    const Shape shape = {element_count(kernel_), element_count(window_.strides)};
    Integers taps;
    for (int64_t index = 0; index < shape[0] * shape[1]; ++index)
      taps.push_back(forward_tap(index / shape[1], index % shape[1]));
    return Tensor::from(taps, shape);
  }

  // From [N,windows...,groups x phases x channels] to the input's shape.
  Term interleave(const Term& phases, int64_t groups) const {
    const int rank = window_.rank();
    const Shape shape = phases.shape();
    Shape split(shape.begin(), shape.end() - 1);
    split.push_back(groups);
    split.insert(split.end(), window_.strides.begin(), window_.strides.end());
    split.push_back(-1);

    Integers order = {0};
    Shape merged = {shape[0]};
    for (int axis = 0; axis < rank; ++axis) {
      order.insert(order.end(), {1 + axis, 2 + rank + axis});
      merged.push_back(shape[1 + axis] * window_.strides[axis]);
    }
    order.insert(order.end(), {1 + rank, 2 + 2 * rank});
    merged.push_back(-1);

    const bool has_phases = element_count(window_.strides) > 1;
    Term result = has_phases ? phases.reshape(split).transpose(order).reshape(merged) : phases;
    for (int axis = 0; axis < rank; ++axis) {
      if (merged[1 + axis] != window_.input[axis])
        result = result.slice(1 + axis, firsts_[axis], firsts_[axis] + window_.input[axis]);
    }
    return result;
  }

 private:
  int64_t forward_tap(int64_t tap, int64_t phase) const {
    const Integers steps = strides_of(window_.kernel);
    int64_t result = 0;
    for (int axis = window_.rank(); axis-- > 0;) {
      const int64_t stride = window_.strides[axis];
      const int64_t dilation = window_.dilations[axis];
      const int64_t back = kernel_[axis] - 1 - tap % kernel_[axis];
      const int64_t distance = back * dilations_[axis] * stride + phase % stride;
      if (distance % dilation != 0 || distance / dilation >= window_.kernel[axis]) return -1;
      result += distance / dilation * steps[axis];
      tap /= kernel_[axis];
      phase /= stride;
    }
    return result;
  }

  Window window_;
  Integers kernel_;
  Integers dilations_;
  Integers pads_;
  Integers firsts_;  // Where the input starts among the interleaved positions.
};

Values expand_bare_conv(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {in[0].op("doppio.Conv", {in[1].transpose(to_channels_first(in[1]->rank()))}, node.attributes)};
}

Values expand_input_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Phases phases(window_over(node, shape_of(node.outputs[0])));
  const int64_t groups = node.attributes.integer("group", 1);
  const int64_t outputs = in[1].size(0) / groups;

  const Tensor taps = phases.forward_taps();
  Term weight = in[1].reshape({groups, outputs, -1, in[1].size(-1)});
  if (std::ranges::count(taps.to_integers(), -1) > 0)
    weight = weight.op("Pad", {weight.integers({0, 1}), nullptr, weight.integers({2})});
  Shape shape = {-1, outputs};
  shape.insert(shape.end(), phases.kernel().begin(), phases.kernel().end());
  weight = weight.gather(weight.constant(taps), 2).transpose({0, 3, 4, 1, 2}).reshape(shape);

  Attributes attributes = phases.attributes();
  attributes.set({"group", groups});
  return {phases.interleave(in[0].op("doppio.Conv", {weight}, attributes), groups)};
}

Values expand_weight_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape shape = shape_of(node.outputs[0]);
  const int64_t groups = node.attributes.integer("group", 1);
  const int64_t pixels = element_count(in[0].shape()) / shape[0];
  const Term windows = in[1].op("doppio.Unfold", {}, node.attributes);
  if (shape[0] == groups && shape.back() == 1) {
    const Term terms =
        windows.reshape({pixels, -1, groups}).widened() * in[0].reshape({pixels, 1, groups}).widened();
    return {terms.reduce("ReduceSum", {0}).transpose_matrices().reshape(shape).cast_like(in[0])};
  }

  const Term left = in[0].reshape({pixels, groups, -1});
  const Term right = windows.reshape({pixels, -1, groups, shape.back()});
  const auto by_group = [&](const Term& term, const Integers& order) {
    return (groups == 1 ? term : term.transpose(order)).reshape({groups, pixels, -1});
  };
  return {by_group(left, {1, 0, 2})
              .op("doppio.Product", {by_group(right, {2, 0, 1, 3})}, {{"left_transposed", 1}})
              .reshape(shape)};
}

// [N,windows...,taps,1,C]
Term unfold(const Term& x, const Attributes& attributes) {
  const Term rows = x.op("doppio.Unfold", {}, attributes);
  Shape shape = rows.shape();
  shape.back() = -1;
  shape.insert(shape.end(), {1, x.size(-1)});
  return rows.reshape(shape);
}

// For each window, its tap that has the largest element.
Term find_winners(const Term& x, const Window& window) {
  Integers pads = window.pads_begin;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t last =
        (window.output[axis] - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis];
    pads.push_back(std::max<int64_t>(last + 1 - window.pads_begin[axis] - window.input[axis], 0));
  }
  const Term padded =
      x.op("Pad", {x.integers(pads), x.scalar(-HUGE_VAL), x.integers(count_up(1, 1 + window.rank()))});
  return unfold(
             padded,
             {{"kernel_shape", window.kernel}, {"strides", window.strides}, {"dilations", window.dilations}})
      .op("ArgMax", {}, {{"axis", -3}});
}

Values expand_pool_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Window window = window_over(node, in[1].shape());
  const Phases phases(window);
  const DType index_type = element_count(window.kernel) <= INT8_MAX ? DType::kInt8 : DType::kInt32;
  const Term winners = find_winners(in[1], window).cast(index_type).reshape(in[0].shape());
  const Term taps = winners.constant(phases.forward_taps()).cast(index_type).unsqueeze({2});
  const Term shares = unfold(winners, phases.attributes())
                          .op("Equal", {taps})
                          .where(unfold(in[0], phases.attributes()), in[0].scalar(0));
  Shape shape = shares.shape();
  shape.resize(window.rank() + 1);
  shape.push_back(-1);
  return {phases.interleave(shares.reduce("ReduceSum", {-3}).reshape(shape), 1)};
}

constexpr Schema kBackwardWindowsSchemas[] = {
    {.name = "doppio.BareConv", .inputs = {2}, .shapes = infer_bare_conv, .expand = expand_bare_conv},
    {.name = "doppio.ConvInputGradient",
     .inputs = {2},
     .shapes = infer_input_gradient,
     .expand = expand_input_gradient},
    {.name = "doppio.ConvWeightGradient",
     .inputs = {2},
     .shapes = infer_weight_gradient,
     .expand = expand_weight_gradient},
    {.name = "doppio.MaxPoolGradient",
     .inputs = {2},
     .shapes = infer_pool_gradient,
     .expand = expand_pool_gradient},
};

}  // namespace

Family backward_windows() { return kBackwardWindowsSchemas; }

}  // namespace doppio::operators
