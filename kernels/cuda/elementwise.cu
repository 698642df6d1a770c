// output = operation(up to three broadcast inputs). A thread computes one element or, in the x4 kernels,
// four neighbours along the innermost axis, where each input is contiguous or repeats.
#include "activation.cuh"
#include "indexing.cuh"

namespace doppio::cuda {

// The operations that integers and floats share.
template <typename Number>
__device__ inline Number apply_common(Operation operation, Number first, Number second, Number third) {
  switch (operation) {
    case Operation::kSubtract:
      return first - second;
    case Operation::kMultiply:
      return first * second;
    case Operation::kDivide:
      return first / second;
    case Operation::kMax:
      return larger(first, second);
    case Operation::kMin:
      return smaller(first, second);
    case Operation::kPRelu:
      return first < 0 ? first * second : first;
    case Operation::kNegate:
      return -first;
    case Operation::kAbs:
      return abs(first);
    case Operation::kEqual:
      return first == second;
    case Operation::kLess:
      return first < second;
    case Operation::kLessOrEqual:
      return first <= second;
    case Operation::kGreater:
      return first > second;
    case Operation::kGreaterOrEqual:
      return first >= second;
    case Operation::kAnd:
      return first != 0 && second != 0;
    case Operation::kOr:
      return first != 0 || second != 0;
    case Operation::kXor:
      return (first != 0) != (second != 0);
    case Operation::kNot:
      return first == 0;
    case Operation::kWhere:
      return first != 0 ? second : third;
    default:
      return first + second + third;
  }
}

__device__ inline float apply_float(Operation operation, float first, float second, float third) {
  switch (operation) {
    case Operation::kPower:
      return second == 2 ? first * first : powf(first, second);
    case Operation::kSqrt:
      return sqrtf(first);
    case Operation::kReciprocal:
      return 1 / first;
    case Operation::kExp:
      return expf(first);
    case Operation::kLog:
      return logf(first);
    case Operation::kErf:
      return erff(first);
    case Operation::kSin:
      return sinf(first);
    case Operation::kCos:
      return cosf(first);
    case Operation::kFloor:
      return floorf(first);
    case Operation::kCeil:
      return ceilf(first);
    case Operation::kRound:
      return rintf(first);
    case Operation::kIsNaN:
      return isnan(first);
    default:
      return apply_common(operation, first, second, third);
  }
}

template <int kWidth>
__device__ inline Vector<float, kWidth> read_input(const MapArguments& arguments, int input, int offset) {
  const void* tensor = arguments.inputs[input];
  const Type type = arguments.input_types[input];
  // An absent input is -0, which is the one number that leaves every sum alone.
  float repeated = -0.0f;
  if (input < arguments.input_count) {
    if (kWidth > 1 && arguments.walk.strides[input][0] != 0) return load_floats<kWidth>(tensor, type, offset);
    repeated = read<float>(tensor, type, offset);
  }

  Vector<float, kWidth> values;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) values.at[lane] = repeated;
  return values;
}

// Sums are most of a network's element-wise work, so they have kernels of their own, without the registers
// that powf and sinf need.
template <int kWidth, bool kIsSum>
__device__ inline void map_floats(const MapArguments& arguments) {
  const uint32_t index = thread_number() * kWidth;
  if (index >= arguments.count) return;

  const auto offsets = locate(arguments.walk, index);
  auto values = read_input<kWidth>(arguments, 0, offsets.of[0]);
  const auto second = read_input<kWidth>(arguments, 1, offsets.of[1]);
  const auto third = read_input<kWidth>(arguments, 2, offsets.of[2]);

  const Operation operation = kIsSum ? Operation::kSum : arguments.operation;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    values.at[lane] = apply_float(operation, values.at[lane], second.at[lane], third.at[lane]);
  }
  if (kIsSum) activate(values, arguments.activation);

  if (kWidth > 1) return store_floats(arguments.output, arguments.output_type, index, values);
  write(arguments.output, arguments.output_type, index, values.at[0]);
}

__device__ inline void map_integers(const MapArguments& arguments) {
  const uint32_t index = thread_number();
  if (index >= arguments.count) return;

  const auto offsets = locate(arguments.walk, index);
  int64_t values[kMaxMapInputs] = {};
#pragma unroll
  for (int input = 0; input < kMaxMapInputs; ++input) {
    if (input == arguments.input_count) break;
    values[input] = read<int64_t>(arguments.inputs[input], arguments.input_types[input], offsets.of[input]);
  }
  if (arguments.operation == Operation::kDivide && values[1] == 0) {
    return complain(arguments.reporter, Complaint::kDivisionByZero);
  }
  const int64_t result = apply_common(arguments.operation, values[0], values[1], values[2]);
  write(arguments.output, arguments.output_type, index, result);
}

DOPPIO_KERNEL(sum_float, MapArguments, map_floats<1, true>)
DOPPIO_KERNEL(sum_floatx4, MapArguments, map_floats<kVectorWidth, true>)
DOPPIO_KERNEL(map_float, MapArguments, map_floats<1, false>)
DOPPIO_KERNEL(map_floatx4, MapArguments, map_floats<kVectorWidth, false>)
DOPPIO_KERNEL(map_integer, MapArguments, map_integers)

}  // namespace doppio::cuda
