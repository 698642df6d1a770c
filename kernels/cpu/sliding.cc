// Convolutions whose groups have few outputs. A tile is one vector of channels in many neighbouring pixels:
//
//   input    0 1 2 3 4 5      Each position is read once, and joins the sum of every pixel whose window
//   pixel 0  a b c            holds it. The weights of one row of the window stay in registers.
//   pixel 1    a b c
//   pixel 2      a b c
#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

using Indices = hn::RebindToSigned<Floats>;

constexpr int kShortTile = SlidingRow::kLeastPixels;
constexpr int kLongTile = kShortTile * kTileVectors / 2;

// Otherwise GCC works out every position's address beforehand, and has too few registers to keep them in.
HWY_INLINE void advance(int64_t& offset, int64_t step) {
  offset += step;
  asm("" : "+r"(offset));
}

// Reads, at one position, what the lanes multiply by the weights of their groups' input `channel`.
template <SlidingRow::Reading kReading>
HWY_INLINE auto reader_of(int64_t channel, int64_t group_inputs) {
  if constexpr (kReading == SlidingRow::kOwnChannel) {
    return [](const float* pixel) { return load(pixel); };
  } else if constexpr (kReading == SlidingRow::kOneGroup) {
    return [](const float* element) { return splat(*element); };
  } else {
    const auto starts = hn::And(hn::Iota(Indices(), 0), hn::Set(Indices(), static_cast<int>(-group_inputs)));
    const auto lanes = hn::Add(starts, hn::Set(Indices(), static_cast<int>(channel)));
    return [indices = hn::IndicesFromVec(kFloats, lanes)](const float* pixel) {
      return hn::TableLookupLanes(load(pixel), indices);
    };
  }
}

template <SlidingRow::Reading kReading, int kTaps, int kStride, int kPixels>
struct Tile {
  static constexpr int kPositions = (kPixels - 1) * kStride + kTaps;

  // Only the first and the last few positions can be padding.
  template <typename Read>
  HWY_INLINE void add_line(const SlidingRow& row, int64_t offset, const float* line_weights, Read read) {
    Vector weights[kTaps];
    DOPPIO_UNROLL for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load(line_weights + tap * kLanes);
#pragma GCC unroll 64
    for (int position = 0; position < kPositions; ++position, advance(offset, row.input_step)) {
      if (position < kTaps - 1 && position < first_position) continue;
      if (position > kPositions - kTaps && position >= end_position) continue;
      const Vector input = read(row.input + offset);
      DOPPIO_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
        const int pixel = (position - tap) / kStride;
        if (position >= tap && (position - tap) % kStride == 0 && pixel < kPixels)
          sums[pixel] = hn::MulAdd(input, weights[tap], sums[pixel]);
      }
    }
  }

  HWY_INLINE void write(const SlidingRow& row, int64_t offset) const {
    const Bounds bounds(row.epilogue.activation);
    DOPPIO_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel, advance(offset, row.output_step)) {
      Vector sum = sums[pixel];
      if (row.epilogue.addend != nullptr) sum = hn::Add(sum, load(row.epilogue.addend + offset));
      store(clip(sum, splat(bounds.low), splat(bounds.high)), row.output + offset);
    }
  }

  int64_t first_position;
  int64_t end_position;
  Vector sums[kPixels];
};

template <SlidingRow::Reading kReading, int kTaps, int kStride, int kPixels>
HWY_NOINLINE HWY_FLATTEN void convolve_tiles(const SlidingRow& given, int64_t first) {
  const SlidingRow row = given;  // So that the compiler knows that no store changes it.
  const int64_t position = first * kStride;
  const int64_t group_inputs = kReading == SlidingRow::kOwnChannel ? 1 : row.group_inputs;
  for (int64_t index = 0; index < row.vector_count; ++index) {
    const ChannelVector& vector = row.vectors[index];
    const float* bias = row.epilogue.bias;
    Tile<kReading, kTaps, kStride, kPixels> tile;
    tile.first_position = row.first_position - position;
    tile.end_position = row.end_position - position;
    DOPPIO_UNROLL for (Vector& sum : tile.sums) sum = bias != nullptr ? load(bias + vector.output) : splat(0);
    for (const Tap* line = row.lines; line != row.lines + row.line_count; ++line) {
      const int64_t offset = row.origin + position * row.input_step + line->input + vector.input;
      const float* weights = row.weights + index * row.vector_weights + line->weight;
      for (int64_t channel = 0; channel < group_inputs; ++channel, weights += kTaps * kLanes) {
        tile.add_line(row, offset + (kReading == SlidingRow::kOneGroup ? channel : 0), weights,
                      reader_of<kReading>(channel, group_inputs));
      }
    }
    tile.write(row, first * row.output_step + vector.output);
  }
}

// The last tile overlaps its neighbour.
template <SlidingRow::Reading kReading, int kTaps, int kStride>
void convolve_row(const SlidingRow& row) {
  int64_t pixel = 0;
  for (; pixel + kLongTile <= row.pixels; pixel += kLongTile)
    convolve_tiles<kReading, kTaps, kStride, kLongTile>(row, pixel);
  for (; pixel < row.pixels; pixel += kShortTile)
    convolve_tiles<kReading, kTaps, kStride, kShortTile>(row, smaller(pixel, row.pixels - kShortTile));
}

template <SlidingRow::Reading kReading, int kTaps>
void convolve(const SlidingRow& row) {
  row.stride == 1 ? convolve_row<kReading, kTaps, 1>(row) : convolve_row<kReading, kTaps, 2>(row);
}

}  // namespace

void slide(const SlidingRow& row) {
  if (row.reading == SlidingRow::kOneGroup) return convolve<SlidingRow::kOneGroup, 3>(row);
  if (row.reading == SlidingRow::kManyGroups) return convolve<SlidingRow::kManyGroups, 3>(row);
  if (row.taps == 3) return convolve<SlidingRow::kOwnChannel, 3>(row);
  if (row.taps == 5) return convolve<SlidingRow::kOwnChannel, 5>(row);
  convolve<SlidingRow::kOwnChannel, 7>(row);
}

}  // namespace doppio::kernels::DOPPIO_ISA
