// doppio.Sample. A block takes a row. Nothing is sorted: the tokens that may be chosen are listed, and each
// threshold is then found a bit at a time. Probabilities are added as integers, so the list's order cannot
// change the result.
#include "block.glsl"

#define WHOLE 1099511627776.0  // The largest probability, as an integer.

shared uint candidate_count;

uint64_t logits;
Coherent candidates;  // Each is a token, and then its ordered logit.
float peak;
float temperature;

float logit_at(uint token) { return uintBitsToFloat(Coherent(logits).at[token]); }
void set_logit(uint token, float logit) { Coherent(logits).at[token] = floatBitsToUint(logit); }
float weight_of(uint key) { return unordered(key) == peak ? 1 : exp((unordered(key) - peak) / temperature); }
uint64_t mass_of(uint key) { return uint64_t(weight_of(key) * WHOLE); }

uint64_t block_sum(uint64_t x) {
  uint64_t sum = 0;
  UNROLL for (uint shift = 0; shift < 63; shift += 21) sum += uint64_t(block_sum(uint(x >> shift) & 0x1fffffu)) << shift;
  return sum;
}

void edit_logits(float repeat_penalty, float presence_penalty, float frequency_penalty) {
  Ints history = Ints(given.history + uint64_t(BLOCK) * given.remembered * 4);
  uint repeats = 0;
  for (uint at = THREAD; at < given.remembered; at += THREADS) repeats += uint(history.at[at] >= 0);
  if (given.words == 0 && given.bias_count == 0 && block_sum(repeats) == 0) return;

  Floats source = Floats(logits);
  logits = given.edited + uint64_t(BLOCK) * given.vocabulary * 4;
  for (uint token = THREAD; token < given.vocabulary; token += THREADS) {
    const bool is_allowed = given.words == 0 || (Words(given.allowed).at[BLOCK * given.words + token / 32] >> token % 32 & 1) != 0;
    set_logit(token, source.at[token] + (is_allowed ? 0 : -INFINITY));
  }
  share_writes();
  for (uint at = BLOCK * given.bias_count + THREAD; at < (BLOCK + 1) * given.bias_count; at += THREADS) {
    const uint token = Words(given.biased).at[at];
    if (token < given.vocabulary) set_logit(token, logit_at(token) + Floats(given.biases).at[at]);
  }
  share_writes();

  // Tokens are counted in the list's memory, and one thread takes each count.
  for (uint at = THREAD; at < given.remembered; at += THREADS) {
    if (uint(history.at[at]) < given.vocabulary) candidates.at[history.at[at]] = 0;
  }
  share_writes();
  for (uint at = THREAD; at < given.remembered; at += THREADS) {
    if (uint(history.at[at]) < given.vocabulary) atomicAdd(candidates.at[history.at[at]], 1);
  }
  share_writes();
  for (uint at = THREAD; at < given.remembered; at += THREADS) {
    const uint token = history.at[at];
    const uint count = token < given.vocabulary ? atomicExchange(candidates.at[token], 0) : 0;
    if (count == 0) continue;
    const float logit = logit_at(token);
    set_logit(token, (logit < 0 ? logit * repeat_penalty : logit / repeat_penalty) - (presence_penalty + count * frequency_penalty));
  }
  share_writes();
}

// Lists the tokens from `least` up that have this weight, and returns the mass of the others.
uint64_t list_candidates(uint least, float least_weight) {
  if (THREAD == 0) candidate_count = 0;
  barrier();
  uint64_t others = 0;
  for (uint token = THREAD; token < given.vocabulary; token += THREADS) {
    const uint key = ordered(logit_at(token));
    if (key < least) continue;
    if (weight_of(key) < least_weight) {
      others += mass_of(key);
      continue;
    }
    const uint at = atomicAdd(candidate_count, 1);
    candidates.at[2 * at] = token;
    candidates.at[2 * at + 1] = key;
  }
  share_writes();
  return block_sum(others);
}

uint count_from(uint least) {
  uint count = 0;
  for (uint at = THREAD; at < candidate_count; at += THREADS) count += uint(candidates.at[2 * at + 1] >= least);
  return block_sum(count);
}

// Of the tokens before `end`.
uint64_t mass_from(uint least, float least_weight, uint end) {
  uint64_t mass = 0;
  for (uint at = THREAD; at < candidate_count; at += THREADS) {
    const uint key = candidates.at[2 * at + 1];
    if (key >= least && candidates.at[2 * at] < end && weight_of(key) >= least_weight) mass += mass_of(key);
  }
  return block_sum(mass);
}

uint draw_token(uint own_best, uint top_k, float top_p, float min_p, float draw) {
  // The k-th best of the threads' best tokens is no better than the k-th best of all. Without top_k, the
  // tokens under (1 - top_p) / vocabulary cannot matter to top_p.
  uint least = 0;
  for (uint bit = 1u << 31; top_k != 0 && top_k <= THREADS && bit >= 1 << 16; bit >>= 1)
    least |= block_sum(uint(own_best >= (least | bit))) >= top_k ? bit : 0;
  const float least_weight = top_k != 0 ? 0 : max(min_p, (1 - top_p) / given.vocabulary);
  const uint64_t others = list_candidates(least, max(least_weight, 1 / WHOLE));

  least = 0;
  for (uint bit = 1u << 31; top_k != 0 && bit != 0; bit >>= 1) {
    const uint count = count_from(least | bit);
    if (count >= top_k) least |= bit;
    if (count == top_k) break;
  }
  if (top_p < 1) {
    const uint64_t enough = max(uint64_t(top_p * float(mass_from(least, 0, NONE) + others)), 1ul);
    uint found = 0;
    for (uint bit = 1u << 31; bit != 0; bit >>= 1) found |= mass_from(found | bit, 0, NONE) >= enough ? bit : 0;
    least = max(least, found);
  }

  const uint64_t total = mass_from(least, min_p, NONE);
  const uint64_t target = min(uint64_t(draw * float(total)), total - 1);
  uint token = 0;
  for (uint bit = 1u << findMSB(given.vocabulary); bit != 0; bit >>= 1)
    token |= mass_from(least, min_p, token | bit) <= target ? bit : 0;
  return token;
}

void main() {
  const vec4 limits = Floats4(given.settings).at[2 * BLOCK];
  const vec4 others = Floats4(given.settings).at[2 * BLOCK + 1];
  logits = given.logits + uint64_t(BLOCK) * given.vocabulary * 4;
  candidates = Coherent(given.candidates + uint64_t(BLOCK) * given.vocabulary * 8);
  edit_logits(others.x, others.y, others.z);

  uint own_best = 0;
  uint own_token = NONE;
  for (uint first = THREAD; first < given.vocabulary; first += 16 * THREADS) {
    uint keys[16];
    UNROLL for (uint at = 0; at < 16; ++at) keys[at] = ordered(logit_at(min(first + at * THREADS, given.vocabulary - 1)));
    UNROLL for (uint at = 0; at < 16; ++at) {
      if (keys[at] <= own_best || first + at * THREADS >= given.vocabulary) continue;
      own_best = keys[at];
      own_token = first + at * THREADS;
    }
  }
  const uint best = block_max(own_best);
  uint token = block_min(own_best == best ? own_token : NONE);
  peak = unordered(best);
  temperature = limits.x;
  if (!is_finite(peak)) {
    token = NONE;
  } else if (temperature > 0) {
    const uint top_k = limits.y >= 1 && limits.y < given.vocabulary ? uint(limits.y) : 0;
    token = draw_token(own_best, top_k, limits.z, min(limits.w, 1), others.w);
  }
  if (THREAD == 0) Words(given.result).at[BLOCK] = token;
}
