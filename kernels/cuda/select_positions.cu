// doppio.SelectPositions. A block scores a token's groups, and finds the last one that is kept by bisection:
// scores are not negative, so a score's bits over the complement of its group's number rank as the operator
// says.
#include "indexing.cuh"
#include "language_arguments.h"
#include "numbers.cuh"

namespace doppio::cuda {

__device__ inline float* group_key(const SelectArguments& arguments, int token, int group) {
  const int last = (group + 1) * arguments.group_size - 1;
  const int64_t page =
      arguments.block_table[arguments.sequences[token] * arguments.pages + last / kPagePositions];
  return arguments.cache +
         (page * arguments.keys_in_page + last % kPagePositions / arguments.group_size) * arguments.depth;
}

__device__ inline void write_keys(const SelectArguments& arguments) {
  const int token = thread_number() / arguments.depth;
  if (token >= arguments.tokens) return;
  const int position = arguments.positions[token];
  if (position < 0 || (position + 1) % arguments.group_size != 0) return;
  group_key(arguments, token, position / arguments.group_size)[thread_number() % arguments.depth] =
      arguments.keys[thread_number()];
}

// A warp for each group.
__device__ inline void score_groups(const SelectArguments& arguments, int token, int groups, float* scores) {
  const int lane = threadIdx.x % kWarpSize;
  for (int group = threadIdx.x / kWarpSize; group < groups; group += blockDim.x / kWarpSize) {
    const float* key = group_key(arguments, token, group);
    float total = 0;
#pragma unroll 4
    for (int head = 0; head < arguments.heads; ++head) {
      const float* query = arguments.queries + (token * arguments.heads + head) * arguments.depth;
      float sum = 0;
      for (int index = lane; index < arguments.depth; index += kWarpSize) sum += query[index] * key[index];
      total += fmaxf(sum_lanes(sum), 0);
    }
    if (lane == 0) scores[group] = total;
  }
}

__device__ inline uint64_t rank_of(const float* scores, int group) {
  return static_cast<uint64_t>(__float_as_uint(scores[group])) << 32 | ~static_cast<uint32_t>(group);
}

// A rank that just the kept groups reach.
__device__ inline uint64_t least_kept_rank(const float* scores, int groups, int kept) {
  uint64_t least = 0;
  for (int bit = 62; bit >= 0; --bit) {
    const uint64_t trial = least | uint64_t{1} << bit;
    float own = 0;
    for (int group = threadIdx.x; group < groups; group += blockDim.x) own += rank_of(scores, group) >= trial;
    const float count = across_block<false>(own);
    if (count >= kept) least = trial;
    if (count == kept) break;
  }
  return least;
}

__device__ inline void select_for_tokens(const SelectArguments& arguments) {
  float* scores = arguments.scores + blockIdx.x * arguments.most_groups;
  for (int token = blockIdx.x; token < arguments.tokens; token += gridDim.x) {
    const int seen = arguments.positions[token] + 1;
    const int groups = seen / arguments.group_size;
    const bool chooses = groups > arguments.kept_groups;
    __syncthreads();
    if (chooses) score_groups(arguments, token, groups, scores);
    __syncthreads();
    const uint64_t least = chooses ? least_kept_rank(scores, groups, arguments.kept_groups) : 0;
    for (int position = threadIdx.x; position < arguments.pages * kPagePositions; position += blockDim.x) {
      const int group = position / arguments.group_size;
      const uint32_t word = __ballot_sync(
          kWholeWarp, position < seen && (!chooses || group >= groups || rank_of(scores, group) >= least));
      if (position % kPagePositions == 0)
        arguments.output[token * arguments.pages + position / kPagePositions] = word;
    }
  }
}

DOPPIO_KERNEL(write_group_keys, SelectArguments, write_keys)
DOPPIO_BOUNDED_KERNEL(select_positions, SelectArguments, kSelectThreads, 1, select_for_tokens)

}  // namespace doppio::cuda
