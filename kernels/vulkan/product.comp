// result = left . right^T, for matrix products, convolutions, packed weights and experts. A block takes a tile
// of the result, and steps along the depth, fetching the next step while it multiplies this one.
//
//                TILE_COLUMNS
//              +------+------+    With matrix units, the subgroups form a grid, and each keeps its part's sums
//   TILE_ROWS  |  0   |  1   |    as matrices. On the plain path the threads form a grid 16 wide, and each
//              +------+------+    takes every 16th column. Either way the sums pass through the block's memory,
//              |  2   |  3   |    a strip at a time, so that a thread finishes four neighbours.
//              +------+------+
//
// A tile's spare rows and columns repeat the last one, and are not stored.
#include "epilogue.glsl"
#include "pieces.glsl"

#if USES_MATRICES
#define WARP_COLUMNS (WARPS / WARP_ROWS)
#define OWN_ROWS (TILE_ROWS / WARP_ROWS / MATRIX_M)
#define OWN_COLUMNS (TILE_COLUMNS / WARP_COLUMNS / MATRIX_N)
#else
#define OWN_ROWS (TILE_ROWS * 16 / THREADS)
#define OWN_COLUMNS (TILE_COLUMNS / 16)
#endif
#define STRIP_ROWS (TILE_ROWS / OWN_ROWS)
#define STRIP_PITCH (TILE_COLUMNS / 4 + 1)

shared uvec4 tiles[max((TILE_ROWS + TILE_COLUMNS) * (TILE_DEPTH / PIECE + 1), STRIP_ROWS * STRIP_PITCH)];

#include "product_operands.glsl"

#if USES_MATRICES
Sums sums[OWN_ROWS][OWN_COLUMNS];

void multiply() {
  const uint left = WARP / WARP_COLUMNS * MATRIX_M * PITCH;
  const uint right = (TILE_ROWS + WARP % WARP_COLUMNS * OWN_COLUMNS * MATRIX_N) * PITCH;
  UNROLL_ON_GPU for (uint piece = 0; piece < ROW_PIECES; piece += MATRIX_K / PIECE) {
    Right rights[OWN_COLUMNS];
    UNROLL for (uint column = 0; column < OWN_COLUMNS; ++column)
      coopMatLoad(rights[column], tiles, right + column * MATRIX_N * PITCH + piece, PITCH, BY_COLUMNS);
    UNROLL for (uint row = 0; row < OWN_ROWS; ++row) {
      Left own;
      coopMatLoad(own, tiles, left + row * STRIP_ROWS * PITCH + piece, PITCH, BY_ROWS);
      UNROLL for (uint column = 0; column < OWN_COLUMNS; ++column)
        sums[row][column] = coopMatMulAdd(own, rights[column], sums[row][column]);
    }
  }
}

void put_strip(const uint row) {
  const uint first = WARP / WARP_COLUMNS * MATRIX_M * STRIP_PITCH + WARP % WARP_COLUMNS * OWN_COLUMNS * MATRIX_N / 4;
  UNROLL for (uint column = 0; column < OWN_COLUMNS; ++column)
    coopMatStore(sums[row][column], tiles, first + column * MATRIX_N / 4, STRIP_PITCH, BY_ROWS);
}
#else
#define Sums float
float sums[OWN_ROWS][OWN_COLUMNS];

void multiply() {
  UNROLL_ON_GPU for (uint piece = 0; piece < ROW_PIECES; ++piece) {
    vec4 rights[OWN_COLUMNS];
    UNROLL for (uint column = 0; column < OWN_COLUMNS; ++column)
      rights[column] = uintBitsToFloat(tiles[(TILE_ROWS + 16 * column + THREAD % 16) * PITCH + piece]);
    UNROLL for (uint row = 0; row < OWN_ROWS; ++row) {
      const vec4 own = uintBitsToFloat(tiles[(row * STRIP_ROWS + THREAD / 16) * PITCH + piece]);
      UNROLL for (uint column = 0; column < OWN_COLUMNS; ++column) {
        const vec4 other = rights[column];
        sums[row][column] =
            fma(own.w, other.w, fma(own.z, other.z, fma(own.y, other.y, fma(own.x, other.x, sums[row][column]))));
      }
    }
  }
}

void put_strip(const uint row) {
  UNROLL for (uint column = 0; column < OWN_COLUMNS; ++column)
    tiles[THREAD / 16 * STRIP_PITCH + 4 * column + THREAD % 16 / 4][THREAD % 4] = floatBitsToUint(sums[row][column]);
}
#endif

// The tile's place.
uint first_row;
uint end_row;
uint group = 0;
uint split = 0;
uvec3 starts = uvec3(0);  // In the left, the right and the result.

void find_tile() {
  uint rest = BLOCK;
  // Neighbouring blocks share the larger operand's tile, while it is in the cache.
  const uint inner = take(rest, given.inner_tiles);
  const uint outer = take(rest, given.outer_tiles);
  first_row = (given.rows_are_inner != 0 ? inner : outer) * TILE_ROWS;
  first_column = (given.rows_are_inner != 0 ? outer : inner) * TILE_COLUMNS;
  end_row = given.rows;
  right_tensor = given.right;
#if HAS_PARTIALS
  split = rest;
#elif HAS_BATCHES
  const uint batch = take(rest, given.batches);
  starts = batch * uvec3(given.left_step, given.right_step, given.result_step) +
           rest * uvec3(given.left_leap, given.right_leap, given.result_leap);
  group = batch;
#endif
#if HAS_ORDER
  // As sort_choices.comp left them.
  const uvec4 tile = Words4(given.row_tiles).at[first_row / TILE_ROWS];
  group = tile.x;
  first_row = tile.y;
  end_row = tile.z;
  right_tensor = Longs(given.right).at[group];
#endif
}

uint result_row_of(uint row) { return HAS_ORDER != 0 ? Words(given.order).at[row] : row; }
uint source_row_of(uint result_row) { return HAS_ORDER != 0 ? result_row / given.choices : result_row; }

// A thread finishes the same columns in every strip, and every ROW_STEP-th row.
#define UNITS (TILE_COLUMNS / RESULT_UNIT)
#define UNIT_STEP min(UNITS, THREADS)
#define ROW_STEP (THREADS / UNIT_STEP)
#define STRIP_TURNS ((STRIP_ROWS + ROW_STEP - 1) / ROW_STEP)

struct Place {
  uint index;
  float factor;
  Element element;
};

Place fetch_place(uint tile_row, uint column) {
  const uint row = result_row_of(min(first_row + tile_row, end_row - 1));
  const uint index = HAS_PARTIALS != 0 ? (split * given.rows + row) * given.columns + column
                                       : starts.z + row * given.result_pitch + column;
  return Place(index, HAS_ROW_FACTORS != 0 ? Floats(given.row_factors).at[source_row_of(row)] : 1, fetch_element(index));
}

// One copy of this code serves every strip, which keeps it in the instruction cache.
void finish_tile(uint offset) {
  const uint column = min(first_column + offset, given.columns - RESULT_UNIT);
  const Column terms = fetch_column(group, column);
  [[dont_unroll]] for (uint strip = 0; strip < OWN_ROWS; ++strip) {
    const uint first = strip * STRIP_ROWS + THREAD / UNIT_STEP;
    Place places[STRIP_TURNS];
    UNROLL_ON_GPU for (uint turn = 0; turn < STRIP_TURNS; ++turn) places[turn] = fetch_place(first + turn * ROW_STEP, column);
    barrier();
    UNROLL for (uint known = 0; known < OWN_ROWS; ++known) {
      if (known == strip) put_strip(known);
    }
    barrier();
    UNROLL_ON_GPU for (uint turn = 0; turn < STRIP_TURNS; ++turn) {
      const uint row = THREAD / UNIT_STEP + turn * ROW_STEP;
      if (row >= STRIP_ROWS || first_row + first + turn * ROW_STEP >= end_row || column != first_column + offset) continue;
      const vec4 sums = uintBitsToFloat(tiles[row * STRIP_PITCH + offset / 4]);
      finish((RESULT_UNIT == 1 ? vec4(sums[offset % 4]) : sums) * places[turn].factor, terms, places[turn].element, places[turn].index);
    }
  }
}

void main() {
  find_tile();
  if (first_row >= end_row) return;
#if IS_PACKED
  load_levels();
#else
  right_start = starts.y;
#endif
  UNROLL for (uint slot = 0; slot < LEFT_SLOTS; ++slot)
    choose_left_row(slot, starts.x, source_row_of(result_row_of(min(first_row + left_row_of(slot), end_row - 1))));
  UNROLL for (uint row = 0; row < OWN_ROWS; ++row) {
    UNROLL for (uint column = 0; column < OWN_COLUMNS; ++column) sums[row][column] = Sums(0);
  }

  const uint begin = split * given.split_depth;
  const uint end = min(begin + given.split_depth, given.depth);
  fetch_left(begin);
  fetch_right(begin);
  for (uint depth = begin; depth < end; depth += TILE_DEPTH) {
    barrier();
    put_left();
    put_right();
    barrier();
    if (depth + TILE_DEPTH < end) {
      fetch_left(depth + TILE_DEPTH);
      fetch_right(depth + TILE_DEPTH);
    }
    multiply();
  }

  for (uint unit = 0; unit < UNITS; unit += UNIT_STEP) finish_tile((unit + THREAD % UNIT_STEP) * RESULT_UNIT);
}
