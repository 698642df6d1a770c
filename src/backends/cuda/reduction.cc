// ReduceSum and its kin.
#include <bit>

#include "backends/cuda/bindings.h"

namespace doppio::cuda {
namespace {

constexpr std::pair<std::string_view, Reduction> kReductions[] = {{"ReduceMax", Reduction::kMax},
                                                                  {"ReduceMean", Reduction::kMean},
                                                                  {"ReduceMin", Reduction::kMin},
                                                                  {"ReduceProd", Reduction::kProduct},
                                                                  {"ReduceSum", Reduction::kSum}};

std::optional<Reduction> reduction_of(const Node& node, DType dtype) {
  for (const auto& [op, reduction] : kReductions) {
    if (!node.is(op)) continue;
    const bool is_extremum = reduction == Reduction::kMax || reduction == Reduction::kMin;
    if (dtype == DType::kBool && !is_extremum) return std::nullopt;
    return reduction;
  }
  return std::nullopt;
}

// The input's shape, with ones for the axes that are kept.
Shape reduced_part(const Binding& binding) {
  const Operand& input = binding.input(0);
  const Integers axes = binding.has(1) ? binding.input(1).constant.to_integers() : Integers();
  if (axes.empty() && !binding.attributes().flag("noop_with_empty_axes")) return input.shape;

  Shape shape(input.shape.size(), 1);
  for (const int64_t axis : axes) {
    const int position = normalize_axis(axis, input.rank());
    shape[position] = input.shape[position];
  }
  return shape;
}

}  // namespace

Kernel bind_reduction(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  const std::optional<Reduction> reduction = reduction_of(binding.node(), input.dtype);
  if (!reduction || !type_of(input.dtype) || input.size() == 0) return {};

  const Shape reduced_shape = reduced_part(binding);
  Shape kept_shape = input.shape;
  for (int axis = 0; axis < input.rank(); ++axis) kept_shape[axis] /= reduced_shape[axis];
  const Axes reduced_axes = merge_axes(reduced_shape, {strides_of(input.shape)});
  const auto reduced = walk_of<1>(reduced_axes);
  const auto kept = walk_of<1>(merge_axes(kept_shape, {strides_of(input.shape)}));
  if (!reduced || !kept) return {};

  const auto outputs = static_cast<uint32_t>(binding.output().size());
  const auto length = static_cast<uint32_t>(count_of(reduced_axes));
  const bool lanes_adjacent = !reduced_axes.empty() && reduced_axes[0].strides[0] == 1;
  const uint32_t most_lanes =
      lanes_adjacent ? kBlockSize : kBlockSize / std::bit_ceil(std::min<uint32_t>(outputs, kWarpSize));
  const auto lanes = static_cast<int>(std::min(most_lanes, std::bit_floor(length)));

  const ReduceArguments planned = {
      nullptr,  nullptr, *type_of(input.dtype), *reduction, outputs, length, *kept,
      *reduced, lanes,   lanes_adjacent};
  const Launch launch = launch_for(target.gpu, is_floating(input.dtype) ? "reduce_float" : "reduce_integer",
                                   int64_t{outputs} * lanes);
  const auto run = [launch, planned](const Frame& frame) {
    ReduceArguments arguments = planned;
    arguments.input = frame.input(0);
    arguments.output = frame.output();
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "reduce", .run = run, .captured = binding.node().schema->shape_inputs};
}

}  // namespace doppio::cuda
