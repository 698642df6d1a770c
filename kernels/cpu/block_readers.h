// What the readers of a packed panel share. A reader walks its blocks and tells a visitor, for each group:
//
//   visitor.start()
//   visitor.step(index, vector, codes)     for each step of the group
//   visitor.finish(scales, minimums)       the group's, with the sub-scales multiplied in
//   visitor.advance()                      after the group's last plane
#pragma once

#include "kernels/cpu/block_table.h"
#include "kernels/cpu/byte_products.h"

namespace doppio::kernels::DOPPIO_ISA::lanes {

using PanelFloats = Floats[kPanelVectors];

constexpr int64_t kRowBytes = kPanelVectors * kBytes;
constexpr int64_t kCacheLine = 64;

// About what memory delivers within its latency, over all the streams.
constexpr int64_t kPrefetchBytes = 8192;
constexpr int64_t kHeaderPrefetch = 1024;

// The two uses of one format's reader.
struct Reader {
  void (*multiply_row)(const BlockProduct&, int64_t row);
  void (*unpack)(const BlockFormat&, Blocks weights, int64_t depth, std::byte* target);
};

Reader ternary_reader(const BlockFormat& format);
Reader affine_reader(const BlockFormat& format);
Reader grid_reader(const BlockFormat& format);

// Whether a code, as the kernels multiply it, fills its byte.
DOPPIO_INLINE bool is_whole(const BlockFormat& format) {
  return format.bits == 8 || (format.levels != nullptr && format.center == 0);
}

// Moves a field of bits in every byte from bit `from` to bit `to`.
template <int kFieldBits>
DOPPIO_INLINE Words move_field(const std::byte* row, int from, int to) {
  const auto bytes = read<UnsignedHalves>(row);
  const UnsignedHalves moved = from >= to ? bytes >> (from - to) : bytes << (to - from);
  return as<Words>(moved) & splat(((1 << kFieldBits) - 1) * 0x01010101 << to);
}

template <int kBits>
DOPPIO_INLINE Words codes_of(const Blocks& chunk, int step, int vector) {
  constexpr int kLow = kLowBits[kBits];
  constexpr int kHigh = kBits - kLow;
  const std::byte* rows = chunk.codes + vector * kBytes;
  if constexpr (kBits == 8) {
    return read<Words>(rows + step * chunk.row_stride);
  } else if constexpr (kBits == 1) {
    return move_field<1>(rows, step, 1);
  } else {
    const Words low = move_field<kLow>(rows + step * kLow / 8 * chunk.row_stride, step * kLow % 8, 0);
    if (kHigh == 0) return low;
    return low |
           move_field<kHigh>(rows + (kLow + step * kHigh / 8) * chunk.row_stride, step * kHigh % 8, kLow);
  }
}

template <int kBits>
DOPPIO_INLINE void prefetch_chunk(const Blocks& chunk) {
  DOPPIO_UNROLL for (int row = 0; row < kBits; ++row) {
    DOPPIO_UNROLL for (int64_t offset = 0; offset < kRowBytes; offset += kCacheLine) {
      prefetch(chunk.codes + row * chunk.row_stride, kPrefetchBytes / kBits + offset);
    }
  }
}

// Reads a row of scales or minimums, and moves past it.
template <typename T>
DOPPIO_INLINE void take_row(const std::byte*& next, PanelFloats& target) {
  prefetch(next, kHeaderPrefetch);
  DOPPIO_UNROLL for (Floats& floats : target) {
    floats = load<T>(next);
    next += kCount * sizeof(T);
  }
}

DOPPIO_INLINE void take_row(const std::byte*& next, ScaleType type, PanelFloats& target) {
  if (type == ScaleType::kFloat16) return take_row<Float16>(next, target);
  type == ScaleType::kFloat32 ? take_row<float>(next, target) : take_row<Bfloat16>(next, target);
}

// Multiplies one row of activations as it goes.
template <bool kIsWhole>
class RowVisitor {
 public:
  DOPPIO_INLINE RowVisitor(const BlockProduct& product, int64_t row, int64_t group_size)
      : group_size_(group_size),
        stride_(product.rows * (group_size + int64_t{sizeof(GroupTerms)})),
        record_(product.activations + row * (group_size + int64_t{sizeof(GroupTerms)})),
        target_(product.sums + row * product.sums_stride),
        has_minimum_(product.format->has_minimum) {}

  DOPPIO_INLINE void start() { DOPPIO_UNROLL for (Words& sum : integers_) sum = splat(terms().start); }

  DOPPIO_INLINE void step(int64_t index, int vector, Words codes) {
    const Words activations = splat(read<int32_t>(record_ + index * kStepDepth));
    integers_[vector] = add_products<kIsWhole>(integers_[vector], codes, activations);
  }

  DOPPIO_INLINE void finish(const PanelFloats& scales, const PanelFloats& minimums) {
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      Floats& sum = sums_[vector];
      sum = multiply_add(total_of<kIsWhole>(integers_[vector]) * scales[vector], splat(terms().scale), sum);
      if (has_minimum_) sum = multiply_add(minimums[vector], splat(terms().sum), sum);
    }
  }

  DOPPIO_INLINE void advance() { record_ += stride_; }

  DOPPIO_INLINE void save() const {
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      write(read<Floats>(target_ + vector * kCount) + sums_[vector], target_ + vector * kCount);
    }
  }

 private:
  DOPPIO_INLINE const GroupTerms& terms() const {
    return *reinterpret_cast<const GroupTerms*>(record_ + group_size_);
  }

  int64_t group_size_;
  int64_t stride_;
  const std::byte* record_;
  float* target_;
  bool has_minimum_;
  Words integers_[kPanelVectors] = {};
  PanelFloats sums_ = {};
};

// Writes each group as a row for each step, a row of scales and a row of minimums.
class UnpackVisitor {
 public:
  DOPPIO_INLINE UnpackVisitor(std::byte* target, int64_t group_size)
      : next_(target), steps_(group_size / kStepDepth) {}

  DOPPIO_INLINE void start() {}
  DOPPIO_INLINE void step(int64_t index, int vector, Words codes) {
    write(codes, next_ + index * kRowBytes + vector * kBytes);
  }
  DOPPIO_INLINE void advance() {}

  DOPPIO_INLINE void finish(const PanelFloats& scales, const PanelFloats& minimums) {
    next_ += steps_ * kRowBytes;
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      write(scales[vector], next_ + vector * kBytes);
      write(minimums[vector], next_ + kRowBytes + vector * kBytes);
    }
    next_ += 2 * kRowBytes;
  }

 private:
  std::byte* next_;
  int64_t steps_;
};

// A Layout has kIsWhole, group_size(format) and walk(format, weights, depth, visitor).
template <typename Layout>
constexpr Reader reader_of() {
  return {[](const BlockProduct& product, int64_t row) {
            RowVisitor<Layout::kIsWhole> visitor(product, row, Layout::group_size(*product.format));
            Layout::walk(*product.format, product.weights, product.depth, visitor);
            visitor.save();
          },
          [](const BlockFormat& format, Blocks weights, int64_t depth, std::byte* target) {
            UnpackVisitor visitor(target, Layout::group_size(format));
            Layout::walk(format, weights, depth, visitor);
          }};
}

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
