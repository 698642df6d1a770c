// c [rows,columns] = a [rows,depth] x b [depth,columns], one panel of b at a time:
//
//              depth           panel
//           +---------+       +---+        +---+
//   6 rows  |    a    |   x   | b |   ->   | c |  in registers
//           +---------+       |   |        +---+
//           |   ...   |       +---+        |...|
//
// The panel stays in the nearest cache while every tile of rows passes over it. Elements of a are broadcast
// from six rows in place, so activations are never packed, nor are a convolution's windows copied.
#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

constexpr int64_t kCacheLine = 64;

// Tiles of one height, one below the other.
struct Strip {
  const Gemm& product;
  Bounds bounds;
  const float* b;
  const float* bias;
  int64_t last_lanes;

  // Those of the next tile.
  int64_t row;
  float* c;
  int64_t c_stride;
  const float* addend;

  // Weights stream from memory, one panel after another. Each tile fetches its share of the next one
  // between its own multiplications, so that memory is busy all the time and is never waited for.
  uintptr_t prefetch;
  int64_t prefetch_step;

  // Once the fetching has passed the first, it goes on at the second.
  uintptr_t prefetch_end = UINTPTR_MAX;
  uintptr_t prefetch_later = 0;
};

template <int kRows, int kVectors>
struct Tile {
  template <typename Visit>
  HWY_INLINE void for_each_sum(int64_t stride, Visit visit) {
    DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
      DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        visit(sums[row][vector], row * stride + vector * kLanes, vector);
      }
    }
  }

  // Adds the products over part of the depth. A tile that is wider than a panel has only one row, and leaves
  // its several streams of weights to the CPU's own prefetcher.
  HWY_INLINE void multiply(const Strip& strip, const float* const (&a)[kRows], int64_t first,
                           int64_t length) {
    const int64_t prefetch_step = strip.prefetch_step;
    const int64_t panel_stride = strip.product.panel_stride;
    const int64_t panel_width = kVectors >= kTileVectors ? kPanelWidth : strip.product.panel_width;
    const float* b = strip.b + first * panel_width;
    uintptr_t prefetch = strip.prefetch + first * prefetch_step;
#pragma GCC unroll 2
    for (int64_t step = 0; step < length; ++step) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the weights; it is never read.
      if (kVectors <= kTileVectors) __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      prefetch += prefetch_step;

      Vector weights[kVectors];
      DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        weights[vector] = load(b + vector / kTileVectors * panel_stride + vector % kTileVectors * kLanes);
      }
      b += panel_width;
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
        const Vector element = splat(a[row][step]);
        DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] = hn::MulAdd(element, weights[vector], sums[row][vector]);
        }
      }
    }
  }

  HWY_INLINE void multiply_pieces(const Strip& strip) {
    const Gemm& product = strip.product;
    const RowPieces& pieces = product.pieces;
    const float* const* starts = pieces.starts + strip.row;
    for (int64_t first = 0, end = pieces.first_length; first < product.depth; starts += product.rows) {
      const float* a[kRows];
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) a[row] = starts[row];
      int padding = 0;
      while (padding < kRows && starts[padding] == pieces.zeros) ++padding;
      if (padding < kRows) multiply(strip, a, first, end - first);
      first = end;
      end = smaller(end + pieces.length, product.depth);
    }
  }

  // The last vector of each row has only `last_lanes`.
  HWY_INLINE void finish(const Strip& strip, int64_t last_lanes) {
    float* const c = strip.c;
    const int64_t stride = strip.c_stride;
    const auto lanes = [=](int vector) { return vector + 1 < kVectors ? kLanes : last_lanes; };
    const auto add = [&](const float* addend, int64_t addend_stride) {
      for_each_sum(addend_stride, [=](Vector& sum, int64_t offset, int vector) {
        sum = hn::Add(sum, load(addend + offset, lanes(vector)));
      });
    };
    if (strip.bias != nullptr) add(strip.bias, 0);
    if (strip.addend != nullptr) add(strip.addend, stride);
    if (strip.product.epilogue.activation.kind == Activation::kClip) {
      const Vector low = splat(strip.bounds.low);
      const Vector high = splat(strip.bounds.high);
      for_each_sum(0, [=](Vector& sum, int64_t, int) { sum = clip(sum, low, high); });
    }
    for_each_sum(stride,
                 [=](Vector& sum, int64_t offset, int vector) { store(sum, c + offset, lanes(vector)); });
  }

  Vector sums[kRows][kVectors];
};

template <int kRows, int kVectors>
HWY_FLATTEN void multiply_tiles(Strip& strip, int64_t count) {
  const Gemm& product = strip.product;
  for (int64_t index = 0; index < count; ++index) {
    Tile<kRows, kVectors> tile;
    const float* addend = strip.addend;
    tile.for_each_sum(strip.c_stride, [&, c = strip.c](Vector& sum, int64_t offset, int vector) {
      sum = splat(0);
      if (vector * kLanes * sizeof(float) % kCacheLine != 0) return;
      __builtin_prefetch(c + offset);
      if (addend != nullptr) __builtin_prefetch(addend + offset);
    });
    if (product.pieces.starts != nullptr) {
      tile.multiply_pieces(strip);
    } else {
      const float* a[kRows];
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) a[row] =
          product.a + (strip.row + row) * product.a_stride;
      tile.multiply(strip, a, 0, product.depth);
    }
    strip.last_lanes == kLanes ? tile.finish(strip, kLanes) : tile.finish(strip, strip.last_lanes);

    strip.row += kRows;
    strip.c += kRows * strip.c_stride;
    if (addend != nullptr) strip.addend += kRows * strip.c_stride;
    strip.prefetch += strip.prefetch_step * product.depth;
    if (strip.prefetch >= strip.prefetch_end) {
      strip.prefetch = strip.prefetch_later;
      strip.prefetch_end = UINTPTR_MAX;
    }
  }
}

using StripKernel = void (*)(Strip&, int64_t count);

template <int kVectors>
StripKernel strip_kernel(int64_t rows, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return strip_kernel<kVectors - 1>(rows, vectors);
  }
  static constexpr StripKernel kByRows[kTileRows] = {
      multiply_tiles<1, kVectors>, multiply_tiles<2, kVectors>, multiply_tiles<3, kVectors>,
      multiply_tiles<4, kVectors>, multiply_tiles<5, kVectors>, multiply_tiles<6, kVectors>};
  return kByRows[rows - 1];
}

void multiply_strip(Strip& strip, int64_t count, int64_t rows, int64_t columns) {
  if (count > 0) strip_kernel<kTileVectors>(rows, (columns + kLanes - 1) / kLanes)(strip, count);
}

}  // namespace

void gemm(const Gemm& product) {
  // The rows are dealt out evenly: two tiles of 4 keep the FMA units full, where a 6 and a 2 do not.
  const int64_t tile_count = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t least_rows = product.rows / tile_count;
  const int64_t longer_tiles = product.rows % tile_count;
  const int64_t panel_row_bytes = product.panel_width * static_cast<int64_t>(sizeof(float));
  const int64_t prefetch_step = smaller((panel_row_bytes + tile_count - 1) / tile_count, 2 * kCacheLine);
  const Epilogue& epilogue = product.epilogue;
  const Bounds bounds(epilogue.activation);

  const Ahead(&ahead)[2] = product.ahead;
  uintptr_t position = ahead[0].start;
  uintptr_t end = ahead[1].bytes > 0 ? position + ahead[0].bytes : UINTPTR_MAX;
  int64_t ahead_step = 0;
  if (ahead[0].bytes > 0) {
    const int64_t steps = tile_count * product.depth * ((product.columns - 1) / product.panel_width + 1);
    ahead_step = smaller((ahead[0].bytes + ahead[1].bytes) / steps + 1, kCacheLine);
  }

  // One row of one panel has too few sums to hide their latency.
  constexpr int kRowVectors = 8;
  for (int64_t column = 0; column < product.columns;) {
    const int64_t left = product.columns - column;
    const bool is_wide =
        product.rows == 1 && left >= kRowVectors * kLanes && product.panel_width == kPanelWidth;
    const int64_t width = is_wide ? kRowVectors * kLanes : smaller(product.panel_width, left);
    const float* b = product.b + column / product.panel_width * product.panel_stride;
    const float* next = width < left                ? b + product.panel_stride
                        : product.next_b != nullptr ? product.next_b
                                                    : b;
    Strip strip = {product,
                   bounds,
                   b,
                   epilogue.bias != nullptr ? epilogue.bias + column : nullptr,
                   (width - 1) % kLanes + 1,
                   0,
                   product.c + column,
                   product.c_stride,
                   epilogue.addend != nullptr ? epilogue.addend + column : nullptr,
                   reinterpret_cast<uintptr_t>(next),
                   prefetch_step};
    if (ahead_step > 0) {
      strip.prefetch = position;
      strip.prefetch_step = ahead_step;
      strip.prefetch_end = end;
      strip.prefetch_later = ahead[1].start;
    }
    if (is_wide) {
      multiply_tiles<1, kRowVectors>(strip, 1);
    } else {
      multiply_strip(strip, longer_tiles, least_rows + 1, width);
      multiply_strip(strip, tile_count - longer_tiles, least_rows, width);
    }
    position = strip.prefetch;
    end = strip.prefetch_end;
    column += width;
  }

  if (!bounds.needs_second_pass) return;
  const bool is_dense = product.c_stride == product.columns;
  for (int64_t row = 0; row < (is_dense ? 1 : product.rows); ++row) {
    float* c = product.c + row * product.c_stride;
    activate(epilogue.activation, c, c, (is_dense ? product.rows : 1) * product.columns);
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
