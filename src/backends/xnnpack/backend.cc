// The XNNPACK back end, which takes the layers of convolutional networks, and its module's entry point.
#include "runtime/backend.h"
#include "backends/xnnpack/subgraph.h"
#include "core/build.h"
#include "graph/operators/fused.h"
#include "graph/window.h"

namespace doppio::xnnpack {
namespace {

using Id = Subgraph::Id;

constexpr int kImageRank = 4;

// XNNPACK's window sizes have 32 bits, and it multiplies them in pairs.
constexpr int64_t kLargestWindowTerm = 1 << 15;

struct Axis {
  uint32_t kernel;
  uint32_t stride;
  uint32_t dilation;
  uint32_t pad_begin;
  uint32_t pad_end;
};

// A window over [images, height, width, channels].
struct Plane {
  Shape input;
  Shape output;
  Axis height;
  Axis width;
};

// XNNPACK has no ceil_mode, so the end is padded as far as the last window reaches.
std::optional<Axis> axis_of(const Window& window, int axis) {
  const int64_t largest = std::max({window.kernel[axis], window.strides[axis], window.dilations[axis],
                                    window.pads_begin[axis], window.pads_end[axis]});
  if (largest > kLargestWindowTerm || window.pads_begin[axis] < 0) return std::nullopt;

  const int64_t reach = (window.output[axis] - 1) * window.strides[axis] +
                        (window.kernel[axis] - 1) * window.dilations[axis] + 1;
  const int64_t pad_end = reach - window.pads_begin[axis] - window.input[axis];
  if (pad_end <= -window.strides[axis]) return std::nullopt;
  const auto narrow = [](int64_t value) { return static_cast<uint32_t>(std::max<int64_t>(value, 0)); };
  return Axis{narrow(window.kernel[axis]), narrow(window.strides[axis]), narrow(window.dilations[axis]),
              narrow(window.pads_begin[axis]), narrow(pad_end)};
}

std::optional<Plane> plane_of(const Binding& binding, const Attributes& attributes,
                              std::span<const int64_t> kernel) {
  const Shape& input = binding.input(0).shape;
  if (input.size() > kImageRank) return std::nullopt;
  const Window window =
      resolve_window(attributes, std::span(input).subspan(1, kernel.size()), kernel).with_rank(2);
  const std::optional<Axis> height = axis_of(window, 0);
  const std::optional<Axis> width = axis_of(window, 1);
  if (!height || !width) return std::nullopt;
  return Plane{{input[0], window.input[0], window.input[1], input.back()},
               {input[0], window.output[0], window.output[1], binding.output().shape.back()},
               *height,
               *width};
}

// Whether XNNPACK can take a product's weight, bias, residual and activation.
bool has_simple_operands(const Binding& binding, const Shape& product) {
  return binding.input(fused::kWeight).constant &&
         (!binding.has(fused::kBias) || binding.input(fused::kBias).constant) &&
         element_count(product) == binding.output().size() &&
         (!binding.has(fused::kResidual) ||
          binding.input(fused::kResidual).size() == binding.output().size()) &&
         is_definable(Activation::read(binding.attributes()));
}

Kernel finish_product(Subgraph& graph, const char* name, const Shape& shape, Subgraph::Define define) {
  const Binding& binding = graph.binding();
  const Id residual =
      binding.has(fused::kResidual) ? graph.input(fused::kResidual, shape) : XNN_INVALID_VALUE_ID;
  return graph.finish(name, shape, define, Activation::read(binding.attributes()), residual);
}

Id bias_of(Subgraph& graph) {
  return graph.binding().has(fused::kBias) ? graph.constant(fused::kBias) : XNN_INVALID_VALUE_ID;
}

Kernel bind_convolution(Subgraph& graph) {
  const Binding& binding = graph.binding();
  const Shape& weight = binding.input(fused::kWeight).shape;
  const std::optional<Plane> plane = plane_of(binding, binding.attributes(), std::span(weight).subspan(2));
  if (!plane || !has_simple_operands(binding, plane->output)) return {};

  const Axis& height = plane->height;
  const Axis& width = plane->width;
  const int64_t taps = int64_t{height.kernel} * width.kernel;
  const int64_t channels = weight[1];
  const auto to_channels_last = [&](const float* source, float* target) {
    for (int64_t output = 0; output < weight[0]; ++output, target += taps * channels) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t tap = 0; tap < taps; ++tap) target[tap * channels + channel] = *source++;
      }
    }
  };

  const Id input = graph.input(0, plane->input);
  const Id filter =
      graph.constant(fused::kWeight, {weight[0], height.kernel, width.kernel, channels}, to_channels_last);
  const Id bias = bias_of(graph);
  const auto groups = static_cast<uint32_t>(binding.attributes().integer("group", 1));
  return finish_product(
      graph, "convolution", plane->output, [&](xnn_subgraph_t subgraph, Bounds bounds, Id result) {
        return xnn_define_convolution_2d(
            subgraph, height.pad_begin, width.pad_end, height.pad_end, width.pad_begin, height.kernel,
            width.kernel, height.stride, width.stride, height.dilation, width.dilation, groups, channels,
            weight[0] / groups, bounds.low, bounds.high, input, filter, bias, result, 0);
      });
}

Kernel bind_linear(Subgraph& graph) {
  const Binding& binding = graph.binding();
  const Shape& shape = binding.input(0).shape;
  // Each plan has its own packed weights, which a sequence of varying length would multiply.
  if (shape.size() != 2) return {};
  const bool is_transposed = binding.attributes().flag("transposed");
  const Shape product = {shape[0], binding.input(fused::kWeight).shape[is_transposed ? 0 : 1]};
  if (!has_simple_operands(binding, product)) return {};

  const Id input = graph.input(0, shape);
  const Id filter = graph.constant(fused::kWeight);
  const Id bias = bias_of(graph);
  return finish_product(
      graph, "fully connected", product, [&](xnn_subgraph_t subgraph, Bounds bounds, Id result) {
        return xnn_define_fully_connected(subgraph, bounds.low, bounds.high, input, filter, bias, result,
                                          is_transposed ? 0 : XNN_FLAG_TRANSPOSE_WEIGHTS);
      });
}

Kernel bind_pooling(Subgraph& graph, const Attributes& attributes, bool is_max) {
  const std::optional<Plane> plane =
      plane_of(graph.binding(), attributes, attributes.integers("kernel_shape"));
  if (!plane || plane->height.kernel * plane->width.kernel == 1) return {};
  const Axis& height = plane->height;
  const Axis& width = plane->width;
  for (const Axis& axis : {height, width}) {
    const uint32_t pad = std::max(axis.pad_begin, axis.pad_end);
    if (axis.dilation != 1 || axis.stride > axis.kernel || pad >= axis.kernel) return {};
    if (pad != 0 && attributes.flag("count_include_pad")) return {};
  }

  const Id input = graph.input(0, plane->input);
  return graph.finish("pooling", plane->output, [&](xnn_subgraph_t subgraph, Bounds bounds, Id result) {
    if (is_max) {
      return xnn_define_max_pooling_2d(subgraph, height.pad_begin, width.pad_end, height.pad_end,
                                       width.pad_begin, height.kernel, width.kernel, height.stride,
                                       width.stride, 1, 1, bounds.low, bounds.high, input, result, 0);
    }
    return xnn_define_average_pooling_2d(subgraph, height.pad_begin, width.pad_end, height.pad_end,
                                         width.pad_begin, height.kernel, width.kernel, height.stride,
                                         width.stride, bounds.low, bounds.high, input, result, 0);
  });
}

// The mean of each channel of an image is an average pool as large as the image.
Kernel bind_mean(Subgraph& graph) {
  const Binding& binding = graph.binding();
  const Shape& shape = binding.input(0).shape;
  if (shape.size() != kImageRank || !binding.has(1)) return {};
  Integers axes = binding.input(1).constant.to_integers();
  for (int64_t& axis : axes) axis = normalize_axis(axis, kImageRank);
  if (axes != Integers{1, 2} && axes != Integers{2, 1}) return {};
  return bind_pooling(graph, {{"kernel_shape", Integers{shape[1], shape[2]}}}, false);
}

Kernel bind_arithmetic(Subgraph& graph, Arithmetic arithmetic) {
  const Binding& binding = graph.binding();
  const Id left = graph.input(0, binding.input(0).shape);
  const Id right = graph.input(1, binding.input(1).shape);
  return graph.finish("arithmetic", binding.output().shape,
                      [&](xnn_subgraph_t subgraph, Bounds bounds, Id result) {
                        return define_arithmetic(subgraph, arithmetic, bounds, left, right, result);
                      });
}

bool has_float_operands(const Binding& binding) {
  const auto inputs = binding.node().is("ReduceMean") ? binding.inputs().first(1) : binding.inputs();
  return binding.output().dtype == DType::kFloat32 &&
         std::all_of(inputs.begin(), inputs.end(), [](const Operand& input) {
           return input.dtype == DType::kUndefined || (input.dtype == DType::kFloat32 && input.size() != 0);
         });
}

class XnnpackBackend final : public Backend {
 public:
  explicit XnnpackBackend(int threads) : pool_(std::make_shared<Pool>(threads)) {}

  std::string name() const override { return "xnnpack"; }

  Kernel bind(const Binding& binding) const override {
    if (!has_float_operands(binding)) return {};
    const Node& node = binding.node();
    Subgraph graph(binding, pool_);
    if (node.is("doppio.Conv")) return bind_convolution(graph);
    if (node.is("doppio.Linear")) return bind_linear(graph);
    if (node.is("doppio.MaxPool")) return bind_pooling(graph, node.attributes, true);
    if (node.is("doppio.AveragePool")) return bind_pooling(graph, node.attributes, false);
    if (node.is("ReduceMean")) return bind_mean(graph);
    if (node.is("Add")) return bind_arithmetic(graph, Arithmetic::kAdd);
    if (node.is("Sub")) return bind_arithmetic(graph, Arithmetic::kSubtract);
    if (node.is("Mul")) return bind_arithmetic(graph, Arithmetic::kMultiply);
    if (const std::optional<Activation> activation = Activation::of(node)) {
      return graph.finish_activation(binding.output().shape, *activation);
    }
    return {};
  }

 private:
  std::shared_ptr<const Pool> pool_;
};

constexpr const char* kUnusable = "XNNPACK does not support this CPU";

bool initialize() { return xnn_initialize(nullptr) == xnn_status_success; }

std::unique_ptr<Backend> create(const ModelOptions& options) {
  if (options.device != "xnnpack") reject("\"{}\" is not a device: write xnnpack", options.device);
  if (options.precision != Precision::kModel && options.precision != Precision::kFp32) {
    fail(Fault::kUnsupported, "the xnnpack device computes in fp32 only");
  }
  if (!initialize()) fail(Fault::kDevice, "{}", kUnusable);
  return std::make_unique<XnnpackBackend>(options.threads);
}

std::vector<DeviceInfo> list_devices() {
  const bool is_available = initialize();
  return {{"xnnpack", is_available ? "The system's XNNPACK, on the CPU" : kUnusable, is_available}};
}

constexpr Module kModule = {kBuildId, create, list_devices};

}  // namespace
}  // namespace doppio::xnnpack

extern "C" __attribute__((visibility("default"))) const void* doppio_module_xnnpack() {
  return &doppio::xnnpack::kModule;
}
