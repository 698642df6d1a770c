// Operators on each element of a tensor that has one scale.
#include "backends/cpu/tuned/quantization.h"

#include <cmath>

namespace doppio::cpu::tuned {
namespace {

// Ranges start on a cache line of bytes.
void for_lines(const Threads& threads, int64_t size, FunctionRef<void(int64_t first, int64_t count)> range) {
  constexpr int64_t kLine = 64;
  threads.for_ranges(ceil_div(size, kLine), kLine, [&](int64_t begin, int64_t end) {
    range(begin * kLine, std::min(end * kLine, size) - begin * kLine);
  });
}

void quantize(const Frame& frame, const kernels::Quantization& type, int64_t size, bool is_wide = false) {
  for_lines(frame.threads, size, [&](int64_t first, int64_t count) {
    const float* input = frame.input<float>(0) + first;
    is_wide ? table().quantize_16(type, input, frame.output<uint16_t>() + first, count)
            : table().quantize(type, input, frame.output<uint8_t>() + first, count);
  });
}

}  // namespace

Kernel bind_quantize(const Binding& binding) {
  const DType dtype = binding.output().dtype;
  if (binding.input(0).dtype != DType::kFloat32 || !TensorQuantization::suits(binding, 1, dtype) ||
      binding.attributes().integer("precision", 0) > static_cast<int>(DType::kFloat32)) {
    return {};
  }
  return {"quantize", [type = TensorQuantization(1, dtype), size = binding.output().size()](
                          const Frame& frame) { quantize(frame, type.read(frame), size, type.is_wide()); }};
}

Kernel bind_dequantize(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  if (binding.output().dtype != DType::kFloat32 || !TensorQuantization::suits(binding, 1, dtype)) return {};
  return {"dequantize",
          [type = TensorQuantization(1, dtype), size = binding.output().size()](const Frame& frame) {
            for_lines(frame.threads, size, [&](int64_t first, int64_t count) {
              float* output = frame.output<float>() + first;
              type.is_wide()
                  ? table().dequantize_16(type.read(frame), frame.input<uint16_t>(0) + first, output, count)
                  : table().dequantize(type.read(frame), frame.input<uint8_t>(0) + first, output, count);
            });
          }};
}

Kernel bind_dynamic_quantize(const Binding& binding) {
  constexpr int64_t kPartSize = 16384;
  constexpr float kSteps = 255;
  const int64_t size = binding.input(0).size();
  if (binding.input(0).dtype != DType::kFloat32 || size == 0) return {};

  const int64_t parts = ceil_div(size, kPartSize);
  const auto run = [=](const Frame& frame) {
    const std::span ranges(reinterpret_cast<kernels::Range*>(frame.scratch), static_cast<size_t>(parts));
    frame.threads.for_each(parts, [&](int64_t part, int) {
      const int64_t first = part * kPartSize;
      ranges[part] =
          table().range_around_zero(frame.input<float>(0) + first, std::min(kPartSize, size - first));
    });
    kernels::Range whole = {0, 0};
    for (const kernels::Range& range : ranges)
      whole = {std::min(whole.low, range.low), std::max(whole.high, range.high)};

    const float scale = whole.high == whole.low ? 1 : (whole.high - whole.low) / kSteps;
    const auto zero =
        static_cast<uint8_t>(std::fmin(std::fmax(std::nearbyint(-whole.low / scale), 0.0F), kSteps));
    *frame.output<float>(1) = scale;
    *frame.output<uint8_t>(2) = zero;
    quantize(frame, {scale, zero, 0}, size);
  };
  return {"dynamic_quantize", run, parts * sizeof(kernels::Range)};
}

Kernel bind_quantized_add(const Binding& binding) {
  const int64_t size = binding.output().size();
  if (binding.input(0).size() != size || binding.input(3).size() != size) return {};
  const auto run = [size, left = TensorQuantization(1, binding.input(0).dtype),
                    right = TensorQuantization(4, binding.input(3).dtype),
                    sum = TensorQuantization(6, binding.output().dtype)](const Frame& frame) {
    const kernels::Quantization types[] = {left.read(frame), right.read(frame), sum.read(frame)};
    for_lines(frame.threads, size, [&](int64_t first, int64_t count) {
      table().add_quantized(types, frame.input<uint8_t>(0) + first, frame.input<uint8_t>(3) + first,
                            frame.output<uint8_t>() + first, count);
    });
  };
  return {.name = "quantized_add", .run = run, .overwritable = inputs_at(0, 3)};
}

}  // namespace doppio::cpu::tuned
