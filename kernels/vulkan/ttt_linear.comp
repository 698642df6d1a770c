// doppio.TttLinear. A block has one head of one sequence, and takes up to PIECE tokens of a mini-batch at once, as
// kernels/cpu/ttt.cc does. LANES threads have each token for the norms, and all share the products. W and G are worked on
// in the slot that is written. The blocks after the last sequence clear the padding.
#include "block.glsl"
#include "math.glsl"
#include "slots.glsl"

#define OWN ((DEPTH + LANES - 1) / LANES)
#define SIZE ((DEPTH + 1) * DEPTH)
#define ROW (THREAD / LANES)
#define FOR_OWN UNROLL_ON_GPU for (uint own = 0, at = THREAD % LANES; own < OWN; ++own, at += LANES)

shared float queries[PIECE][DEPTH + 1];
shared float keys[PIECE][DEPTH + 1];
shared float results[PIECE][DEPTH];    // q (W - step G), with G as it was before the piece.
shared float gradients[PIECE][DEPTH];  // k W, and then g.
shared float scores[PIECE][PIECE];

uint head;
Coherent state;
uint first;  // These three are the piece's.
uint count;
uint place;

float state_at(uint index) { return uintBitsToFloat(state.at[index]); }
float sum_at(uint index) { return place > 0 ? state_at(SIZE + index) : 0; }
float step_of(uint row) { return Floats(given.steps).at[place + row]; }
float gain_at(uint at) { return Floats(given.norm).at[2 * head * DEPTH + at]; }
float affine(float standard, uint at) { return standard * gain_at(at) + gain_at(DEPTH + at); }

// `part` is 0 for the query, 1 for the key and 2 for the value.
float x_at(uint part, uint at) { return Floats(given.x).at[(3 * (first + ROW) + part) * given.width + head * DEPTH + at]; }

// Every thread takes part in a sum, and only these have anything to add.
bool has(uint at) { return ROW < count && at < DEPTH; }

// Gives x a mean of 0 and a variance of 1, and returns what it was multiplied by.
float standardize(inout float x[OWN]) {
  float sum = 0;
  FOR_OWN sum += x[own];
  const float mean = sum_lanes(sum, LANES) / DEPTH;
  float squares = 0;
  FOR_OWN {
    x[own] = has(at) ? x[own] - mean : 0;
    squares += x[own] * x[own];
  }
  const float factor = inversesqrt(sum_lanes(squares, LANES) / DEPTH + given.epsilon);
  FOR_OWN x[own] *= factor;
  return factor;
}

// Returns its rate.
float read_token() {
  FOR_OWN {
    if (!has(at)) continue;
    const uint pair = (place + ROW) * DEPTH + (at & ~1u);
    const float cosine = Floats(given.turns).at[pair];
    const float sine = Floats(given.turns).at[pair + 1] * (at % 2 == 0 ? -1 : 1);
    queries[ROW][at] = x_at(0, at) * cosine + x_at(0, at ^ 1) * sine;
    keys[ROW][at] = x_at(1, at) * cosine + x_at(1, at ^ 1) * sine;
    if (at == 0) queries[ROW][DEPTH] = keys[ROW][DEPTH] = 1;
  }
  float logit = 0;
  for (uint at = THREAD % LANES; ROW < count && at < given.width; at += LANES)
    logit += Floats(given.hidden).at[(first + ROW) * given.width + at] * Floats(given.rate_weights).at[head * given.width + at];
  return given.rate * sigmoid(sum_lanes(logit, LANES) + Floats(given.rate_biases).at[head]);
}

void multiply() {
  for (uint index = THREAD; index < count * DEPTH; index += THREADS) {
    const uint row = index / DEPTH;
    const uint column = index % DEPTH;
    const float step = step_of(row);
    float result = 0;
    float product = 0;
    for (uint at = 0; at <= DEPTH; ++at) {
      const float weight = state_at(at * DEPTH + column);
      result += queries[row][at] * (weight - step * sum_at(at * DEPTH + column));
      product += keys[row][at] * weight;
    }
    results[row][column] = result;
    gradients[row][column] = product;
  }
  for (uint index = THREAD; index < count * count; index += THREADS) {
    float score = 0;
    for (uint at = 0; at <= DEPTH; ++at) score += queries[index / count][at] * keys[index % count][at];
    scores[index / count][index % count] = score;
  }
}

void differentiate(float rate) {
  float standard[OWN];
  float errors[OWN];
  FOR_OWN standard[own] = has(at) ? gradients[ROW][at] : 0;
  const float factor = rate * standardize(standard);
  float mean = 0;
  float slope = 0;
  FOR_OWN {
    errors[own] = has(at) ? (affine(standard[own], at) - x_at(2, at) + keys[ROW][at]) * gain_at(at) : 0;
    mean += errors[own];
    slope += errors[own] * standard[own];
  }
  mean = sum_lanes(mean, LANES) / DEPTH;
  slope = sum_lanes(slope, LANES) / DEPTH;
  FOR_OWN if (has(at)) gradients[ROW][at] = (errors[own] - mean - slope * standard[own]) * factor;
}

void write_token() {
  float standard[OWN];
  FOR_OWN {
    float change = 0;
    for (uint other = 0; has(at) && other <= ROW; ++other) change += scores[ROW][other] * gradients[other][at];
    standard[own] = has(at) ? results[ROW][at] - step_of(ROW) * change : 0;
  }
  standardize(standard);
  FOR_OWN if (has(at)) Floats(given.result).at[(first + ROW) * given.width + head * DEPTH + at] = queries[ROW][at] + affine(standard[own], at);
}

void update() {
  for (uint index = THREAD; index < SIZE; index += THREADS) {
    float sum = sum_at(index);
    for (uint row = 0; row < count; ++row) sum += keys[row][index / DEPTH] * gradients[row][index % DEPTH];
    state.at[SIZE + index] = floatBitsToUint(sum);
    if (place + count == given.batch) state.at[index] = floatBitsToUint(state_at(index) - step_of(count - 1) * sum);
  }
}

void main() {
  uint sequence = BLOCK;
  head = take(sequence, given.heads);
  first = start_of(sequence);
  if (sequence == given.sequence_count) {
    for (uint index = THREAD; index < (given.tokens - first) * DEPTH; index += THREADS)
      Floats(given.result).at[(first + index / DEPTH) * given.width + head * DEPTH + index % DEPTH] = 0;
    return;
  }
  const uint end = start_of(sequence + 1);
  if (first == end) return;

  const uint64_t source = slot_of(sequence, 0);
  state = Coherent(slot_of(sequence, 1) + uint64_t(head) * 8 * SIZE);
  for (uint index = THREAD; index < 2 * SIZE; index += THREADS) {
    state.at[index] = source != 0 ? Words(source).at[2 * head * SIZE + index]
                      : index < SIZE ? Words(given.initial).at[head * SIZE + index] : 0;
  }
  place = uint(max(Ints(given.positions).at[first], 0)) % given.batch;
  for (; first < end; first += count, place = (place + count) % given.batch) {
    count = min(min(PIECE, end - first), given.batch - place);
    const float rate = read_token();
    share_writes();
    multiply();
    barrier();
    differentiate(rate);
    barrier();
    write_token();
    update();
    share_writes();
  }
}
