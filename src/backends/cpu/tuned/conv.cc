// doppio.Conv: the choice of a way, and the general ones. Those are depthwise, and a product of the windows
// [pixels,taps x channels] with the weights. For a 1x1 kernel, channels-last data is that matrix already.
#include "backends/cpu/tuned/conv.h"

#include "backends/cpu/tuned/patches.h"

namespace doppio::cpu::tuned {
namespace {

// Weights as ONNX has them: [groups,columns,channels,taps].
struct ConvWeights {
  int64_t groups;
  int64_t columns;
  int64_t channels;
  int64_t taps;

  int64_t depth() const { return channels * taps; }
  int64_t group_floats() const { return packed_size(depth(), columns); }

  // A panel's rows go by tap, then by channel, as the patches' columns do.
  void pack(const Threads& threads, const std::byte* source, float* packed) const {
    const int64_t width = panel_width(columns);
    const int64_t panels = ceil_div(columns, width);
    threads.for_ranges(groups * panels, depth() * width, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t column = index % panels * width;
        const std::byte* first = source + (index / panels * columns + column) * depth() * kFloatBytes;
        pack_by_tap({first, depth(), std::min(width, columns - column), 1, depth()},
                    packed + index * depth() * width);
      }
    });
  }

  // Contiguous weights transpose several times faster than one tap's, so a few rows at a time are packed in
  // the file's order and then dealt out.
  void pack_by_tap(kernels::Matrix matrix, float* panel) const {
    const int64_t width = panel_width(columns);
    if (taps == 1) return table().pack_panel(matrix, panel, width);
    constexpr int64_t kBufferFloats = 4096;
    float buffer[kBufferFloats];
    for (int64_t row = 0, channel = 0, tap = 0; row < depth(); row += matrix.rows) {
      matrix.rows = std::min(kBufferFloats / width, depth() - row);
      table().pack_panel(matrix, buffer, width);
      matrix.data += matrix.rows * kFloatBytes;
      for (int64_t index = 0; index < matrix.rows; ++index) {
        std::copy_n(buffer + index * width, width, panel + (tap * channels + channel) * width);
        tap = tap + 1 < taps ? tap + 1 : 0;
        channel += tap == 0 ? 1 : 0;
      }
    }
  }
};

Kernel bind_depthwise(const Binding& binding, const Geometry& geometry) {
  const int64_t channels = geometry.channels;
  const auto weights = binding.pack_floats(1, "depthwise", binding.input(1).size(), [&](float* by_tap) {
    const kernels::Matrix source = {binding.input(1).constant.bytes(), channels, geometry.taps(),
                                    geometry.taps(), 1};
    table().transpose(source, by_tap, channels);
  });
  const auto run = [weights, runs = WindowRuns(geometry),
                    fused = FusedEpilogue(binding)](const Frame& frame) {
    const kernels::Epilogue epilogue = fused.at(frame, 0, 0);
    runs.visit(frame, [&](const kernels::WindowRun& pixels, int64_t) {
      table().depthwise(pixels, weights.get(), epilogue);
    });
  };
  return {.name = "depthwise", .run = run, .captured = inputs_at(1)};
}

Kernel bind_windows(const Binding& binding, const Geometry& geometry) {
  if (Kernel kernel = bind_sliding_conv(binding, geometry)) return kernel;
  const Operand& weight = binding.input(1);
  const bool is_depthwise = weight.shape[1] == 1 && weight.shape[0] == geometry.channels;
  if (!is_depthwise || !weight.constant || !WindowRuns::suits(geometry))
    return bind_direct_conv(binding, geometry, true);
  return binding.has(fused::kResidual) ? Kernel() : bind_depthwise(binding, geometry);
}

}  // namespace

Kernel bind_direct_conv(const Binding& binding, const Geometry& geometry, bool may_keep_weights) {
  const Operand& weight = binding.input(1);
  const int64_t groups = geometry.channels / weight.shape[1];
  const ConvWeights layout = {groups, weight.shape[0] / groups, weight.shape[1], geometry.taps()};
  const int64_t packed_floats = groups * layout.group_floats();

  std::shared_ptr<const float> kept;
  if (may_keep_weights && weight.is_weight) {
    kept = binding.pack_floats(1, text("patches {}", groups), packed_floats, [&](float* panels) {
      layout.pack(binding.threads(), weight.constant.bytes(), panels);
    });
  }

  const bool gathers = !geometry.is_pointwise();
  const Patches patches(geometry, layout.channels, kFloatBytes);
  const Product product({.batches = groups,
                         .rows = geometry.images * geometry.output_pixels(),
                         .columns = layout.columns,
                         .depth = layout.depth(),
                         .row_overlap = patches.overlap(),
                         .may_be_sparse = true},
                        binding.threads().count());
  const size_t product_bytes = gathers ? product.gather_bytes() : product.scratch_bytes();
  const auto run = [=, epilogue = FusedEpilogue(binding)](const Frame& frame) {
    auto* fresh = reinterpret_cast<float*>(frame.scratch + product_bytes);
    if (!kept) layout.pack(frame.threads, frame.input(1), fresh);
    const auto operands = [&](int64_t group) {
      const int64_t column = group * layout.columns;
      return ProductOperands{frame.input<float>(0) + group * layout.channels,
                             groups * layout.channels,
                             (kept ? kept.get() : fresh) + group * layout.group_floats(),
                             frame.output<float>() + column,
                             groups * layout.columns,
                             epilogue.at(frame, column, column)};
    };
    const auto gather = [&](const RowBlock& block) {
      const float* input = frame.input<float>(0) + block.batch * layout.channels;
      const Patches::Block part = {block.first_row,
                                   block.rows,
                                   block.first_depth,
                                   block.depth,
                                   reinterpret_cast<std::byte*>(block.target),
                                   block.stride};
      if (patches.piece_length() >= kLeastPiece) return patches.locate(input, part, block.starts);
      patches.gather(reinterpret_cast<const std::byte*>(input), part);
      return kernels::RowPieces();
    };
    if (!gathers) return product.run(frame.threads, operands, frame.scratch);
    product.run(frame.threads, operands, gather, frame.scratch);
  };
  return {.name = gathers ? "conv_direct" : "conv_1x1",
          .run = run,
          .scratch_bytes = product_bytes + (kept ? 0 : packed_floats * kFloatBytes),
          .captured = kept ? inputs_at(1) : 0,
          .overwritable = inputs_at(fused::kResidual),
          .unaligned = inputs_at(1)};
}

Kernel bind_conv(const Binding& binding) {
  const Operand& weight = binding.input(1);
  if (weight.rank() - 2 > Geometry::kAxes) return {};
  const Geometry geometry(binding.attributes(), binding.input(0).shape, std::span(weight.shape).subspan(2));
  if (!geometry.is_moderate()) return {};
  if (!FusedEpilogue::fits(binding,
                           checked_multiply(geometry.images * geometry.output_pixels(), weight.shape[0])))
    return {};

  // Variant 1 is the other of the two ways.
  const bool can_choose = suits_winograd(binding, geometry);
  const bool uses_winograd = can_choose && favors_winograd(binding, geometry) == (binding.variant() == 0);
  Kernel kernel = uses_winograd ? bind_winograd_conv(binding, geometry) : bind_windows(binding, geometry);
  kernel.variants = can_choose ? 2 : 1;
  kernel.is_size_specific = true;
  return kernel;
}

}  // namespace doppio::cpu::tuned
