// doppio.ShortConvolution. A slot is the latest rows of the input, the oldest first. A thread takes one number
// of the result or, after those, of a new slot.
#include "math.glsl"
#include "slots.glsl"

// The input, `back` rows before the one at `token`.
float earlier(uint sequence, uint token, uint back, uint channel) {
  const int row = int(token - start_of(sequence) - back);
  if (row >= 0) return Floats(given.x).at[(token - back) * given.width.value + channel];
  const uint64_t slot = slot_of(sequence, 0);
  return slot != 0 ? Floats(slot).at[(TAPS - 1 + row) * given.width.value + channel] : 0;
}

void main() {
  uint row = GLOBAL_THREAD;
  const uint channel = take(row, given.width);
  if (row >= given.tokens) {
    const uint sequence = (row - given.tokens) / max(TAPS - 1, 1);
    const uint kept = (row - given.tokens) % max(TAPS - 1, 1);
    if (TAPS == 1 || sequence >= given.sequence_count || start_of(sequence) == start_of(sequence + 1)) return;
    Floats(slot_of(sequence, 1)).at[kept * given.width.value + channel] =
        earlier(sequence, start_of(sequence + 1), TAPS - 1 - kept, channel);
    return;
  }

  float sum = 0;
  if (row < start_of(given.sequence_count)) {
    if (HAS_BIAS != 0) sum = Floats(given.bias).at[channel];
    UNROLL for (uint tap = 0; tap < TAPS; ++tap) {
      sum += Floats(given.weight).at[tap * given.width.value + channel] *
             earlier(Words(given.sequences).at[row], row, TAPS - 1 - tap, channel);
    }
  }
  Floats(given.result).at[GLOBAL_THREAD] = HAS_SILU != 0 ? sum * sigmoid(sum) : sum;
}
