// Broadcasting around the row functions, and casts.
#include <cstring>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/rows.h"
#include "backends/cpu/plain/walk.h"
#include "core/convert.h"

namespace doppio::cpu::plain {
namespace {

// An input that repeats along a row is spread over a block this long, so that row functions need no strides.
constexpr int64_t kBlock = 256;
constexpr size_t kMaxElementSize = 16;
constexpr int64_t kArithmeticCost = 1;
constexpr int64_t kFunctionCost = 16;

struct Broadcast {
  Walk walk;
  RowKernel row;
  Integers order;  // The node's inputs, as the row function takes them.
  std::array<size_t, Walk::kMaxOperands> input_sizes;
  size_t output_size;

  void run(const Frame& frame, int64_t begin, int64_t end) const {
    alignas(kMaxElementSize) std::byte blocks[Walk::kMaxOperands][kBlock * kMaxElementSize];
    walk.visit(begin, end, [&](int64_t element, const Walk::Offsets& offsets, int64_t count) {
      for (int64_t done = 0; done < count; done += kBlock) {
        const void* inputs[Walk::kMaxOperands] = {};
        for (size_t index = 0; index < order.size(); ++index) {
          const size_t size = input_sizes[index];
          const std::byte* first = frame.input(order[index]) + offsets[index] * size;
          const bool repeats = walk.steps()[index] == 0;
          if (repeats && done == 0) copy_row(first, 0, blocks[index], 1, std::min(count, kBlock), size);
          inputs[index] = repeats ? blocks[index] : first + done * size;
        }
        row.function(inputs, frame.output() + (element + done) * output_size, std::min(count - done, kBlock),
                     row.parameters);
      }
    });
  }
};

Kernel bind_rows(const Binding& binding, const RowKernel& row, const Integers& order, int64_t cost) {
  if (row.function == nullptr) return {};
  const Operand& output = binding.output();
  std::vector<Integers> strides;
  std::array<size_t, Walk::kMaxOperands> sizes{};
  unsigned overwritable = 0;
  for (size_t index = 0; index < order.size(); ++index) {
    const Operand& input = binding.input(order[index]);
    strides.push_back(broadcast_strides(input.shape, output.shape));
    sizes[index] = element_size(input.dtype);
    if (input.dtype == output.dtype && input.size() == output.size()) overwritable |= inputs_at(order[index]);
  }
  const Broadcast broadcast{Walk(output.shape, strides), row, order, sizes, element_size(output.dtype)};
  const auto run = [broadcast, cost](const Frame& frame) {
    frame.threads.for_ranges(broadcast.walk.size(), cost,
                             [&](int64_t begin, int64_t end) { broadcast.run(frame, begin, end); });
  };
  return {.name = "plain elementwise", .run = run, .overwritable = overwritable};
}

Kernel bind_unary(const Binding& binding) {
  const RowKernel row = find_unary_row(binding.node().op(), binding.attributes(), binding.input(0).dtype);
  return bind_rows(binding, row, {0}, kFunctionCost);
}

Kernel bind_binary(const Binding& binding) {
  const std::string_view op = binding.node().op();
  const DType dtype = binding.input(0).dtype;
  if (binding.inputs().size() != 2 || (op == "Pow" && binding.input(1).dtype != dtype)) return {};
  binding.expect_dtype(dtype);
  if (op.starts_with("Greater")) {
    return bind_rows(binding, find_binary_row(op == "Greater" ? "Less" : "LessOrEqual", {}, dtype), {1, 0},
                     kArithmeticCost);
  }
  const int64_t cost = op == "Pow" || op == "Mod" ? kFunctionCost : kArithmeticCost;
  return bind_rows(binding, find_binary_row(op, binding.attributes(), dtype), {0, 1}, cost);
}

// An element is kWords of T. With no branch, the loop can be vectorised.
template <typename T, int kWords = 1>
void select_row(const void* const* inputs, void* output, int64_t count, const Parameters& /*parameters*/) {
  const auto* conditions = static_cast<const uint8_t*>(inputs[0]);
  const auto* trues = static_cast<const T*>(inputs[1]);
  const auto* falses = static_cast<const T*>(inputs[2]);
  for (int64_t index = 0; index < count * kWords; ++index) {
    T if_true;
    T if_false;
    std::memcpy(&if_true, trues + index, sizeof(T));
    std::memcpy(&if_false, falses + index, sizeof(T));
    const auto mask = static_cast<T>(T{0} - static_cast<T>(conditions[index / kWords] != 0));
    const auto chosen = static_cast<T>((if_true & mask) | (if_false & ~mask));
    std::memcpy(static_cast<T*>(output) + index, &chosen, sizeof(T));
  }
}

RowFunction select_row_for(int bits) {
  if (bits == 8) return select_row<uint8_t>;
  if (bits == 16) return select_row<uint16_t>;
  if (bits == 32) return select_row<uint32_t>;
  if (bits == 64) return select_row<uint64_t>;
  return bits == 128 ? select_row<uint64_t, 2> : nullptr;
}

Kernel bind_where(const Binding& binding) {
  const DType dtype = binding.input(1).dtype;
  binding.expect_dtype(DType::kBool, inputs_at(0));
  binding.expect_dtype(dtype, inputs_at(2));
  return bind_rows(binding, {select_row_for(bit_count(dtype))}, {0, 1, 2}, kArithmeticCost);
}

template <typename From, typename To>
void cast_row(const void* const* inputs, void* output, int64_t count, const Parameters& /*parameters*/) {
  for (int64_t index = 0; index < count; ++index) {
    static_cast<To*>(output)[index] = static_cast<To>(static_cast<const From*>(inputs[0])[index]);
  }
}

// The casts that masks, indices and quantised models make on whole tensors.
RowFunction direct_cast(DType from, DType to) {
  const auto from_type = [&]<typename From>(From) -> RowFunction {
    if (to == DType::kFloat32) return cast_row<From, float>;
    if (to == DType::kBool) return cast_row<From, bool>;
    if constexpr (std::is_integral_v<From>) {
      if (to == DType::kInt32) return cast_row<From, int32_t>;
      if (to == DType::kInt64) return cast_row<From, int64_t>;
    }
    return nullptr;
  };
  if (from == DType::kFloat32) return to == DType::kFloat64 ? cast_row<float, double> : from_type(float{});
  if (from == DType::kFloat64) return from_type(double{});
  if (from == DType::kInt64) return from_type(int64_t{});
  if (from == DType::kInt32) return from_type(int32_t{});
  if (from == DType::kInt8) return from_type(int8_t{});
  return bool_as_byte(from) == DType::kUint8 ? from_type(uint8_t{}) : nullptr;
}

// convert_elements() rounds an exponent up, so for the other modes it is handed a power of two.
Kernel bind_cast_to_exponent(const Binding& binding, bool is_nearest) {
  const bool saturate = binding.attributes().flag("saturate", true);
  const auto run = [=, input = binding.input(0)](const Frame& frame) {
    for (int64_t index = 0, count = input.size(); index < count; ++index) {
      double value = 0;
      convert_elements(frame.input(0) + index * element_size(input.dtype), input.dtype, &value,
                       DType::kFloat64, 1);
      if (std::isnormal(value)) value = std::ldexp(1.0, std::ilogb(is_nearest ? value / 0.75 : value));
      convert_elements(&value, DType::kFloat64, frame.output() + index, DType::kFloat8E8m0, 1, saturate);
    }
  };
  return {.name = "plain cast", .run = run};
}

Kernel bind_cast(const Binding& binding) {
  const DType from = binding.input(0).dtype;
  const DType to = binding.output().dtype;
  if (is_boxed(from) || is_boxed(to)) return {};
  if (const RowFunction row = direct_cast(from, to)) return bind_rows(binding, {row}, {0}, kArithmeticCost);
  const int rounding = binding.attributes().choice("round_mode", {"up", "down", "nearest"});
  if (to == DType::kFloat8E8m0 && rounding != 0) return bind_cast_to_exponent(binding, rounding == 2);

  const bool saturate = binding.attributes().flag("saturate", true);
  const auto run = [=, count = binding.output().size()](const Frame& frame) {
    frame.threads.for_ranges(ceil_div(count, kBlock), kBlock * kFunctionCost,
                             [&](int64_t begin, int64_t end) {
                               const int64_t first = begin * kBlock;
                               convert_elements(frame.input(0) + first * bit_count(from) / 8, from,
                                                frame.output() + first * bit_count(to) / 8, to,
                                                std::min(end * kBlock, count) - first, saturate);
                             });
  };
  return {.name = "plain cast", .run = run, .unaligned = inputs_at(0)};
}

Kernel bind_bit_cast(const Binding& binding) {
  const auto run = [bytes = binding.output().byte_count()](const Frame& frame) {
    std::memcpy(frame.output(), frame.input(0), bytes);
  };
  return {.name = "plain copy", .run = run};
}

constexpr Entry kElementwiseEntries[] = {
    {"BitCast", bind_bit_cast},
    {"Cast", bind_cast},
    {"Where", bind_where},
};

}  // namespace

Kernel bind_row_function(const Binding& binding) {
  const Arity inputs = binding.node().schema->inputs;
  if (inputs.most == 1) return bind_unary(binding);
  return inputs.most == 2 || inputs.most == kVariadic ? bind_binary(binding) : Kernel();
}

Family elementwise() { return kElementwiseEntries; }

}  // namespace doppio::cpu::plain
