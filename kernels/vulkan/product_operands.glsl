// Where product.comp finds its operands. In each step, a thread fetches a few pieces of each into registers,
// and later puts them in the block's memory. UNIT neighbours along the depth are aligned, and are all inside
// the operand or all outside.

#define ROW_PIECES (TILE_DEPTH / PIECE)
#define PITCH (ROW_PIECES + 1)
#define FIRST_RIGHT (TILE_ROWS * PITCH)
#define LEFT_SLOTS (TILE_ROWS * ROW_PIECES / THREADS)

uint left_row_of(uint slot) { return (slot * THREADS + THREAD) / ROW_PIECES; }

// `locate` gives the index of a depth, or NONE.
#if USES_MATRICES
#define FETCH_PIECE(tensor, type, unit, locate, slot, depth)                                         \
  uvec4 piece = uvec4(0);                                                                            \
  UNROLL for (uint at = 0; at < PIECE; at += unit) {                                                 \
    const uint index = locate(slot, depth + at);                                                     \
    if (index == NONE) continue;                                                                     \
    if (unit == 8) piece = Words4(tensor).at[index / 8];                                             \
    if (unit == 4 && at == 0) piece.xy = Words2(tensor).at[index / 4];                               \
    if (unit == 4 && at == 4) piece.zw = Words2(tensor).at[index / 4];                               \
    if (unit == 1) piece[at / 2] |= uint(Shorts(tensor).at[index]) << at % 2 * 16;                   \
  }                                                                                                  \
  return piece
#else
#define FETCH_PIECE(tensor, type, unit, locate, slot, depth)                                         \
  vec4 piece = vec4(0);                                                                              \
  UNROLL for (uint at = 0; at < PIECE; at += unit) {                                                 \
    const uint index = locate(slot, depth + at);                                                     \
    if (index == NONE) continue;                                                                     \
    if (unit == 4) piece = load4(tensor, index, type);                                               \
    if (unit == 1) piece[at] = load(tensor, index, type);                                            \
  }                                                                                                  \
  return floatBitsToUint(piece)
#endif

// ---- The left: rows of a matrix, or a convolution's windows ----

uint left_starts[LEFT_SLOTS];
#if HAS_WINDOWS
ivec2 window_corners[LEFT_SLOTS];
#endif
uvec4 left_pieces[LEFT_SLOTS];

void choose_left_row(const uint slot, uint first, uint row) {
#if HAS_WINDOWS
  const uint x = take(row, given.result_width);
  const uint y = take(row, given.result_height);
  const ivec2 corner = ivec2(x * given.stride_x - given.pad_x, y * given.stride_y - given.pad_y);
  window_corners[slot] = corner;
  left_starts[slot] = first + ((row * given.height + corner.y) * given.width + corner.x) * given.left_pitch;
#else
  left_starts[slot] = first + row * given.left_pitch;
#endif
}

uint locate_left(const uint slot, uint depth) {
#if HAS_WINDOWS
  uint y = depth;
  const uint channel = take(y, given.channels);
  const uint x = take(y, given.kernel_width) * given.dilation_x;
  y *= given.dilation_y;
  const bool is_inside = depth < given.depth && window_corners[slot].x + x < given.width &&
                         window_corners[slot].y + y < given.height;
  return is_inside ? left_starts[slot] + (y * given.width + x) * given.left_pitch + channel : NONE;
#else
  return IS_RAGGED == 0 || depth < given.depth ? left_starts[slot] + depth : NONE;
#endif
}

uvec4 fetch_left_piece(const uint slot, uint depth) {
  FETCH_PIECE(given.left, LEFT_TYPE, LEFT_UNIT, locate_left, slot, depth);
}

void fetch_left(uint depth) {
  UNROLL for (uint slot = 0; slot < LEFT_SLOTS; ++slot)
    left_pieces[slot] = fetch_left_piece(slot, depth + THREAD % ROW_PIECES * PIECE);
}

void put_left() {
  UNROLL for (uint slot = 0; slot < LEFT_SLOTS; ++slot)
    tiles[left_row_of(slot) * PITCH + THREAD % ROW_PIECES] = left_pieces[slot];
}

// ---- The right, whose rows here are the result's columns ----

uint64_t right_tensor;
uint first_column;

#if IS_PACKED
#include "weights.glsl"

#define RIGHT_RUNS (TILE_COLUMNS * TILE_DEPTH / RUN)
#define RIGHT_SLOTS ((RIGHT_RUNS + THREADS - 1) / THREADS)

Run right_runs[RIGHT_SLOTS][PLANES];

// Past the end it repeats the last run, which meets zeros.
void fetch_right(uint depth) {
  UNROLL for (uint slot = 0; slot < RIGHT_SLOTS; ++slot) {
    const uint item = slot * THREADS + THREAD;
    if (RIGHT_RUNS < THREADS && item >= RIGHT_RUNS) continue;
    const uint column = min(first_column + item % TILE_COLUMNS, given.columns - 1);
    const uint run = min(depth / RUN + item / TILE_COLUMNS, given.runs - 1);
    UNROLL for (uint plane = 0; plane < PLANES; ++plane) right_runs[slot][plane] = fetch_run(right_tensor, column, run, plane);
  }
}

uvec4 decode_piece(const uint slot, const uint piece) {
#if USES_MATRICES && PLANES == 1
  return uvec4(halves_of(right_runs[slot][0], 2 * piece, given.weight_factor),
               halves_of(right_runs[slot][0], 2 * piece + 1, given.weight_factor));
#else
  vec4 quads[PIECE / 4];
  UNROLL for (uint quad = 0; quad < PIECE / 4; ++quad) {
    quads[quad] = vec4(0);
    UNROLL for (uint plane = 0; plane < PLANES; ++plane)
      quads[quad] += weights_of(right_runs[slot][plane], piece * (PIECE / 4) + quad);
  }
#if USES_MATRICES
  return piece_of(quads[0].xzyw * given.weight_factor, quads[1].xzyw * given.weight_factor);
#else
  return floatBitsToUint(quads[0]);
#endif
#endif
}

void put_right() {
  UNROLL for (uint slot = 0; slot < RIGHT_SLOTS; ++slot) {
    const uint item = slot * THREADS + THREAD;
    if (RIGHT_RUNS < THREADS && item >= RIGHT_RUNS) continue;
    UNROLL for (uint piece = 0; piece < RUN / PIECE; ++piece)
      tiles[FIRST_RIGHT + item % TILE_COLUMNS * PITCH + item / TILE_COLUMNS * (RUN / PIECE) + piece] = decode_piece(slot, piece);
  }
}
#else
#define RIGHT_SLOTS (TILE_COLUMNS * ROW_PIECES / THREADS)

uint right_start;
uvec4 right_pieces[RIGHT_SLOTS];

// A column and a piece. Neighbouring threads read neighbouring elements.
uvec2 right_item_of(uint slot) {
  const uint item = slot * THREADS + THREAD;
  return IS_TRANSPOSED != 0 ? uvec2(item / ROW_PIECES, THREAD % ROW_PIECES) : uvec2(item % TILE_COLUMNS, item / TILE_COLUMNS);
}

uint locate_right(const uint slot, uint depth) {
  const uint column = min(first_column + right_item_of(slot).x, given.columns - 1);
  const uint index = IS_TRANSPOSED != 0 ? column * given.right_pitch + depth : depth * given.right_pitch + column;
  return IS_RAGGED == 0 || depth < given.depth ? right_start + index : NONE;
}

uvec4 fetch_right_piece(const uint slot, uint depth) {
  FETCH_PIECE(right_tensor, LEFT_TYPE, RIGHT_UNIT, locate_right, slot, depth);
}

void fetch_right(uint depth) {
  UNROLL for (uint slot = 0; slot < RIGHT_SLOTS; ++slot)
    right_pieces[slot] = fetch_right_piece(slot, depth + right_item_of(slot).y * PIECE);
}

void put_right() {
  UNROLL for (uint slot = 0; slot < RIGHT_SLOTS; ++slot)
    tiles[FIRST_RIGHT + right_item_of(slot).x * PITCH + right_item_of(slot).y] = right_pieces[slot];
}
#endif
