#include "nn/initializer.h"

#include <xxhash.h>

#include <cmath>
#include <numbers>

#include "core/random.h"

namespace doppio::nn {
namespace {

// By Box and Muller's transform.
float next_normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log((1.0 - random.next_signed()) / 2));
  return static_cast<float>(radius * std::cos(std::numbers::pi * random.next_signed()));
}

}  // namespace

Tensor draw_weights(uint64_t seed, const std::string& name, const Shape& shape, Start start) {
  Random random(seed, Random::kLayer, XXH3_64bits(name.data(), name.size()));
  Tensor tensor = Tensor::allocate(DType::kFloat32, shape);
  for (float& value : std::span(tensor.data<float>(), tensor.size()))
    value = start.offset + start.spread * (start.is_normal ? next_normal(random) : random.next_signed());
  return tensor;
}

Value* Initializer::floats(Builder&, const std::string& name, const Shape& shape, Start start) {
  if (Value* shared = definition_.find_parameter(name)) {
    if (shared->shape != to_dims(shape))
      reject("\"{}\" must be {}, but is {} already", name, describe(shape), describe(*shared->shape));
    return shared;
  }
  if (byte_count(DType::kFloat32, shape) > INT32_MAX)
    fail(Fault::kLimit, "\"{}\" would be {}, past ONNX's 2 GiB for one file", name, describe(shape));
  return definition_.add_parameter(name, draw_weights(definition_.seed(), name, shape, start));
}

}  // namespace doppio::nn
