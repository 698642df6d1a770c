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

// A piece is 8 positions by 32 columns.
__device__ inline int key_index(int depth, int position, int column) {
  return (position / 8 * (depth / 32) + column / 32) * kPiece + position % 8 * 32 + column % 32;
}

// A piece is 16 columns by 16 positions, as a matrix instruction's left operand.
__device__ inline int value_index(int depth, int position, int column) {
  const int lane = column % 8 * 4 + position % 8 / 2;
  return (position / 16 * (depth / 16) + column / 16) * kPiece + lane * 8 + position / 8 % 2 * 4 +
         column / 8 % 2 * 2 + position % 2;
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
    const int depth = arguments_.depth;
    const bool is_fast = arguments_.uses_tensor_cores;
    const Type type = !is_query_ ? arguments_.cache_type : is_fast ? Type::kFloat16 : Type::kFloat32;
    const float factor = norm_factor();
    float scale = 0;
    if (type == Type::kInt8) {
      for_each([&](int, float x) { scale = fmaxf(scale, fabsf(x * factor) / kLargestByte); });
      scale = fminf(max_lanes(scale), FLT_MAX);
      if (threadIdx.x % kWarpSize == 0) scales_in(head, depth, part_, arguments_.is_latent)[position] = scale;
    }

    void* target = is_query_ ? query : head;
    for_each([&](int column, float x) {
      int index = position * depth + column;
      if (is_fast)
        index = part_ == kKey ? key_index(depth, position, column) : value_index(depth, position, column);
      index = is_query_ ? column : index + part_ * kPagePositions * depth;
      x *= factor;
      if (type == Type::kFloat32) {
        static_cast<float*>(target)[index] = x;
      } else if (type == Type::kFloat16) {
        // A NaN in the cache would outlive its sequence: it is multiplied by the zero weights of a later one.
        static_cast<__half*>(target)[index] =
            !is_query_ && isnan(x) ? 0 : clip(x, -kLargestHalf, kLargestHalf);
      } else {
        static_cast<uint8_t*>(target)[index] = (scale > 0 ? __float2int_rn(x / scale) : 0) + kByteBias;
      }
    });
  }

 private:
  __device__ float norm_factor() const {
    if (norm_ == nullptr) return 1;
    float squares = 0;
#pragma unroll 4
    for (int column = threadIdx.x % kWarpSize; column < arguments_.depth; column += kWarpSize) {
      squares += x_[column] * x_[column];
    }
    return 1 / sqrtf(sum_lanes(squares) / arguments_.depth + arguments_.epsilon);
  }

  // Without the norm's factor, which commutes with the rotation.
  __device__ float turned(int column) const {
    const bool turns = column < 2 * pairs_;
    const bool is_second = arguments_.is_interleaved ? column % 2 != 0 : column >= pairs_;
    const int distance = !turns ? 0 : arguments_.is_interleaved ? 1 : pairs_;
    const int partner = is_second ? column - distance : column + distance;
    const int pair = angles_ + (arguments_.is_interleaved ? column / 2 : min(column, partner));
    const float cosine = turns ? arguments_.cosines[pair] : 1;
    const float sine = turns ? arguments_.sines[pair] : 0;
    const float own = x_[column] * (norm_ != nullptr ? norm_[column] : 1);
    const float other = x_[partner] * (norm_ != nullptr ? norm_[partner] : 1);
    return turns ? own * cosine + other * (is_second ? sine : -sine) : own;
  }

  // The loads of a batch come before any of its stores, so they overlap.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    constexpr int kBatch = 4;
    const int depth = arguments_.depth;
#pragma unroll 1
    for (int first = threadIdx.x % kWarpSize; first < depth; first += kBatch * kWarpSize) {
      float values[kBatch];
#pragma unroll
      for (int index = 0; index < kBatch; ++index)
        values[index] = turned(min(first + index * kWarpSize, depth - 1));
#pragma unroll
      for (int index = 0; index < kBatch; ++index) {
        if (first + index * kWarpSize < depth) visit(first + index * kWarpSize, values[index]);
      }
    }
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
