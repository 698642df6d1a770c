#include "backends/cpu/widen.h"

#include "backends/cpu/processor.h"
#include "core/convert.h"
#include "core/memory.h"
#include "kernels/cpu/table.h"

namespace doppio::cpu {
namespace {

bool is_narrow(const Operand& operand) { return is_floating(operand.dtype) && bit_count(operand.dtype) < 32; }

// An operand that is converted, into the scratch memory or once and for all.
struct Conversion {
  size_t position;  // Among the inputs, then the outputs.
  DType dtype;
  int64_t count;
  size_t offset;
  Tensor constant;
};

struct Widened {
  Kernel kernel;
  std::vector<Conversion> conversions;
  size_t inner_scratch;

  // The scratch memory starts with the inner kernel's list of pointers.
  void run(const Frame& frame) const {
    const size_t input_count = frame.inputs.size();
    const std::span pointers(reinterpret_cast<void**>(frame.scratch), input_count + frame.outputs.size());
    std::copy(frame.outputs.begin(), frame.outputs.end(),
              std::copy(frame.inputs.begin(), frame.inputs.end(), pointers.begin()));

    for (const Conversion& conversion : conversions) {
      std::byte* wide = conversion.constant ? conversion.constant.bytes() : frame.scratch + conversion.offset;
      pointers[conversion.position] = wide;
      if (conversion.position >= input_count || conversion.constant) continue;
      convert_in_parallel(frame.threads, frame.input(conversion.position), conversion.dtype, wide,
                          DType::kFloat32, conversion.count);
    }
    kernel.run({pointers.first(input_count), pointers.subspan(input_count), frame.scratch + inner_scratch,
                frame.threads, frame.stream});
    for (const Conversion& conversion : conversions) {
      if (conversion.position < input_count) continue;
      convert_in_parallel(frame.threads, frame.scratch + conversion.offset, DType::kFloat32,
                          frame.output(conversion.position - input_count), conversion.dtype,
                          conversion.count);
    }
  }
};

size_t padded(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kHostAlignment); }

Tensor widen_constant(const Binding& binding, size_t index) {
  const Tensor& narrow = binding.input(index).constant;
  return *binding.pack<Tensor>(index, "float32", [&] {
    const Tensor wide = Tensor::allocate(DType::kFloat32, narrow.shape());
    convert_in_parallel(binding.threads(), narrow.bytes(), narrow.dtype(), wide.bytes(), wide.dtype(),
                        wide.size());
    return std::make_shared<Tensor>(wide);
  });
}

}  // namespace

Kernel bind_widened(const Binding& binding, FunctionRef<Kernel(const Binding&)> bind) {
  const size_t input_count = binding.inputs().size();
  std::vector<Operand> operands(binding.inputs().begin(), binding.inputs().end());
  operands.insert(operands.end(), binding.outputs().begin(), binding.outputs().end());

  Widened widened{{}, {}, padded(operands.size() * sizeof(void*))};
  unsigned captured = 0;
  for (size_t position = 0; position < operands.size(); ++position) {
    Operand& operand = operands[position];
    if (!is_narrow(operand)) continue;
    if (operand.constant) operand.constant = widen_constant(binding, position);
    if (operand.constant && position < 32) captured |= inputs_at(position);
    widened.conversions.push_back(
        {position, operand.dtype, operand.size(), widened.inner_scratch, operand.constant});
    operand.dtype = DType::kFloat32;
    if (!operand.constant) widened.inner_scratch += padded(operand.byte_count());
  }
  if (widened.conversions.empty()) return {};

  widened.kernel =
      bind(binding.with(std::span(operands).first(input_count), std::span(operands).subspan(input_count)));
  if (!widened.kernel) return {};
  return {.name = widened.kernel.name,
          .run = [widened](const Frame& frame) { widened.run(frame); },
          .scratch_bytes = widened.inner_scratch + widened.kernel.scratch_bytes,
          .captured = captured | widened.kernel.captured};
}

void convert_in_parallel(const Threads& threads, const std::byte* source, DType from, std::byte* target,
                         DType to, int64_t count) {
  // Whole groups keep the packed types on byte boundaries.
  constexpr int64_t kGroup = 64;
  const kernels::Table& kernels = *processor().kernels;
  threads.for_ranges(ceil_div(count, kGroup), kGroup, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kGroup;
    const int64_t length = std::min(end * kGroup, count) - first;
    const std::byte* input = source + first * bit_count(from) / 8;
    std::byte* output = target + first * bit_count(to) / 8;
    if (from == DType::kFloat16 && to == DType::kFloat32 && kernels.from_float16 != nullptr) {
      kernels.from_float16(input, reinterpret_cast<float*>(output), length);
    } else if (from == DType::kFloat32 && to == DType::kFloat16 && kernels.to_float16 != nullptr) {
      kernels.to_float16(reinterpret_cast<const float*>(input), output, length);
    } else {
      convert_elements(input, from, output, to, length);
    }
  });
}

}  // namespace doppio::cpu
