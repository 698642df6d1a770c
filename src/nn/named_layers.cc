#include "nn/named_layers.h"

#include <cmath>

#include "nn/attention.h"
#include "nn/convolution.h"
#include "nn/initializer.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::nn {
namespace {

constexpr float kUsualEpsilon = 1e-5F;

// One use of a layer.
class Layer {
 public:
  Layer(Definition& definition, const std::string& name, Value* input, const Attributes& options)
      : initializer_(definition, options.real("bias", 1) != 0),
        module_(definition.builder(), initializer_, name),
        input_(definition.builder(), input),
        options_(options) {}

  const Scope& module() const { return module_; }
  const Term& input() const { return input_; }
  const Attributes& options() const { return options_; }

  void expect_floats(int least_rank) const {
    if (input_->dtype != DType::kFloat32) reject("its input must be float32");
    if (input_->rank() < least_rank) reject("its input needs at least {} dimensions", least_rank);
  }

  // One of the input's sizes that a parameter's shape follows from. It rejects one that is dynamic.
  int64_t size(int axis) const {
    const Dim dim = input_->dim(axis);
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
    const size_t axes = input_->rank() - 2;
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

  Window window(bool strides_by_kernel) const {
    expect_floats(3);
    const Integers kernel = per_axis("kernel", 1, {});
    return {kernel, per_axis("stride", 1, strides_by_kernel ? kernel : Integers{1}),
            per_axis("padding", 0, {0})};
  }

 private:
  Initializer initializer_;
  Scope module_;
  Term input_;
  const Attributes& options_;
};

Term define_linear(const Layer& layer) {
  layer.expect_floats(1);
  layer.size(-1);
  return linear(layer.module(), layer.input(), layer.count("features"));
}

// ONNX lets a window that is too large give nothing.
Term expect_elements(const Term& result) {
  if (product(*result->shape).is(0)) reject("the window is larger than its input");
  return result;
}

Term define_conv(const Layer& layer) {
  Window window = layer.window(false);
  const int64_t channels = layer.count("channels");
  const int64_t groups = layer.count("groups", 1);
  if (layer.size(1) % groups != 0 || channels % groups != 0)
    reject("{} groups do not divide both {} and {} channels", groups, layer.size(1), channels);
  window.dilations = layer.per_axis("dilation", 1, {1});
  return expect_elements(convolution(layer.module(), layer.input(), channels, window, groups));
}

template <Term (*kPool)(const Term&, const Window&)>
Term define_pool(const Layer& layer) {
  const Window window = layer.window(true);
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (window.padding[axis] > window.kernel[axis] / 2) reject("the padding is over half of the kernel");
  }
  return expect_elements(kPool(layer.input(), window));
}

Term define_batch_norm(const Layer& layer) {
  layer.expect_floats(2);
  layer.size(1);
  return batch_norm(layer.module(), layer.input(), layer.fraction("epsilon", kUsualEpsilon),
                    layer.fraction("momentum", 0.1F));
}

Term define_layer_norm(const Layer& layer) {
  layer.expect_floats(1);
  layer.size(-1);
  return layer_norm(layer.module(), layer.input(), layer.fraction("epsilon", kUsualEpsilon));
}

Term define_embedding(const Layer& layer) {
  const DType dtype = layer.input()->dtype;
  if (dtype != DType::kInt64 && dtype != DType::kInt32) reject("its input must be int64 or int32");
  return embedding(layer.module(), layer.input(), {layer.count("count"), layer.count("features")});
}

Term define_positions(const Layer& layer) {
  if (layer.input()->rank() < 2) reject("its input needs at least 2 dimensions");
  return positions_of(layer.input());
}

Term define_attention(const Layer& layer) {
  layer.expect_floats(3);
  const Term& x = layer.input();
  if (x->rank() != 3) reject("its input must be [batch,length,features]");
  const int64_t width = layer.size(2);
  const Scope& module = layer.module();

  // Glorot's bound, sqrt(6 / (inputs + outputs)).
  const Start glorot = {.spread = std::sqrt(1.5F / static_cast<float>(width))};
  const Term packing = module.parameter("in_proj_weight", {checked_multiply(3, width), width}, glorot);
  Value* bias = nullptr;
  if (module.has("in_proj_bias")) bias = module.parameter("in_proj_bias", {3 * width});
  const Values parts =
      x.builder().op("Split", {project(x, packing, bias)}, {{"axis", -1}, {"num_outputs", 3}}, 3);
  const Term mixed = attention({x.with(parts[0]), x.with(parts[1]), x.with(parts[2])}, layer.count("heads"),
                               layer.options().flag("causal") ? causal_bias(x) : x.with(nullptr));

  const Scope output = module / "out_proj";
  const Term weight = output.parameter("weight", {width, width}, Start::for_product(width));
  return project(mixed, weight, output.bias(width));
}

// As it stands it does nothing: only training makes it drop.
Term define_dropout(const Layer& layer) {
  layer.expect_floats(0);
  return layer.input().op("Dropout", {layer.input().scalar(layer.fraction("rate", 0.5F))});
}

struct Kind {
  std::string_view name;
  Term (*define)(const Layer&);
  std::string_view options;  // Each follows a space.
};

constexpr Kind kKinds[] = {
    {"attention", define_attention, " heads causal bias name"},
    {"average_pool", define_pool<average_pool>, " kernel stride padding"},
    {"batch_norm", define_batch_norm, " epsilon momentum name"},
    {"conv", define_conv, " channels kernel stride padding dilation groups bias name"},
    {"dropout", define_dropout, " rate"},
    {"embedding", define_embedding, " count features name"},
    {"layer_norm", define_layer_norm, " epsilon bias name"},
    {"linear", define_linear, " features bias name"},
    {"max_pool", define_pool<max_pool>, " kernel stride padding"},
    {"positions", define_positions, ""},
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

Value* add_layer(Definition& definition, const std::string& kind, const Values& inputs,
                 const Attributes& options) {
  const Kind* match = std::ranges::find(kKinds, std::string_view(kind), &Kind::name);
  if (match == std::end(kKinds)) fail(Fault::kUnsupported, "there is no layer \"{}\"", kind);
  if (inputs.size() != 1 || inputs[0] == nullptr) reject("{} takes one input", kind);

  const std::string name = options.string("name", definition.name_layer(kind));
  try {
    expect_known(options, *match);
    if (name.empty()) reject("its name is empty");
    return definition.add_layer(name, [&]() -> Value* {
      return match->define({definition, name, inputs[0], options});
    });
  } catch (const Error& error) {
    error.rethrow_in(text("{} \"{}\" on {}", kind, name, describe(definition.port_of(inputs[0]))));
  }
}

}  // namespace doppio::nn
