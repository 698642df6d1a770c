// A block's attention for one token of a sequence. It rotates the heads and writes the cache itself.
#pragma once

#include "overlap.cuh"
#include "paged_warp.cuh"

namespace doppio::cuda {

// Attends to [first, end) in strides, reading the block table one turn ahead.
template <typename Warp>
class Walker {
 public:
  __device__ Walker(Warp& warp, int sequence, int kv_head, int first, int end,
                    const int* first_page = nullptr)
      : warp_(warp),
        sequence_(sequence),
        kv_head_(kv_head),
        key_(first),
        end_(end),
        next_page_(first_page != nullptr ? *first_page
                   : first < end         ? page_of(warp.arguments, sequence, first)
                                         : 0) {}

  // Starts to read the first turn's keys and values.
  __device__ void fetch_first() {
    is_fetched_ = key_ < end_;
    if (is_fetched_) warp_.fetch(cached_, head_in(warp_.arguments, next_page_, kv_head_), key_);
  }

  __device__ Warp& warp() const { return warp_; }

  __device__ void walk(int stride) {
#pragma unroll 1
    for (; key_ < end_; key_ += stride, is_fetched_ = false) {
      uint8_t* head = head_in(warp_.arguments, next_page_, kv_head_);
      if (key_ + stride < end_) next_page_ = page_of(warp_.arguments, sequence_, key_ + stride);
      if (warp_.skips(key_)) continue;
      if (!is_fetched_) warp_.fetch(cached_, head, key_);
      warp_.attend(cached_, head, key_);
    }
  }

 private:
  Warp& warp_;
  const int sequence_;
  const int kv_head_;
  int key_;
  const int end_;
  int next_page_;
  bool is_fetched_ = false;
  typename Warp::Cached cached_ = {};
};

// Four columns of a query's result over some of its keys.
struct Partial {
  Quad sums = {};
  float peak = -FLT_MAX;
  float total = 0;

  __device__ Quad tail() const { return {peak, total}; }

  __device__ void rise_to(float other_peak) {
    const float higher = fmaxf(peak, other_peak);
    const float factor = __expf(peak - higher);
    transform(sums, [&](float sum) { return sum * factor; });
    total *= factor;
    peak = higher;
  }

  __device__ void add_sums(const Quad& others, float factor) {
#pragma unroll
    for (int lane = 0; lane < kVectorWidth; ++lane) sums.at[lane] += others.at[lane] * factor;
  }

  // Adds `count` partial results that are `stride` apart.
  __device__ void add(const float* first, int count, int stride, int depth, int column) {
    constexpr int kBatch = 8;
#pragma unroll 1
    for (; count > 0; count -= kBatch, first += kBatch * stride) {
      Quad others[kBatch];
      Vector<float, 2> tails[kBatch];
      float highest = -FLT_MAX;
#pragma unroll
      for (int index = 0; index < kBatch; ++index) {
        others[index] = load<float, kVectorWidth>(first, min(index, count - 1) * stride + column);
        tails[index] = load<float, 2>(first, min(index, count - 1) * stride + depth);
        highest = fmaxf(highest, tails[index].at[0]);
      }
      rise_to(highest);
#pragma unroll
      for (int index = 0; index < kBatch; ++index) {
        const float factor = index < count ? __expf(tails[index].at[0] - peak) : 0;
        add_sums(others[index], factor);
        total += tails[index].at[1] * factor;
      }
    }
  }
};

// What a block is to attend to. The blocks are [split, sequence, key head, eight of its heads, slice].
struct alignas(16) DecodeTask {
  int split;
  int result;  // What the block's number is without its split.
  int slice;
  int sequence;
  int kv_head;
  int first_head;
  int heads;
  int token;
  int position;
  int splits;  // That this context needs.
  int begin;
  int end;

  // It reads no projection. A split has at least `fewest` steps, and up to `most_unsplit` are one split.
  __device__ static DecodeTask of(const PagedArguments& arguments, int blocks, int slices, int fewest,
                                  int most_unsplit) {
    DecodeTask task = {};
    const int results = blocks / arguments.splits;
    const int octets = (arguments.group + kHeadsPerDecodeBlock - 1) / kHeadsPerDecodeBlock;
    task.split = blockIdx.x / results;
    task.result = blockIdx.x % results;
    task.slice = task.result % slices;
    const int octet = task.result / slices;
    task.sequence = octet / octets / arguments.kv_heads;
    task.kv_head = octet / octets % arguments.kv_heads;
    task.first_head = task.kv_head * arguments.group + octet % octets * kHeadsPerDecodeBlock;
    task.heads = min(kHeadsPerDecodeBlock, (task.kv_head + 1) * arguments.group - task.first_head);
    if (task.split < arguments.splits && tokens_of(arguments, task.sequence) == 1)
      task.choose_stretch(arguments, fewest, most_unsplit);
    return task;
  }

  // It is not if its sequence has other than one token, or is too short to need this split.
  __device__ bool is_needed() const { return split < splits; }

  // Brings the angles into the L2 cache, and `count` steps of the context: the `first`, and each `stride`th.
  __device__ void prefetch_inputs(const PagedArguments& arguments, int first, int stride, int count) const {
    const int vector_bytes = arguments.cache_type == Type::kInt8 ? arguments.depth : 2 * arguments.depth;
    const int lane = threadIdx.x % kWarpSize;
    if (first == 0 && lane * 8 < arguments.pairs) {
      prefetch(arguments.cosines + token * arguments.pairs + lane * 8);
      prefetch(arguments.sines + token * arguments.pairs + lane * 8);
    }
    const int key = begin + (lane / 2 * stride + first) * kKeysPerStep;
    if (lane >= 2 * count || key >= end || (arguments.is_latent && lane % 2 != 0)) return;
    const uint8_t* head = head_in(arguments, page_of(arguments, sequence, key), kv_head);
    prefetch_range(head + (lane % 2 * kPagePositions + key % kPagePositions) * vector_bytes,
                   kKeysPerStep * vector_bytes);
  }

 private:
  __device__ void choose_stretch(const PagedArguments& arguments, int fewest, int most_unsplit) {
    token = arguments.starts[sequence];
    position = arguments.positions[token];
    const int first_step = window_start(arguments, position) / kKeysPerStep;
    const int steps = position / kKeysPerStep + 1 - first_step;
    const int length =
        steps <= most_unsplit ? steps : max(fewest, (steps + arguments.splits - 1) / arguments.splits);
    splits = (steps + length - 1) / length;
    begin = (first_step + split * length) * kKeysPerStep;
    end = min(begin + length * kKeysPerStep, position + 1);
  }
};

// The steps of a block's task. Its warps take its stretch of the context in turns. `shared` has
// decode_shared_bytes().
template <int kDepth, bool kIsInt8, bool kIsLatent>
class Decoder {
 public:
  using Warp = PagedWarp<kDepth, kIsInt8, kIsLatent, 1, kKeysPerStep>;
  static constexpr int kSlice = Warp::kSlice;
  static constexpr int kPitch = kSlice + kPartialTail;

  __device__ Decoder(const PagedArguments& arguments, const DecodeTask& task, int warps)
      : arguments_(arguments), task_(task), warps_(warps) {}

  // When there is one token, no other kernel is there to clear its result if it is padding.
  template <typename Put>
  __device__ void clear_padding(Put put) const {
    if (blockIdx.x != 0 || arguments_.tokens != 1) return;
    for (int sequence = 0; sequence < arguments_.sequence_count; ++sequence) {
      if (tokens_of(arguments_, sequence) == 1) return;
    }
#pragma unroll 1
    for (int offset = threadIdx.x * kVectorWidth; offset < arguments_.heads * kDepth;
         offset += warps_ * kWarpSize * kVectorWidth)
      put(offset, Quad{});
  }

  // The queries, and then the key and the value if this block writes them.
  __device__ int vector_count() const {
    const bool writes = task_.end > task_.position && !only_reads(arguments_);
    return task_.heads + (!writes ? 0 : kIsLatent ? 1 : 2);
  }

  __device__ HeadVector vector_of(int index) const {
    return {arguments_, task_.token,
            index < task_.heads
                ? task_.first_head + index
                : arguments_.heads + (index - task_.heads) * arguments_.kv_heads + task_.kv_head};
  }

  // Where those go.
  __device__ static __half* query_in(void* shared, int index) {
    return static_cast<__half*>(shared) + index % kHeadsPerDecodeBlock * kDepth;
  }
  __device__ uint8_t* newest() const {
    return head_in(arguments_, page_of(arguments_, task_.sequence, task_.position), task_.kv_head);
  }

  __device__ int first_key() const { return task_.begin + threadIdx.x / kWarpSize * kKeysPerStep; }

  __device__ Walker<Warp> walker_of(Warp& warp, const int* first_page = nullptr) const {
    return {warp, task_.sequence, task_.kv_head, first_key(), task_.end, first_page};
  }

  // Returns where the warps' partial results are.
  __device__ __forceinline__ const float* attend(Walker<Warp>& walker, void* shared) const {
    Warp& warp = walker.warp();
    warp.set_query(0, query_in(shared, min(warp.lane / 4, task_.heads - 1)), task_.token, task_.position,
                   task_.position);
    walker.walk(warps_ * kKeysPerStep);

    auto* partials = reinterpret_cast<float*>(static_cast<__half*>(shared) + kHeadsPerDecodeBlock * kDepth);
    float* own = partials + threadIdx.x / kWarpSize * stride();
    warp.softmax[0].finish();
    if (warp.lane % 4 == 0 && warp.lane / 4 < task_.heads)
      store<float, 2>(own, warp.lane / 4 * kPitch + kSlice, {warp.softmax[0].peak, warp.softmax[0].total});
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int head = warp.lane % 4 * 2 + odd;
      if (head < task_.heads)
        warp.for_each_sum(0, odd, [&](int column, float sum) { own[head * kPitch + column] = sum; });
    }
    return partials;
  }

  // From one warp's or split's partial results to the next one's.
  __device__ int stride() const { return partial_floats(arguments_.group, kDepth); }
  __device__ float* split_partials() const {
    return arguments_.partials + task_.result * arguments_.splits * stride();
  }

  // These take one of the block's heads, and a column of its slice.
  __device__ Quad result_of(Partial merged, int head) const {
    const float total = merged.total + sink_weight(arguments_, task_.first_head + head, merged.peak);
    transform(merged.sums, [factor = 1 / total](float sum) { return sum * factor; });
    return merged.sums;
  }
  __device__ int offset_of(int head, int column) const {
    return (task_.token * arguments_.heads + task_.first_head + head) * kDepth + task_.slice * kSlice +
           column;
  }

 private:
  const PagedArguments& arguments_;
  const DecodeTask& task_;
  const int warps_;
};

}  // namespace doppio::cuda
