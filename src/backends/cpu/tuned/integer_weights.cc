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

void pack_panel(const kernels::IntegerTable& kernels, const IntegerWeightLayout& layout, const Panel& panel) {
  const int64_t stride = layout.column_stride;
  const Panel local = panel;
  for (int64_t tap = 0, step = 0; tap < layout.taps; ++tap) {
    for (int64_t channel = 0; channel < layout.channels; ++channel, ++step) {
      const uint8_t* source = local.source + channel * layout.channel_stride + tap;
      int8_t* target = local.target + step / kQuadDepth * kernels.panel_width * kQuadDepth +
                       kernels.quad_order[step % kQuadDepth];
      for (int64_t column = 0; column < local.columns; ++column) {
        const auto weight = static_cast<int8_t>(source[column * stride] ^ local.flip);
        target[column * kQuadDepth] = weight;
        local.sums[column] += weight;
      }
    }
  }
}

std::shared_ptr<IntegerWeights> pack(const Binding& binding, const IntegerWeightLayout& layout,
                                     const kernels::IntegerTable& kernels) {
  const Tensor& source = binding.input(1).constant;
  auto weights = std::make_shared<IntegerWeights>();
  weights->kernels = &kernels;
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
    std::memset(target, 0, panel_bytes);
    pack_panel(kernels, layout,
               {reinterpret_cast<const uint8_t*>(source.bytes()) + first, flip,
                std::min(kernels.panel_width, layout.columns - column), target,
                &weights->column_sums[index * kernels.panel_width]});
  });
  return weights;
}

// A saturating kernel adds two products in 16 bits, which holds 255 x 128. Weights with one scale for the
// whole tensor, or with 7 bits, almost never pass that; the few pairs that do are cut down here and corrected
// after the product. Returns false if there are so many that the corrections would cost more than is gained.
bool remove_excesses(IntegerWeights& weights) {
  constexpr int kMostInPair = 128;
  constexpr int64_t kBytesForEachExcess = 2048;
  const int64_t row_bytes = weights.kernels->panel_width * kQuadDepth;
  const int64_t quads = weights.padded_depth / kQuadDepth;
  const int64_t bytes = std::ssize(weights.column_sums) * weights.padded_depth;
  auto* const packed = reinterpret_cast<int8_t*>(weights.panels.get());
  for (int64_t offset = 0; offset < bytes; offset += 2) {
    // Only two of the same sign can sum past the limit.
    const int sum = packed[offset] + packed[offset + 1];
    if (std::abs(sum) <= kMostInPair) continue;
    if (std::ssize(weights.excesses) >= bytes / kBytesForEachExcess) return false;

    const int amount = sum - std::clamp(sum, -kMostInPair, kMostInPair);
    const int64_t row = offset / row_bytes;
    weights.excesses.push_back({row / quads * weights.kernels->panel_width + offset % row_bytes / kQuadDepth,
                                static_cast<int32_t>(row % quads * kQuadDepth + offset % kQuadDepth),
                                amount});
    packed[offset] = static_cast<int8_t>(packed[offset] - amount);
  }
  return true;
}

}  // namespace

std::shared_ptr<const IntegerWeights> pack_integer_weights(const Binding& binding,
                                                           const IntegerWeightLayout& layout) {
  const auto make = [&] {
    if (processor().saturating_kernels != nullptr) {
      std::shared_ptr<IntegerWeights> weights = pack(binding, layout, *processor().saturating_kernels);
      if (remove_excesses(*weights)) return weights;
    }
    return pack(binding, layout, *processor().integer_kernels);
  };
  return binding.pack<IntegerWeights>(
      1, text("quads {} {} {}", layout.groups, layout.columns, layout.column_stride), make);
}

}  // namespace doppio::cpu::tuned
