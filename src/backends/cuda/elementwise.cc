// Element-wise operators, and the epilogues that cuBLASLt and cuDNN leave.
#include "backends/cuda/bindings.h"
#include "runtime/scratch.h"

namespace doppio::cuda {
namespace {

enum Takes : unsigned {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kNumbers = kFloats | kIntegers,
  kAny = kNumbers | kBools
};

struct Spelling {
  std::string_view op;
  Operation operation;
  unsigned takes;
};

constexpr Spelling kSpellings[] = {
    {"Abs", Operation::kAbs, kNumbers},
    {"Add", Operation::kSum, kNumbers},
    {"And", Operation::kAnd, kBools},
    {"Cast", Operation::kSum, kAny},
    {"Ceil", Operation::kCeil, kFloats},
    {"Cos", Operation::kCos, kFloats},
    {"Div", Operation::kDivide, kNumbers},
    {"Equal", Operation::kEqual, kAny},
    {"Erf", Operation::kErf, kFloats},
    {"Exp", Operation::kExp, kFloats},
    {"Floor", Operation::kFloor, kFloats},
    {"Greater", Operation::kGreater, kNumbers},
    {"GreaterOrEqual", Operation::kGreaterOrEqual, kNumbers},
    {"IsNaN", Operation::kIsNaN, kFloats},
    {"Less", Operation::kLess, kNumbers},
    {"LessOrEqual", Operation::kLessOrEqual, kNumbers},
    {"Log", Operation::kLog, kFloats},
    {"Max", Operation::kMax, kNumbers},
    {"Min", Operation::kMin, kNumbers},
    {"Mul", Operation::kMultiply, kNumbers},
    {"Neg", Operation::kNegate, kNumbers},
    {"Not", Operation::kNot, kBools},
    {"Or", Operation::kOr, kBools},
    {"PRelu", Operation::kPRelu, kNumbers},
    {"Pow", Operation::kPower, kFloats},
    {"Reciprocal", Operation::kReciprocal, kFloats},
    {"Round", Operation::kRound, kFloats},
    {"Sin", Operation::kSin, kFloats},
    {"Sqrt", Operation::kSqrt, kFloats},
    {"Sub", Operation::kSubtract, kNumbers},
    {"Where", Operation::kWhere, kAny},
    {"Xor", Operation::kXor, kBools},
};

// A launch of one of elementwise.cu's kernels, but for its pointers.
struct Map {
  Launch launch;
  MapArguments arguments;
};

std::optional<Map> plan_map(const Gpu& gpu, std::span<const Operand> inputs, const Operand& output,
                            Operation operation, const Activation& activation) {
  if (inputs.size() > kMaxMapInputs || !type_of(output.dtype)) return std::nullopt;
  MapArguments arguments = {};
  std::vector<Integers> strides;
  for (const Operand& input : inputs) {
    if (!type_of(input.dtype)) return std::nullopt;
    arguments.input_types[arguments.input_count++] = *type_of(input.dtype);
    strides.push_back(broadcast_strides(input.shape, output.shape));
  }
  const Axes axes = merge_axes(output.shape, strides);
  const auto walk = walk_of<kMaxMapInputs>(axes);
  if (!walk) return std::nullopt;

  arguments.output_type = *type_of(output.dtype);
  arguments.count = static_cast<uint32_t>(output.size());
  arguments.walk = *walk;
  arguments.operation = operation;
  arguments.activation = arguments_of(activation);

  const auto floating = [](const Operand& operand) { return is_floating(operand.dtype); };
  if (!floating(output) && std::none_of(inputs.begin(), inputs.end(), floating)) {
    return Map{launch_for(gpu, "map_integer", output.size()), arguments};
  }
  const bool is_wide = floating(output) && std::all_of(inputs.begin(), inputs.end(), floating) &&
                       !axes.empty() && axes[0].size % kVectorWidth == 0;
  const std::string kernel =
      text("{}_float{}", operation == Operation::kSum ? "sum" : "map", is_wide ? "x4" : "");
  return Map{launch_for(gpu, kernel, output.size() / (is_wide ? kVectorWidth : 1)), arguments};
}

// Anything else is left to the CPU, which runs it or says what is wrong.
bool suits(const Spelling& spelling, std::span<const Operand> inputs) {
  if (spelling.operation == Operation::kWhere) {
    if (inputs[0].dtype != DType::kBool) return false;
    inputs = inputs.subspan(1);
  }
  // The exponent has a type of its own.
  if (spelling.operation == Operation::kPower) inputs = inputs.first(1);

  const DType dtype = inputs[0].dtype;
  const unsigned kind = is_floating(dtype) ? kFloats : dtype == DType::kBool ? kBools : kIntegers;
  return (spelling.takes & kind) != 0 && std::all_of(inputs.begin(), inputs.end(), [&](const Operand& input) {
           return input.dtype == dtype;
         });
}

Kernel kernel_of(const std::optional<Map>& map, const Binding& binding) {
  if (!map) return {};
  Kernel kernel = {.name = "elementwise"};
  kernel.run = [map = *map, node = describe(binding.node())](const Frame& frame) {
    CudaStream& stream = CudaStream::of(frame);
    MapArguments arguments = map.arguments;
    std::copy_n(frame.inputs.begin(), arguments.input_count, arguments.inputs);
    arguments.output = frame.output();
    arguments.reporter = stream.reporter(node);
    stream.launch(map.launch, &arguments);
  };
  for (int index = 0; index < map->arguments.input_count; ++index) {
    if (binding.input(index).dtype == binding.output().dtype) kernel.overwritable |= inputs_at(index);
  }
  return kernel;
}

}  // namespace

Kernel bind_elementwise(const Target& target, const Binding& binding) {
  const Node& node = binding.node();
  const std::span<const Operand> inputs = binding.inputs();
  if (const std::optional<Activation> activation = Activation::of(node)) {
    if (!is_kernel_float(inputs[0].dtype)) return {};
    Kernel kernel = kernel_of(
        plan_map(target.gpu, inputs.first(1), binding.output(), Operation::kSum, *activation), binding);
    for (size_t bound = 1; bound < inputs.size(); ++bound) {
      if (inputs[bound].constant) kernel.captured |= inputs_at(bound);
    }
    return kernel;
  }

  for (const Spelling& spelling : kSpellings) {
    if (!node.is(spelling.op) || !suits(spelling, inputs)) continue;
    const bool is_extremum = spelling.operation == Operation::kMax || spelling.operation == Operation::kMin;
    if (is_extremum && inputs.size() != 2) return {};
    return kernel_of(plan_map(target.gpu, inputs, binding.output(), spelling.operation, {}), binding);
  }
  return {};
}

Kernel append_epilogue(const Target& target, const Binding& binding, const Epilogue& epilogue, Kernel kernel,
                       bool writes_floats) {
  if (!kernel || epilogue.is_empty()) return kernel;
  std::vector<size_t> addends;
  if (epilogue.has_bias) addends.push_back(Epilogue::kBias);
  if (epilogue.has_residual) addends.push_back(Epilogue::kResidual);

  std::vector<Operand> inputs = {binding.output()};
  ScratchLayout scratch;
  scratch.reserve(static_cast<int64_t>(kernel.scratch_bytes));
  const auto floats = scratch.reserve<float>(writes_floats ? binding.output().size() : 0);
  kernel.scratch_bytes = scratch.bytes();
  if (writes_floats) inputs[0].dtype = DType::kFloat32;
  for (const size_t addend : addends) inputs.push_back(binding.input(addend));
  const auto map = plan_map(target.gpu, inputs, binding.output(), Operation::kSum, epilogue.activation);
  if (!map) return {};

  kernel.run = [first = std::move(kernel.run), map = *map, addends, floats,
                writes_floats](const Frame& frame) {
    void* const product = writes_floats ? static_cast<void*>(floats.in(frame)) : frame.output();
    first({frame.inputs, std::span(&product, 1), frame.scratch, frame.threads, frame.stream});
    MapArguments arguments = map.arguments;
    arguments.inputs[0] = product;
    for (size_t index = 0; index < addends.size(); ++index)
      arguments.inputs[index + 1] = frame.input(addends[index]);
    arguments.output = frame.output();
    CudaStream::of(frame).launch(map.launch, &arguments);
  };
  return kernel;
}

}  // namespace doppio::cuda
