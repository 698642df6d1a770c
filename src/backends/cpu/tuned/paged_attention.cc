// doppio.PagedAttention. The first loop writes the cache. The second attends: a task is a few tokens of one
// sequence and one key head, and with too few of those for the threads, one part of their context.
#include <cmath>

#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_matrix.h"
#include "graph/operators/language.h"

namespace doppio::cpu::tuned {
namespace {

using Op = PagedAttention;
static_assert(Op::kPageSize == kernels::kPagePositions);

// The queries, scores and results of so many rows stay in the nearest cache.
constexpr int64_t kBlockRows = 24;
constexpr int64_t kLatentBlockRows = 64;  // They are panels, and share the widening of each key.
constexpr int64_t kAttentionTasksPerThread = 4;

// A draft comes as sequences of one token each, at following positions. Up to so many are cut into the parts
// that the first would have alone, and so get the same bits.
constexpr int64_t kMostFollowers = 8;

struct TokenBlock {
  int64_t first;
  int64_t count;
};

struct PagedGeometry {
  Op op;
  int64_t tokens;
  int64_t sequences;
  int64_t table_width;
  int64_t pairs;
  int64_t threads;

  int64_t group() const { return op.heads / op.kv_heads; }
  int64_t block_tokens() const {
    return std::clamp<int64_t>((op.is_latent ? kLatentBlockRows : kBlockRows) / group(), 1, tokens);
  }
  int64_t rows() const { return round_up(block_tokens() * group(), op.is_latent ? 32 : 16); }
  int64_t result_stride() const { return round_up(op.depth, block_table().panel_width); }

  // The scratch memory is each worker's queries and scores, then the partial results, then the blocks.
  int64_t score_floats() const { return rows() * (result_stride() + kernels::kScoreStride); }
  int64_t worker_floats() const {
    return score_floats() + (op.is_latent ? kernels::latent_floats(rows(), op.depth) : 0);
  }
  int64_t partial_floats() const { return rows() * (result_stride() + 2); }
  int64_t most_partials() const {
    return threads * 2 * kAttentionTasksPerThread * std::min(sequences, kMostFollowers);
  }
  int64_t total_floats() const { return threads * worker_floats() + most_partials() * partial_floats(); }
};

class Run {
 public:
  Run(const PagedGeometry& geometry, const Frame& frame)
      : geometry_(geometry),
        op_(geometry.op),
        frame_(frame),
        floats_(reinterpret_cast<float*>(frame.scratch)),
        blocks_(reinterpret_cast<TokenBlock*>(floats_ + geometry.total_floats())) {}

  void run() {
    const int64_t longest = cut_blocks();
    if (op_.role != Op::kRead) write_all();
    if (op_.role != Op::kWrite) attend_all(longest);
  }

 private:
  void write_all() const {
    const auto write = [&](int64_t block, int worker) { write_block(blocks_[block], worker); };
    // A few tokens are not worth waking the threads for.
    if (geometry_.tokens <= kAttentionTasksPerThread) {
      for (int64_t block = 0; block < block_count_; ++block) write(block, 0);
    } else {
      frame_.threads.for_each(block_count_, write);
    }
  }

  void attend_all(int64_t longest) {
    const int64_t units = block_count_ * op_.kv_heads;
    if (geometry_.threads > 1 && units > 0) {
      parts_ =
          std::min(ceil_div(kAttentionTasksPerThread * geometry_.threads, is_draft() ? op_.kv_heads : units),
                   ceil_div(longest, kernels::kScoreBlock));
    }
    frame_.threads.for_each(units * parts_, [&](int64_t task, int worker) {
      float* partial = partial_at(parts_ > 1 ? task : worker);
      attend(task / parts_, task % parts_, worker, partial);
      if (parts_ == 1) merge(task, partial);
    });
    for (int64_t unit = 0; parts_ > 1 && unit < units; ++unit) merge(unit, partial_at(unit * parts_));
  }

  bool is_draft() const {
    if (block_count_ != geometry_.sequences || block_count_ != geometry_.tokens ||
        block_count_ > kMostFollowers)
      return false;
    for (int64_t token = 1; token < block_count_; ++token) {
      if (position_of(token) != position_of(0) + token) return false;
    }
    return true;
  }

  int64_t position_of(int64_t token) const { return frame_.input<int32_t>(Op::kPositions)[token]; }
  float* own_floats(int worker) const { return floats_ + worker * geometry_.worker_floats(); }
  float* partial_at(int64_t index) const {
    return floats_ + geometry_.threads * geometry_.worker_floats() + index * geometry_.partial_floats();
  }

  // Lists the blocks, and clears the padding's results. Returns the longest context.
  int64_t cut_blocks() {
    const auto* starts = frame_.input<int32_t>(Op::kStarts);
    int64_t longest = 0;
    for (int64_t sequence = 0; sequence < geometry_.sequences; ++sequence) {
      const int64_t end = starts[sequence + 1];
      for (int64_t first = starts[sequence]; first < end; first += geometry_.block_tokens()) {
        blocks_[block_count_++] = {first, std::min(geometry_.block_tokens(), end - first)};
        longest = std::max(longest, position_of(end - 1) + 1);
      }
    }
    const int64_t width = op_.query_count() * op_.depth;
    std::fill(frame_.output<float>() + starts[geometry_.sequences] * width,
              frame_.output<float>() + geometry_.tokens * width, 0.0F);
    return op_.window > 0 ? std::min(longest, op_.window) : longest;
  }

  const float* projection(int64_t token, int64_t head) const {
    return frame_.input<float>(Op::kProjections) + (token * op_.vector_count() + head) * op_.depth;
  }

  void turn(int64_t token, int64_t head, Op::Input norm, float* target) const {
    const int64_t pairs = geometry_.pairs;
    language_table().turn({op_.depth, frame_.input<float>(norm), op_.epsilon, pairs,
                           frame_.input<float>(Op::kCosines) + token * pairs,
                           frame_.input<float>(Op::kSines) + token * pairs, op_.is_interleaved},
                          projection(token, head), target);
  }

  kernels::HeadCache cache_of(int64_t token, int64_t kv_head) const {
    using kernels::Element;
    const DType dtype = op_.cache_dtype;
    const int64_t sequence = frame_.input<int32_t>(Op::kSequences)[token];
    return {dtype == DType::kFloat16 ? Element::kFloat16
            : dtype == DType::kInt8  ? Element::kInt8
                                     : Element::kFloat32,
            op_.depth,
            frame_.state(Op::kCache) + kv_head * (op_.page_bytes() / op_.kv_heads),
            op_.page_bytes(),
            frame_.input<int32_t>(Op::kBlockTable) + sequence * geometry_.table_width,
            op_.is_latent};
  }

  void write_block(const TokenBlock& block, int worker) const {
    float* key = own_floats(worker);
    for (int64_t head = 0; head < op_.kv_heads; ++head) {
      const kernels::HeadCache cache = cache_of(block.first, head);
      for (int64_t token = block.first; token < block.first + block.count; ++token) {
        turn(token, op_.query_count() + head, Op::kKeyNorm, key);
        const float* value =
            op_.is_latent ? nullptr : projection(token, op_.query_count() + op_.kv_heads + head);
        if (const auto* norm = frame_.input<float>(Op::kValueNorm); norm != nullptr && value != nullptr) {
          table().normalize({op_.depth, value, key + 2 * op_.depth, norm, nullptr, op_.epsilon, false});
          value = key + 2 * op_.depth;
        }
        language_table().write_cache(cache, position_of(token), key, value, key + op_.depth);
      }
    }
  }

  // A unit is a block and a key head. Each thread starts on heads of its own, and so shares no cache lines.
  const TokenBlock& block_of(int64_t unit) const { return blocks_[unit % block_count_]; }
  int64_t head_of(int64_t unit) const { return unit / block_count_; }

  void attend(int64_t unit, int64_t part, int worker, float* partial) const {
    const TokenBlock& block = block_of(unit);
    const int64_t group = geometry_.group();
    float* queries = own_floats(worker);
    for (int64_t row = 0; row < block.count * group; ++row) {
      turn(block.first + row / group, head_of(unit) * group + row % group, Op::kQueryNorm,
           queries + row * op_.depth);
    }
    table().binary(kernels::Binary::kMul, {queries, false}, {&op_.scale, true}, queries,
                   block.count * group * op_.depth);

    const int64_t position = position_of(block.first);
    const int64_t first_page =
        op_.window > 0 ? std::max<int64_t>(position + 1 - op_.window, 0) / Op::kPageSize : 0;
    const int32_t* positions = frame_.input<int32_t>(Op::kPositions);
    const int32_t* last_seen = frame_.input<int32_t>(Op::kLastSeen);
    if (last_seen == nullptr) last_seen = positions;
    const auto* selected = frame_.input<uint32_t>(Op::kSelected);
    if (selected != nullptr) selected += block.first * geometry_.table_width;
    const int64_t end = last_seen[block.first + block.count - 1] + 1;
    const int64_t pages = ceil_div(end, Op::kPageSize) - first_page;
    const auto edge = [&](int64_t index) { return (first_page + pages * index / parts_) * Op::kPageSize; };
    const int64_t area = geometry_.rows() * geometry_.result_stride();
    language_table().attend(
        {cache_of(block.first, head_of(unit)), block.count, group, positions + block.first,
         last_seen + block.first, selected, geometry_.table_width, edge(part), std::min(edge(part + 1), end),
         op_.window, op_.soft_cap, queries, queries + area, partial, geometry_.result_stride(),
         partial + area, partial + area + geometry_.rows(), queries + geometry_.score_floats()});
  }

  // Each part counts by its sum of weights, once all are measured from the same largest score.
  void merge(int64_t unit, const float* partials) const {
    const TokenBlock& block = block_of(unit);
    const int64_t group = geometry_.group();
    const int64_t depth = op_.depth;
    const int64_t stride = geometry_.partial_floats();
    const int64_t result_stride = geometry_.result_stride();
    const int64_t rows = geometry_.rows();
    for (int64_t row = 0; row < block.count * group; ++row) {
      const float* tops = partials + rows * result_stride + row;
      float largest = -INFINITY;
      for (int64_t part = 0; part < parts_; ++part) largest = std::max(largest, tops[part * stride]);
      const auto share = [&](int64_t part) {
        return parts_ == 1 ? 1 : std::exp(tops[part * stride] - largest);
      };
      const auto* sinks = frame_.input<float>(Op::kSinks);
      float total = sinks != nullptr ? std::exp(sinks[head_of(unit) * group + row % group] - largest) : 0;
      for (int64_t part = 0; part < parts_; ++part) total += share(part) * tops[part * stride + rows];

      float* output = frame_.output<float>() +
                      ((block.first + row / group) * op_.heads + head_of(unit) * group + row % group) * depth;
      for (int64_t part = 0; part < parts_; ++part) {
        const float factor = share(part) / total;
        const float* result = partials + part * stride + row * result_stride;
        if (part == 0) table().binary(kernels::Binary::kMul, {result, false}, {&factor, true}, output, depth);
        for (int64_t index = 0; part > 0 && index < depth; ++index) output[index] += factor * result[index];
      }
    }
  }

  const PagedGeometry& geometry_;
  const Op& op_;
  const Frame& frame_;
  float* floats_;
  TokenBlock* blocks_;
  int64_t block_count_ = 0;
  int64_t parts_ = 1;
};

}  // namespace

Kernel bind_paged_attention(const Binding& binding) {
  const Shape& table = binding.input(Op::kBlockTable).shape;
  const PagedGeometry geometry{Op::read(binding.attributes()),
                               binding.output().shape[0],
                               table[0],
                               table[1],
                               binding.has(Op::kCosines) ? binding.input(Op::kCosines).shape[1] : 0,
                               binding.threads().count()};
  return {"paged_attention", [geometry](const Frame& frame) { Run(geometry, frame).run(); },
          geometry.total_floats() * sizeof(float) + geometry.tokens * sizeof(TokenBlock)};
}

}  // namespace doppio::cpu::tuned
