// doppio.BitTtt. A slot is W. LANES threads keep one of its rows in their registers, through all of a sequence's tokens.
// The blocks after the last sequence clear the padding.
#include "slots.glsl"

#define OWN ((DEPTH + LANES - 1) / LANES)
#define FOR_OWN UNROLL_ON_GPU for (uint own = 0, at = THREAD % LANES; own < OWN; ++own, at += LANES)

void main() {
  uint sequence = BLOCK;
  const uint wanted = (take(sequence, given.blocks) * THREADS + THREAD) / LANES;
  const uint row = min(wanted, DEPTH - 1);
  const bool writes = wanted == row && THREAD % LANES == 0;
  if (sequence == given.sequence_count) {
    for (uint token = start_of(sequence); writes && token < given.tokens; ++token) Floats(given.result).at[token * DEPTH + row] = 0;
    return;
  }
  const uint end = start_of(sequence + 1);
  if (start_of(sequence) == end) return;

  const uint64_t source = slot_of(sequence, 0);
  float weights[OWN];
  FOR_OWN weights[own] = source != 0 && at < DEPTH ? Floats(source).at[row * DEPTH + at] : 0;
  for (uint token = start_of(sequence); token < end; ++token) {
    float x[OWN];
    float squares = 0;
    float product = 0;
    FOR_OWN {
      x[own] = at < DEPTH ? Floats(given.x).at[token * DEPTH + at] : 0;
      squares += x[own] * x[own];
      product += x[own] * weights[own];
    }
    const float factor = 1 / (sqrt(sum_lanes(squares, LANES)) + given.epsilon);
    const float result = sum_lanes(product, LANES) * factor;
    const float step = given.rate * (Floats(given.x).at[token * DEPTH + row] * factor - result) * factor;
    FOR_OWN weights[own] += step * x[own];
    if (writes) Floats(given.result).at[token * DEPTH + row] = result;
  }
  FOR_OWN if (wanted == row && at < DEPTH) Floats(slot_of(sequence, 1)).at[row * DEPTH + at] = weights[own];
}
