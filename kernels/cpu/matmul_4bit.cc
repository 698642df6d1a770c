// Group-wise weights of 4 bits, and their relatives of 2 to 8: groups of 16 or 32 with a scale and perhaps a
// minimum, which may each be a byte times a factor that a block of 256 shares.
#include "kernels/cpu/block_readers.h"

namespace doppio::kernels::DOPPIO_ISA::lanes {
namespace {

enum Scales { kPerGroup, kSubScaled };
enum Levels { kEven, kTabled };

template <int kBits, int kGroup, Scales kScales, Levels kLevels = kEven>
struct Groups {
  static constexpr bool kIsWhole = kBits == 8 || kLevels == kTabled;
  static constexpr int kBlock = kScales == kSubScaled ? 256 : kGroup;
  static constexpr int kGroupSteps = kGroup / kStepDepth;
  static constexpr int64_t kSubScaleBytes = kScales == kSubScaled ? kBlock / kGroup * kPanelWidth : 0;

  static DOPPIO_INLINE int64_t group_size(const BlockFormat& /*format*/) { return kGroup; }

  static DOPPIO_INLINE Words table_of(const BlockFormat& format) {
    uint8_t bytes[kBytes] = {};
    for (int index = 0; kLevels == kTabled && index < kBytes; ++index) {
      bytes[index] = static_cast<uint8_t>(format.levels[index % 16] + (kHasSignedBytes ? 0 : 128));
    }
    return read<Words>(bytes);
  }

  struct Header {
    PanelFloats scales;
    PanelFloats minimums;
    const std::byte* sub_scales;  // The next group's; its sub-minimums are kSubScaleBytes further on.
  };

  template <typename Visitor>
  static DOPPIO_INLINE void finish_group(const BlockFormat& format, Header& header, Visitor& visitor) {
    PanelFloats scales;
    PanelFloats minimums = {};
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      const std::byte* bytes = header.sub_scales + vector * kCount;
      scales[vector] =
          kScales == kSubScaled ? header.scales[vector] * load<int8_t>(bytes) : header.scales[vector];
      if (!format.has_minimum) continue;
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

  template <typename Visitor>
  static DOPPIO_INLINE void walk(const BlockFormat format, Blocks next, int64_t depth, Visitor& visitor) {
    const Words table = table_of(format);
    for (; depth > 0; depth -= kBlock) {
      Header header = {};
      take_row(next.headers, format.has_float_scales, header.scales);
      if (format.has_minimum) take_row(next.headers, format.has_float_scales, header.minimums);
      header.sub_scales = next.headers;
      next.headers += format.has_minimum ? 2 * kSubScaleBytes : kSubScaleBytes;

#pragma GCC unroll 1
      for (int chunk = 0; chunk < kBlock / kChunkDepth; ++chunk, next.codes += kRowBytes) {
        prefetch_chunk<kBits>(next);
        DOPPIO_UNROLL for (int step = 0; step < kChunkSteps; ++step) {
          if (step % kGroupSteps == 0) visitor.start();
          DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
            const Words codes = codes_of<kBits>(next, step, vector);
            visitor.step(step % kGroupSteps, vector, kLevels == kTabled ? look_up(table, codes) : codes);
          }
          if ((step + 1) % kGroupSteps == 0) finish_group(format, header, visitor);
        }
      }
    }
  }
};

}  // namespace

Reader affine_reader(const BlockFormat& format) {
  const bool has_sub_scales = format.block_size > format.group_size;
  if (format.levels != nullptr) {
    return has_sub_scales ? reader_of<Groups<4, 32, kSubScaled, kTabled>>()
                          : reader_of<Groups<4, 32, kPerGroup, kTabled>>();
  }
  switch (format.bits) {
    case 2:
      return reader_of<Groups<2, 16, kSubScaled>>();
    case 3:
      return reader_of<Groups<3, 16, kSubScaled>>();
    case 4:
      return has_sub_scales ? reader_of<Groups<4, 32, kSubScaled>>() : reader_of<Groups<4, 32, kPerGroup>>();
    case 5:
      return has_sub_scales ? reader_of<Groups<5, 32, kSubScaled>>() : reader_of<Groups<5, 32, kPerGroup>>();
    case 6:
      return reader_of<Groups<6, 16, kSubScaled>>();
    default:
      return reader_of<Groups<8, 32, kPerGroup>>();
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
