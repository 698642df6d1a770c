// doppio.PagedAttention for a few tokens. A block takes one token, HEADS of the heads that share a key head,
// and one split of the context, 64 positions at a time:
//
//   1. four lanes multiply a key by each query;
//   2. a thread turns one score into a weight;
//   3. a thread adds four numbers of every TEAMS-th value.
//
// With several splits, it leaves its sums, their peak and their total for merge_splits.comp.
#include "pages.glsl"

#define KEYS (THREADS / 4)
#define QUADS ((DEPTH + 3) / 4)
#define TEAMS min(THREADS / QUADS, KEYS)
#define TURNS ((KEYS + TEAMS - 1) / TEAMS)
#define EARLY_TURNS min(TURNS, IS_SOFTWARE != 0 ? 1 : 8)
#define DEPTH_UNIT (DEPTH % 4 == 0 ? 4 : 1)

shared vec4 queries[HEADS][QUADS];
shared float scores[HEADS][KEYS];
shared float weights[HEADS][KEYS];
shared vec2 peaks[HEADS];  // The peak so far, and what the earlier sums shrink by.
shared float earlier_peaks[HEADS];
shared vec4 team_sums[THREADS];
shared float team_totals[TEAMS];

vec4 sums[HEADS];
float totals[HEADS];

vec4 read_quad(uint64_t head, uint position, uint quad) {
  return load_in_row(head, position % PAGE * DEPTH, 4 * quad, DEPTH, CACHE_TYPE, DEPTH_UNIT);
}

// The thread's part of a step's values. `pages` are the step's two.
vec4 read_value(uvec2 pages, uint key_head, uint turn) {
  const uint key = min(turn * TEAMS + THREAD / QUADS, KEYS - 1);
  const uint64_t head = head_in_page(key < PAGE ? pages.x : pages.y, value_head_of(key_head));
  return read_quad(head, key, THREAD % QUADS) * scale_in(head, key);
}

void add_value(vec4 value, uint turn) {
  const uint key = turn * TEAMS + THREAD / QUADS;
  if (THREAD / QUADS >= TEAMS || key >= KEYS) return;
  UNROLL for (uint own = 0; own < HEADS; ++own) {
    sums[own] += weights[own][key] * value;
    totals[own] += weights[own][key];
  }
}

void score_key(uint token, uint page, uint key_head, int position, ivec2 seen) {
  const uint64_t head = head_in_page(page, key_head);
  float products[HEADS];
  UNROLL for (uint own = 0; own < HEADS; ++own) products[own] = 0;
  UNROLL_ON_GPU for (uint first = 0; first < QUADS; first += 4) {
    const uint quad = first + THREAD % 4;
    if (QUADS % 4 != 0 && quad >= QUADS) continue;
    const vec4 key = read_quad(head, position, quad);
    UNROLL for (uint own = 0; own < HEADS; ++own) products[own] += dot(key, queries[own][quad]);
  }
  const float scale = scale_in(head, position);
  UNROLL for (uint own = 0; own < HEADS; ++own) {
    const float product = sum_lanes(products[own], 4) * scale;
    if (THREAD % 4 == own % 4) scores[own][THREAD / 4] = score_of(product, token, position, seen);
  }
}

void weigh_scores() {
  for (uint item = THREAD; item < HEADS * KEYS; item += THREADS) {
    const uint own = item / KEYS;
    float peak = earlier_peaks[own];
    UNROLL_ON_GPU for (uint key = 0; key < KEYS; key += 4) peak = max(peak, scores[own][key + THREAD % 4]);
    peak = max_lanes(peak, 4);
    const float base = peak == -INFINITY ? 0 : peak;
    weights[own][item % KEYS] = exp(scores[own][item % KEYS] - base);
    if (item % KEYS == 0) peaks[own] = vec2(peak, exp(earlier_peaks[own] - base));
  }
}

void main() {
  uint rest = BLOCK;
  const uint first_head = take(rest, given.head_groups) * HEADS;
  const uint split = take(rest, given.splits);
  const uint token = rest;
  const uint key_head = first_head / (given.heads / given.kv_heads);
  const uint sequence = Words(given.sequences).at[token];
  const ivec2 seen = seen_by(token);
  if (seen.y == 0) return;
  const int start = seen.x / PAGE * PAGE;
  const int share = ((seen.y - start - 1) / int(KEYS * given.splits.value) + 1) * KEYS;
  const int begin = start + int(split) * share;
  const int end = min(begin + share, seen.y);

  for (uint item = THREAD; item < HEADS * QUADS; item += THREADS) {
    queries[item / QUADS][item % QUADS] = load_in_row(
        given.queries, (token * given.heads + first_head + item / QUADS) * DEPTH, item % QUADS * 4, DEPTH, F32, DEPTH_UNIT);
  }
  if (THREAD < HEADS) earlier_peaks[THREAD] = -INFINITY;
  const uint team = THREAD / QUADS;
  const uint quad = THREAD % QUADS;
  UNROLL for (uint own = 0; own < HEADS; ++own) sums[own] = vec4(totals[own] = 0);

  for (int first = begin; first < end; first += KEYS) {
    const uvec2 pages = uvec2(page_of(sequence, first), page_of(sequence, min(first + PAGE, end - 1)));
    vec4 values[EARLY_TURNS];
    UNROLL for (uint turn = 0; turn < EARLY_TURNS; ++turn) values[turn] = read_value(pages, key_head, turn);
    barrier();
    score_key(token, THREAD / 4 < PAGE ? pages.x : pages.y, key_head, first + int(THREAD / 4), seen);
    barrier();
    weigh_scores();
    barrier();
    if (THREAD < HEADS) earlier_peaks[THREAD] = peaks[THREAD].x;
    UNROLL for (uint own = 0; own < HEADS; ++own) {
      sums[own] *= peaks[own].y;
      totals[own] *= peaks[own].y;
    }
    UNROLL for (uint turn = 0; turn < EARLY_TURNS; ++turn) add_value(values[turn], turn);
    UNROLL_ON_GPU for (uint turn = EARLY_TURNS; turn < TURNS; ++turn) add_value(read_value(pages, key_head, turn), turn);
  }

  UNROLL for (uint own = 0; own < HEADS; ++own) {
    barrier();
    team_sums[THREAD] = sums[own];
    if (quad == 0 && team < TEAMS) team_totals[team] = totals[own];
    barrier();
    for (uint at = THREAD; at < DEPTH; at += THREADS) {
      float sum = 0;
      float total = 0;
      UNROLL_ON_GPU for (uint other = 0; other < TEAMS; ++other) {
        sum += team_sums[other * QUADS + at / 4][at % 4];
        total += team_totals[other];
      }
      const uint row = token * given.heads + first_head + own;
#if HAS_PARTIALS
      const uint part = (row * given.splits.value + split) * (DEPTH + 2);
      Floats(given.partials).at[part + at] = sum;
      if (at == 0) Floats(given.partials).at[part + DEPTH] = earlier_peaks[own];
      if (at == 0) Floats(given.partials).at[part + DEPTH + 1] = total;
#else
      Floats(given.result).at[row * DEPTH + at] = sum / (total + sink_of(first_head + own, earlier_peaks[own]));
#endif
    }
  }
}
