// Group-wise weights of 4 bits, and their relatives of 2 to 8: groups of 16 or 32 with a scale and perhaps a
// minimum.
#pragma once

#include "kernels/cpu/block_readers.h"

namespace doppio::kernels::DOPPIO_ISA::lanes {

enum Scales {
  kPerGroup,
  kSubScaled,  // A byte for each group, times a factor that a block of 256 shares.
  kShared,     // By the groups of a block of any size.
};

enum Levels { kEven, kSmallTable, kWholeTable };

template <int kBits, int kGroup, Scales kScales, Levels kLevels = kEven, typename Scale = Float16>
struct Groups {
  static constexpr bool kIsWhole = kBits == 8 || kLevels == kWholeTable;
  static constexpr int kBlock = kScales == kSubScaled ? 256 : kChunkDepth;
  static constexpr int kGroupSteps = kGroup / kStepDepth;
  static constexpr int64_t kSubScaleBytes = kScales == kSubScaled ? kBlock / kGroup * kPanelWidth : 0;

  static DOPPIO_INLINE int64_t group_size(const BlockFormat& /*format*/) { return kGroup; }

  static DOPPIO_INLINE Words table_of(const BlockFormat& format) {
    uint8_t bytes[kBytes] = {};
    const int center = kIsWhole && !kHasSignedBytes ? 128 : format.center;
    for (int index = 0; kLevels != kEven && index < kBytes; ++index)
      bytes[index] = static_cast<uint8_t>(format.levels[index % 16] + center);
    return read<Words>(bytes);
  }

  struct Header {
    PanelFloats scales;
    PanelFloats minimums;
    const std::byte* sub_scales;  // The next group's; its sub-minimums are kSubScaleBytes further on.
  };

  static DOPPIO_INLINE void take_scales(const BlockFormat& format, const std::byte*& next, Header& header) {
    if constexpr (kScales != kShared) {
      take_row<Scale>(next, header.scales);
      if (format.has_minimum) take_row<Scale>(next, header.minimums);
      return;
    }
    take_row(next, format.scale_type, header.scales);
    if (format.has_zero_point) {
      DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector, next += kCount) {
        header.minimums[vector] = -header.scales[vector] * to_floats(widen_bytes(next));
      }
    } else if (format.has_minimum) {
      take_row(next, format.scale_type, header.minimums);
    }
  }

  template <typename Visitor>
  static DOPPIO_INLINE void finish_group(const BlockFormat& format, Header& header, Visitor& visitor) {
    PanelFloats scales;
    PanelFloats minimums = {};
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      const std::byte* bytes = header.sub_scales + vector * kCount;
      scales[vector] =
          kScales == kSubScaled ? header.scales[vector] * load<int8_t>(bytes) : header.scales[vector];
      if (kLevels != kEven || !format.has_minimum) continue;
      minimums[vector] = header.minimums[vector];
      if (kScales == kSubScaled) minimums[vector] *= load<int8_t>(bytes + kSubScaleBytes);
      if (kBits > 4) minimums[vector] += scales[vector] * static_cast<float>(format.center);
    }
    if (kScales == kSubScaled) {
      prefetch(header.sub_scales, kHeaderPrefetch);
      prefetch(header.sub_scales, kHeaderPrefetch + kSubScaleBytes);
      header.sub_scales += kPanelWidth;
    }
    visitor.finish(scales, minimums);
    visitor.advance();
  }

  // It moves past the chunk.
  template <typename Visitor>
  static DOPPIO_INLINE void walk_chunk(const BlockFormat& format, Words table, Header& header, Blocks& next,
                                       Visitor& visitor) {
    DOPPIO_UNROLL for (int step = 0; step < kChunkSteps; ++step) {
      if (step % kGroupSteps == 0) visitor.start();
      if (kScales == kPerGroup && step % kGroupSteps == 0) take_scales(format, next.headers, header);
      DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
        const Words codes = codes_of<kBits>(next, step, vector);
        visitor.step(step % kGroupSteps, vector, kLevels != kEven ? look_up(table, codes) : codes);
      }
      if ((step + 1) % kGroupSteps == 0) finish_group(format, header, visitor);
    }
    next.codes += kRowBytes;
  }

  template <typename Visitor>
  static DOPPIO_INLINE void walk(const BlockFormat format, Blocks next, int64_t depth, Visitor& visitor) {
    const Words table = table_of(format);
    const int block = kScales == kShared ? format.block_size : kBlock;
    for (; depth > 0; depth -= block) {
      Header header = {};
      if (kScales != kPerGroup) take_scales(format, next.headers, header);
      header.sub_scales = next.headers;
      next.headers += format.has_minimum ? 2 * kSubScaleBytes : kSubScaleBytes;

#pragma GCC unroll 1
      for (int first = 0; first < block; first += kChunkDepth) {
        prefetch_chunk<kBits>(next);
        walk_chunk(format, table, header, next, visitor);
      }
    }
  }
};

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
