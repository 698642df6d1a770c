// doppio.Attention. Each operand has a stride for its batch, its head and its row.
#include "attention_rows.glsl"

uint batch;
uint head;
uint first_query;
uint own_query;

#define START(name, row) (batch * given.name##_batch + head * given.name##_head + (row) * given.name##_row)

uvec4 query_piece(uint row, uint column) { return load_piece(given.query, START(query, first_query + row) + column, TYPE, 1); }
uvec4 key_piece(uint row, uint column) { return load_piece(given.key, START(key, row) + column, TYPE, 1); }
uvec4 value_piece(uint row, uint column) { return load_piece(given.value, START(value, row) + column, TYPE, 1); }

vec4 scores_of(vec4 products, int first) {
  vec4 scores = products * given.scale;
  const bool has_quads = KEY_STEP == 1 && MASK_UNIT == 4;
  if (HAS_MASK != 0 && has_quads && first < given.keys) scores += load4(given.mask, START(mask, own_query) + first, MASK_TYPE);
  UNROLL for (uint at = 0; at < 4; ++at) {
    const uint key = first + at * KEY_STEP;
    if (key >= given.keys) {
      scores[at] = -INFINITY;
    } else if (HAS_MASK != 0 && !has_quads) {
      scores[at] += load(given.mask, START(mask, own_query) + key * given.mask_key, MASK_TYPE);
    }
  }
  return scores;
}

void store_quad(vec4 sums, uint column, float peak, float total) {
  const vec4 result = total > 0 && !is_nan(total) ? sums / total : vec4(ZEROES_NANS != 0 ? 0 : NAN);
  store4(given.result, START(result, own_query) + column, TYPE, result);
}

#include "attention_tiles.glsl"

void main() {
  batch = BLOCK;
  first_query = take(batch, given.query_tiles) * QUERIES;
  head = take(batch, given.heads);
  own_query = min(first_query + OWN_ROW, given.queries - 1);
  attend(given.queries - first_query, 0, int(given.keys));
}
