#include "nn/convolution.h"

namespace doppio::nn {
namespace {

Attributes attributes_of(const Window& window, const Integers& usual_strides) {
  const Integers side = window.padding.empty() ? Integers(window.kernel.size()) : window.padding;
  Integers pads = side;
  pads.insert(pads.end(), side.begin(), side.end());
  Attributes attributes = {{"kernel_shape", window.kernel},
                           {"strides", window.strides.empty() ? usual_strides : window.strides},
                           {"pads", pads}};
  if (!window.dilations.empty()) attributes.set({"dilations", window.dilations});
  return attributes;
}

}  // namespace

Term convolution(const Scope& module, const Term& x, int64_t channels, const Window& window, int64_t groups) {
  Attributes attributes = attributes_of(window, Integers(window.kernel.size(), 1));
  attributes.set({"group", groups});
  Shape shape = window.kernel;
  shape.insert(shape.begin(), {channels, x->dim(1).value() / groups});
  const Start start = Start::for_product(element_count(shape) / channels);
  return x.op("Conv", {module.parameter("weight", shape, start), module.bias(channels, start)}, attributes);
}

Term max_pool(const Term& x, const Window& window) {
  return x.op("MaxPool", {}, attributes_of(window, window.kernel));
}

Term average_pool(const Term& x, const Window& window) {
  Attributes attributes = attributes_of(window, window.kernel);
  attributes.set({"count_include_pad", 1});
  return x.op("AveragePool", {}, attributes);
}

}  // namespace doppio::nn
