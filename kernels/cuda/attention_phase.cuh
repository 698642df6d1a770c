// One token's attention in the persistent kernel. A head is at most as deep as a warp has quads.
#pragma once

#include "mailbox.cuh"
#include "paged_decode.cuh"
#include "phase_meetings.cuh"

namespace doppio::cuda {

// What a block has of it. One warp works that out ahead.
struct AttentionShare {
  DecodeTask task;
  int pages[kWorkerWarps + 1];  // Of each warp's first keys, and of the token.

  __device__ void prepare(const PagedArguments& arguments, int blocks) {
    // Splits merge quickly here, and a multiprocessor takes a while to read a whole turn.
    constexpr int kFewestSteps = kWorkerWarps / 2;
    const int lane = threadIdx.x % kWarpSize;
    const DecodeTask own = DecodeTask::of(arguments, blocks, 1, kFewestSteps, kFewestSteps);
    if (lane == 0) task = own;
    if (!own.is_needed()) return;
    const int key = lane < kWorkerWarps ? min(own.begin + lane * kKeysPerStep, own.position) : own.position;
    if (lane <= kWorkerWarps) pages[lane] = page_of(arguments, own.sequence, key);
    own.prefetch_inputs(arguments, 0, 1, kWarpSize / 2);
    const int floats = partial_floats(arguments.group, arguments.depth);
    if (lane == 0)
      prefetch_range(arguments.partials + (own.result * arguments.splits + own.split) * floats,
                     sizeof(float) * floats);
  }
};

template <int kDepth, bool kIsInt8>
class AttentionPhase {
 public:
  __device__ AttentionPhase(const Phase& phase, const AttentionShare& share)
      : phase_(phase),
        arguments_(phase.attention),
        task_(share.task),
        pages_(share.pages),
        decoder_(arguments_, task_, kWorkerWarps) {}

  __device__ __forceinline__ void run(void* shared) const {
    if (!task_.is_needed()) {
      GateOpen::meet();
      return decoder_.clear_padding([&](int offset, const Quad& zeros) { put(offset, zeros); });
    }
    uint8_t* newest = head_in(arguments_, pages_[kWorkerWarps], task_.kv_head);
    const HeadVector::Terms first_terms = vector_of(warp_).terms();
    typename Own::Warp warp{arguments_, 0};
    Walker walker = decoder_.walker_of(warp, pages_ + warp_);
    if (decoder_.first_key() + kKeysPerStep <= task_.position) walker.fetch_first();
    GateOpen::meet();

#pragma unroll 1
    for (int index = warp_; index < decoder_.vector_count(); index += kWorkerWarps) {
      const HeadVector vector = vector_of(index);
      const HeadVector::Terms terms = index == warp_ ? first_terms : vector.terms();
      Quad values = {};
      if (threadIdx.x % kWarpSize * kVectorWidth < kDepth) {
        do values = peek(vector.source() + threadIdx.x % kWarpSize * kVectorWidth);
        while (phase_.follows && is_missing(values));
      }
      vector.store_held(values, terms, Own::query_in(shared, index), newest, task_.position % kPagePositions);
    }
    Workers::meet();
    const float* partials = decoder_.attend(walker, shared);
    Workers::meet();
    conclude(partials);
  }

 private:
  using Own = Decoder<kDepth, kIsInt8, false>;
  static constexpr int kLanes = 16;  // The fewest that have one head.

  __device__ HeadVector vector_of(int index) const {
    return decoder_.vector_of(min(index, decoder_.vector_count() - 1));
  }

  __device__ void put(int offset, const Quad& values) const {
    if (phase_.mailbox != nullptr) post(phase_.mailbox + offset, values);
    store<float>(arguments_.output, offset, values);
  }

  // Of up to kLanes splits. Each of that many lanes weighs one.
  __device__ __forceinline__ void add_splits(Partial& merged, const float* first, int count,
                                             int column) const {
    const int stride = decoder_.stride();
    const int own = threadIdx.x % kLanes;
    Quad sums[kLanes] = {};
    Quad tail = {-FLT_MAX};
    bool is_waiting = true;
    while (__any_sync(kWholeWarp, is_waiting)) {
      if (own < count) tail = peek(first + own * stride + kDepth);
#pragma unroll
      for (int index = 0; index < kLanes; ++index) {
        if (index < count) sums[index] = peek(first + index * stride + column);
      }
      is_waiting = is_missing(tail);
#pragma unroll
      for (const Quad& quad : sums) is_waiting |= is_missing(quad);
    }
    merged.rise_to(max_lanes<kLanes>(tail.at[0]));
    const float factor = __expf(tail.at[0] - merged.peak);
    merged.total += sum_lanes<kLanes>(tail.at[1] * factor);
#pragma unroll
    for (int index = 0; index < kLanes; ++index)
      merged.add_sums(sums[index], __shfl_sync(kWholeWarp, factor, index, kLanes));
  }

  // The first split's block merges them all. Their partial results are a mailbox.
  __device__ __forceinline__ void conclude(const float* warp_partials) const {
    // A warp stays whole, so its last lanes may repeat a head.
    const int head = min(static_cast<int>(threadIdx.x) / (kDepth / kVectorWidth), task_.heads - 1);
    const int column = threadIdx.x % (kDepth / kVectorWidth) * kVectorWidth;
    static_assert(kHeadsPerDecodeBlock * kDepth <= kWorkerThreads * kVectorWidth);
    if (warp_ * kWarpSize >= task_.heads * (kDepth / kVectorWidth)) return;
    const int stride = decoder_.stride();
    Partial merged;
    merged.add(warp_partials + head * Own::kPitch, kWorkerWarps, stride, kDepth, column);
    float* first = decoder_.split_partials() + head * Own::kPitch;
    if (task_.split > 0) {
      post(first + task_.split * stride + column, merged.sums);
      if (column == 0) post(first + task_.split * stride + kDepth, merged.tail());
      return;
    }
#pragma unroll 1
    for (int split = 1; split < task_.splits; split += kLanes)
      add_splits(merged, first + split * stride, task_.splits - split, column);
    put(decoder_.offset_of(head, column), decoder_.result_of(merged, head));
  }

  const Phase& phase_;
  const PagedArguments& arguments_;
  const DecodeTask& task_;
  const int* const pages_;
  const Own decoder_;
  const int warp_ = threadIdx.x / kWarpSize;
};

}  // namespace doppio::cuda
