// doppio.Experts. The routing stays on the device, so every launch is sized for the worst case, and a block
// whose group is empty ends at once.
#include "exact_weight.cuh"
#include "expert_results.cuh"
#include "fused_ops.cuh"
#include "indexing.cuh"
#include "overlap.cuh"
#if __CUDA_ARCH__ >= 750
#include "product.cuh"
#endif

namespace doppio::cuda {

constexpr int kRouteWarps = kBlockSize / kWarpSize;

// A warp takes the first of the largest. A NaN counts as the largest, so that it shows in the result.
__device__ inline int take_best(float* ranks, int count) {
  // Integers in the order of the floats.
  const auto key_of = [](float rank) {
    const int bits = __float_as_int(rank);
    return isnan(rank) ? INT32_MAX : bits < 0 ? bits ^ INT32_MAX : bits;
  };
  int best = INT32_MIN;
  int place = INT32_MAX;
  for (int index = threadIdx.x % kWarpSize; index < count; index += kWarpSize) {
    const int key = key_of(ranks[index]);
    if (key > best) place = index;
    best = max(best, key);
  }
#if __CUDA_ARCH__ >= 800
  place = __reduce_min_sync(kWholeWarp, best == __reduce_max_sync(kWholeWarp, best) ? place : INT32_MAX);
#else
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    const int other = __shfl_xor_sync(kWholeWarp, best, distance);
    const int other_place = __shfl_xor_sync(kWholeWarp, place, distance);
    if (other > best || (other == best && other_place < place)) place = other_place;
    best = max(best, other);
  }
#endif
  if (threadIdx.x % kWarpSize == 0) ranks[place] = -INFINITY;
  __syncwarp();
  return place;
}

__device__ inline void drop_worst_groups(const RouteArguments& arguments, float* ranks, float* sums) {
  const int lane = threadIdx.x % kWarpSize;
  const int size = arguments.count / arguments.groups;
  for (int group = lane; group < arguments.groups; group += kWarpSize) {
    float first = -INFINITY;
    float second = -INFINITY;
    for (int index = group * size; index < (group + 1) * size; ++index) {
      second = fmaxf(second, fminf(first, ranks[index]));
      first = fmaxf(first, ranks[index]);
    }
    sums[group] = first + second;
  }
  __syncwarp();
  for (int kept = 0; kept < arguments.used_groups; ++kept) take_best(sums, arguments.groups);
  for (int expert = lane; expert < arguments.count; expert += kWarpSize) {
    if (sums[expert / size] != -INFINITY) ranks[expert] = -INFINITY;
  }
  __syncwarp();
}

// A warp for each token. Lane i keeps its ith choice.
__device__ inline void route(const RouteArguments& arguments) {
  constexpr float kLeastSum = 1e-20f;
  __shared__ float shared[kRouteWarps][kMostExperts + kMostExperts / 2];
  float* ranks = shared[threadIdx.x / kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const int token = thread_number() / kWarpSize;
  admit_next_kernel();
  await_earlier_kernels();
  if (token >= arguments.tokens) return;

  const float* logits = arguments.logits + token * arguments.count;
  float peak = -INFINITY;
  for (int expert = lane; expert < arguments.count; expert += kWarpSize)
    peak = fmaxf(peak, ranks[expert] = logits[expert]);
  peak = max_lanes(peak);
  float total = 0;
  for (int expert = lane; expert < arguments.count; expert += kWarpSize) total += expf(ranks[expert] - peak);
  total = sum_lanes(total);
  const auto score_of = [&](float logit) {
    return arguments.is_sigmoid ? sigmoid(logit) : expf(logit - peak) / total;
  };
  for (int expert = lane; expert < arguments.count; expert += kWarpSize)
    ranks[expert] = score_of(ranks[expert]) + (arguments.bias != nullptr ? arguments.bias[expert] : 0);
  __syncwarp();
  if (arguments.used_groups < arguments.groups) drop_worst_groups(arguments, ranks, ranks + kMostExperts);

  int chosen = 0;
  for (int index = 0; index < arguments.used; ++index) {
    const int best = take_best(ranks, arguments.count);
    if (lane == index) chosen = best;
  }
  const float weight = lane < arguments.used ? score_of(logits[chosen]) : 0;
  const float sum = sum_lanes(weight) + kLeastSum;
  if (lane >= arguments.used) return;
  arguments.experts[token * arguments.used + lane] = chosen;
  arguments.weights[token * arguments.used + lane] =
      weight * (arguments.normalizes ? arguments.scale / sum : arguments.scale);
}

__device__ inline void read_given_choices(const ReadChoicesArguments& arguments) {
  const int choice = thread_number();
  if (choice >= arguments.choices) return;
  const int64_t given = arguments.is_wide ? static_cast<const int64_t*>(arguments.given)[choice]
                                          : static_cast<const int*>(arguments.given)[choice];
  const bool exists = given >= -arguments.count && given < arguments.count;
  if (!exists) complain(arguments.reporter, Complaint::kIndexOutOfRange, given, arguments.count);
  arguments.experts[choice] = !exists ? 0 : given < 0 ? given + arguments.count : given;
}

// One block, with a thread for each expert, makes a counting sort. The order within an expert varies between
// runs, but no row's result depends on its place.
__device__ inline void sort_choices(const SortArguments& arguments) {
  __shared__ int counts[kMostExperts];
  __shared__ int ends[kMostExperts];  // In groups.
  const int expert = threadIdx.x;
  counts[expert] = 0;
  admit_next_kernel();
  await_earlier_kernels();
  __syncthreads();
  for (int choice = threadIdx.x; choice < arguments.choices; choice += kMostExperts)
    arguments.rows[choice] = atomicAdd(&counts[arguments.experts[choice]], 1);
  __syncthreads();

  const int choices = counts[expert];
  const int own = (choices + arguments.group - 1) / arguments.group;
  ends[expert] = own;
  for (int distance = 1; distance < arguments.count; distance *= 2) {
    __syncthreads();
    const int earlier = expert >= distance ? ends[expert - distance] : 0;
    __syncthreads();
    ends[expert] += earlier;
  }
  const int first = ends[expert] - own;
  counts[expert] = first * arguments.group;
  __syncthreads();

  for (int group = first; group < first + own; ++group) {
    arguments.group_experts[group] = expert;
    arguments.group_sizes[group] = min(arguments.group, choices - (group - first) * arguments.group);
  }
  for (int group = ends[arguments.count - 1] + threadIdx.x; group < arguments.group_count;
       group += kMostExperts)
    arguments.group_experts[group] = -1;
  for (int choice = threadIdx.x; choice < arguments.choices; choice += kMostExperts)
    arguments.rows[choice] += counts[arguments.experts[choice]];
}

// A warp for each choice. The rows that pad a group are left as they are, and so are their results.
__device__ inline void round_choices(const RoundChoicesArguments& arguments) {
  const InputRows& input = arguments.input;
  const RoundedRows& rounded = arguments.rounded;
  const int choice = thread_number() / kWarpSize;
  admit_next_kernel();
  await_earlier_kernels();
  if (choice >= input.tokens) return;

  const int row = arguments.rows[choice];
  const int start = (arguments.sharing != 0 ? choice / arguments.sharing : row) * input.depth;
  const int first = threadIdx.x % kWarpSize * kVectorWidth;
  float squares = 0;
  const auto quad_at = [&](int column) {
    Quad quad = load_quad<true>(input.x, Type::kFloat32, start, column, input.depth);
    if (input.norm == nullptr) return quad;
    const Quad weights = load_quad<true>(input.norm, Type::kFloat32, 0, column, input.depth);
#pragma unroll
    for (int lane = 0; lane < kVectorWidth; ++lane) {
      squares += quad.at[lane] * quad.at[lane];
      quad.at[lane] *= weights.at[lane];
    }
    return quad;
  };
  float peak = 0;
#pragma unroll 4
  for (int column = first; column < input.depth; column += kTileDepth) {
    for (const float number : quad_at(column).at) peak = fmaxf(peak, fabsf(number));
  }
  const float norm = norm_factor(input, sum_lanes(squares));
  const float gain = gain_for(max_lanes(peak));

  const int member = row % rounded.group;
  const int chunk_stride = rounded.group * kChunkLength;
  uint16_t* halves =
      rounded.halves + static_cast<int64_t>(row - member) * input.padded_depth + member * kChunkLength;
#pragma unroll 4
  for (int column = first; column < input.padded_depth; column += kTileDepth) {
    Quad quad = quad_at(column);
    transform(quad, [&](float x) { return x * gain; });
    store<__half>(halves, place_of_half(column, chunk_stride), quad);
  }
  if (first == 0) rounded.factors[row] = norm / gain;
}

// In float32, with a warp for each result, where each choice is a group.
__device__ inline void multiply_experts_exactly(const ProductArguments& arguments) {
  const InputRows& input = arguments.input;
  const int64_t warp = (static_cast<int64_t>(blockIdx.x) * kBlockSize + threadIdx.x) / kWarpSize;
  const int choice = warp / arguments.ending.columns;
  const int column = warp % arguments.ending.columns;
  if (choice >= input.tokens) return;

  const float* x = static_cast<const float*>(input.x) + choice / arguments.groups.sharing * input.depth;
  const ExpertGroups& groups = arguments.groups;
  const int expert = groups.experts[choice];
  const int row = expert * groups.expert_rows + column;
  const auto product = [&](const PackedMatrix& matrix) {
    float sum = 0;
    float squares = 0;
    for (int index = threadIdx.x % kWarpSize; index < input.depth; index += kWarpSize) {
      const float weight = exact_weight(matrix, row, index) * matrix.row_factors[row] * matrix.scale;
      sum += x[index] * (input.norm != nullptr ? input.norm[index] : 1) * weight;
      squares += x[index] * x[index];
    }
    return sum_lanes(sum) * norm_factor(input, sum_lanes(squares));
  };
  const float first =
      ExpertColumn(arguments, expert, 0, column).first(groups, product(arguments.stack.matrices[0]));
  const float second =
      arguments.stack.is_gated
          ? ExpertColumn(arguments, expert, 1, column).second(groups, product(arguments.stack.matrices[1]))
          : 1;
  if (threadIdx.x % kWarpSize != 0) return;
  Result<1> result;
  result.prepare(arguments.ending, choice, column);
  result.write(arguments.ending, {first}, {second});
}

__device__ inline void combine(const CombineArguments& arguments) {
  admit_next_kernel();
  await_earlier_kernels();
  uint32_t token = thread_number();
  if (token >= arguments.count) return;
  const int column = peel(token, arguments.width);
  float sum = arguments.residual != nullptr ? arguments.residual[thread_number()] : 0;
#pragma unroll 4
  for (int choice = token * arguments.used; choice < (token + 1) * arguments.used; ++choice) {
    const int row = arguments.rows != nullptr ? arguments.rows[choice] : choice;
    sum += (arguments.weights != nullptr ? arguments.weights[choice] : 1) *
           arguments.results[row * arguments.width.value + column];
  }
  arguments.output[thread_number()] = sum;
}

DOPPIO_KERNEL(route_tokens, RouteArguments, route)
DOPPIO_KERNEL(read_choices, ReadChoicesArguments, read_given_choices)
DOPPIO_BOUNDED_KERNEL(sort_choices_by_expert, SortArguments, kMostExperts, 1, sort_choices)
DOPPIO_KERNEL(round_choices_f16, RoundChoicesArguments, round_choices)
DOPPIO_KERNEL(multiply_experts_f32, ProductArguments, multiply_experts_exactly)
DOPPIO_KERNEL(combine_experts, CombineArguments, combine)

#if __CUDA_ARCH__ >= 750

template <int kTokens>
__device__ inline void multiply_experts(const ProductArguments& arguments) {
  Product<kTokens, true>(arguments).run();
}

DOPPIO_BOUNDED_KERNEL(multiply_experts_1, ProductArguments, kProductThreads, 2, multiply_experts<1>)
DOPPIO_BOUNDED_KERNEL(multiply_experts_8, ProductArguments, kProductThreads, 1, multiply_experts<kFewTokens>)
DOPPIO_BOUNDED_KERNEL(multiply_experts_32, ProductArguments, kProductThreads, 1,
                      multiply_experts<kManyTokens>)

#endif

}  // namespace doppio::cuda
