// doppio.SelectPositions. A block takes a token. With KEEPS_KEYS it only stores the token's key, which an
// earlier launch does for all of them.
#include "block.glsl"

#define PAGE 32

// Of the group that ends at this position.
uint64_t key_at(uint last) {
  const uint page = Words(given.block_table).at[Words(given.sequences).at[BLOCK] * given.table_width + last / PAGE];
  return given.cache + uint64_t(page * given.keys_in_page + last % PAGE / given.group_size) * given.depth * 4;
}

float score_of(uint group) {
  const uint64_t key = key_at((group + 1) * given.group_size - 1);
  float total = 0;
  for (uint head = 0; head < given.heads; ++head) {
    const uint query = (BLOCK * given.heads + head) * given.depth;
    float sum = 0;
    for (uint column = 0; column < given.depth; column += 4) {
      sum += dot(load_in_row(given.queries, query, column, given.depth, F32, DEPTH_UNIT),
                 load_in_row(key, 0, column, given.depth, F32, DEPTH_UNIT));
    }
    total += sum > 0 ? sum : 0;
  }
  return total;
}

// The better group has the larger one, and no two are equal.
uint64_t rank_of(Coherent scores, uint group) { return packUint2x32(uvec2(~group, scores.at[group])); }

void main() {
  const uint seen = Ints(given.positions).at[BLOCK] + 1;
  const uint groups = seen / given.group_size;
  if (KEEPS_KEYS != 0) {
    for (uint at = THREAD; seen > 0 && seen % given.group_size == 0 && at < given.depth; at += THREADS)
      Floats(key_at(max(seen, 1) - 1)).at[at] = Floats(given.keys).at[BLOCK * given.depth + at];
    return;
  }

  // The rank of the last group that is kept is found a bit at a time.
  Coherent scores = Coherent(given.scores + uint64_t(BLOCK) * given.most_groups * 4);
  const bool keeps_all = groups <= given.kept_groups;
  uint64_t least = 0;
  if (!keeps_all) {
    for (uint group = THREAD; group < groups; group += THREADS) scores.at[group] = floatBitsToUint(score_of(group));
    share_writes();
    for (int bit = 62; bit >= 0; --bit) {
      const uint64_t trial = least | 1ul << bit;
      uint count = 0;
      for (uint group = THREAD; group < groups; group += THREADS) count += uint(rank_of(scores, group) >= trial);
      count = block_sum(count);
      if (count >= given.kept_groups) least = trial;
      if (count == given.kept_groups) break;
    }
  }

  for (uint page = THREAD; page < given.table_width; page += THREADS) {
    uint word = 0;
    for (uint position = page * PAGE; position < min(page * PAGE + PAGE, seen); ++position) {
      const uint group = position / given.group_size;
      word |= uint(keeps_all || group >= groups || rank_of(scores, group) >= least) << position % PAGE;
    }
    Words(given.result).at[BLOCK * given.table_width + page] = word;
  }
}
