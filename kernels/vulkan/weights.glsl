// Reads the matrices of src/backends/vulkan/packed_weights.h, a run of 32 weights at a time. A quad is four
// neighbours in a run, and a half is 16.

#define TILE 16
#define RUN 32
#define WIDE_WORDS (BITS >= 8 ? BITS / 4 : BITS >= 4 && GRID_WIDTH == 0 ? 1 : 0)

struct Run {
  uvec4 wide[WIDE_WORDS > 0 ? WIDE_WORDS : 1];
  uvec2 pairs;   // Or a grid's points.
  uint singles;  // Or a grid's signs.
  uint subs;     // Or a grid's extra bits.
  uvec2 terms;
};

// The `index`th item of the field at `offset`, for one of a tile's rows.
uvec2 field_item(uint64_t matrix, uint block, const uint offset, const uint bytes, uint index, uint row) {
  const uint at = block * (BLOCK_BYTES / max(bytes, 1)) + offset / max(bytes, 1) + index * TILE + row;
  if (bytes == 8) return Words2(matrix).at[at];
  if (bytes == 4) return uvec2(Words(matrix).at[at], 0);
  if (bytes == 2) return uvec2(uint(Shorts(matrix).at[at]), 0);
  return uvec2(bytes == 1 ? uint(Bytes(matrix).at[at]) : 0, 0);
}

Run fetch_run(uint64_t matrix, uint row, uint run, uint plane) {
  const uint block = row / TILE * (given.runs / BLOCK_RUNS) + run / BLOCK_RUNS;
  const uint index = plane * BLOCK_RUNS + run % BLOCK_RUNS;
  row %= TILE;
  Run fetched;
  UNROLL for (int word = 0; word < WIDE_WORDS; ++word)
    fetched.wide[word] = Words4(matrix).at[block * (BLOCK_BYTES / 16) + (index * WIDE_WORDS + word) * TILE + row];
  fetched.pairs = field_item(matrix, block, PAIRS_OFFSET, PAIRS_BYTES, index, row);
  fetched.singles = field_item(matrix, block, SINGLES_OFFSET, SINGLES_BYTES, index, row).x;
  fetched.subs = field_item(matrix, block, SUBS_OFFSET, SUBS_BYTES, index, row).x;
  fetched.terms = field_item(matrix, block, TERMS_OFFSET, TERMS_BYTES, plane, row);
  return fetched;
}

// ---- Codes ----

#if HAS_LEVELS
shared uint level_bytes[16];
#endif

// Every thread calls it first.
void load_levels() {
#if HAS_LEVELS
  const uvec4 words = uvec4(LEVELS_0, LEVELS_1, LEVELS_2, LEVELS_3);
  if (THREAD < 16) level_bytes[THREAD] = words[THREAD / 4] >> THREAD % 4 * 8 & 0xff;
  barrier();
#endif
}

#if GRID_WIDTH
// As Grid::expand() in src/core/grid.cc. The signs are in the order of GridSigns.
uint grid_field(Run run, uint first, const uint bits) {
  const uint extra = GRID_SIGNS == 1 ? run.subs | run.singles >> 28 << 8 * GRID_EXTRA_BYTES : run.subs;
  return extra >> first & (1 << bits) - 1;
}

uint grid_quad(Run run, const uint quad) {
  const uint word = quad / 2;
  const uint point = quad * 4 / GRID_WIDTH;
  const uint high = grid_field(run, point * GRID_HIGH_BITS, GRID_HIGH_BITS);
  const uint magnitudes = Words(given.grid).at[run.pairs[point / 4] >> point % 4 * 8 & 0xff | high << 8];
  uint signs = run.singles >> word & 0x11111111u;
  if (GRID_SIGNS == 1) signs = signs & 0x01111111u | (bitCount(signs & 0x01111111u) & 1) << 28;
  if (GRID_SIGNS > 1) signs = grid_field(run, GRID_SIGN_BIT + (GRID_SIGNS == 3 ? word : 0), 1) * 0x11111111u;
  return magnitudes >> (GRID_WIDTH == 8 ? quad % 2 * 4 : 0) & 0x07070707u | (signs >> quad % 2 * 4 & 0x01010101u) << 3;
}
#endif

// A byte for each weight: its code, or its level plus 128.
uint bytes_of(Run run, const uint quad) {
  const uint nibbles = run.wide[0][quad / 2] >> quad % 2 * 4 & 0x0f0f0f0fu;
  const uint pairs = run.pairs[quad / 4] >> quad % 4 * 2 & 0x03030303u;
  const uint singles = run.singles >> quad & 0x01010101u;
#if GRID_WIDTH
  const uint codes = grid_quad(run, quad);
#elif BITS == 8
  const uint codes = run.wide[quad / 4][quad % 4];
#else
  const uint codes = BITS == 1 ? singles << 1
                   : BITS == 2 ? pairs
                   : BITS == 3 ? pairs | singles << 2
                   : BITS == 4 ? nibbles
                               : nibbles | (BITS == 5 ? singles : pairs) << 4;
#endif
#if HAS_LEVELS
  return level_bytes[codes & 0xff] | level_bytes[codes >> 8 & 0xff] << 8 | level_bytes[codes >> 16 & 0xff] << 16 |
         level_bytes[codes >> 24] << 24;
#else
  return codes;
#endif
}

// The two E4M3 numbers in bytes 0 and 2, which are 2^8 times the float16 numbers with their bits.
vec2 float8_pair(uint x) { return 256 * widen((x & 0x00800080u) << 8 | (x & 0x007f007fu) << 7, F16); }

vec4 numbers_of(Run run, const uint quad) {
#if BITS == 32
  return uintBitsToFloat(run.wide[quad]);
#elif BITS == 16
  const uvec4 words = run.wide[quad / 2];
  return vec4(widen(words[quad % 2 * 2], CODE_TYPE), widen(words[quad % 2 * 2 + 1], CODE_TYPE));
#else
  const uint bytes = bytes_of(run, quad);
  if (CODE_TYPE != 0) return vec4(float8_pair(bytes), float8_pair(bytes >> 8)).xzyw;
  return vec4(uvec4(bytes, bytes >> 8, bytes >> 16, bytes >> 24) & 0xff);
#endif
}

// ---- Scales ----

// weight = scale (number - offset) + minimum
struct Terms {
  float scale;
  float offset;
  float minimum;
};

#define FLOAT8_E8M0 24

float term_at(uvec2 terms, const uint index) {
  if (SCALE_BYTES == 4) return uintBitsToFloat(terms[index % 2]);
  if (SCALE_BYTES == 2) return widen(terms.x, SCALE_TYPE)[index % 2];
  return SCALE_TYPE == FLOAT8_E8M0 ? uintBitsToFloat(max(terms.x << 23, 1 << 22)) : float8_pair(terms.x >> 8 * index).x;
}

Terms terms_of(Run run, const uint half_run) {
  Terms terms = {UNIT, OFFSET, 0};
  if (SCALE_BYTES == 0) return terms;
  const uint group = GROUPS_IN_RUN == 2 ? half_run : 0;
#if SCALES_ARE_SUBS
  terms.scale *= term_at(uvec2(run.subs, 0), group);
#else
  terms.scale *= term_at(run.terms, 0);
#endif
  if (HAS_MINIMUM != 0) terms.minimum = term_at(run.terms, 1);
  if (HAS_ZERO_POINT != 0) terms.offset = SCALE_BYTES == 4 ? run.terms.y : run.terms.x >> 16;
#if GRID_WIDTH
  terms.scale *= 2 * grid_field(run, GRID_SCALE_BIT + group * GRID_SCALE_BITS, GRID_SCALE_BITS) + 1;
#elif HAS_SUB_SCALES
  terms.scale *= signed_bytes(run.subs)[group];
  terms.minimum *= signed_bytes(run.subs)[GROUPS_IN_RUN + group];
#endif
  return terms;
}

vec4 weights_of(Run run, const uint quad) {
  if (SCALE_BYTES == 0) return numbers_of(run, quad);
  const Terms terms = terms_of(run, quad / 4);
  return terms.scale * (numbers_of(run, quad) - terms.offset) + terms.minimum;
}

#if USES_MATRICES
// Times `factor`, and in the order 0, 2, 1, 3, which masks give for nothing: a byte b under the exponent of
// 2^10 is the float16 number 1024 + b.
uvec2 halves_of(Run run, const uint quad, float factor) {
#if CODE_TYPE
  const vec4 weights = weights_of(run, quad) * factor;
  return uvec2(to_halves(weights.xz), to_halves(weights.yw));
#else
  const Terms terms = terms_of(run, quad / 4);
  const uint bytes = bytes_of(run, quad);
  uvec2 halves = uvec2(bytes, bytes >> 8) & 0x00ff00ffu | 0x64006400u;
  UNROLL for (uint at = 0; at < 2; ++at) {
    precise const f16vec2 levels = unpackFloat2x16(halves[at]) - float16_t(1024 + terms.offset);
    halves[at] = packFloat2x16(fma(levels, f16vec2(terms.scale * factor), f16vec2(terms.minimum * factor)));
  }
  return halves;
#endif
}
#endif
