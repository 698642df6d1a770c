// One step of an RNN, of a GRU that resets after its product, or of an LSTM, with the usual activations. A
// subgroup multiplies the last hidden state by its unit's row of each gate. That state is the output of the step
// before.
#include "math.glsl"

void main() {
  const uint states = given.directions * given.batch * given.hidden;
  const uint state = BLOCK * WARPS + WARP;
  if (state >= states) return;
  const uint unit = state % given.hidden;
  const uint sequence = state / given.hidden % given.batch;
  const uint direction = state / given.hidden / given.batch;

  const uint length = HAS_LENGTHS != 0 ? Words(given.lengths).at[sequence] : given.steps;
  if (length > given.steps) report(BAD_LENGTH, int(length), given.steps, 0);
  if (given.done >= length || length > given.steps) {
    Floats(given.result).at[given.done * states + state] = 0;
    if (HAS_LAST_HIDDEN != 0 && length == 0) Floats(given.last_hidden).at[state] = 0;
    if (HAS_LAST_CELL != 0 && length == 0) Floats(given.last_cell).at[state] = 0;
    return;
  }

  const bool goes_back = given.is_reversed != 0 || direction == 1;
  const uint step = goes_back ? length - 1 - given.done : given.done;
  // No address is null, since lavapipe loads from one that all threads share even in a branch that none takes.
  const bool has_before = given.done != 0 || HAS_FIRST_HIDDEN != 0;
  const uint64_t first_hidden = HAS_FIRST_HIDDEN != 0 ? given.first_hidden : given.result;
  const uint64_t before = given.done == 0 ? first_hidden : given.result + uint64_t(goes_back ? step + 1 : step - 1) * states * 4;
  const uint width = GATES * given.hidden;
  vec4 projected = vec4(0);
  vec4 recurred = vec4(0);
  for (uint column = LANE; has_before && column < given.hidden; column += SUBGROUP) {
    UNROLL for (uint gate = 0; gate < GATES; ++gate) {
      const uint row = direction * width + gate * given.hidden + unit;
      recurred[gate] += Floats(given.weights).at[row * given.hidden + column] * Floats(before).at[state - unit + column];
    }
  }
  recurred = subgroupAdd(recurred);
  if (LANE != 0) return;
  UNROLL for (uint gate = 0; gate < GATES; ++gate) {
    const uint row = gate * given.hidden + unit;
    projected[gate] = Floats(given.projected).at[((step * given.batch + sequence) * given.directions + direction) * width + row];
    if (HAS_BIASES == 0) continue;
    projected[gate] += Floats(given.biases).at[2 * direction * width + row];
    recurred[gate] += Floats(given.biases).at[(2 * direction + 1) * width + row];
  }

  const vec4 sums = projected + recurred;
  float hidden = full_tanh(sums.x);
  if (GATES == 3) {
    hidden = (1 - sigmoid(sums.x)) * full_tanh(projected.z + sigmoid(sums.y) * recurred.z) +
             sigmoid(sums.x) * (has_before ? Floats(before).at[state] : 0);
  }
  if (GATES == 4) {
    const float kept = given.done != 0 ? Floats(given.cells).at[state] : HAS_FIRST_CELL != 0 ? Floats(given.first_cell).at[state] : 0;
    const float cell = sigmoid(sums.z) * kept + sigmoid(sums.x) * full_tanh(sums.w);
    Floats(given.cells).at[state] = cell;
    if (HAS_LAST_CELL != 0) Floats(given.last_cell).at[state] = cell;
    hidden = sigmoid(sums.y) * full_tanh(cell);
  }
  Floats(given.result).at[step * states + state] = hidden;
  if (HAS_LAST_HIDDEN != 0) Floats(given.last_hidden).at[state] = hidden;
}
