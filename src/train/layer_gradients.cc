// The gradients of products, windows, norms and attention.
#include "graph/operators/fused.h"
#include "graph/operators/language.h"
#include "graph/operators/rules.h"
#include "graph/permutation.h"
#include "graph/window.h"
#include "train/gradients.h"

namespace doppio::train {
namespace {

enum class Transposed { kNeither, kLeft, kRight };

Term product(const Term& left, const Term& right, Transposed which) {
  return left.op("doppio.Product", {right},
                 {{"left_transposed", which == Transposed::kLeft ? 1 : 0},
                  {"right_transposed", which == Transposed::kRight ? 1 : 0}});
}

Term as_rows(const Term& term) { return term.reshape({-1, term.size(-1)}); }

// All of x's rows times one matrix.
void multiply_rows(Backward& node, const Term& weight, bool is_transposed) {
  const Term x = node.input(0);
  const Term gradient = node.gradient().reshape({as_rows(x).size(0), -1});
  node.give(
      0, gradient.op("doppio.Linear", {weight}, {{"transposed", is_transposed ? 0 : 1}}).reshape(x.shape()));
  const Term of_weight = is_transposed ? product(gradient, as_rows(x), Transposed::kLeft)
                                       : product(as_rows(x), gradient, Transposed::kLeft);
  node.give(1, of_weight.reshape(node.input(1).shape()));
}

void linear(Backward& node) {
  multiply_rows(node, node.input(fused::kWeight), node.attributes().flag("transposed"));
  node.give(fused::kBias, node.gradient());
}

// The weight is frozen. Rounding the activations counts as doing nothing.
void block_linear(Backward& node) {
  const BlockLinear linear = BlockLinear::read(node.attributes());
  if (!linear.is_bare(node.node().inputs)) fail(Fault::kUnsupported, "only a bare product has a gradient");
  node.give(BlockLinear::kX,
            node.gradient().op("doppio.BlockLinearGradient", {node.input(BlockLinear::kFirstWeight)},
                               BlockRows{linear.encodings[0], linear.scales[0]}.write()));
}

// `matrices` with the batch axes of `other`.
Term with_batch(const Term& matrices, const Term& other) {
  Shape shape = other.shape();
  shape.end()[-2] = matrices.size(-2);
  shape.back() = matrices.size(-1);
  return matrices.expand(shape);
}

void matmul(Backward& node) {
  const Term right = node.input(1);
  if (right->rank() <= 2) return multiply_rows(node, right.reshape({right.size(0), -1}), false);
  const bool is_vector = node.input(0)->rank() == 1;
  const Term left = is_vector ? node.input(0).unsqueeze({0}) : node.input(0);
  const Term gradient = is_vector ? node.gradient().unsqueeze({-2}) : node.gradient();
  node.give(0, product(gradient, with_batch(right, gradient), Transposed::kRight));
  node.give(1, product(with_batch(left, gradient), gradient, Transposed::kLeft));
}

Integers spatial_sizes(const Term& term) {
  const Shape shape = term.shape();
  return {shape.begin() + 1, shape.end() - 1};
}

void convolution(Backward& node) {
  const Term x = node.input(0);
  const Term gradient = node.gradient();
  const Term weight = node.input(fused::kWeight).transpose(to_channels_last(x->rank()));
  Attributes attributes = node.attributes();
  attributes.set({"kernel_shape", spatial_sizes(weight)});
  attributes.set({"input_shape", spatial_sizes(x)});
  node.give(fused::kBias, gradient);
  node.give(
      fused::kWeight,
      gradient.op("doppio.ConvWeightGradient", {x}, attributes).transpose(to_channels_first(x->rank())));
  node.give(0, gradient.op("doppio.ConvInputGradient", {weight}, attributes));
}

// Adding columns up into an image undoes reading its windows.
void add_columns(Backward& node) {
  const Shape shape = node.input(0).shape();
  const Term image = node.gradient();
  Attributes attributes = node.attributes();
  attributes.set({"kernel_shape", node.constant(2)});
  const Term windows = image.transpose(to_channels_last(image->rank())).op("doppio.Unfold", {}, attributes);
  node.give(0,
            windows.reshape({shape[0], shape[2], -1, image.size(1)}).transpose({0, 3, 2, 1}).reshape(shape));
}

void max_pool(Backward& node) {
  node.give(0, node.gradient().op("doppio.MaxPoolGradient", {node.input(0)}, node.attributes()));
}

// One over the number of elements in each window's mean, as [windows...,1].
Tensor shares_of_windows(const Window& window, bool counts_padding) {
  std::vector<float> shares = {1};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t low = counts_padding ? -window.pads_begin[axis] : 0;
    const int64_t high = window.input[axis] + (counts_padding ? window.pads_end[axis] : 0);
    std::vector<float> longer;
    for (size_t index = 0; index < shares.size() * window.output[axis]; ++index) {
      const auto position = static_cast<int64_t>(index) % window.output[axis];
      int count = 0;
      for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
        const int64_t at =
            position * window.strides[axis] + tap * window.dilations[axis] - window.pads_begin[axis];
        count += at >= low && at < high ? 1 : 0;
      }
      longer.push_back(shares[index / window.output[axis]] / static_cast<float>(std::max(count, 1)));
    }
    shares = std::move(longer);
  }
  Shape shape = window.output;
  shape.push_back(1);
  return Tensor::from(shares, shape);
}

// A sum over windows is a depthwise convolution with ones.
void average_pool(Backward& node) {
  const Term x = node.input(0);
  Attributes attributes = node.attributes();
  const Window window = resolve_window(attributes, spatial_sizes(x), attributes.integers("kernel_shape"));
  const Term shares =
      x.constant(shares_of_windows(window, attributes.flag("count_include_pad"))).cast_like(x);
  Shape ones = {x.size(-1)};
  ones.insert(ones.end(), window.kernel.begin(), window.kernel.end());
  ones.push_back(1);
  attributes.set({"group", x.size(-1)});
  attributes.set({"input_shape", window.input});
  node.give(
      0, (node.gradient() * shares).op("doppio.ConvInputGradient", {x.scalar(1).expand(ones)}, attributes));
}

void norm(Backward& node) {
  const Term x = node.input(0);
  const Term scale = node.input(1);
  const int axis = normalize_axis(node.attributes().integer("axis", -1), x->rank());
  const Attributes attributes = {{"axis", axis},
                                 {"epsilon", node.attributes().real("epsilon", 1e-5F)},
                                 {"centered", node.node().is("LayerNormalization") ? 1 : 0}};
  const Shape shape = x.shape();
  const Shape row(shape.begin() + axis, shape.end());
  // A scale that is not one row, such as one for each sample, is a product of its own.
  const bool is_row = scale.shape() == row;
  const Term factors = is_row ? scale : scale.scalar(1).expand(row);
  const Term gradient = is_row ? node.gradient() : node.gradient() * scale.cast_like(node.output());
  const Values results = node.builder().op("doppio.NormGradient", {gradient, x, factors}, attributes, 2);
  node.give(2, node.gradient());
  node.give(1, is_row ? x.with(results[1])
                      : node.gradient() * x.op(node.node().op(), {factors}, node.attributes()));
  node.give(0, x.with(results[0]));
}

void batch_norm(Backward& node) {
  const Term x = node.input(0);
  const Values results = node.builder().op(
      "doppio.BatchNormGradient", {node.gradient(), x, node.input(1), node.input(2)}, node.attributes(), 3);
  node.give(0, x.with(results[0]));
  node.give(2, x.with(results[1]));
  node.give(3, x.with(results[2]));
}

// The probabilities are computed again: keeping every layer's would take more memory than all the rest.
void attention(Backward& node) {
  constexpr size_t kMask = 3;
  const Attributes& attributes = node.attributes();
  const Integers orders[] = {attributes.integers("query_perm"), attributes.integers("key_perm"),
                             attributes.integers("value_perm")};
  const Term gradient = node.gradient().transpose(inverse(attributes.integers("output_perm")));
  const auto operand = [&](size_t index) {
    return with_batch(node.input(index).transpose(orders[index]), gradient);
  };
  const auto give = [&](size_t index, const Term& term) {
    node.give(index, term.transpose(inverse(orders[index])));
  };

  const double scale = attributes.real("scale");
  const Term query = operand(0) * scale;
  const Term key = operand(1);
  Term scores = product(query, key, Transposed::kRight).widened();
  if (node.node().input(kMask) != nullptr) scores = scores + node.input(kMask).cast_like(scores);
  Term weights = scores.op("Softmax", {}, {{"axis", -1}}).cast_like(query);
  if (attributes.flag("zero_nan")) weights = weights.op("IsNaN").where(weights.scalar(0), weights);

  give(2, product(weights, gradient, Transposed::kLeft));
  const Term of_scores =
      product(gradient, operand(2), Transposed::kRight).op("doppio.SoftmaxGradient", {weights});
  node.give(kMask, of_scores);
  give(1, product(of_scores, query, Transposed::kLeft));
  give(0, product(of_scores, key, Transposed::kNeither) * scale);
}

void cross_entropy_rule(Backward& node) {
  node.give(0, node.input(0).op("doppio.CrossEntropyGradient", {node.input(1), node.gradient()}));
}

void dropout(Backward& node) {
  node.give(0, node.gradient().op("doppio.Dropout", {node.input(1)}, node.attributes()));
}

constexpr GradientRule kLayerRules[] = {
    {"Col2Im", add_columns},
    {"LayerNormalization", norm},
    {"MatMul", matmul},
    {"RMSNormalization", norm},
    {"doppio.Attention", attention},
    {"doppio.AveragePool", average_pool},
    {"doppio.BatchNorm", batch_norm},
    {"doppio.Conv", convolution},
    {"doppio.CrossEntropy", cross_entropy_rule},
    {"doppio.Dropout", dropout},
    {"doppio.Linear", linear},
    {"doppio.MaxPool", max_pool},
    {"doppio.BlockLinear", block_linear},
};

}  // namespace

GradientRules layer_gradients() { return kLayerRules; }

}  // namespace doppio::train
