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

struct Tile {
  int64_t depth;
  RowPieces a;
  int64_t piece_stride;
  const float* b;
  int64_t panel_stride;
  float* c;
  int64_t c_stride;
  const float* bias;
  const float* addend;
  Bounds bounds;

  // Weights stream from memory, one panel after another. Each tile fetches its share of the next one
  // between its own multiplications, so that memory is busy all the time and is never waited for.
  uintptr_t prefetch;
  int64_t prefetch_step;
};

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(const Tile& tile, const Vector (&sums)[kRows][kVectors]) {
  const Vector low = splat(tile.bounds.low);
  const Vector high = splat(tile.bounds.high);
  const float* const bias = tile.bias;
  const float* const addend = tile.addend;
  float* const c = tile.c;
  const int64_t stride = tile.c_stride;
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      const int64_t offset = row * stride + vector * kLanes;
      Vector result = sums[row][vector];
      if (bias != nullptr) result = hn::Add(result, load(bias + vector * kLanes));
      if (addend != nullptr) result = hn::Add(result, load(addend + offset));
      store(clip(result, low, high), c + offset);
    }
  }
}

// Adds the products of one piece of the rows. A tile that is wider than a panel has only one row, and leaves
// its several streams of weights to the CPU's own prefetcher.
template <int kRows, int kVectors>
HWY_INLINE void multiply_piece(const Tile& tile, const float* const* starts, int64_t length, const float* b,
                               uintptr_t prefetch, Vector (&sums)[kRows][kVectors]) {
  const float* a[kRows];
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) a[row] = starts[row];
  const int64_t prefetch_step = tile.prefetch_step;
  const int64_t panel_stride = tile.panel_stride;
#pragma GCC unroll 2
  for (int64_t step = 0; step < length; ++step) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the weights; it is never read.
    if (kVectors <= kTileVectors) __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
    prefetch += prefetch_step;

    Vector weights[kVectors];
    DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      weights[vector] = load(b + vector / kTileVectors * panel_stride + vector % kTileVectors * kLanes);
    }
    b += kPanelWidth;
    DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector element = splat(a[row][step]);
      DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = hn::MulAdd(element, weights[vector], sums[row][vector]);
      }
    }
  }
}

template <int kRows, int kVectors>
void multiply_tile(const Tile& tile) {
  Vector sums[kRows][kVectors];
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      sums[row][vector] = splat(0);
      if (vector * kLanes * sizeof(float) % kCacheLine != 0) continue;
      __builtin_prefetch(tile.c + row * tile.c_stride + vector * kLanes);
      if (tile.addend != nullptr) __builtin_prefetch(tile.addend + row * tile.c_stride + vector * kLanes);
    }
  }

  const float* const* starts = tile.a.starts;
  for (int64_t first = 0, end = tile.a.first_length; first < tile.depth; starts += tile.piece_stride) {
    int padding = 0;
    while (padding < kRows && starts[padding] == tile.a.zeros) ++padding;
    if (padding < kRows) {
      multiply_piece<kRows, kVectors>(tile, starts, end - first, tile.b + first * kPanelWidth,
                                      tile.prefetch + first * tile.prefetch_step, sums);
    }
    first = end;
    end = smaller(end + tile.a.length, tile.depth);
  }
  finish_tile<kRows, kVectors>(tile, sums);
}

using TileKernel = void (*)(const Tile&);

template <int kVectors>
TileKernel tile_kernel(int64_t rows, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_kernel<kVectors - 1>(rows, vectors);
  }
  static constexpr TileKernel kByRows[kTileRows] = {multiply_tile<1, kVectors>, multiply_tile<2, kVectors>,
                                                    multiply_tile<3, kVectors>, multiply_tile<4, kVectors>,
                                                    multiply_tile<5, kVectors>, multiply_tile<6, kVectors>};
  return kByRows[rows - 1];
}

// A tile whose width is no whole number of vectors goes through a buffer.
void multiply_ragged_tile(TileKernel kernel, const Tile& tile, int64_t rows, int64_t columns) {
  float buffer[kTileRows * kPanelWidth];
  kernel({tile.depth, tile.a, tile.piece_stride, tile.b, tile.panel_stride, buffer, kPanelWidth, nullptr,
          nullptr, Bounds({}), tile.prefetch, tile.prefetch_step});
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](int64_t column, int64_t lanes) {
      const int64_t offset = row * tile.c_stride + column;
      Vector result = load(buffer + row * kPanelWidth + column);
      if (tile.bias != nullptr) result = hn::Add(result, load(tile.bias + column, lanes));
      if (tile.addend != nullptr) result = hn::Add(result, load(tile.addend + offset, lanes));
      store(clip(result, splat(tile.bounds.low), splat(tile.bounds.high)), tile.c + offset, lanes);
    });
  }
}

}  // namespace

void gemm(const Gemm& product) {
  // The rows are dealt out evenly: two tiles of 4 keep the FMA units full, where a 6 and a 2 do not.
  const int64_t tile_count = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t least_rows = product.rows / tile_count;
  const int64_t longer_tiles = product.rows % tile_count;
  const int64_t panel_row_bytes = kPanelWidth * sizeof(float);
  const Epilogue& epilogue = product.epilogue;

  const bool is_in_pieces = product.pieces.starts != nullptr;
  const float* starts[kTileRows] = {product.a};
  Tile tile = {product.depth,
               is_in_pieces ? product.pieces : RowPieces{starts, product.depth},
               product.rows,
               product.b,
               product.panel_stride,
               nullptr,
               product.c_stride,
               nullptr,
               nullptr,
               Bounds(epilogue.activation),
               0,
               smaller((panel_row_bytes + tile_count - 1) / tile_count, kCacheLine)};

  // One row of one panel has too few sums to hide their latency.
  constexpr int kRowVectors = 8;
  int64_t column = 0;
  for (; product.rows == 1 && column + kRowVectors * kLanes <= product.columns;
       column += kRowVectors * kLanes) {
    tile.c = product.c + column;
    tile.bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr;
    tile.addend = epilogue.addend != nullptr ? epilogue.addend + column : nullptr;
    multiply_tile<1, kRowVectors>(tile);
    tile.b += kRowVectors / kTileVectors * product.panel_stride;
  }

  for (; column < product.columns; column += kPanelWidth) {
    const int64_t width = smaller(kPanelWidth, product.columns - column);
    const bool is_last = column + width == product.columns;
    const float* next = !is_last                    ? tile.b + product.panel_stride
                        : product.next_b != nullptr ? product.next_b
                                                    : tile.b;
    tile.prefetch = reinterpret_cast<uintptr_t>(next);
    tile.bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr;

    for (int64_t index = 0, row = 0; index < tile_count; ++index) {
      const int64_t rows = least_rows + (index < longer_tiles ? 1 : 0);
      const int64_t offset = row * product.c_stride + column;
      if (is_in_pieces) {
        tile.a.starts = product.pieces.starts + row;
      } else {
        for (int64_t line = 0; line < rows; ++line)
          starts[line] = product.a + (row + line) * product.a_stride;
      }
      tile.c = product.c + offset;
      tile.addend = epilogue.addend != nullptr ? epilogue.addend + offset : nullptr;

      const TileKernel kernel = tile_kernel<kTileVectors>(rows, (width + kLanes - 1) / kLanes);
      if (width % kLanes == 0) {
        kernel(tile);
      } else {
        multiply_ragged_tile(kernel, tile, rows, width);
      }
      tile.prefetch += tile.prefetch_step * product.depth;
      row += rows;
    }
    tile.b = next;
  }

  for (int64_t row = 0; tile.bounds.needs_second_pass && row < product.rows; ++row) {
    float* c = product.c + row * product.c_stride;
    activate(epilogue.activation, c, c, product.columns);
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
