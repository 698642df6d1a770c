#include "network/layers.h"

#include <xxhash.h>

#include <cmath>
#include <numbers>

#include "core/error.h"
#include "train/random.h"

namespace doppio::network {
namespace {

using train::Random;

constexpr float kUsualEpsilon = 1e-5F;

// A parameter's first elements: offset + spread * a uniform number in [-1, 1), or a standard normal one.
struct Start {
  float offset = 0;
  float spread = 0;
  bool is_normal = false;
};

// By Box and Muller's transform.
float next_normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log((1.0 - random.next_signed()) / 2));
  return static_cast<float>(radius * std::cos(std::numbers::pi * random.next_signed()));
}

Start uniform_for(int64_t fan_in) { return {.spread = 1 / std::sqrt(static_cast<float>(fan_in))}; }

// One use of a layer.
class Layer {
 public:
  Layer(Network& network, const std::string& name, const Symbol* input, const Attributes& options)
      : network_(network), name_(name), input_(input), options_(options) {}

  const Symbol* input() const { return input_; }
  const Attributes& options() const { return options_; }

  void expect_floats(int least_rank) const {
    if (input_->value->dtype != DType::kFloat32) reject("its input must be float32");
    if (input_->value->rank() < least_rank) reject("its input needs at least {} dimensions", least_rank);
  }

  // One of the input's sizes that a parameter's shape follows from.
  int64_t size(int axis) const {
    const Dim dim = input_->value->dim(axis);
    if (!dim.is_known() || dim.is(0)) reject("the size of axis {} must be fixed, and not 0", axis);
    return dim.value();
  }

  // An option that must be positive. Without a fallback, it is required.
  int64_t count(const char* option, std::optional<int64_t> fallback = {}) const {
    const int64_t value = fallback ? options_.integer(option, *fallback) : options_.integer(option);
    if (value < 1) reject("\"{}\" must be positive, but is {}", option, value);
    return value;
  }

  float fraction(const char* option, float fallback) const {
    const float value = options_.real(option, fallback);
    if (!(value >= 0 && value < 1)) reject("\"{}\" must be at least 0 and under 1, but is {}", option, value);
    return value;
  }

  // An option that has one number for all the spatial axes, or one for each.
  Integers per_axis(const char* option, int64_t least, const Integers& fallback) const {
    const size_t axes = input_->value->rank() - 2;
    const Attribute* given = options_.find(option);
    if (given == nullptr && fallback.empty()) reject("\"{}\" is missing", option);
    if (given != nullptr && !is_integer(given->to_tensor().dtype()))
      reject("\"{}\" must be whole numbers", option);
    Integers values = given != nullptr ? given->to_tensor().to_integers() : fallback;
    if (values.size() == 1) values.assign(axes, int64_t{values[0]});
    if (values.size() != axes || *std::min_element(values.begin(), values.end()) < least)
      reject("\"{}\" must be 1 or {} numbers of at least {}, but is {}", option, axes, least,
             describe(values));
    return values;
  }

  // The one that has this name already, or else a new one.
  const Symbol* parameter(const std::string& part, const Shape& shape, Start start) const {
    const std::string name = name_ + '.' + part;
    if (const Symbol* shared = network_.find_parameter(name)) {
      if (shared->value->shape != to_dims(shape))
        reject("\"{}\" must be {}, but is {} already", name, describe(shape),
               describe(*shared->value->shape));
      return shared;
    }
    if (byte_count(DType::kFloat32, shape) > INT32_MAX)
      fail(Fault::kLimit, "\"{}\" would be {}, past ONNX's 2 GiB for one file", name, describe(shape));

    // Each has a stream of its own, so that a change to one layer leaves the others' numbers alone.
    Random random(network_.seed(), Random::kLayer, XXH3_64bits(name.data(), name.size()));
    const Tensor tensor = Tensor::allocate(DType::kFloat32, shape);
    for (float& value : std::span(tensor.data<float>(), tensor.size()))
      value = start.offset + start.spread * (start.is_normal ? next_normal(random) : random.next_signed());
    return network_.add_parameter(name, tensor);
  }

  // Null if the options turn it off.
  const Symbol* bias(const std::string& part, int64_t size, Start start) const {
    return options_.real("bias", 1) != 0 ? parameter(part, {size}, start) : nullptr;
  }

  // Null inputs at the end are left out.
  const Symbol* op(const char* op, Symbols inputs, const Attributes& attributes = {}) const {
    while (inputs.back() == nullptr) inputs.pop_back();
    return network_.add_operator(op, inputs, attributes, 1)[0];
  }

  Symbols split(const Symbol* whole, int parts) const {
    return network_.add_operator("Split", {whole}, {{"axis", -1}, {"num_outputs", parts}}, parts);
  }

  const Symbol* constant(const Tensor& tensor) const { return network_.add_constant(tensor); }
  const Symbol* integers(const Integers& values) const { return constant(Tensor::from(values)); }
  const Symbol* scalar(double value, DType dtype = DType::kFloat32) const {
    return constant(Tensor::scalar(value, dtype));
  }

  // The size of the input's axis 1, as int64[1].
  const Symbol* length() const { return op("Shape", {input_}, {{"start", 1}, {"end", 2}}); }

 private:
  Network& network_;
  const std::string& name_;
  const Symbol* input_;
  const Attributes& options_;
};

// x weight^T + bias, on the last axis.
const Symbol* project(const Layer& layer, const Symbol* x, const Symbol* weight, const Symbol* bias) {
  if (x->value->rank() == 2) return layer.op("Gemm", {x, weight, bias}, {{"transB", 1}});
  const Symbol* product =
      layer.op("MatMul", {x, layer.op("Transpose", {weight}, {{"perm", Integers{1, 0}}})});
  return bias != nullptr ? layer.op("Add", {product, bias}) : product;
}

const Symbol* linear(const Layer& layer) {
  layer.expect_floats(1);
  const int64_t features = layer.count("features");
  const Start start = uniform_for(layer.size(-1));
  const Symbol* weight = layer.parameter("weight", {features, layer.size(-1)}, start);
  return project(layer, layer.input(), weight, layer.bias("bias", features, start));
}

Attributes window_of(const Layer& layer, bool strides_by_kernel) {
  layer.expect_floats(3);
  const Integers kernel = layer.per_axis("kernel", 1, {});
  const Integers padding = layer.per_axis("padding", 0, {0});
  Integers pads = padding;
  pads.insert(pads.end(), padding.begin(), padding.end());
  return {{"kernel_shape", kernel},
          {"strides", layer.per_axis("stride", 1, strides_by_kernel ? kernel : Integers{1})},
          {"pads", pads}};
}

// ONNX lets a window that is too large give nothing.
const Symbol* expect_elements(const Symbol* result) {
  if (product(*result->value->shape).is(0)) reject("the window is larger than its input");
  return result;
}

const Symbol* conv(const Layer& layer) {
  Attributes attributes = window_of(layer, false);
  const int64_t channels = layer.count("channels");
  const int64_t groups = layer.count("groups", 1);
  if (layer.size(1) % groups != 0 || channels % groups != 0)
    reject("{} groups do not divide both {} and {} channels", groups, layer.size(1), channels);
  attributes.set({"group", groups});
  attributes.set({"dilations", layer.per_axis("dilation", 1, {1})});

  Shape shape = attributes.integers("kernel_shape");
  shape.insert(shape.begin(), {channels, layer.size(1) / groups});
  const Start start = uniform_for(element_count(shape) / channels);
  return expect_elements(layer.op(
      "Conv", {layer.input(), layer.parameter("weight", shape, start), layer.bias("bias", channels, start)},
      attributes));
}

const Symbol* pool(const Layer& layer, const char* op, Attributes attributes) {
  for (const Attribute& attribute : window_of(layer, true)) attributes.set(attribute);
  const Integers& kernel = attributes.integers("kernel_shape");
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (attributes.integers("pads")[axis] > kernel[axis] / 2)
      reject("the padding is over half of the kernel");
  }
  return expect_elements(layer.op(op, {layer.input()}, attributes));
}

const Symbol* max_pool(const Layer& layer) { return pool(layer, "MaxPool", {}); }

const Symbol* average_pool(const Layer& layer) {
  return pool(layer, "AveragePool", {{"count_include_pad", 1}});
}

const Symbol* batch_norm(const Layer& layer) {
  layer.expect_floats(2);
  const Shape shape = {layer.size(1)};
  // PyTorch's momentum is the new moments' share, and ONNX's the old ones'.
  return layer.op("BatchNormalization",
                  {layer.input(), layer.parameter("weight", shape, {1}), layer.parameter("bias", shape, {}),
                   layer.parameter("running_mean", shape, {}), layer.parameter("running_var", shape, {1})},
                  {{"epsilon", layer.fraction("epsilon", kUsualEpsilon)},
                   {"momentum", 1 - layer.fraction("momentum", 0.1F)}});
}

const Symbol* layer_norm(const Layer& layer) {
  layer.expect_floats(1);
  const int64_t size = layer.size(-1);
  return layer.op("LayerNormalization",
                  {layer.input(), layer.parameter("weight", {size}, {1}), layer.bias("bias", size, {})},
                  {{"epsilon", layer.fraction("epsilon", kUsualEpsilon)}});
}

const Symbol* embedding(const Layer& layer) {
  const DType dtype = layer.input()->value->dtype;
  if (dtype != DType::kInt64 && dtype != DType::kInt32) reject("its input must be int64 or int32");
  const Shape shape = {layer.count("count"), layer.count("features")};
  return layer.op("Gather",
                  {layer.parameter("weight", shape, {.spread = 1, .is_normal = true}), layer.input()});
}

const Symbol* positions(const Layer& layer) {
  if (layer.input()->value->rank() < 2) reject("its input needs at least 2 dimensions");
  return layer.op("Range", {layer.scalar(0, DType::kInt64), layer.op("Squeeze", {layer.length()}),
                            layer.scalar(1, DType::kInt64)});
}

// Minus infinity above the diagonal.
const Symbol* causal_mask(const Layer& layer) {
  const Symbol* length = layer.length();
  const Symbol* square = layer.op("Concat", {length, length}, {{"axis", 0}});
  const Symbol* hidden =
      layer.op("ConstantOfShape", {square}, {{"value", Tensor::from<float>({-HUGE_VALF})}});
  return layer.op("Trilu", {hidden, layer.scalar(1, DType::kInt64)});
}

const Symbol* attention(const Layer& layer) {
  layer.expect_floats(3);
  if (layer.input()->value->rank() != 3) reject("its input must be [batch,length,features]");
  const int64_t width = layer.size(2);
  const int64_t heads = layer.count("heads");
  if (width % heads != 0) reject("{} heads do not divide {} features", heads, width);
  const int64_t depth = width / heads;

  // Glorot's bound, sqrt(6 / (inputs + outputs)).
  const Start glorot = {.spread = std::sqrt(1.5F / static_cast<float>(width))};
  const Symbol* packing = layer.parameter("in_proj_weight", {checked_multiply(3, width), width}, glorot);
  const Symbols parts =
      layer.split(project(layer, layer.input(), packing, layer.bias("in_proj_bias", 3 * width, {})), 3);
  const auto by_head = [&](const Symbol* part, const Integers& order) {
    const Symbol* cut = layer.op("Reshape", {part, layer.integers({0, 0, heads, depth})});
    return layer.op("Transpose", {cut}, {{"perm", order}});
  };
  const Integers heads_first = {0, 2, 1, 3};

  const Symbol* scores =
      layer.op("MatMul", {by_head(parts[0], heads_first), by_head(parts[1], {0, 2, 3, 1})});
  scores = layer.op("Mul", {scores, layer.scalar(1 / std::sqrt(depth))});
  if (layer.options().flag("causal")) scores = layer.op("Add", {scores, causal_mask(layer)});
  const Symbol* mixed = layer.op("MatMul", {layer.op("Softmax", {scores}), by_head(parts[2], heads_first)});
  mixed = layer.op("Transpose", {mixed}, {{"perm", heads_first}});
  mixed = layer.op("Reshape", {mixed, layer.integers({0, 0, width})});

  const Symbol* weight = layer.parameter("out_proj.weight", {width, width}, uniform_for(width));
  return project(layer, mixed, weight, layer.bias("out_proj.bias", width, {}));
}

// As it stands it does nothing: only training makes it drop.
const Symbol* dropout(const Layer& layer) {
  layer.expect_floats(0);
  return layer.op("Dropout", {layer.input(), layer.scalar(layer.fraction("rate", 0.5F))});
}

struct Kind {
  std::string_view name;
  const Symbol* (*define)(const Layer&);
  std::string_view options;  // Each follows a space.
};

constexpr Kind kKinds[] = {
    {"attention", attention, " heads causal bias name"},
    {"average_pool", average_pool, " kernel stride padding"},
    {"batch_norm", batch_norm, " epsilon momentum name"},
    {"conv", conv, " channels kernel stride padding dilation groups bias name"},
    {"dropout", dropout, " rate"},
    {"embedding", embedding, " count features name"},
    {"layer_norm", layer_norm, " epsilon bias name"},
    {"linear", linear, " features bias name"},
    {"max_pool", max_pool, " kernel stride padding"},
    {"positions", positions, ""},
};

void expect_known(const Attributes& options, const Kind& kind) {
  const std::string known = std::string(kind.options) + ' ';
  for (const Attribute& option : options) {
    if (known.find(' ' + option.name() + ' ') == std::string::npos)
      reject("it has no option \"{}\", only:{}", option.name(),
             kind.options.empty() ? " none" : kind.options);
  }
}

}  // namespace

const Symbol* add_layer(Network& network, const std::string& kind, const Symbols& inputs,
                        const Attributes& options) {
  const Kind* match = std::ranges::find(kKinds, std::string_view(kind), &Kind::name);
  if (match == std::end(kKinds)) fail(Fault::kUnsupported, "there is no layer \"{}\"", kind);
  if (inputs.size() != 1 || inputs[0] == nullptr) reject("{} takes one input", kind);

  const std::string name = options.string("name", network.name_layer(kind));
  try {
    expect_known(options, *match);
    if (name.empty()) reject("its name is empty");
    return network.add_layer(name, [&] { return match->define({network, name, inputs[0], options}); });
  } catch (const Error& error) {
    error.rethrow_in(text("{} \"{}\" on {}", kind, name, describe(inputs[0]->port)));
  }
}

}  // namespace doppio::network
