// doppio.GatedRecurrence. A slot is [head,value,key]. LANES threads keep one value's row of the state in their
// registers, through all of a sequence's tokens. The blocks after the last sequence clear the padding.
#include "math.glsl"
#include "slots.glsl"

#define OWN ((KEY_DEPTH + 4 * LANES - 1) / (4 * LANES))

uint column_of(uint own) { return 4 * (own * LANES + THREAD % LANES); }

// Returns the factor that gives it length 1.
float read_vector(uint first, out vec4 x[OWN]) {
  float squares = 0;
  UNROLL for (uint own = 0; own < OWN; ++own) {
    x[own] = load_in_row(given.x, first, column_of(own), KEY_DEPTH, F32, KEY_UNIT);
    squares += dot(x[own], x[own]);
  }
  return IS_DELTA != 0 ? inversesqrt(sum_lanes(squares, LANES) + given.least_squares) : 1;
}

float multiply(vec4 x[OWN], vec4 y[OWN]) {
  float sum = 0;
  UNROLL for (uint own = 0; own < OWN; ++own) sum += dot(x[own], y[own]);
  return sum_lanes(sum, LANES);
}

void main() {
  uint sequence = BLOCK;
  const uint wanted = (take(sequence, given.blocks) * THREADS + THREAD) / LANES;
  const uint value = min(wanted, given.values - 1);
  const bool writes = wanted == value && THREAD % LANES == 0;
  if (sequence == given.sequence_count) {
    for (uint token = start_of(sequence); writes && token < given.tokens; ++token)
      Floats(given.result).at[token * given.values + value] = 0;
    return;
  }
  const uint end = start_of(sequence + 1);
  if (start_of(sequence) == end) return;

  const uint head = value / given.value_depth;
  const uint group = IS_TILED != 0 ? head % given.groups : head / (given.heads / given.groups);
  const uint64_t source = slot_of(sequence, 0);
  vec4 state[OWN];
  UNROLL for (uint own = 0; own < OWN; ++own)
    state[own] = source != 0 ? load_in_row(source, value * KEY_DEPTH, column_of(own), KEY_DEPTH, F32, KEY_UNIT) : vec4(0);

  for (uint token = start_of(sequence); token < end; ++token) {
    const uint row = token * given.width;
    vec4 key[OWN];
    vec4 query[OWN];
    const float key_factor = read_vector(row + given.first_key + group * KEY_DEPTH, key);
    const float query_factor =
        read_vector(row + given.first_query + group * KEY_DEPTH, query) * (IS_DELTA != 0 ? inversesqrt(float(KEY_DEPTH)) : 1);
    const float x = Floats(given.x).at[row + given.first_value + value];
    const uint gates = token * given.heads * (1 + IS_DELTA) + head;
    const float gate = Floats(given.gates).at[gates + IS_DELTA * given.heads] + Floats(given.step_bias).at[head];
    const float step = max(gate, 0) + full_log1p(exp(-abs(gate)));
    const float decay = exp(Floats(given.rates).at[head] * step);

    float change = step * x;
    if (IS_DELTA != 0) change = sigmoid(Floats(given.gates).at[gates]) * key_factor * (x - decay * key_factor * multiply(state, key));
    UNROLL for (uint own = 0; own < OWN; ++own) state[own] = decay * state[own] + change * key[own];
    const float result = query_factor * multiply(state, query) + (HAS_SKIP != 0 ? Floats(given.skip).at[head] * x : 0);
    if (writes) Floats(given.result).at[token * given.values + value] = result;
  }

  Floats target = Floats(slot_of(sequence, 1));
  UNROLL for (uint at = 0; at < 4 * OWN; ++at) {
    const uint column = column_of(at / 4) + at % 4;
    if (wanted == value && column < KEY_DEPTH) target.at[value * KEY_DEPTH + column] = state[at / 4][at % 4];
  }
}
