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
#include "paged_decode.cuh"
#endif

namespace doppio::cuda {

constexpr int kWarpsPerBlock = kBlockSize / kWarpSize;

__device__ inline int warp_number() { return blockIdx.x * kWarpsPerBlock + threadIdx.x / kWarpSize; }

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
  Walker(warp, sequence, kv_head,
         window_start(arguments, arguments.positions[token_of(first_row)]) / kKeys * kKeys,
         arguments.last_seen[token_of(first_row + kRowsPerPrefillWarp - 1)] + 1)
      .walk(kKeys);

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

// Merges partial results into `target` or, without one, into the output.
template <typename Own>
__device__ inline void merge(const PagedArguments& arguments, const Own& decoder, int heads,
                             const float* partials, int count, float* target) {
  for (int index = threadIdx.x * kVectorWidth; index < heads * Own::kSlice;
       index += blockDim.x * kVectorWidth) {
    const int head = index / Own::kSlice;
    const int column = index % Own::kSlice;
    Partial merged;
    merged.add(partials + head * Own::kPitch, count, decoder.stride(), Own::kSlice, column);
    if (target != nullptr) {
      store<float>(target, head * Own::kPitch + column, merged.sums);
      if (column == 0) store<float>(target, head * Own::kPitch + Own::kSlice, merged.tail());
    } else {
      store<float>(arguments.output, decoder.offset_of(head, column), decoder.result_of(merged, head));
    }
  }
}

// If the context is split among blocks, the last to finish merges their results.
// Positions and tables come from the host, so they can be read while the kernel before this still runs.
template <int kDepth, bool kIsInt8, bool kIsLatent>
__device__ inline void decode(const PagedArguments& arguments) {
  using Own = Decoder<kDepth, kIsInt8, kIsLatent>;
  extern __shared__ uint4 shared[];
  admit_next_kernel();
  const int warps = blockDim.x / kWarpSize;
  // Merging splits costs more than a second turn.
  const DecodeTask task = DecodeTask::of(arguments, gridDim.x, slices_of(kDepth), warps, 2 * warps);
  if (task.is_needed()) {
    // With few warps there are many blocks, whose first turns already fill much of the cache.
    task.prefetch_inputs(arguments, threadIdx.x / kWarpSize, warps, warps < decode_warps(kDepth) ? 1 : 4);
  } else if (blockIdx.x != 0) {
    return;  // The first stays, since a kernel must not end before the one that it follows.
  }
  const Own decoder(arguments, task, warps);
  uint8_t* newest = task.is_needed() ? decoder.newest() : nullptr;
  await_earlier_kernels();
  if (!task.is_needed())
    return decoder.clear_padding(
        [&](int offset, const Quad& zeros) { store<float>(arguments.output, offset, zeros); });

  for (int index = threadIdx.x / kWarpSize; index < decoder.vector_count(); index += warps)
    decoder.vector_of(index).store(Own::query_in(shared, index), newest, task.position % kPagePositions);
  __syncthreads();
  typename Own::Warp warp{arguments, task.slice};
  Walker walker = decoder.walker_of(warp);
  const float* partials = decoder.attend(walker, shared);
  __syncthreads();
  merge(arguments, decoder, task.heads, partials, warps,
        task.splits == 1 ? nullptr : decoder.split_partials() + task.split * decoder.stride());
  if (task.splits == 1) return;

  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    // The last increment wraps the counter back to zero.
    is_last = atomicInc(arguments.arrivals + task.result, task.splits - 1) == task.splits - 1;
    __threadfence();
  }
  if (__syncthreads_or(is_last))
    merge(arguments, decoder, task.heads, decoder.split_partials(), task.splits, nullptr);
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
