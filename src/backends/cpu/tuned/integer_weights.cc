#include "backends/cpu/tuned/integer_weights.h"

#include <cstring>

#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

using kernels::kQuadDepth;

struct Panel {
  const uint8_t* source;
  uint8_t flip;
  int64_t columns;
  int8_t* target;
  int32_t* sums;
};

void pack_integer_panel(const kernels::IntegerTable& kernels, const IntegerWeightLayout& layout,
                        const Panel& panel) {
  const int64_t stride = layout.column_stride;
  const Panel local = panel;
  const uint8_t stored_flip = kernels.weight_flip;
  for (int64_t tap = 0, step = 0; tap < layout.taps; ++tap) {
    for (int64_t channel = 0; channel < layout.channels; ++channel, ++step) {
      const uint8_t* source = local.source + channel * layout.channel_stride + tap;
      int8_t* target = local.target + step / kQuadDepth * kernels.panel_width * kQuadDepth +
                       kernels.quad_order[step % kQuadDepth];
      for (int64_t column = 0; column < local.columns; ++column) {
        const auto weight = static_cast<int8_t>(source[column * stride] ^ local.flip);
        target[column * kQuadDepth] = static_cast<int8_t>(weight ^ stored_flip);
        local.sums[column] += weight;
      }
    }
  }
}

std::shared_ptr<IntegerWeights> pack(const Binding& binding, const IntegerWeightLayout& layout,
                                     const kernels::IntegerTable& kernels) {
  const Tensor& source = binding.input(1).constant;
  auto weights = std::make_shared<IntegerWeights>();
  weights->padded_depth = round_up(layout.depth(), kernels.depth_alignment);
  weights->padded_columns = round_up(layout.columns, kernels.panel_width);
  weights->column_sums.resize(layout.groups * weights->padded_columns);
  weights->panels = allocate_bytes(weights->column_sums.size() * weights->padded_depth);

  const int64_t panel_bytes = kernels.panel_width * weights->padded_depth;
  const int64_t panels = weights->padded_columns / kernels.panel_width;
  const uint8_t flip = source.dtype() == DType::kUint8 ? 0x80 : 0;
  binding.threads().for_each(layout.groups * panels, [&](int64_t index, int) {
    const int64_t column = index % panels * kernels.panel_width;
    const int64_t first = (index / panels * layout.columns + column) * layout.column_stride;
    auto* target = reinterpret_cast<int8_t*>(weights->panels.get()) + index * panel_bytes;
    std::memset(target, kernels.weight_flip, panel_bytes);
    pack_integer_panel(kernels, layout,
                       {reinterpret_cast<const uint8_t*>(source.bytes()) + first, flip,
                        std::min(kernels.panel_width, layout.columns - column), target,
                        &weights->column_sums[index * kernels.panel_width]});
  });
  return weights;
}

}  // namespace

std::shared_ptr<const IntegerWeights> pack_integer_weights(const Binding& binding,
                                                           const IntegerWeightLayout& layout) {
  const auto make = [&] { return pack(binding, layout, *processor().integer_kernels); };
  return binding.pack<IntegerWeights>(
      1, text("quads {} {} {}", layout.groups, layout.columns, layout.column_stride), make);
}

}  // namespace doppio::cpu::tuned
