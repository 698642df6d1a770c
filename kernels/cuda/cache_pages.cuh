// The layout of the cache, and the way into it: norm, rotation and rounding. A page is [key head, part], and
// the parts are 32 keys, 32 values and, for int8, the keys' and the values' scales. A latent cache has
// no values.
//
// For the tensor cores, keys and values are in the order that a warp's registers want them, in pieces of 256
// numbers, of which each lane has eight. Otherwise they are [position, depth].
#pragma once

#include <cfloat>

#include "activation.cuh"
#include "language_arguments.h"

namespace doppio::cuda {

constexpr int kPiece = 256;
constexpr float kLargestHalf = 65504;
constexpr float kLargestByte = 127;

enum Part : int { kKey, kValue };

// Where a piece of 8 rows by 32 numbers has the eight of lane 4 row + column / 8. They are swizzled, so that
// warpgroups can read a copy in shared memory as it is.
__device__ inline int place_of_lane(int lane) { return lane ^ lane / 8; }

// A piece is 8 positions by 32 columns.
__device__ inline int key_index(int depth, int position, int column) {
  return (position / 8 * (depth / 32) + column / 32) * kPiece +
         place_of_lane(position % 8 * 4 + column % 32 / 8) * 8 + column % 8;
}

// A piece is 16 columns by 16 positions, as a matrix instruction's left operand.
__device__ inline int value_index(int depth, int position, int column) {
  const int lane = column % 8 * 4 + position % 8 / 2;
  return (position / 16 * (depth / 16) + column / 16) * kPiece + lane * 8 + position / 8 % 2 * 4 +
         column / 8 % 2 * 2 + position % 2;
}

__device__ inline int tokens_of(const PagedArguments& arguments, int sequence) {
  return arguments.starts[sequence + 1] - arguments.starts[sequence];
}

__device__ inline int page_of(const PagedArguments& arguments, int sequence, int position) {
  return arguments.block_table[sequence * arguments.table_width + position / kPagePositions];
}

__device__ inline uint8_t* head_in(const PagedArguments& arguments, int page, int kv_head) {
  return arguments.cache + (static_cast<int64_t>(page) * arguments.kv_heads + kv_head) * arguments.head_bytes;
}

__device__ inline float* scales_in(uint8_t* head, int depth, Part part, bool is_latent) {
  if (is_latent) return reinterpret_cast<float*>(head + kPagePositions * depth);
  return reinterpret_cast<float*>(head + 2 * kPagePositions * depth) + part * kPagePositions;
}

__device__ inline bool only_reads(const PagedArguments& arguments) {
  return arguments.vectors == arguments.heads;
}

// The first position that a query at `position` sees.
__device__ inline int window_start(const PagedArguments& arguments, int position) {
  return arguments.window > 0 ? max(0, position + 1 - arguments.window) : 0;
}

// A bit for each of the page's positions that the token may see.
__device__ inline uint32_t selected_in_page(const PagedArguments& arguments, int token, int position) {
  return arguments.selected[token * arguments.table_width + position / kPagePositions];
}

// What a head's sink adds to the sum of its weights, which are measured from `base`.
__device__ inline float sink_weight(const PagedArguments& arguments, int head, float base) {
  return arguments.sinks != nullptr ? expf(arguments.sinks[head] - base) : 0;
}

__device__ inline float capped(float score, float cap) { return cap * tanhf(score / cap); }

// One of a token's queries, keys and values, which a warp normalises, rotates and stores.
class HeadVector {
 public:
  // `index` counts the queries, then the keys, then the values.
  __device__ HeadVector(const PagedArguments& arguments, int token, int index)
      : arguments_(arguments),
        is_query_(index < arguments.heads),
        part_(index < arguments.heads + arguments.kv_heads ? kKey : kValue),
        pairs_(part_ == kKey ? arguments.pairs : 0),
        angles_(token * arguments.pairs),
        x_(arguments.projections + (token * arguments.vectors + index) * arguments.depth),
        norm_(is_query_       ? arguments.query_norm
              : part_ == kKey ? arguments.key_norm
                              : arguments.value_norm) {}

  // A query goes to `query`. A key or a value goes to `position` in `head`.
  __device__ void store(void* query, uint8_t* head, int position) const {
    if (arguments_.uses_tensor_cores && arguments_.pairs % kVectorWidth == 0)
      return store_by<kVectorWidth>(query, head, position);
    store_by<1>(query, head, position);
  }

  // For the tensor cores, if each lane holds four columns of the vector and the pairs are a multiple of that.
  struct Terms {
    Quad weights = {1, 1, 1, 1};
    Quad cosines = {1, 1, 1, 1};
    Quad sines = {};
  };

  __device__ const float* source() const { return x_; }

  __device__ Terms terms() const {
    const int column = threadIdx.x % kWarpSize * kVectorWidth;
    Terms terms;
    if (norm_ != nullptr && column < arguments_.depth)
      terms.weights = load<float, kVectorWidth>(norm_, column);
    if (column >= 2 * pairs_) return terms;
    // Interleaved pairs use only two of these.
    const int pair = arguments_.is_interleaved ? column / 8 * kVectorWidth
                     : column < pairs_         ? column
                                               : column - pairs_;
    terms.cosines = load<float, kVectorWidth>(arguments_.cosines, angles_ + pair);
    terms.sines = load<float, kVectorWidth>(arguments_.sines, angles_ + pair);
    return terms;
  }

  // Lanes past the vector's end have zeros.
  __device__ void store_held(Quad values, const Terms& terms, void* query, uint8_t* head,
                             int position) const {
    const int lane = threadIdx.x % kWarpSize;
    float squares = 0;
#pragma unroll
    for (int index = 0; index < kVectorWidth; ++index) {
      squares += values.at[index] * values.at[index];
      values.at[index] *= terms.weights.at[index];
    }
    const bool is_second = lane * kVectorWidth >= pairs_;
    Quad result = values;
#pragma unroll
    for (int index = 0; index < kVectorWidth; ++index) {
      const auto angle = [&](const Quad& all) {
        return !arguments_.is_interleaved ? all.at[index]
               : lane % 2 == 0            ? all.at[index / 2]
                                          : all.at[2 + index / 2];
      };
      const float across =
          __shfl_sync(kWholeWarp, values.at[index], lane + (is_second ? -pairs_ : pairs_) / kVectorWidth);
      const float other = arguments_.is_interleaved
                              ? (index % 2 != 0 ? values.at[index ^ 1] : -values.at[index ^ 1])
                          : is_second ? across
                                      : -across;
      if (lane * kVectorWidth < 2 * pairs_)
        result.at[index] = values.at[index] * angle(terms.cosines) + other * angle(terms.sines);
    }
    put<kVectorWidth>(query, head, position, norm_ != nullptr ? factor_of(squares) : 1,
                      [&](int) { return result; });
  }

 private:
  // A lane takes kWidth neighbouring columns at a time.
  template <int kWidth>
  __device__ void store_by(void* query, uint8_t* head, int position) const {
    put<kWidth>(query, head, position, norm_factor<kWidth>(),
                [&](int column) { return turned<kWidth>(column); });
  }

  template <int kWidth, typename ValuesAt>
  __device__ void put(void* query, uint8_t* head, int position, float factor, ValuesAt values_at) const {
    using Values = Vector<float, kWidth>;
    const int depth = arguments_.depth;
    const bool is_fast = kWidth > 1 || arguments_.uses_tensor_cores;
    const Type type = !is_query_ ? arguments_.cache_type : is_fast ? Type::kFloat16 : Type::kFloat32;
    float scale = 0;
    if (type == Type::kInt8) {
      for_each<kWidth>([&](int column) {
        for (const float x : values_at(column).at) scale = fmaxf(scale, fabsf(x * factor) / kLargestByte);
      });
      scale = fminf(max_lanes(scale), FLT_MAX);
      if (threadIdx.x % kWarpSize == 0) scales_in(head, depth, part_, arguments_.is_latent)[position] = scale;
    }

    void* target = is_query_ ? query : head;
    for_each<kWidth>([&](int column) {
      int index = position * depth + column;
      if (is_fast)
        index = part_ == kKey ? key_index(depth, position, column) : value_index(depth, position, column);
      index = is_query_ ? column : index + part_ * kPagePositions * depth;
      const auto put_as = [&](auto empty, auto convert) {
        using T = decltype(empty);
        const Values values = values_at(column);
        Vector<T, kWidth> stored;
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) stored.at[lane] = convert(values.at[lane] * factor);
        T* first = static_cast<T*>(target) + index;
        if (part_ == kKey) {
          *reinterpret_cast<Vector<T, kWidth>*>(first) = stored;
          return;
        }
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) first[value_index(depth, 0, lane)] = stored.at[lane];
      };
      if (type == Type::kFloat16) {
        // A NaN in the cache would outlive its sequence: it is multiplied by the zero weights of a later one.
        put_as(__half(),
               [&](float x) { return !is_query_ && isnan(x) ? 0 : clip(x, -kLargestHalf, kLargestHalf); });
      } else if (type == Type::kInt8) {
        put_as(uint8_t(), [&](float x) { return (scale > 0 ? __float2int_rn(x / scale) : 0) + kByteBias; });
      } else if constexpr (kWidth == 1) {
        put_as(float(), [](float x) { return x; });
      }
    });
  }

  template <int kWidth, typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int column = threadIdx.x % kWarpSize * kWidth; column < arguments_.depth;
         column += kWarpSize * kWidth)
      visit(column);
  }

  template <int kWidth>
  __device__ float norm_factor() const {
    if (norm_ == nullptr) return 1;
    float squares = 0;
    for_each<kWidth>([&](int column) {
      for (const float x : load<float, kWidth>(x_, column).at) squares += x * x;
    });
    return factor_of(squares);
  }

  __device__ float factor_of(float lane_squares) const {
    return 1 / sqrtf(sum_lanes(lane_squares) / arguments_.depth + arguments_.epsilon);
  }

  template <int kWidth>
  __device__ Vector<float, kWidth> weighted(int column) const {
    auto values = load<float, kWidth>(x_, column);
    if (norm_ == nullptr) return values;
    const auto weights = load<float, kWidth>(norm_, column);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) values.at[lane] *= weights.at[lane];
    return values;
  }

  // Without the norm's factor, which commutes with the rotation.
  template <int kWidth>
  __device__ Vector<float, kWidth> turned(int column) const {
    auto values = weighted<kWidth>(column);
    if (column >= 2 * pairs_) return values;
    if constexpr (kWidth > 1) {
      if (arguments_.is_interleaved) {
        const auto cosines = load<float, kWidth / 2>(arguments_.cosines, angles_ + column / 2);
        const auto sines = load<float, kWidth / 2>(arguments_.sines, angles_ + column / 2);
        const auto own = values;
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane)
          values.at[lane] = own.at[lane] * cosines.at[lane / 2] +
                            own.at[lane ^ 1] * (lane % 2 != 0 ? sines.at[lane / 2] : -sines.at[lane / 2]);
        return values;
      }
    }
    const bool is_second = arguments_.is_interleaved ? column % 2 != 0 : column >= pairs_;
    const int distance = arguments_.is_interleaved ? 1 : pairs_;
    const int partner = is_second ? column - distance : column + distance;
    const int pair = angles_ + (arguments_.is_interleaved ? column / 2 : min(column, partner));
    const auto cosines = load<float, kWidth>(arguments_.cosines, pair);
    const auto sines = load<float, kWidth>(arguments_.sines, pair);
    const auto others = weighted<kWidth>(partner);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane)
      values.at[lane] = values.at[lane] * cosines.at[lane] +
                        others.at[lane] * (is_second ? sines.at[lane] : -sines.at[lane]);
    return values;
  }

  const PagedArguments& arguments_;
  const bool is_query_;
  const Part part_;  // A query is treated as a key.
  const int pairs_;
  const int angles_;
  const float* const x_;
  const float* const norm_;
};

}  // namespace doppio::cuda
