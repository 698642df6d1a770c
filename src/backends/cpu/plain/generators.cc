// Constants, ranges and random numbers.
#include <bit>
#include <numbers>
#include <random>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/walk.h"
#include "core/convert.h"

namespace doppio::cpu::plain {
namespace {

Kernel bind_constant_of_shape(const Binding& binding) {
  const Operand& output = binding.output();
  const Attributes& attributes = binding.attributes();
  Tensor value = attributes.has("value") ? attributes.tensor("value") : Tensor::zeros(output.dtype, {});
  if (bit_count(output.dtype) < 8) {
    value = convert(Tensor::from(std::vector<double>(8, value.to_doubles()[0])), output.dtype);
  }
  const auto size = static_cast<size_t>(ceil_div(bit_count(output.dtype), 8));
  const StridedCopy fill({static_cast<int64_t>(output.byte_count() / size)}, {{0}}, {{1}}, size);
  return {.name = "fill",
          .run = [=](const Frame& frame) { fill(value.bytes(), frame.output(), frame.threads); }};
}

// Writes next(0), next(1), ... in the output's dtype.
template <typename T>
void generate(const Operand& output, const Frame& frame, FunctionRef<T(int64_t)> next) {
  constexpr int64_t kBlock = 256;
  T block[kBlock];
  for (int64_t first = 0, total = output.size(); first < total; first += kBlock) {
    const int64_t count = std::min(kBlock, total - first);
    for (int64_t index = 0; index < count; ++index) block[index] = next(first + index);
    convert_elements(block, dtype_of<T>(), frame.output() + first * bit_count(output.dtype) / 8, output.dtype,
                     count);
  }
}

template <typename T>
Kernel range_from(const Operand& output, T start, T delta) {
  const auto run = [=](const Frame& frame) {
    generate<T>(output, frame, [&](int64_t index) { return start + static_cast<T>(index) * delta; });
  };
  return {.name = "range", .run = run};
}

Kernel bind_range(const Binding& binding) {
  const Operand& output = binding.output();
  binding.expect_dtype(output.dtype);
  const Tensor& start = binding.input(0).constant;
  const Tensor& delta = binding.input(2).constant;
  if (is_integer(output.dtype))
    return range_from(output, wrapping(start.to_integers()[0]), wrapping(delta.to_integers()[0]));
  return range_from(output, start.to_doubles()[0], delta.to_doubles()[0]);
}

// 53 bits from two draws, as NumPy's RandomState takes them: a whole-number seed gives its sequence.
double draw_uniform(std::mt19937& engine) {
  const auto high = static_cast<double>(engine() >> 5);
  const auto low = static_cast<double>(engine() >> 6);
  return (high * 0x1p26 + low) * 0x1p-53;
}

double draw_normal(std::mt19937& engine) {
  const double radius = std::sqrt(-2 * std::log(1 - draw_uniform(engine)));
  return radius * std::cos(2 * std::numbers::pi * draw_uniform(engine));
}

std::optional<uint32_t> seed_of(const Attributes& attributes) {
  if (!attributes.has("seed")) return std::nullopt;
  const float seed = attributes.real("seed");
  const bool is_whole = seed >= 0 && seed < 0x1p32F && seed == std::floor(seed);
  return is_whole ? static_cast<uint32_t>(seed) : std::bit_cast<uint32_t>(seed);
}

// With a seed, every run gives the same numbers.
Kernel bind_random(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const bool is_normal = binding.node().op().starts_with("RandomNormal");
  const double offset = attributes.real(is_normal ? "mean" : "low", 0);
  const double scale = is_normal ? attributes.real("scale", 1) : attributes.real("high", 1) - offset;
  const auto run = [=, seed = seed_of(attributes), output = binding.output()](const Frame& frame) {
    std::mt19937 engine(seed ? *seed : std::random_device()());
    generate<double>(output, frame, [&](int64_t) {
      return offset + scale * (is_normal ? draw_normal(engine) : draw_uniform(engine));
    });
  };
  return {.name = "random", .run = run};
}

constexpr Entry kGeneratorsEntries[] = {
    {"ConstantOfShape", bind_constant_of_shape}, {"RandomNormal", bind_random},
    {"RandomNormalLike", bind_random},           {"RandomUniform", bind_random},
    {"RandomUniformLike", bind_random},          {"Range", bind_range},
};

}  // namespace

Family generators() { return kGeneratorsEntries; }

}  // namespace doppio::cpu::plain
