// The first part of doppio.PagedAttention. A block normalises and rotates one of a token's vectors, and puts it
// among the queries or in the cache.
#include "block.glsl"
#include "pages.glsl"

#define OWN ((DEPTH + THREADS - 1) / THREADS)

void main() {
  const uint token = BLOCK / given.vectors;
  const uint vector = BLOCK % given.vectors;
  const bool is_query = vector < given.query_heads;
  const bool is_value = vector >= given.query_heads + given.kv_heads;
  const uint query_start = (token * given.query_heads + vector) * DEPTH;
  const int position = Ints(given.positions).at[token];
  if (position < 0) {
    for (uint at = THREAD; is_query && at < DEPTH; at += THREADS) Floats(given.result).at[query_start + at] = 0;
    return;
  }
  const uint page = page_of(Words(given.sequences).at[token], position);
  const uint64_t norm = is_query ? given.query_norm : is_value ? given.value_norm : given.key_norm;
  const uint pairs = is_value ? 0 : given.pairs;

  float x[OWN];
  float squares = 0;
  float largest = 0;
  UNROLL for (uint own = 0; own < OWN; ++own) {
    const uint at = own * THREADS + THREAD;
    x[own] = at < DEPTH ? Floats(given.projections).at[BLOCK * DEPTH + at] : 0;
    squares += x[own] * x[own];
    if (norm != 0 && at < DEPTH) x[own] *= Floats(norm).at[at];
    if (at < 2 * pairs) {
      const bool is_second = IS_INTERLEAVED != 0 ? at % 2 == 1 : at >= pairs;
      const uint other = IS_INTERLEAVED != 0 ? at ^ 1 : is_second ? at - pairs : at + pairs;
      const uint angle = token * pairs + (IS_INTERLEAVED != 0 ? at / 2 : min(at, other));
      const float partner = Floats(given.projections).at[BLOCK * DEPTH + other] * (norm != 0 ? Floats(norm).at[other] : 1);
      x[own] = x[own] * Floats(given.cosines).at[angle] + (is_second ? partner : -partner) * Floats(given.sines).at[angle];
    }
  }
  const float factor = norm != 0 ? inversesqrt(block_sum(squares) / DEPTH + given.epsilon) : 1;
  UNROLL for (uint own = 0; own < OWN; ++own) largest = max(largest, abs(x[own] *= factor));

  const uint64_t head = head_in_page(page, vector - given.query_heads);
  const float scale = CACHE_TYPE == I8 ? full_divide(block_max(largest), 127) : 1;
  if (CACHE_TYPE == I8 && !is_query && THREAD == 0) Floats(head + PAGE * VECTOR_BYTES).at[position % PAGE] = scale;
  UNROLL for (uint own = 0; own < OWN; ++own) {
    const uint at = own * THREADS + THREAD;
    const uint index = position % PAGE * DEPTH + at;
    if (at >= DEPTH) continue;
    if (is_query) {
      Floats(given.queries).at[query_start + at] = x[own];
    } else if (CACHE_TYPE == I8) {
      Bytes(head).at[index] = uint8_t(uint(scale > 0 ? int(full_rint(full_divide(x[own], scale))) : 0));
    } else {
      const bool saturates = CACHE_TYPE == F16 && abs(x[own]) > LARGEST_HALF;
      store(head, index, CACHE_TYPE, saturates ? with_sign_of(x[own], LARGEST_HALF) : x[own]);
    }
  }
}
