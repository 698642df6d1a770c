// The cache of doppio.PagedAttention. A page holds, for each key head and then each value head, the vectors of
// its 32 positions. With int8, their 32 scales follow.
#include "math.glsl"

#define PAGE 32
#define VECTOR_BYTES (DEPTH * (CACHE_TYPE == F32 ? 4 : CACHE_TYPE == F16 ? 2 : 1))
#define HEAD_BYTES (PAGE * (VECTOR_BYTES + (CACHE_TYPE == I8 ? 4 : 0)))

uint page_of(uint sequence, uint position) {
  return Words(given.block_table).at[sequence * given.table_width + position / PAGE];
}

uint64_t head_in_page(uint page, uint cached_head) {
  return given.cache + uint64_t(page * given.cached_heads + cached_head) * HEAD_BYTES;
}

uint value_head_of(uint key_head) { return given.cached_heads - given.kv_heads + key_head; }

float scale_in(uint64_t head, uint position) {
  return CACHE_TYPE == I8 ? Floats(head + PAGE * VECTOR_BYTES).at[position % PAGE] : 1;
}

// The positions that a token sees start at x, and end before y.
ivec2 seen_by(uint token) {
  const int own = Ints(given.positions).at[token];
  const int last = HAS_LAST_SEEN != 0 && own >= 0 ? Ints(given.last_seen).at[token] : own;
  return ivec2(given.window > 0 ? max(own + 1 - int(given.window), 0) : 0, last + 1);
}

float score_of(float product, uint token, int position, ivec2 seen) {
  if (position < seen.x || position >= seen.y) return -INFINITY;
  if (HAS_SELECTED != 0 && (Words(given.selected).at[token * given.table_width + position / PAGE] >> position % PAGE & 1) == 0)
    return -INFINITY;
  const float score = product * given.scale;
  return HAS_SOFT_CAP != 0 ? given.soft_cap * full_tanh(score / given.soft_cap) : score;
}

// What a head's sink adds to the sum of its weights.
float sink_of(uint head, float peak) { return HAS_SINKS != 0 ? exp(Floats(given.sinks).at[head] - peak) : 0; }
