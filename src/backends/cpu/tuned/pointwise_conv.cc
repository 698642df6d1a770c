// doppio.PointwiseConv.
#include <cmath>

#include "backends/cpu/tuned/prologue.h"

namespace doppio::cpu::tuned {

Prologue::Prologue(const Binding& binding)
    : pixels_(binding.output().shape[1] * binding.output().shape[2]),
      depth_(binding.input(fused::kWeight).shape[1]),
      low_(binding.attributes().flag("rectifies") ? 0 : -HUGE_VALF),
      scale_stride_(image_stride(binding, fused::kScale)),
      shift_stride_(image_stride(binding, fused::kShift)) {
  for (size_t input = 0; input < binding.inputs().size(); input = std::max(input + 1, fused::kMoreParts)) {
    const int64_t first = parts_.empty() ? 0 : parts_.back().first + parts_.back().channels;
    parts_.push_back({input, first, binding.input(input).shape[3]});
  }
}

bool Prologue::suits(const Binding& binding) const {
  const Shape& output = binding.output().shape;
  const auto is_for_channels = [&](size_t index) {
    if (!binding.has(index)) return true;
    const Shape& shape = binding.input(index).shape;
    return shape == Shape{output[0], 1, 1, depth_} ||
           (binding.input(index).size() == depth_ && !shape.empty() && shape.back() == depth_);
  };
  return output.size() == 4 && std::equal(output.begin(), output.end() - 1, binding.input(0).shape.begin()) &&
         parts_.back().first + parts_.back().channels == depth_ && is_for_channels(fused::kScale) &&
         is_for_channels(fused::kShift);
}

void Prologue::visit(const Frame& frame, int64_t first_row, int64_t rows, int64_t first_depth, int64_t depth,
                     Copy copy) const {
  for (int64_t done = 0; done < rows;) {
    const int64_t row = first_row + done;
    const int64_t image = row / pixels_;
    const int64_t count = std::min(rows - done, (image + 1) * pixels_ - row);
    for (const Part& part : parts_) {
      const int64_t begin = std::max(part.first, first_depth);
      const int64_t end = std::min(part.first + part.channels, first_depth + depth);
      if (begin >= end) continue;
      const auto at = [&](size_t index, int64_t stride) {
        return frame.input(index) != nullptr ? frame.input<float>(index) + image * stride + begin : nullptr;
      };
      copy({count, end - begin, frame.input<float>(part.input) + row * part.channels + (begin - part.first),
            part.channels, nullptr, 0, at(fused::kScale, scale_stride_), at(fused::kShift, shift_stride_),
            low_},
           done, begin - first_depth);
    }
    done += count;
  }
}

Kernel bind_pointwise_conv(const Binding& binding) {
  const Operand& weight = binding.input(fused::kWeight);
  const int64_t columns = weight.shape[0];
  const int64_t depth = weight.shape[1];
  const int64_t rows = element_count(binding.input(0).shape, 0, 3);
  const Prologue prologue(binding);
  if (!weight.is_weight || !prologue.suits(binding) ||
      !FusedEpilogue::fits(binding, checked_multiply(rows, columns)))
    return {};

  const auto packed =
      binding.pack_floats(fused::kWeight, "pointwise", packed_size(depth, columns), [&](float* panels) {
        pack_matrix(binding.threads(), {weight.constant.bytes(), depth, columns, 1, depth}, panels);
      });
  const Product product(
      {.batches = 1, .rows = rows, .columns = columns, .depth = depth, .may_be_sparse = true},
      binding.threads().count());
  const auto run = [=, epilogue = FusedEpilogue(binding)](const Frame& frame) {
    const auto operands = [&](int64_t) {
      return ProductOperands{
          nullptr, 0, packed.get(), frame.output<float>(), columns, epilogue.at(frame, 0, 0)};
    };
    const auto gather = [&](const RowBlock& block) {
      prologue.visit(frame, block.first_row, block.rows, block.first_depth, block.depth,
                     [&](kernels::ScaledCopy copy, int64_t row, int64_t column) {
                       copy.output = block.target + row * block.stride + column;
                       copy.output_stride = block.stride;
                       table().scaled_copy(copy);
                     });
      return kernels::RowPieces();
    };
    product.run(frame.threads, operands, gather, frame.scratch);
  };
  return {.name = "conv_1x1_prologue",
          .run = run,
          .scratch_bytes = product.gather_bytes(),
          .captured = inputs_at(fused::kWeight),
          .overwritable = inputs_at(fused::kResidual)};
}

}  // namespace doppio::cpu::tuned
