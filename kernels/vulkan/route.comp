// Chooses a token's experts and their weights, as Routing does. A block takes a token.
#include "block.glsl"
#include "math.glsl"

#define GROUP_SIZE (EXPERTS / GROUPS)

shared float scores[EXPERTS];
shared uint ranks[EXPERTS];  // Ordered, or zero if the expert cannot be chosen.
shared uint group_ranks[GROUPS];

void drop_worst_groups() {
  for (uint group = THREAD; group < GROUPS; group += THREADS) {
    uvec2 best = uvec2(0);
    for (uint expert = group * GROUP_SIZE; expert < (group + 1) * GROUP_SIZE; ++expert)
      best = uvec2(max(best.x, ranks[expert]), max(best.y, min(best.x, ranks[expert])));
    group_ranks[group] = ordered(unordered(best.x) + unordered(best.y));
  }
  barrier();
  for (uint expert = THREAD; expert < EXPERTS; expert += THREADS) {
    const uint own = expert / GROUP_SIZE;
    uint ahead = 0;
    for (uint group = 0; group < GROUPS; ++group)
      ahead += uint(group_ranks[group] > group_ranks[own] || (group_ranks[group] == group_ranks[own] && group < own));
    if (ahead >= USED_GROUPS) ranks[expert] = 0;
  }
}

void main() {
  Floats logits = Floats(given.logits + uint64_t(BLOCK) * EXPERTS * 4);
  uint best = 0;
  for (uint expert = THREAD; expert < EXPERTS; expert += THREADS) best = max(best, ordered(logits.at[expert]));
  const float peak = unordered(block_max(best));
  float total = 0;
  for (uint expert = THREAD; expert < EXPERTS; expert += THREADS)
    total += scores[expert] = IS_SIGMOID != 0 ? sigmoid(logits.at[expert]) : exp(logits.at[expert] - peak);
  total = IS_SIGMOID != 0 ? 1 : block_sum(total);
  for (uint expert = THREAD; expert < EXPERTS; expert += THREADS) {
    scores[expert] /= total;
    ranks[expert] = ordered(scores[expert] + (HAS_BIAS != 0 ? Floats(given.bias).at[expert] : 0));
  }
  barrier();
  if (USED_GROUPS < GROUPS) drop_worst_groups();

  // Each thread looks only at its own experts, and keeps the choice that has its number.
  float sum = 1e-20;
  uint own_choice = 0;
  for (uint choice = 0; choice < USED; ++choice) {
    uvec2 own = uvec2(0, NONE);
    for (uint expert = THREAD; expert < EXPERTS; expert += THREADS) own = ranks[expert] > own.x ? uvec2(ranks[expert], expert) : own;
    const uint chosen = block_min(own.x == block_max(own.x) ? own.y : NONE);
    if (chosen == own.y) ranks[chosen] = 0;
    if (choice == THREAD) own_choice = chosen;
    sum += scores[chosen];
  }
  if (THREAD >= USED) return;
  Words(given.groups).at[BLOCK * USED + THREAD] = own_choice;
  Floats(given.weights).at[BLOCK * USED + THREAD] = scores[own_choice] * given.scale / (NORMALIZES != 0 ? sum : 1);
}
