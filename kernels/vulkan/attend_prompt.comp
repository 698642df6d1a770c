// doppio.PagedAttention for many tokens. A block takes one head, and a tile of one sequence's tokens.
#include "attention_rows.glsl"
#include "pages.glsl"

uint head;
uint key_head;
uint sequence;
uint first_token;
uint own_token;
ivec2 seen;

uvec4 query_piece(uint row, uint column) {
  return load_piece(given.queries, ((first_token + row) * given.heads + head) * DEPTH + column, F32, 1);
}

uvec4 cached_piece(uint cached_head, uint position, uint column) {
  const uint64_t vectors = head_in_page(page_of(sequence, position), cached_head);
  return load_piece(vectors, position % PAGE * DEPTH + column, CACHE_TYPE, scale_in(vectors, position));
}

uvec4 key_piece(uint position, uint column) { return cached_piece(key_head, position, column); }
uvec4 value_piece(uint position, uint column) { return cached_piece(value_head_of(key_head), position, column); }

vec4 scores_of(vec4 products, int first) {
  UNROLL for (int at = 0; at < 4; ++at) products[at] = score_of(products[at], own_token, first + at * KEY_STEP, seen);
  return products;
}

void store_quad(vec4 sums, uint column, float peak, float total) {
  store4(given.result, (own_token * given.heads + head) * DEPTH + column, F32, sums / (total + sink_of(head, peak)));
}

#include "attention_tiles.glsl"

void main() {
  head = BLOCK % given.heads;
  key_head = head / (given.heads / given.kv_heads);
  // The last tokens see the most, so they start first.
  uint tile = given.tiles - 1 - BLOCK / given.heads;
  uint end_token;
  for (sequence = 0; sequence < given.sequence_count; ++sequence) {
    first_token = Words(given.starts).at[sequence];
    end_token = Words(given.starts).at[sequence + 1];
    const uint own_tiles = (end_token - first_token + QUERIES - 1) / QUERIES;
    if (tile < own_tiles) break;
    tile -= own_tiles;
  }
  if (sequence == given.sequence_count) return;

  first_token += tile * QUERIES;
  end_token = min(end_token, first_token + QUERIES);
  own_token = min(first_token + OWN_ROW, end_token - 1);
  seen = seen_by(own_token);
  attend(end_token - first_token, seen_by(first_token).x / PAGE * PAGE, seen_by(end_token - 1).y);
}
