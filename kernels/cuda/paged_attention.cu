// doppio.PagedAttention. Which kernel a sequence needs is data, so each kernel leaves the others' alone:
//
//   one token     decode: a block takes the heads that share a key head, over a stretch of the context. It
//                 rotates them and writes the cache itself, so a step of one token is one launch.
//   more tokens   write, then prefill: a warp takes 16 of the (token, head) pairs that share a key head.
//
// Without tensor cores, or for another depth, all tokens go through write and then plain.
#include "attention_tiles.cuh"
#include "cache_pages.cuh"
#include "overlap.cuh"
#if __CUDA_ARCH__ >= 750
#include "paged_warp.cuh"
#endif

namespace doppio::cuda {

constexpr int kWarpsPerBlock = kBlockSize / kWarpSize;

__device__ inline int warp_number() { return blockIdx.x * kWarpsPerBlock + threadIdx.x / kWarpSize; }

__device__ inline int tokens_of(const PagedArguments& arguments, int sequence) {
  return arguments.starts[sequence + 1] - arguments.starts[sequence];
}

__device__ inline void clear(float* first, int count, int thread, int threads) {
  for (int index = thread; index < count; index += threads) first[index] = 0;
}

// `index` counts the token's queries, then its keys, then its values.
__device__ inline void write_vector(const PagedArguments& arguments, int token, int index) {
  const int position = arguments.positions[token];
  const int query = (token * arguments.heads + min(index, arguments.heads)) * arguments.depth;
  if (position < 0) {
    if (index < arguments.heads)
      clear(arguments.output + query, arguments.depth, threadIdx.x % kWarpSize, kWarpSize);
    return;
  }
  const int sequence = arguments.sequences[token];
  // A draft comes as sequences of one token each that share their pages, so the next may read this one's key.
  const bool is_followed = index >= arguments.heads && token + 1 < arguments.tokens &&
                           arguments.positions[token + 1] == position + 1;
  if (arguments.uses_tensor_cores && arguments.heads > 0 && tokens_of(arguments, sequence) == 1 &&
      !is_followed)
    return;

  const int kv_head = max(0, index - arguments.heads) % arguments.kv_heads;
  const int64_t query_bytes = query * (arguments.uses_tensor_cores ? sizeof(__half) : sizeof(float));
  HeadVector(arguments, token, index)
      .store(static_cast<uint8_t*>(arguments.queries) + query_bytes,
             head_in(arguments, page_of(arguments, sequence, position), kv_head), position % kPagePositions);
}

// A warp takes a few vectors of one token.
__device__ inline void write_vectors(const PagedArguments& arguments) {
  admit_next_kernel();
  await_earlier_kernels();
  uint32_t token = warp_number();
  const int first = peel(token, arguments.writers) * arguments.vectors_in_warp;
  const int end = min(first + arguments.vectors_in_warp, arguments.vectors);
  if (token >= arguments.tokens) return;
  const int column = first * arguments.depth + threadIdx.x % kWarpSize * 32;
  if (column < end * arguments.depth)
    prefetch(arguments.projections + token * arguments.vectors * arguments.depth + column);
#pragma unroll 1
  for (int index = first; index < end; ++index) write_vector(arguments, token, index);
}

// In float32, with a warp for each query. For the scores a lane is a key, and for the sums a column.
__device__ inline void attend_plainly(const PagedArguments& arguments) {
  const int lane = threadIdx.x % kWarpSize;
  const int token = warp_number() / arguments.heads;
  if (token >= arguments.tokens || arguments.positions[token] < 0) return;
  const int depth = arguments.depth;
  const int last = arguments.last_seen[token];
  const int first = window_start(arguments, arguments.positions[token]);
  const float* query = static_cast<const float*>(arguments.queries) + warp_number() * depth;
  float* sums = arguments.output + warp_number() * depth;
  clear(sums, depth, lane, kWarpSize);

  RunningSoftmax<kWarpSize> softmax;
  for (int start = first - first % kPagePositions; start <= last; start += kPagePositions) {
    uint8_t* head = head_in(arguments, page_of(arguments, arguments.sequences[token], start),
                            warp_number() % arguments.heads / arguments.group);
    const auto cached = [&](Part part, int position, int column) {
      const int index = ((arguments.is_latent ? 0 : part * kPagePositions) + position) * depth + column;
      if (arguments.cache_type != Type::kInt8) return load_floats<1>(head, arguments.cache_type, index).at[0];
      return (head[index] - kByteBias) * scales_in(head, depth, part, arguments.is_latent)[position];
    };
    float score = 0;
    for (int column = 0; column < depth; ++column) score += query[column] * cached(kKey, lane, column);
    score *= arguments.scale;
    if (arguments.soft_cap != 0) score = capped(score, arguments.soft_cap);
    if (start + lane < first || start + lane > last) score = -INFINITY;
    if (arguments.selected != nullptr && (selected_in_page(arguments, token, start) >> lane & 1) == 0)
      score = -INFINITY;
    const float factor = softmax.advance(score);
    const float weight = softmax.weigh(score);

    for (int column = lane; column - lane < depth; column += kWarpSize) {
      float sum = 0;
      for (int key = max(0, first - start); key < min(kPagePositions, last + 1 - start); ++key) {
        sum += __shfl_sync(kWholeWarp, weight, key) * cached(kValue, key, min(column, depth - 1));
      }
      if (column < depth) sums[column] = sums[column] * factor + sum;
    }
  }
  softmax.finish();
  softmax.total += sink_weight(arguments, warp_number() % arguments.heads, softmax.base);
  for (int column = lane; column < depth; column += kWarpSize) sums[column] /= softmax.total;
}

DOPPIO_BOUNDED_KERNEL(paged_write, PagedArguments, kBlockSize, 4, write_vectors)
DOPPIO_KERNEL(paged_plain, PagedArguments, attend_plainly)

#if __CUDA_ARCH__ >= 750

// Attends to [first, end) in strides, reading the block table one turn ahead.
template <typename Warp>
__device__ inline void walk(Warp& warp, int sequence, int kv_head, int first, int end, int stride) {
  const PagedArguments& arguments = warp.arguments;
  int next_page = first < end ? page_of(arguments, sequence, first) : 0;
#pragma unroll 1
  for (int key = first; key < end; key += stride) {
    uint8_t* head = head_in(arguments, next_page, kv_head);
    if (key + stride < end) next_page = page_of(arguments, sequence, key + stride);
    warp.attend(head, key);
  }
}

// A sequence's first tile of rows. Each leaves one to spare, so no sum over the earlier ones is needed.
__device__ inline int first_tile_of(const PagedArguments& arguments, int sequence) {
  return arguments.starts[sequence] * arguments.group / kRowsPerPrefillWarp + sequence;
}

template <int kDepth, bool kIsInt8, bool kIsLatent>
__device__ inline void prefill(const PagedArguments& arguments) {
  constexpr int kKeys = kDepth > 128 ? kKeysPerStep : kPagePositions;
  admit_next_kernel();
  await_earlier_kernels();

  // The last tokens have the most keys, so they start first.
  const int slice = blockIdx.x % slices_of(kDepth);
  const int block = (gridDim.x - 1 - blockIdx.x) / slices_of(kDepth);
  const int kv_head = block % arguments.kv_heads;
  const int tile = block / arguments.kv_heads * kWarpsPerBlock + threadIdx.x / kWarpSize;
  int sequence = 0;
  for (int step = 1 << (31 - __clz(arguments.sequence_count)); step > 0; step /= 2) {
    const int later = sequence + step;
    if (later < arguments.sequence_count && first_tile_of(arguments, later) <= tile) sequence = later;
  }
  const int rows = tokens_of(arguments, sequence) * arguments.group;
  const int first_row = (tile - first_tile_of(arguments, sequence)) * kRowsPerPrefillWarp;
  if (rows <= arguments.group || first_row >= rows) return;

  const int first_token = arguments.starts[sequence];
  const auto token_of = [&](int row) { return first_token + min(row, rows - 1) / arguments.group; };
  const auto offset_of = [&](int row) {
    const int token = first_token + row / arguments.group;
    return (token * arguments.heads + kv_head * arguments.group + row % arguments.group) * kDepth;
  };
  PagedWarp<kDepth, kIsInt8, kIsLatent, 2, kKeys> warp{arguments, slice};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int row = min(first_row + side * 8 + warp.lane / 4, rows - 1);
    warp.set_query(side, static_cast<const __half*>(arguments.queries) + offset_of(row), token_of(row),
                   arguments.positions[token_of(row)], arguments.last_seen[token_of(row)]);
  }
  walk(warp, sequence, kv_head,
       window_start(arguments, arguments.positions[token_of(first_row)]) / kKeys * kKeys,
       arguments.last_seen[token_of(first_row + kRowsPerPrefillWarp - 1)] + 1, kKeys);

#pragma unroll
  for (int side = 0; side < 2; ++side) {
    warp.softmax[side].finish();
    const int head = kv_head * arguments.group + (first_row + side * 8 + warp.lane / 4) % arguments.group;
    warp.softmax[side].total += sink_weight(arguments, head, warp.softmax[side].base);
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const float factor = warp.from_query(1 / warp.softmax[side].total, odd);
      const int row = first_row + side * 8 + warp.lane % 4 * 2 + odd;
      if (row >= rows) continue;
      float* output = arguments.output + offset_of(row) + slice * warp.kSlice;
      warp.for_each_sum(side, odd, [&](int column, float sum) { output[column] = sum * factor; });
    }
  }
}

// Four columns of a query's result over some of its keys.
struct Partial {
  Vector<float, kVectorWidth> sums = {};
  float peak = -FLT_MAX;
  float total = 0;

  // Of `count` partial results that are `stride` apart.
  __device__ Partial(const float* first, int count, int stride, int depth, int column) {
#pragma unroll 8
    for (int index = 0; index < count; ++index) {
      const auto other = load<float, kVectorWidth>(first, index * stride + column);
      const auto tail = load<float, 2>(first, index * stride + depth);
      const float higher = fmaxf(peak, tail.at[0]);
      const float own_factor = __expf(peak - higher);
      const float other_factor = __expf(tail.at[0] - higher);
#pragma unroll
      for (int lane = 0; lane < kVectorWidth; ++lane) {
        sums.at[lane] = sums.at[lane] * own_factor + other.at[lane] * other_factor;
      }
      total = total * own_factor + tail.at[1] * other_factor;
      peak = higher;
    }
  }
};

// The block's warps take its stretch of the context in turns. If that is split among blocks, the last to
// finish merges their results. The grid is [split, sequence, key head, eight of its heads, slice].
template <int kDepth, bool kIsInt8, bool kIsLatent>
class Decoder {
 public:
  __device__ explicit Decoder(const PagedArguments& arguments) : arguments_(arguments) {}

  // Positions and tables come from the host, so they can be read while the kernel before this still runs.
  __device__ void run() {
    admit_next_kernel();
    if (tokens_of(arguments_, sequence_) != 1 || !choose_stretch()) return leave();
    prefetch_inputs();
    uint8_t* newest = head_in(arguments_, page_of(arguments_, sequence_, position_), kv_head_);
    await_earlier_kernels();

    __shared__ __align__(16) __half queries[kHeadsPerDecodeBlock][kDepth];
    const bool writes = end_ > position_ && !only_reads(arguments_);
    for (int task = warp_; task < heads_ + (!writes ? 0 : kIsLatent ? 1 : 2); task += warps_) {
      const int index = task < heads_ ? first_head_ + task
                                      : arguments_.heads + (task - heads_) * arguments_.kv_heads + kv_head_;
      HeadVector(arguments_, token_, index)
          .store(queries[task % kHeadsPerDecodeBlock], newest, position_ % kPagePositions);
    }
    __syncthreads();

    PagedWarp<kDepth, kIsInt8, kIsLatent, 1, kKeysPerStep> warp{arguments_, slice_};
    warp.set_query(0, queries[min(warp.lane / 4, heads_ - 1)], token_, position_, position_);
    walk(warp, sequence_, kv_head_, begin_ + warp_ * kKeysPerStep, end_, warps_ * kKeysPerStep);

    extern __shared__ uint4 shared[];
    auto* partials = reinterpret_cast<float(*)[kHeadsPerDecodeBlock][kPitch]>(shared);
    warp.softmax[0].finish();
    if (warp.lane % 4 == 0) {
      store<float, 2>(partials[warp_][warp.lane / 4], kSlice, {warp.softmax[0].peak, warp.softmax[0].total});
    }
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      float* own = partials[warp_][warp.lane % 4 * 2 + odd];
      warp.for_each_sum(0, odd, [&](int column, float sum) { own[column] = sum; });
    }
    __syncthreads();
    conclude(&partials[0][0][0]);
  }

 private:
  static constexpr int kSlices = slices_of(kDepth);
  static constexpr int kSlice = kDepth / kSlices;
  static constexpr int kPitch = kSlice + kPartialTail;
  static constexpr int kPartialFloats = kHeadsPerDecodeBlock * kPitch;

  // A kernel must not end before the one that it follows. And when there is one token, no other kernel is
  // there to clear its result if it is padding.
  __device__ void leave() const {
    if (blockIdx.x != 0) return;
    await_earlier_kernels();
    if (arguments_.tokens == 1 && arguments_.positions[0] < 0) {
      clear(arguments_.output, arguments_.heads * kDepth, threadIdx.x, blockDim.x);
    }
  }

  // False if the context is too short to need this split.
  __device__ bool choose_stretch() {
    token_ = arguments_.starts[sequence_];
    position_ = arguments_.positions[token_];
    const int first_step = window_start(arguments_, position_) / kKeysPerStep;
    const int steps = position_ / kKeysPerStep + 1 - first_step;
    // Merging splits costs more than a second turn.
    const int length =
        steps <= 2 * warps_ ? steps : max(warps_, (steps + arguments_.splits - 1) / arguments_.splits);
    splits_ = (steps + length - 1) / length;
    begin_ = (first_step + split_ * length) * kKeysPerStep;
    end_ = min(begin_ + length * kKeysPerStep, position_ + 1);
    return split_ < splits_;
  }

  __device__ void prefetch_inputs() const {
    // With few warps there are many blocks, whose first turns already fill much of the cache.
    const int turns = warps_ < decode_warps(kDepth) ? 1 : 4;
    constexpr int kVectorBytes = kIsInt8 ? kDepth : 2 * kDepth;
    const int lane = threadIdx.x % kWarpSize;
    if (warp_ == 0 && lane * 8 < arguments_.pairs) {
      prefetch(arguments_.cosines + token_ * arguments_.pairs + lane * 8);
      prefetch(arguments_.sines + token_ * arguments_.pairs + lane * 8);
    }
    const int key = begin_ + (lane / 2 * warps_ + warp_) * kKeysPerStep;
    if (lane >= 2 * turns || key >= end_ || (kIsLatent && lane % 2 != 0)) return;
    const uint8_t* head = head_in(arguments_, page_of(arguments_, sequence_, key), kv_head_);
    prefetch_range(head + (lane % 2 * kPagePositions + key % kPagePositions) * kVectorBytes,
                   kKeysPerStep * kVectorBytes);
  }

  // Merges partial results into `target` or, without one, into the output.
  __device__ void merge(const float* partials, int count, float* target) const {
    for (int index = threadIdx.x * kVectorWidth; index < heads_ * kSlice;
         index += blockDim.x * kVectorWidth) {
      const int head = index / kSlice;
      const int column = index % kSlice;
      Partial merged(partials + head * kPitch, count, kPartialFloats, kSlice, column);
      if (target != nullptr) {
        store<float>(target, head * kPitch + column, merged.sums);
        if (column == 0) store<float, 2>(target, head * kPitch + kSlice, {merged.peak, merged.total});
      } else {
        const float total = merged.total + sink_weight(arguments_, first_head_ + head, merged.peak);
        transform(merged.sums, [factor = 1 / total](float sum) { return sum * factor; });
        store<float>(arguments_.output,
                     (token_ * arguments_.heads + first_head_ + head) * kDepth + slice_ * kSlice + column,
                     merged.sums);
      }
    }
  }

  __device__ void conclude(const float* warp_partials) const {
    float* split_partials = arguments_.partials + result_ * arguments_.splits * kPartialFloats;
    merge(warp_partials, warps_, splits_ == 1 ? nullptr : split_partials + split_ * kPartialFloats);
    if (splits_ == 1) return;

    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
      __threadfence();
      // The last increment wraps the counter back to zero.
      is_last = atomicInc(arguments_.arrivals + result_, splits_ - 1) == splits_ - 1;
      __threadfence();
    }
    if (__syncthreads_or(is_last)) merge(split_partials, splits_, nullptr);
  }

  const PagedArguments& arguments_;
  const int warp_ = threadIdx.x / kWarpSize;
  const int warps_ = blockDim.x / kWarpSize;
  const int results_ = gridDim.x / arguments_.splits;
  const int split_ = blockIdx.x / results_;
  const int result_ = blockIdx.x % results_;
  const int octets_ = (arguments_.group + kHeadsPerDecodeBlock - 1) / kHeadsPerDecodeBlock;
  const int slice_ = result_ % kSlices;
  const int octet_ = result_ / kSlices;
  const int sequence_ = octet_ / octets_ / arguments_.kv_heads;
  const int kv_head_ = octet_ / octets_ % arguments_.kv_heads;
  const int first_head_ = kv_head_ * arguments_.group + octet_ % octets_ * kHeadsPerDecodeBlock;
  const int heads_ = min(kHeadsPerDecodeBlock, (kv_head_ + 1) * arguments_.group - first_head_);
  int token_ = 0;
  int position_ = 0;
  int splits_ = 0;  // That this context needs.
  int begin_ = 0;
  int end_ = 0;
};

template <int kDepth, bool kIsInt8, bool kIsLatent>
__device__ inline void decode(const PagedArguments& arguments) {
  Decoder<kDepth, kIsInt8, kIsLatent>(arguments).run();
}

#define DOPPIO_PAGED_KERNELS_OF(name, is_int8, depth, is_latent)                                 \
  DOPPIO_BOUNDED_KERNEL(paged_decode_##name, PagedArguments, decode_warps(depth) * kWarpSize, 2, \
                        decode<depth, is_int8, is_latent>)                                       \
  DOPPIO_BOUNDED_KERNEL(paged_prefill_##name, PagedArguments, kBlockSize, 1,                     \
                        prefill<depth, is_int8, is_latent>)

#define DOPPIO_PAGED_KERNELS(name, depth, is_latent)           \
  DOPPIO_PAGED_KERNELS_OF(f16_##name, false, depth, is_latent) \
  DOPPIO_PAGED_KERNELS_OF(i8_##name, true, depth, is_latent)

DOPPIO_PAGED_KERNELS(64, 64, false)
DOPPIO_PAGED_KERNELS(96, 96, false)
DOPPIO_PAGED_KERNELS(128, 128, false)
DOPPIO_PAGED_KERNELS(256, 256, false)
DOPPIO_PAGED_KERNELS(512, 512, false)
DOPPIO_PAGED_KERNELS(576_latent, 576, true)

#endif

}  // namespace doppio::cuda
