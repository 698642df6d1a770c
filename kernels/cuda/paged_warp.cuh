// One warp's attention over the cache, on the tensor cores. Keys and values go from the pages straight into
// registers. With row = lane / 4 and column = 2 (lane % 4):
//
//   scores = queries . keys^T      A lane has query `row`, and keys `column` and `column + 1` of each eight.
//   sums^T = values^T . weights^T  That is the layout of a right operand, so the weights stay where they are.
//                                  A lane has depths `row` and `row + 8`, of queries `column` and `column +
//                                  1`.
//
// Eight queries are a side. With one side, as when a token's heads share their keys, no sum is wasted.
//
// Of a head that is deeper than the registers hold, a warp sums one slice, and reads its queries again for
// each step. A latent cache's values are its keys, transposed in the registers.
#pragma once

#include "attention_tiles.cuh"
#include "bit_op.cuh"
#include "cache_pages.cuh"
#include "tensor_cores.cuh"

namespace doppio::cuda {

// Eight numbers of the cache.
template <bool kIsInt8>
struct Fragment {
  std::conditional_t<kIsInt8, uint2, uint4> stored;

  // A byte becomes its value over 128, so that its scale times 128 has the range of a float16 cache.
  __device__ uint32_t pair(int index) const {
    if constexpr (kIsInt8) {
      // Under the exponent of 8, the last bit is worth 1/128, and the bias is worth one.
      constexpr uint32_t kEight = 0x48;
      constexpr uint32_t kNine = 0x4880;
      const uint32_t bits =
          __byte_perm(index < 2 ? stored.x : stored.y, kEight, index % 2 == 0 ? 0x4140 : 0x4342);
      return same_bits<uint32_t>(__hsub2(same_bits<__half2>(bits), same_bits<__half2>(kNine * kBothHalves)));
    } else {
      return index == 0 ? stored.x : index == 1 ? stored.y : index == 2 ? stored.z : stored.w;
    }
  }
};

// Of 8 x 8 numbers, which lie as a matrix instruction has them.
__device__ inline uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

template <int kDepth, bool kIsInt8, bool kIsLatent, int kSides, int kKeys>
struct PagedWarp {
  static constexpr bool kIsSliced = slices_of(kDepth) > 1;
  static constexpr int kSlice = kDepth / slices_of(kDepth);
  static constexpr int kChunks = kDepth / 32;
  static constexpr int kOctets = kKeys / 8;
  static constexpr int kSteps = kKeys / kKeysPerStep;
  static constexpr int kBands = kSlice / 16;
  using Scores = float[kOctets][4];
  static_assert(!kIsSliced || kSteps == 1);

  const PagedArguments& arguments;
  const int slice;
  const int lane = threadIdx.x % kWarpSize;
  uint4 queries[kSides][kIsSliced ? 1 : kChunks] = {};
  const uint4* query_sources[kSides] = {};
  int tokens[kSides] = {};
  int last_seen[kSides] = {};
  unsigned reach[kSides] = {};  // How many positions are seen, counting back from that.
  RunningSoftmax<4> softmax[kSides] = {};
  float sums[kSides][kBands][4] = {};

  // Sets this lane's query of a side.
  __device__ void set_query(int side, const __half* query, int token, int position, int last) {
    tokens[side] = token;
    last_seen[side] = last;
    reach[side] = arguments.window > 0 ? arguments.window + (last - position) : INT32_MAX;
    query_sources[side] = reinterpret_cast<const uint4*>(query) + lane % 4;
#pragma unroll
    for (int chunk = 0; chunk < kChunks && !kIsSliced; ++chunk)
      queries[side][chunk] = query_sources[side][chunk * 4];
  }

  // This lane's share of the first piece of kKeys keys or values.
  __device__ const Fragment<kIsInt8>* pieces(const uint8_t* head, Part part, int first_key) const {
    const int position = part * kPagePositions + first_key % kPagePositions;
    return reinterpret_cast<const Fragment<kIsInt8>*>(head) + position * kDepth / 8 +
           (part == kKey ? place_of_lane(lane) : lane);
  }

  // This lane's share of the kKeys positions from a multiple of that.
  struct Cached {
    Fragment<kIsInt8> keys[kIsSliced ? 1 : kOctets * kChunks];
    Fragment<kIsInt8> values[kSteps * kBands];
    float2 scales[2][kOctets];
  };

  __device__ bool skips(int first_key) const {
    return arguments.selected != nullptr &&
           __all_sync(kWholeWarp, (selected(0, first_key) | selected(kSides - 1, first_key)) == 0);
  }

  __device__ void fetch(Cached& cached, uint8_t* head, int first_key) const {
    auto& [keys, values, scales] = cached;
#pragma unroll
    for (int index = 0; index < kOctets * kChunks && !kIsSliced; ++index) {
      keys[index] = pieces(head, kKey, first_key)[index * kWarpSize];
    }
#pragma unroll
    for (int index = 0; index < kSteps * kBands; ++index) {
      const int piece =
          kIsLatent ? index % 2 * kChunks + (slice * kBands + index) / 2 : slice * kBands + index;
      values[index] = pieces(head, kIsLatent ? kKey : kValue, first_key)[piece * kWarpSize];
    }
    if constexpr (kIsInt8) {
#pragma unroll
      for (int index = 0; index < 2 * kOctets; ++index) {
        const float* first =
            scales_in(head, kDepth, Part(index / kOctets), kIsLatent) + first_key % kPagePositions;
        scales[index / kOctets][index % kOctets] =
            reinterpret_cast<const float2*>(first)[index % kOctets * 4 + lane % 4];
      }
    }
  }

  __device__ void attend(const Cached& cached, const uint8_t* head, int first_key) {
    const auto& scales = cached.scales;
    Scores scores = {};
    score(scores, kIsSliced ? pieces(head, kKey, first_key) : cached.keys);
    for_each(scores, [&](float& score, int, int octet, int odd) {
      score *= arguments.scale;
      if constexpr (kIsInt8) score *= kByteBias * (odd ? scales[kKey][octet].y : scales[kKey][octet].x);
    });
    cap_and_mask(scores, first_key);
    weigh(scores);
    if constexpr (kIsInt8) {
      for_each(scores, [&](float& weight, int, int octet, int odd) {
        weight *= fminf(kByteBias * (odd ? scales[kValue][octet].y : scales[kValue][octet].x), kLargestHalf);
      });
    }
    accumulate(scores, cached.values);
  }

  // Calls visit(column of the slice, sum) for this lane's sums of its even or its odd query.
  template <typename Visit>
  __device__ void for_each_sum(int side, int odd, Visit visit) const {
#pragma unroll
    for (int index = 0; index < 2 * kBands; ++index) {
      const int latent_column = index / 4 * 32 + lane / 8 * 8 + index % 4 * 2 + lane / 4 % 2;
      visit(kIsLatent ? latent_column : index * 8 + lane / 4, sums[side][index / 2][index % 2 * 2 + odd]);
    }
  }

  // What the lanes of the query that this lane sums for have.
  __device__ float from_query(float value, int odd) const {
    return __shfl_sync(kWholeWarp, value, (lane % 4 * 2 + odd) * 4);
  }

 private:
  __device__ uint32_t selected(int side, int first_key) const {
    return selected_in_page(arguments, tokens[side], first_key) >> first_key % kPagePositions &
           (~0U >> (32 - kKeys));
  }

  template <typename Visit>
  __device__ static void for_each(Scores& scores, Visit visit) {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
#pragma unroll
      for (int index = 0; index < 2 * kSides; ++index)
        visit(scores[octet][index], index / 2, octet, index % 2);
    }
  }

  __device__ void score(Scores& scores, const Fragment<kIsInt8>* keys) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const auto query = [&](int side) {
        return kIsSliced ? query_sources[side][chunk * 4] : queries[side][kIsSliced ? 0 : chunk];
      };
      const uint4 top = query(0);
      const uint4 bottom = kSides == 2 ? query(kSides - 1) : uint4{};
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const Fragment<kIsInt8> key = keys[(octet * kChunks + chunk) * (kIsSliced ? kWarpSize : 1)];
        multiply_add<__half>(scores[octet], {top.x, bottom.x, top.y, bottom.y}, key.pair(0), key.pair(1));
        multiply_add<__half>(scores[octet], {top.z, bottom.z, top.w, bottom.w}, key.pair(2), key.pair(3));
      }
    }
  }

  __device__ void cap_and_mask(Scores& scores, int first_key) const {
    if (arguments.soft_cap != 0) {
      for_each(scores, [&](float& score, int, int, int) { score = capped(score, arguments.soft_cap); });
    }
    if (arguments.selected != nullptr) {
      for_each(scores, [&](float& score, int side, int octet, int odd) {
        if ((selected(side, first_key) >> (octet * 8 + lane % 4 * 2 + odd) & 1) == 0) score = -INFINITY;
      });
    }
    // A key after the query has an age that wraps around, and so is outside any window.
    for_each(scores, [&](float& score, int side, int octet, int odd) {
      const unsigned age = last_seen[side] - (first_key + lane % 4 * 2) - (octet * 8 + odd);
      if (age >= reach[side]) score = -INFINITY;
    });
  }

  // Turns scores into weights.
  __device__ void weigh(Scores& scores) {
#pragma unroll
    for (int side = 0; side < kSides; ++side) {
      float peak = -INFINITY;
#pragma unroll
      for (auto& octet : scores) peak = fmaxf(peak, fmaxf(octet[2 * side], octet[2 * side + 1]));
      const float factor = softmax[side].advance(peak);
      // After the first few steps a new peak is rare.
      if (__all_sync(kWholeWarp, factor == 1)) continue;
      const float factors[2] = {from_query(factor, 0), from_query(factor, 1)};
#pragma unroll
      for (int index = 0; index < 4 * kBands; ++index) sums[side][index / 4][index % 4] *= factors[index % 2];
    }
    for_each(scores, [&](float& score, int side, int, int) { score = softmax[side].weigh(score); });
  }

  __device__ void accumulate(const Scores& weights, const Fragment<kIsInt8>* values) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const Fragment<kIsInt8>& value = values[step * kBands + band];
        uint32_t left[4];
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          left[index] = kIsLatent
                            ? transposed(values[band / 2 * 2 + index / 2].pair(band % 2 * 2 + index % 2))
                            : value.pair(index);
        }
#pragma unroll
        for (int side = 0; side < kSides; ++side) {
          const float* low = weights[2 * step] + 2 * side;
          const float* high = weights[2 * step + 1] + 2 * side;
          multiply_add<__half>(sums[side][band], left, pack_pair<__half>(low[0], low[1]),
                               pack_pair<__half>(high[0], high[1]));
        }
      }
    }
  }
};

}  // namespace doppio::cuda
