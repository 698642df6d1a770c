// doppio.Sample, with a block for each row. Nothing is sorted. Top-k and top-p each come down to a lowest
// logit, which is searched for among the few candidates that a cheap bound leaves.
#include <cfloat>

#include "language_arguments.h"
#include "numbers.cuh"

namespace doppio::cuda {

using Mass = unsigned long long;

constexpr uint32_t kSign = 0x80000000;

// Integers in the order of the floats that they stand for. Adding zero makes the two zeros one.
__device__ inline uint32_t rank_of(float logit) {
  const uint32_t bits = __float_as_uint(__fadd_rn(logit, 0));
  return bits >= kSign ? ~bits : bits | kSign;
}

__device__ inline float logit_of(uint32_t rank) {
  return __uint_as_float(rank >= kSign ? rank & ~kSign : ~rank);
}

// The highest rank for which `is_enough` holds. It holds for all lower ones.
template <typename Predicate>
__device__ inline uint32_t highest_rank(Predicate is_enough) {
  uint32_t rank = 0;
#pragma unroll 1
  for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
    if (is_enough(rank | bit)) rank |= bit;
  }
  return rank;
}

__device__ inline Mass add_lanes(Mass value) {
#pragma unroll
  for (int step = kWarpSize / 2; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

// Of this lane's value and those before it.
__device__ inline Mass sum_through_lane(Mass value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const Mass earlier = __shfl_up_sync(kWholeWarp, value, step);
    if (threadIdx.x % kWarpSize >= step) value += earlier;
  }
  return value;
}

// Gives lane w of every warp the sum of warp w's values.
__device__ inline Mass gather_warps(Mass value) {
  __shared__ Mass sums[kWarpSize];
  value = add_lanes(value);
  __syncthreads();
  if (threadIdx.x % kWarpSize == 0) sums[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return sums[threadIdx.x % kWarpSize];
}

class Sampler {
 public:
  __device__ explicit Sampler(const SampleArguments& arguments)
      : settings_(arguments.settings[blockIdx.x]),
        size_(arguments.vocabulary),
        logits_(arguments.logits + blockIdx.x * size_),
        edited_(arguments.scratch + int64_t{2} * blockIdx.x * size_),
        candidates_(edited_ + size_) {
    const bool has_penalties =
        settings_.repeat_penalty != 1 || settings_.presence_penalty != 0 || settings_.frequency_penalty != 0;
    if (!has_penalties && arguments.words == 0 && arguments.bias_count == 0) return;
    copy_allowed(arguments);
    add_biases(arguments);
    if (has_penalties) penalize(arguments.history + blockIdx.x * arguments.remembered, arguments.remembered);
    logits_ = edited_;
  }

  __device__ int choose() {
    float own_best = -INFINITY;
    int own_token = 0;
    bool has_nan = false;
    for_each(logits_, threadIdx.x, size_, kSampleThreads, [&](int token, float logit) {
      has_nan |= isnan(logit);
      own_token = logit > own_best ? token : own_token;
      own_best = fmaxf(own_best, logit);
    });
    best_ = across_block<true>(own_best);
    if (__syncthreads_or(has_nan) || isinf(best_)) return -1;
    // A token's number is exact as a float.
    if (!(settings_.temperature > 0)) return -across_block<true>(own_best == best_ ? -own_token : -size_);
    return draw(lowest_kept(own_best));
  }

 private:
  // Visits values[first], values[first + stride] and so on, with several loads in flight.
  template <typename Visit>
  __device__ static void for_each(const float* values, int first, int end, int stride, Visit visit) {
    constexpr int kBatch = 16;
    for (; first + (kBatch - 1) * stride < end; first += kBatch * stride) {
      float batch[kBatch];
#pragma unroll
      for (int index = 0; index < kBatch; ++index) batch[index] = values[first + index * stride];
#pragma unroll
      for (int index = 0; index < kBatch; ++index) visit(first + index * stride, batch[index]);
    }
    if (first >= end) return;
    float rest[kBatch];
#pragma unroll
    for (int index = 0; index < kBatch; ++index)
      rest[index] = first + index * stride < end ? values[first + index * stride] : 0;
#pragma unroll
    for (int index = 0; index < kBatch; ++index) {
      if (first + index * stride >= end) break;
      visit(first + index * stride, rest[index]);
    }
  }

  __device__ void copy_allowed(const SampleArguments& arguments) {
    const unsigned* allowed = arguments.allowed + blockIdx.x * arguments.words;
    for_each(logits_, threadIdx.x, size_, kSampleThreads, [&](int token, float logit) {
      const bool is_allowed = arguments.words == 0 || (__ldg(allowed + token / 32) >> token % 32 & 1) != 0;
      edited_[token] = is_allowed ? logit : logit - INFINITY;
    });
    __syncthreads();
  }

  __device__ void add_biases(const SampleArguments& arguments) {
    const int64_t first = int64_t{blockIdx.x} * arguments.bias_count;
    for (int index = threadIdx.x; index < arguments.bias_count; index += kSampleThreads) {
      const int token = arguments.biased[first + index];
      if (token >= 0 && token < size_) edited_[token] += arguments.biases[first + index];
    }
    __syncthreads();
  }

  __device__ void penalize(const int* history, int remembered) {
    auto* counts = reinterpret_cast<int*>(candidates_);
    const auto for_each_seen = [&](auto visit) {
      for (int index = threadIdx.x; index < remembered; index += kSampleThreads) {
        if (history[index] >= 0 && history[index] < size_) visit(history[index]);
      }
      __syncthreads();
    };
    for_each_seen([&](int token) { counts[token] = 0; });
    for_each_seen([&](int token) { atomicAdd(counts + token, 1); });
    // Of a token's occurrences, only the first to come finds its count.
    for_each_seen([&](int token) {
      const int count = atomicExch(counts + token, 0);
      if (count == 0) return;
      const float logit = edited_[token];
      edited_[token] = (logit < 0 ? logit * settings_.repeat_penalty : logit / settings_.repeat_penalty) -
                       (settings_.presence_penalty + count * settings_.frequency_penalty);
    });
  }

  // Relative to the largest.
  __device__ float probability(float logit) const {
    return __expf((logit - best_) * fminf(1 / settings_.temperature, FLT_MAX));
  }

  __device__ Mass mass(float logit) const {
    return __float2ull_rn(probability(logit) * (Mass{1} << kMassBits));
  }

  // A thread's candidates are every so-manieth of the list, up to its own end. So it needs no atomics.
  template <typename Visit>
  __device__ void keep_from(const float* logits, int end, Visit is_kept) {
    candidates_end_ = threadIdx.x;
    for_each(logits, threadIdx.x, end, kSampleThreads, [&](int, float logit) {
      if (!is_kept(logit)) return;
      candidates_[candidates_end_] = logit;
      candidates_end_ += kSampleThreads;
    });
  }

  // Of the candidates of this rank or above: their mass, or their number.
  __device__ Mass measure(uint32_t lowest, bool counts) const {
    Mass sum = 0;
#pragma unroll 4
    for (int index = threadIdx.x; index < candidates_end_; index += kSampleThreads) {
      const float logit = candidates_[index];
      if (rank_of(logit) >= lowest) sum += counts ? 1 : mass(logit);
    }
    return add_lanes(gather_warps(sum));
  }

  // The rank below which top-k and top-p keep nothing.
  __device__ uint32_t lowest_kept(float own_best) {
    const bool has_top_k = settings_.top_k >= 1 && settings_.top_k < size_;
    const bool has_top_p = settings_.top_p < 1;
    if (!has_top_k && !has_top_p) return 0;

    // The kth largest logit is no less than the kth largest of the threads' own.
    const int top_k = has_top_k ? static_cast<int>(settings_.top_k) : size_;
    uint32_t lowest = 0;
    if (has_top_k && top_k <= kSampleThreads) {
      lowest = highest_rank(
          [&](uint32_t rank) { return __syncthreads_count(rank_of(own_best) >= rank) >= top_k; });
    }
    // Tokens that are each under (1 - top_p) / size cannot together reach into top_p.
    const float least_probability = has_top_k ? 0 : fminf(1, (1 - settings_.top_p) / (2 * size_));
    Mass own_mass = 0;
    float own_least = best_;
    keep_from(logits_, size_, [&](float logit) {
      if (!has_top_k) own_mass += mass(logit);
      const bool is_kept =
          logit > -INFINITY && rank_of(logit) >= lowest && probability(logit) >= least_probability;
      if (is_kept) own_least = fminf(own_least, logit);
      return is_kept;
    });
    if (has_top_k) lowest = highest_rank([&](uint32_t rank) { return measure(rank, true) >= top_k; });
    if (!has_top_p) return lowest;

    const Mass total = has_top_k ? measure(lowest, false) : add_lanes(gather_warps(own_mass));
    const Mass enough = max(Mass{1}, __double2ull_ru(double{settings_.top_p} * total));
    return narrow_down(max(lowest, rank_of(-across_block<true>(-own_least))), enough);
  }

  // The highest rank from `low` on at which the candidates have so much mass. Each round deals them out to a
  // bucket for each thread, from the highest down, and keeps the bucket in which that mass is reached. The
  // first divides the logits' range, which spreads them better than their ranks' does.
  __device__ uint32_t narrow_down(uint32_t low, Mass enough) {
    uint32_t high = rank_of(best_);
    const float scale = kSampleThreads / (best_ - logit_of(low));
#pragma unroll 1
    for (bool by_value = scale > 0 && scale < INFINITY; low < high; by_value = false) {
      const int shift = max(__clz(kSampleThreads - 1) - __clz(high - low), 0);
      const auto bucket_of = [&](float logit) -> int {
        if (rank_of(logit) < low) return kSampleThreads;
        return by_value ? min(__float2int_rz((best_ - logit) * scale), kSampleThreads - 1)
                        : (high - rank_of(logit)) >> shift;
      };
      const Mass own = weigh_buckets(bucket_of);
      const Mass warps = gather_warps(own);
      const Mass earlier = __shfl_sync(kWholeWarp, sum_through_lane(warps) - warps, threadIdx.x / kWarpSize);
      const int chosen = __syncthreads_count(earlier + sum_through_lane(own) < enough);
      if (chosen == kSampleThreads) break;
      enough -= add_lanes(gather_warps(threadIdx.x < chosen ? own : 0));

      float least = INFINITY;
      float most = -INFINITY;
      keep_from(candidates_, candidates_end_, [&](float logit) {
        if (bucket_of(logit) != chosen) return false;
        least = fminf(least, logit);
        most = fmaxf(most, logit);
        return true;
      });
      low = rank_of(-across_block<true>(-least));
      high = rank_of(across_block<true>(most));
    }
    return low;
  }

  // The mass of the candidates in this thread's bucket. Shared memory adds only 32 bits at a time.
  template <typename BucketOf>
  __device__ Mass weigh_buckets(BucketOf bucket_of) const {
    __shared__ uint32_t lower[kSampleThreads];
    __shared__ uint32_t upper[kSampleThreads];
    lower[threadIdx.x] = upper[threadIdx.x] = 0;
    __syncthreads();
    for_each(candidates_, threadIdx.x, candidates_end_, kSampleThreads, [&](int, float logit) {
      const int bucket = bucket_of(logit);
      if (bucket == kSampleThreads) return;
      const Mass own = mass(logit);
      const Mass sum = own + atomicAdd(lower + bucket, static_cast<uint32_t>(own));
      if (sum >> 32 != 0) atomicAdd(upper + bucket, static_cast<uint32_t>(sum >> 32));
    });
    __syncthreads();
    return Mass{upper[threadIdx.x]} << 32 | lower[threadIdx.x];
  }

  // Each warp weighs a stretch of tokens; the search goes on in the stretch that the draw falls in.
  __device__ int draw(uint32_t lowest) const {
    const int lane = threadIdx.x % kWarpSize;
    const float least = fminf(settings_.min_p, 1);
    int first = 0;
    Mass target = 0;
    for (int count = size_; count > 1;) {
      const int stretch = (count + kWarpSize - 1) / kWarpSize;
      const int begin = first + threadIdx.x / kWarpSize * stretch;
      Mass own = 0;
      for_each(logits_, begin + lane, min(begin + stretch, first + count), kWarpSize, [&](int, float logit) {
        if (rank_of(logit) >= lowest && probability(logit) >= least) own += mass(logit);
      });

      own = gather_warps(own);
      const Mass through = sum_through_lane(own);
      const Mass total = __shfl_sync(kWholeWarp, through, kWarpSize - 1);
      if (count == size_) target = min(total - 1, __double2ull_rz(double{settings_.draw} * total));
      const int chosen = __popc(__ballot_sync(kWholeWarp, through <= target));
      target -= __shfl_sync(kWholeWarp, through - own, chosen);
      first += chosen * stretch;
      count = min(stretch, count - chosen * stretch);
    }
    return first;
  }

  const SampleSettings settings_;
  const int size_;
  const float* logits_;
  float* const edited_;
  float* const candidates_;
  int candidates_end_ = 0;
  float best_ = 0;
};

__device__ inline void sample_row(const SampleArguments& arguments) {
  const int token = Sampler(arguments).choose();
  if (threadIdx.x == 0) arguments.output[blockIdx.x] = token;
}

DOPPIO_BOUNDED_KERNEL(sample, SampleArguments, kSampleThreads, 1, sample_row)

}  // namespace doppio::cuda
