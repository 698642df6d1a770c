// A packed matrix times up to TOKENS rows, which waits only for memory. A block takes a tile of 16 of the
// matrix's rows, or that of a gate and the same of the matrix that it multiplies.
//
//            slice 0   slice 1  ...  slice 0  ...       A thread has one row, and every SLICES-th run. Its
//   16 rows | run 0   | run 1   |   | run 16 |          neighbours read neighbouring bytes, and the same
//                                                       activations, from the block's memory.
//
// With integer dot products, 16 activations share a scale and are rounded to 16 bits, as a high and a low
// byte. The norm's factor is applied to the sums, so nothing waits for it.
#include "block.glsl"
#include "epilogue.glsl"
#include "weights.glsl"

#define MATRICES (1 + HAS_PARTNER)
#define SLICES (THREADS / TILE / MATRICES)
#define HALVES (CHUNK / 16)

#if USES_DOTS
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int signed_dot(uint x, uint y, spirv_literal int format);

shared uvec4 high_bytes[TOKENS][HALVES];
shared uvec4 low_bytes[TOKENS][HALVES];
shared vec2 half_terms[TOKENS][HALVES];  // The scale, and the sum of the rounded numbers.
#else
shared vec4 activations[TOKENS][4][HALVES];
#endif
shared float slice_sums[TOKENS][THREADS];

float squares[TOKENS];
float sums[TOKENS];

uint packed_bytes(ivec4 x) { return uint(x.x & 0xff | (x.y & 0xff) << 8 | (x.z & 0xff) << 16 | x.w << 24); }

void stage_half(const uint token, uint row, uint first, uint own) {
  vec4 x[4];
  UNROLL for (uint quad = 0; quad < 4; ++quad) {
    const uint column = first + 16 * own + 4 * quad;
    x[quad] = load_in_row(given.left, row * given.depth, column, given.depth, LEFT_TYPE, LEFT_UNIT);
    if (HAS_NORM == 0) continue;
    squares[token] += dot(x[quad], x[quad]);
    x[quad] *= load_in_row(given.norm, 0, column, given.depth, F32, LEFT_UNIT);
  }
#if USES_DOTS
  const float kLargestLevel = 127 * 256 + 127;
  const float largest = max(largest_of(max(max(abs(x[0]), abs(x[1])), max(abs(x[2]), abs(x[3])))), 1e-30);
  const float inverse = kLargestLevel / largest;
  uvec4 high, low;
  float total = 0;
  UNROLL for (uint quad = 0; quad < 4; ++quad) {
    // Adding 1.5 x 2^23 rounds a number, and leaves it in the low bits.
    precise const vec4 shifted = x[quad] * inverse + 12582912.0;
    precise const vec4 rounded = shifted - 12582912.0;
    total += sum_of(rounded);
    low[quad] = packed_bytes(floatBitsToInt(shifted));
    high[quad] = packed_bytes((floatBitsToInt(shifted) + 128) >> 8);
  }
  high_bytes[token][own] = high;
  low_bytes[token][own] = low;
  half_terms[token][own] = vec2(1, total) * (largest * (1 / kLargestLevel));
#else
  UNROLL for (uint quad = 0; quad < 4; ++quad) activations[token][quad][own] = x[quad];
#endif
}

void multiply_half(Run run, const uint half_run, uint own) {
#if USES_DOTS
  // The dot product's bytes are signed.
  const uint kFlip = BITS == 8 || HAS_LEVELS != 0 ? 128 : 0;
  const Terms terms = terms_of(run, half_run);
  const float constant = terms.minimum - terms.scale * (terms.offset - kFlip);
  uvec4 codes;
  UNROLL for (uint quad = 0; quad < 4; ++quad) codes[quad] = bytes_of(run, 4 * half_run + quad) ^ kFlip * 0x01010101u;
  UNROLL for (uint token = 0; token < TOKENS; ++token) {
    const uvec4 high = high_bytes[token][own];
    const uvec4 low = low_bytes[token][own];
    int sum = 0;
    UNROLL for (uint quad = 0; quad < 4; ++quad) sum += signed_dot(codes[quad], high[quad], 0);
    sum *= 256;
    UNROLL for (uint quad = 0; quad < 4; ++quad) sum += signed_dot(codes[quad], low[quad], 0);
    sums[token] += dot(vec2(terms.scale * sum, constant), half_terms[token][own]);
  }
#else
  UNROLL for (uint quad = 0; quad < 4; ++quad) {
    const vec4 weights = weights_of(run, 4 * half_run + quad);
    UNROLL for (uint token = 0; token < TOKENS; ++token) sums[token] += dot(weights, activations[token][quad][own]);
  }
#endif
}

void main() {
  load_levels();
  uint first_row = BLOCK;
  const uint tile = take(first_row, given.tiles);
  first_row *= TOKENS;
  const uint slice = THREAD / TILE % SLICES;
  const uint column = tile * TILE + THREAD % TILE;
  uint64_t matrix = THREAD < TILE * SLICES ? given.right : given.partner;
  uint group = 0;
  uint left_row = first_row;
#if HAS_GROUPS
  group = Words(given.groups).at[first_row];
  if (group >= given.group_count) {
    report(INDEX_OUT_OF_RANGE, int(group), given.group_count, 0);
    return;
  }
  matrix = Longs(matrix).at[group];
  left_row /= given.choices;
#endif

  const uint token = THREAD / TILE;
  const bool finishes = token < TOKENS && first_row + token < given.rows && column < given.columns;
  const uint index = finishes ? (first_row + token) * given.result_pitch + column : 0;
  const Column terms = fetch_column(group, finishes ? column : 0);
  Element element = fetch_element(index);

  // Past the end, the last run meets zeros.
  Run held[AHEAD][PLANES];
  UNROLL for (uint own = 0; own < TOKENS; ++own) squares[own] = sums[own] = 0;
  for (uint first = 0; first < given.runs; first += AHEAD * SLICES) {
    UNROLL for (uint turn = 0; turn < AHEAD; ++turn) {
      UNROLL for (uint plane = 0; plane < PLANES; ++plane)
        held[turn][plane] = fetch_run(matrix, column, min(first + turn * SLICES + slice, given.runs - 1), plane);
    }
    if (first % (CHUNK / RUN) == 0) {
      if (first != 0) barrier();
      UNROLL_ON_GPU for (uint own = 0; own < TOKENS; ++own) {
        if (THREAD < HALVES) stage_half(own, min(left_row + own, given.rows - 1), first * RUN, THREAD);
      }
      barrier();
    }
    const uint first_half = 2 * (first % (CHUNK / RUN) + slice);
    UNROLL for (uint turn = 0; turn < AHEAD; ++turn) {
      UNROLL for (uint plane = 0; plane < PLANES; ++plane) {
        multiply_half(held[turn][plane], 0, first_half + 2 * turn * SLICES);
        multiply_half(held[turn][plane], 1, first_half + 2 * turn * SLICES + 1);
      }
    }
  }

  UNROLL for (uint own = 0; own < TOKENS; ++own) {
    const float factor = HAS_NORM != 0 ? inversesqrt(block_sum(squares[own]) / given.depth + given.epsilon) : 1;
    slice_sums[own][THREAD] = sums[own] * factor;
  }
  barrier();
  if (!finishes) return;
  vec2 totals = vec2(0);
  UNROLL_ON_GPU for (uint part = 0; part < MATRICES * SLICES; ++part)
    totals[part / SLICES] += slice_sums[token][part * TILE + THREAD % TILE];
  if (HAS_PARTNER != 0) element.gate = vec4(totals.y * given.partner_scale);
  finish(vec4(totals.x), terms, element, index);
}
