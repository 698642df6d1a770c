// doppio.PagedAttention's prompts on Hopper. A block has 128 (token, head) pairs that share a key head:
//
//   warps 0-3, 4-7   Each group takes 64 of them, and multiplies while the other finds its weights.
//   warps 8-11       Each brings one page of the next 128 keys or values to a ring in shared memory.
//
// There is a block for each multiprocessor, and it takes one such piece of work after another.
#include "warpgroups.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#include "overlap.cuh"
#include "paged_warp.cuh"

namespace doppio::cuda {

static_assert(kPromptThreads == 3 * kGroupThreads);
constexpr int kPieceBytes = kPiece * sizeof(__half);

__device__ inline void store_shared(uint32_t address, const uint4& words) {
  *static_cast<uint4*>(__cvta_shared_to_generic(address)) = words;
}

// Register m of each lane makes up 8 x 8 matrix m. Lane 8 m + r names row r of it.
__device__ inline void store_matrices(uint32_t row, const uint4& matrices) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(matrices.x),
               "r"(matrices.y), "r"(matrices.z), "r"(matrices.w)
               : "memory");
}

// Up to kPromptRows pairs of one sequence.
struct PromptWork {
  int sequence;
  int kv_head;
  int first_token;
  int first_row;
  int rows;  // Of the whole sequence.
  int first_key;
  int end_key;

  __device__ int token_of(const PagedArguments& arguments, int row) const {
    return first_token + min(first_row + row, rows - 1) / arguments.group;
  }

  __device__ int head_of(const PagedArguments& arguments, int row) const {
    return kv_head * arguments.group + min(first_row + row, rows - 1) % arguments.group;
  }

  // The last tokens have the most keys, so they come first, and each round goes the other way through the
  // blocks. False if there is no more.
  __device__ bool find(const PagedArguments& arguments, int round) {
    const int number = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    const int lane = threadIdx.x % kWarpSize;
    kv_head = number % arguments.kv_heads;
    int skipped = number / arguments.kv_heads;
#pragma unroll 1
    for (int last = arguments.sequence_count - 1; last >= 0; last -= kWarpSize) {
      const int tokens = last < lane ? 0 : arguments.starts[last - lane + 1] - arguments.starts[last - lane];
      if (__all_sync(kWholeWarp, tokens <= 1)) continue;
      int through = tokens <= 1 ? 0 : (tokens * arguments.group + kPromptRows - 1) / kPromptRows;
      for (int step = 1; step < kWarpSize; step *= 2) {
        const int earlier = __shfl_up_sync(kWholeWarp, through, step);
        if (lane >= step) through += earlier;
      }
      const int chosen = __popc(__ballot_sync(kWholeWarp, through <= skipped));
      skipped -= __shfl_sync(kWholeWarp, through, min(chosen, kWarpSize - 1));
      if (chosen == kWarpSize) continue;

      sequence = last - chosen;
      first_token = arguments.starts[sequence];
      first_row = (-skipped - 1) * kPromptRows;
      rows = __shfl_sync(kWholeWarp, tokens, chosen) * arguments.group;
      first_key = window_start(arguments, arguments.positions[token_of(arguments, 0)]) / kPagePositions *
                  kPagePositions;
      end_key = arguments.last_seen[token_of(arguments, kPromptRows - 1)] + 1;
      return true;
    }
    return false;
  }
};

// Keys and values alternate in it.
using PageRing = SlotRing<kPromptSlots>;

// A page's keys or values, on their way through a warp's registers to its share of a slot. There, the values
// have a row for each of their columns. Their readers publish them: here that would wait for the next loads.
template <int kDepth, bool kIsInt8, Part kPart>
struct PagePart {
  static constexpr int kPieces = kPagePositions * kDepth / kPiece;
  static constexpr int kBands = kDepth / 16;

  const int lane = threadIdx.x % kWarpSize;
  Fragment<kIsInt8> pieces[kPieces];
  float2 scales[kPagePositions / 8];  // Of this lane's numbers, for each eight positions.

  __device__ void fetch(uint8_t* head) {
    const auto* first = reinterpret_cast<const Fragment<kIsInt8>*>(head) + kPart * kPieces * kWarpSize + lane;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) pieces[piece] = first[piece * kWarpSize];
#pragma unroll
    for (int octet = 0; kIsInt8 && octet < kPagePositions / 8; ++octet) {
      const float* own = scales_in(head, kDepth, kPart, false) + octet * 8;
      scales[octet] = kPart == kKey ? float2{own[lane / 4], own[lane / 4]}
                                    : reinterpret_cast<const float2*>(own)[lane % 4];
    }
  }

  __device__ uint32_t pair(int piece, int index) const {
    if constexpr (!kIsInt8) return pieces[piece].pair(index);
    const float2 scale = scales[kPart == kKey ? piece / (kDepth / 32) : piece / kBands * 2 + index / 2];
    const __half2 factors =
        __floats2half2_rn(fminf(kByteBias * scale.x, kLargestHalf), fminf(kByteBias * scale.y, kLargestHalf));
    return same_bits<uint32_t>(__hmul2(same_bits<__half2>(pieces[piece].pair(index)), factors));
  }

  __device__ void write(uint32_t target, Barrier filled) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const uint4 words = {pair(piece, 0), pair(piece, 1), pair(piece, 2), pair(piece, 3)};
      if constexpr (kPart == kKey) {
        store_shared(target + piece * kPieceBytes + lane * sizeof(uint4), words);
      } else {
        const int place = place_of_lane(lane % 8 * 4 + piece / kBands * 2 + lane / 16);
        store_matrices(target + (piece % kBands * 2 + lane / 8 % 2) * kPieceBytes + place * sizeof(uint4),
                       words);
      }
    }
    filled.arrive();
  }
};

// The copy engine brings keys in float16.
template <int kDepth>
struct PagePart<kDepth, false, kKey> {
  const uint8_t* source;

  __device__ void fetch(uint8_t* head) { source = head; }
  __device__ void write(uint32_t target, Barrier filled) const {
    filled.copy(target, source, kPagePositions * kDepth * sizeof(__half), cache_policy(false));
  }
};

// A page past the last is that one again, whose keys the mask then hides.
template <int kDepth, bool kIsInt8>
__device__ __forceinline__ void bring_pages(const PagedArguments& arguments, const PromptWork& work,
                                            PageRing& ring) {
  const auto page_at = [&](int first_key) {
    const int own = first_key + threadIdx.x % kGroupThreads / kWarpSize * kPagePositions;
    return page_of(arguments, work.sequence, min(own, work.end_key - 1));
  };
  const auto deliver = [&](const auto& part) {
    const int share = ring.slot * kPromptKeys + threadIdx.x % kGroupThreads / kWarpSize * kPagePositions;
    ring.await_emptied();
    part.write(ring.slots + share * kDepth * sizeof(__half), ring.filled[ring.slot]);
    ring.advance();
  };
  PagePart<kDepth, kIsInt8, kKey> keys;
  PagePart<kDepth, kIsInt8, kValue> values;
  int page = page_at(work.first_key);
  keys.fetch(head_in(arguments, page, work.kv_head));
#pragma unroll 1
  for (int key = work.first_key + kPromptKeys;; key += kPromptKeys) {
    values.fetch(head_in(arguments, page, work.kv_head));
    page = page_at(key);
    deliver(keys);
    if (key >= work.end_key) break;
    keys.fetch(head_in(arguments, page, work.kv_head));
    deliver(values);
  }
  deliver(values);
}

// A lane has two rows, and two neighbouring keys or columns of each eight.
template <int kDepth>
class PromptGroup {
 public:
  __device__ PromptGroup(const PagedArguments& arguments, const PromptWork& work, uint32_t queries)
      : arguments_(arguments),
        work_(work),
        queries_(queries + threadIdx.x / kGroupThreads * kPromptRows / 8 / 2 * kOctetBytes) {}

  __device__ __forceinline__ void run(PageRing& ring) {
    stage_queries();
    await_slots(ring, false);
#pragma unroll 1
    for (int key = work_.first_key; key < work_.end_key; key += kPromptKeys) {
      float scores[kOctets][4];
      score(scores, ring);
      cap_and_mask(scores, key);
      uint32_t weights[kOctets / 2][4];
      weigh(scores, weights);
      await_slots(ring, key + kPromptKeys < work_.end_key);
      accumulate(weights, ring);
    }
    end_turn();
    store_results();
  }

 private:
  static constexpr int kOctets = kPromptKeys / 8;
  static constexpr int kOctetBytes = 8 * kDepth * sizeof(__half);
  static constexpr int kSlotBytes = kOctets * kOctetBytes;

  __device__ int row_of(int side) const { return threadIdx.x / kWarpSize * 16 + side * 8 + lane_ / 4; }

  __device__ int offset_of(int side) const {
    return (work_.token_of(arguments_, row_of(side)) * arguments_.heads +
            work_.head_of(arguments_, row_of(side))) *
           kDepth;
  }

  // Waits for what a turn multiplies, which is one slot or else values and the next keys, and then for the
  // turn.
  __device__ static void await_slots(PageRing ring, bool has_second) {
    ring.await_filled();
    ring.advance();
    if (has_second) ring.await_filled();
    publish_shared();
    await_turn();
  }

  __device__ static void meet_group() {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / kGroupThreads), "n"(kGroupThreads) : "memory");
  }

  // In pieces like the keys'.
  __device__ void stage_queries() {
    uint4 pieces[2][kDepth / 32];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const auto* query =
          reinterpret_cast<const uint4*>(static_cast<const __half*>(arguments_.queries) + offset_of(side));
#pragma unroll
      for (int chunk = 0; chunk < kDepth / 32; ++chunk) pieces[side][chunk] = query[chunk * 4 + lane_ % 4];
      const int token = work_.token_of(arguments_, row_of(side));
      first_seen_[side] = window_start(arguments_, arguments_.positions[token]);
      last_seen_[side] = arguments_.last_seen[token];
    }
    const uint32_t own = queries_ + threadIdx.x % kGroupThreads / kWarpSize * 2 * kOctetBytes +
                         place_of_lane(lane_) * sizeof(uint4);
    meet_group();
#pragma unroll
    for (int piece = 0; piece < kDepth / 16; ++piece)
      store_shared(own + piece * kPieceBytes, pieces[piece / (kDepth / 32)][piece % (kDepth / 32)]);
    publish_shared();
    meet_group();
  }

  __device__ __forceinline__ void score(float (&scores)[kOctets][4], PageRing& ring) const {
    const auto queries = SharedMatrix::of_pieces(queries_, kOctetBytes);
    const auto keys = SharedMatrix::of_pieces(ring.slots + ring.slot * kSlotBytes, kOctetBytes);
    begin_products(scores);
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      const int offset = step / 2 * kPieceBytes + step % 2 * kStepBytes;
      multiply_group(scores, queries + offset, keys + offset, step > 0);
    }
    commit_products();
    end_turn();
    await_products(scores);
    ring.emptied[ring.slot].arrive();
    ring.advance();
  }

  __device__ __forceinline__ void cap_and_mask(float (&scores)[kOctets][4], int first_key) const {
    if (arguments_.soft_cap != 0) {
#pragma unroll
      for (int index = 0; index < 4 * kOctets; ++index) {
        float& score = scores[index / 4][index % 4];
        score = capped(score * arguments_.scale, arguments_.soft_cap);
      }
    }
    if (__all_sync(kWholeWarp, first_key >= first_seen_[1] && first_key + kPromptKeys - 1 <= last_seen_[0]))
      return;
#pragma unroll
    for (int index = 0; index < 4 * kOctets; ++index) {
      const int side = index % 4 / 2;
      const unsigned place = first_key + lane_ % 4 * 2 - first_seen_[side] + (index / 4 * 8 + index % 2);
      if (place > static_cast<unsigned>(last_seen_[side] - first_seen_[side]))
        scores[index / 4][index % 4] = -INFINITY;
    }
  }

  // What the scores are still to be multiplied by. It is positive.
  __device__ float late_scale() const { return arguments_.soft_cap != 0 ? 1 : arguments_.scale; }

  __device__ __forceinline__ void weigh(float (&scores)[kOctets][4], uint32_t (&weights)[kOctets / 2][4]) {
    const float sharpness = late_scale() * kLog2OfE;
    float factors[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float peaks[2] = {-INFINITY, -INFINITY};
#pragma unroll
      for (int index = 0; index < 2 * kOctets; ++index)
        peaks[index % 2] = fmaxf(peaks[index % 2], scores[index / 2][2 * side + index % 2]);
      factors[side] = softmax_[side].advance(fmaxf(peaks[0], peaks[1]), sharpness);
    }
    // After the first few steps a new peak is rare.
    if (__any_sync(kWholeWarp, factors[0] != 1 || factors[1] != 1)) {
#pragma unroll
      for (int index = 0; index < kDepth / 2; ++index) sums_[index / 4][index % 4] *= factors[index % 4 / 2];
    }
#pragma unroll
    for (int index = 0; index < 2 * kOctets; ++index) {
      const float* pair = scores[index / 2] + index % 2 * 2;
      RunningSoftmax<4>& softmax = softmax_[index % 2];
      const float shift = -softmax.base * sharpness;
      const float2 both = {power_of_two(pair[0] * sharpness + shift),
                           power_of_two(pair[1] * sharpness + shift)};
      softmax.total += both.x + both.y;
      weights[index / 4][index % 4] = pack_pair<__half>(both.x, both.y);
    }
  }

  __device__ __forceinline__ void accumulate(uint32_t (&weights)[kOctets / 2][4], PageRing& ring) {
    const auto values = SharedMatrix::of_pieces(ring.slots + ring.slot * kSlotBytes, kPieceBytes);
    begin_products(sums_, weights);
#pragma unroll
    for (int step = 0; step < kOctets / 2; ++step)
      multiply_group(sums_, weights[step],
                     values + (step / 2 * kPagePositions / 8 * kOctetBytes + step % 2 * kStepBytes));
    commit_products();
    await_products(sums_, weights);
    ring.emptied[ring.slot].arrive();
    ring.advance();
  }

  __device__ __forceinline__ void store_results() {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      softmax_[side].finish();
      if (work_.first_row + row_of(side) >= work_.rows) continue;
      const float factor =
          1 / (softmax_[side].total + sink_weight(arguments_, work_.head_of(arguments_, row_of(side)),
                                                  softmax_[side].base * late_scale()));
      float* output = arguments_.output + offset_of(side) + lane_ % 4 * 2;
#pragma unroll
      for (int octet = 0; octet < kDepth / 8; ++octet)
        store<float, 2>(output, octet * 8,
                        {sums_[octet][2 * side] * factor, sums_[octet][2 * side + 1] * factor});
    }
  }

  const PagedArguments& arguments_;
  const PromptWork& work_;
  const uint32_t queries_;
  const int lane_ = threadIdx.x % kWarpSize;
  int first_seen_[2];
  int last_seen_[2];
  RunningSoftmax<4> softmax_[2];
  float sums_[kDepth / 8][4] = {};
};

template <int kDepth, bool kIsInt8>
__device__ __forceinline__ void attend_to_prompts(const PagedArguments& arguments) {
  extern __shared__ __align__(kStageAlignment) uint4 pieces[];
  PageRing ring(pieces + kPromptRows * kDepth / 8, kGroupThreads / kWarpSize, 2 * kGroupThreads / kWarpSize);
  admit_next_kernel();
  await_earlier_kernels();

  PromptWork work;
  if (__shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0) == 2) {
    for (int round = 0; work.find(arguments, round); ++round)
      bring_pages<kDepth, kIsInt8>(arguments, work, ring);
  } else {
    open_turns();
    for (int round = 0; work.find(arguments, round); ++round)
      PromptGroup<kDepth>(arguments, work, shared_address(pieces)).run(ring);
    close_turns();
  }
}

#define DOPPIO_PROMPT_KERNELS(depth)                                                  \
  DOPPIO_BOUNDED_KERNEL(paged_prompts_f16_##depth, PagedArguments, kPromptThreads, 1, \
                        attend_to_prompts<depth, false>)                              \
  DOPPIO_BOUNDED_KERNEL(paged_prompts_i8_##depth, PagedArguments, kPromptThreads, 1,  \
                        attend_to_prompts<depth, true>)

DOPPIO_PROMPT_KERNELS(64)
DOPPIO_PROMPT_KERNELS(128)

}  // namespace doppio::cuda

#endif
