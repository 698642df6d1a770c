// com.microsoft.GroupQueryAttention. It first extends each head's cache, and copies nothing if the present is
// the past's own memory. Then it attends to the positions that are in use, however long the buffer is.
//
// A sliding cache drops old rows to make room for one token. Several tokens may need rows that the present
// no longer has, so they attend to a longer copy in scratch memory.
#include "graph/operators/group_query.h"

#include <cmath>
#include <cstring>

#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/panel_matrix.h"
#include "backends/cpu/tuned/product.h"
#include "runtime/scratch.h"

namespace doppio::cpu::tuned {
namespace {

namespace cached = group_query;

class GroupQuery {
 public:
  explicit GroupQuery(const Binding& binding)
      : batch_(binding.output().shape[0]),
        tokens_(binding.output().shape[1]),
        heads_(binding.attributes().integer("num_heads")),
        shared_(binding.attributes().integer("kv_num_heads")),
        depth_(binding.output().shape[2] / heads_),
        length_(binding.output(cached::kPresentKey).shape[2]),
        past_length_(binding.has(cached::kPastKey) ? binding.input(cached::kPastKey).shape[2] : 0),
        total_(binding.input(cached::kTotalLength).constant.to_integers()[0]),
        window_(binding.attributes().integer("local_window_size", -1)),
        new_keys_(binding.has(cached::kKey) && binding.input(cached::kKey).size() == 0 ? 0 : tokens_),
        workers_(binding.threads().count()),
        is_sliding_(binding.attributes().flag("sliding_window_cache")),
        is_packed_(!binding.has(cached::kKey)),
        is_causal_(binding.attributes().flag("causal", true)),
        is_smooth_(binding.attributes().integer("smooth_softmax", 0) == 1),
        is_interleaved_(binding.attributes().flag("rotary_interleaved")),
        scale_(binding.attributes().real("scale", 0)),
        soft_cap_(binding.attributes().real("softcap", 0)) {
    if (scale_ == 0) scale_ = 1 / std::sqrt(static_cast<float>(depth_));
    if (binding.attributes().flag("do_rotary") && binding.input(cached::kCosine).rank() == 2) {
      table_rows_ = binding.input(cached::kCosine).shape[0];
      pairs_ = binding.input(cached::kCosine).shape[1];
    }
    // Threads that would be left over share a head's queries.
    const int64_t most_parts = has_few_queries() ? group() : ceil_div(tokens_, kBlockQueries) * group();
    while (parts_ < most_parts && batch_ * shared_ * parts_ % workers_ != 0 &&
           batch_ * shared_ * parts_ < 2 * workers_)
      ++parts_;
  }

  // The expansion takes the rest, and names what is wrong with an input.
  bool suits(const Binding& binding) const {
    const auto is = [&](size_t index, const Shape& shape, DType dtype = DType::kFloat32) {
      return binding.has(index) && binding.input(index).dtype == dtype && binding.input(index).shape == shape;
    };
    const Shape added = {batch_, new_keys_, shared_ * depth_};
    const Shape past = {batch_, shared_, past_length_, depth_};
    const Operand& last_positions = binding.input(cached::kLastPositions);
    bool suits = is(cached::kQuery, {batch_, tokens_, row_stride(cached::kQuery)}) && total_ >= tokens_ &&
                 last_positions.dtype == DType::kInt32 && last_positions.size() == batch_;
    suits &= new_keys_ > 0 || (past_length_ >= total_ && !is_sliding_);
    suits &= is_packed_ || (is(cached::kKey, added) && is(cached::kValue, added));
    suits &= binding.has(cached::kPastKey) ? is(cached::kPastKey, past) && is(cached::kPastValue, past)
                                           : !binding.has(cached::kPastValue);
    suits &= !binding.attributes().flag("do_rotary") ||
             (pairs_ > 0 && 2 * pairs_ <= depth_ && is(cached::kCosine, {table_rows_, pairs_}) &&
              is(cached::kSine, {table_rows_, pairs_}));
    suits &= !binding.has(cached::kPositions) || is(cached::kPositions, {batch_, tokens_}, DType::kInt64);
    suits &= !binding.has(cached::kSinks) || is(cached::kSinks, {heads_});
    return suits && !binding.has(cached::kBias) && binding.inputs().size() <= cached::kKeyScale;
  }

  int64_t scratch_floats() const {
    return workers_ * worker_floats() + (is_staged() ? 2 * batch_ * shared_ * cache_rows() * depth_ : 0);
  }

  void operator()(const Frame& frame) const {
    for (int64_t sequence = 0; sequence < batch_; ++sequence) check_positions(frame, sequence);
    const auto attend_part = [&](int64_t head, int64_t part, int worker) {
      [[maybe_unused]] const FlushSubnormals flush;
      float* memory = reinterpret_cast<float*>(frame.scratch) + worker * worker_floats();
      has_few_queries() ? attend_unpacked(frame, head, part, memory)
                        : attend_packed(frame, head, part, memory);
    };
    if (parts_ == 1) {
      frame.threads.for_each(batch_ * shared_, [&](int64_t head, int worker) {
        for (const bool is_key : {false, true}) extend(frame, head, is_key);
        attend_part(head, 0, worker);
      });
      return;
    }
    frame.threads.for_each(2 * batch_ * shared_,
                           [&](int64_t task, int) { extend(frame, task / 2, task % 2 == 0); });
    frame.threads.for_each(batch_ * shared_ * parts_, [&](int64_t task, int worker) {
      attend_part(task / parts_, task % parts_, worker);
    });
  }

 private:
  static constexpr int64_t kBlockQueries = 48;

  struct Span {
    int64_t begin;
    int64_t end;
  };

  int64_t group() const { return heads_ / shared_; }
  bool has_few_queries() const { return tokens_ <= kernels::FewRows::kMost / 2; }
  int64_t block_rows() const { return has_few_queries() ? group() : kBlockQueries; }
  int64_t score_stride() const { return (ceil_div(total_ + 1, kLineFloats) | 1) * kLineFloats; }

  bool is_staged() const { return is_sliding_ && tokens_ > 1; }
  int64_t cache_rows() const { return is_staged() ? length_ + tokens_ : length_; }

  int64_t worker_floats() const {
    const int64_t packed = has_few_queries() ? 0 : packed_size(depth_, total_) + packed_size(total_, depth_);
    return round_up(block_rows() * (depth_ + score_stride()) + packed + kLineFloats, kLineFloats);
  }

  // The positions of a sequence's new tokens.
  Span fresh(const Frame& frame, int64_t sequence) const {
    const int64_t count = frame.input<int32_t>(cached::kLastPositions)[sequence] + int64_t{1};
    return {total_ == tokens_ ? 0 : count - tokens_, count};
  }

  // How many positions the cache has dropped once it has been given `count`.
  int64_t dropped(int64_t count) const {
    if (!is_sliding_ || count <= length_) return 0;
    const int64_t step = length_ - window_ + 1;
    return (count - window_) / step * step;
  }

  // The position in row 0 of the cache that is attended to. The next two count from it.
  int64_t origin_of(const Frame& frame, int64_t sequence) const {
    return dropped(is_staged() ? fresh(frame, sequence).begin : fresh(frame, sequence).end);
  }
  int64_t count_of(const Frame& frame, int64_t sequence) const {
    return fresh(frame, sequence).end - origin_of(frame, sequence);
  }
  int64_t start_of(const Frame& frame, int64_t sequence) const {
    return fresh(frame, sequence).begin - origin_of(frame, sequence);
  }
  int64_t turn_of(const Frame& frame, int64_t sequence, int64_t token) const {
    const int64_t* given = frame.input<int64_t>(cached::kPositions);
    return given != nullptr ? given[sequence * tokens_ + token] : fresh(frame, sequence).begin + token;
  }

  void check_positions(const Frame& frame, int64_t sequence) const {
    const auto [start, count] = fresh(frame, sequence);
    if (count < 0 || count > total_ || start < 0)
      reject("a sequence of {} tokens, {} of them new, does not suit the total length of {}", count, tokens_,
             total_);
    for (int64_t token = 0; pairs_ > 0 && token < tokens_; ++token) {
      const int64_t position = turn_of(frame, sequence, token);
      if (position < 0 || position >= table_rows_) reject("the rotary tables have no position {}", position);
    }
  }

  int64_t row_stride(cached::Input input) const {
    return depth_ * (is_packed_ ? heads_ + 2 * shared_ : input == cached::kQuery ? heads_ : shared_);
  }

  // Copies one head of a token's query, key or value, and turns the first two.
  void read(const Frame& frame, cached::Input input, int64_t sequence, int64_t token, int64_t head,
            float* target) const {
    const int64_t heads_before =
        !is_packed_ || input == cached::kQuery ? 0 : heads_ + (input - cached::kKey) * shared_;
    const float* source = frame.input<float>(is_packed_ ? cached::kQuery : input) +
                          (sequence * tokens_ + token) * row_stride(input) + (heads_before + head) * depth_;
    if (pairs_ == 0 || input == cached::kValue) {
      std::copy_n(source, depth_, target);
      return;
    }
    const int64_t offset = turn_of(frame, sequence, token) * pairs_;
    language_table().turn({depth_, nullptr, 0, pairs_, frame.input<float>(cached::kCosine) + offset,
                           frame.input<float>(cached::kSine) + offset, is_interleaved_},
                          source, target);
  }

  float* present(const Frame& frame, int64_t head, bool is_key) const {
    return frame.output<float>(is_key ? cached::kPresentKey : cached::kPresentValue) +
           head * length_ * depth_;
  }

  float* cache_of(const Frame& frame, int64_t head, bool is_key) const {
    if (!is_staged()) return present(frame, head, is_key);
    return reinterpret_cast<float*>(frame.scratch) + workers_ * worker_floats() +
           (2 * head + (is_key ? 0 : 1)) * cache_rows() * depth_;
  }

  // `head` counts through the batch.
  void extend(const Frame& frame, int64_t head, bool is_key) const {
    float* cache = cache_of(frame, head, is_key);
    const int64_t sequence = head / shared_;
    const int64_t gone = origin_of(frame, sequence) - dropped(fresh(frame, sequence).begin);
    const int64_t kept = past_length_ - gone;
    const float* past = frame.input<float>(is_key ? cached::kPastKey : cached::kPastValue);
    if (kept > 0 && past + (head * past_length_ + gone) * depth_ != cache)
      std::memmove(cache, past + (head * past_length_ + gone) * depth_, kept * depth_ * sizeof(float));
    std::fill(cache + kept * depth_, cache + cache_rows() * depth_, 0.0F);
    for (int64_t token = 0; token < new_keys_; ++token) {
      read(frame, is_key ? cached::kKey : cached::kValue, sequence, token, head % shared_,
           cache + (start_of(frame, sequence) + token) * depth_);
    }
    if (!is_staged()) return;
    const int64_t first = dropped(fresh(frame, sequence).end) - origin_of(frame, sequence);
    const int64_t rows = count_of(frame, sequence) - first;
    float* target = present(frame, head, is_key);
    std::fill(std::copy_n(cache + first * depth_, rows * depth_, target), target + length_ * depth_, 0.0F);
  }

  Span visible(const Frame& frame, int64_t sequence, int64_t token) const {
    const int64_t position = start_of(frame, sequence) + token;
    const int64_t end = std::min(count_of(frame, sequence), is_causal_ ? position + 1 : total_);
    return {window_ > 0 ? std::clamp<int64_t>(position + 1 - window_, 0, end) : 0, end};
  }

  // Turns the scores in `seen` into weights. A sink's score goes just after them.
  void weigh(const Frame& frame, int64_t query_head, Span seen, float* scores) const {
    const int64_t count = seen.end - seen.begin;
    float* row = scores + seen.begin;
    const float factor = soft_cap_ > 0 ? scale_ / soft_cap_ : scale_;
    const float* sinks = frame.input<float>(cached::kSinks);
    const bool has_sink = sinks != nullptr || is_smooth_;
    const bool is_scaled = has_sink || soft_cap_ > 0;
    if (is_scaled) table().binary(kernels::Binary::kMul, {row, false}, {&factor, true}, row, count);
    if (soft_cap_ > 0) {
      table().activate({kernels::Activation::kTanh}, row, row, count);
      table().binary(kernels::Binary::kMul, {row, false}, {&soft_cap_, true}, row, count);
    }
    if (has_sink) row[count] = sinks != nullptr ? sinks[query_head] : 0;
    table().softmax({count + (has_sink ? 1 : 0), row, row, is_scaled ? 1 : scale_});
  }

  float* result(const Frame& frame, int64_t sequence, int64_t token, int64_t query_head) const {
    return frame.output<float>() + ((sequence * tokens_ + token) * heads_ + query_head) * depth_;
  }

  // The rows are the queries of one token that share the head.
  void attend_unpacked(const Frame& frame, int64_t head, int64_t part, float* queries) const {
    const int64_t sequence = head / shared_;
    const int64_t first = head % shared_ * group() + group() * part / parts_;
    const int64_t rows = group() * (part + 1) / parts_ - group() * part / parts_;
    float* scores = queries + block_rows() * depth_;
    for (int64_t token = 0; token < tokens_; ++token) {
      const auto [begin, end] = visible(frame, sequence, token);
      float* output = result(frame, sequence, token, first);
      if (begin == end) {
        std::fill_n(output, rows * depth_, 0.0F);
        continue;
      }
      for (int64_t row = 0; row < rows; ++row)
        read(frame, cached::kQuery, sequence, token, first + row, queries + row * depth_);
      table().dot_rows({rows, end - begin, depth_, queries, depth_,
                        cache_of(frame, head, true) + begin * depth_, depth_, scores, score_stride()});
      for (int64_t row = 0; row < rows; ++row)
        weigh(frame, first + row, {0, end - begin}, scores + row * score_stride());
      table().mix_rows({rows, end - begin, depth_, scores, score_stride(),
                        cache_of(frame, head, false) + begin * depth_, depth_, output, depth_});
    }
  }

  static void pack(const kernels::Matrix& matrix, float* packed) {
    for (int64_t panel = 0; panel * panel_width(matrix.columns) < matrix.columns; ++panel)
      pack_panel(matrix, panel, packed);
  }

  // The rows are one query head's, for a block of tokens. The parts take the blocks in turn, since the later
  // ones see more keys.
  void attend_packed(const Frame& frame, int64_t head, int64_t part, float* queries) const {
    const int64_t sequence = head / shared_;
    const int64_t count = std::max<int64_t>(count_of(frame, sequence), 1);
    float* scores = queries + round_up(block_rows() * depth_, kLineFloats);
    float* keys = scores + block_rows() * score_stride();
    float* values = keys + packed_size(depth_, total_);
    pack({reinterpret_cast<std::byte*>(cache_of(frame, head, true)), depth_, count, 1, depth_}, keys);
    pack({reinterpret_cast<std::byte*>(cache_of(frame, head, false)), count, depth_, depth_, 1}, values);
    const int64_t key_width = panel_width(count);
    const int64_t value_width = panel_width(depth_);

    for (int64_t block = part; block < ceil_div(tokens_, kBlockQueries) * group(); block += parts_) {
      const int64_t query_head = head % shared_ * group() + block % group();
      const int64_t first = block / group() * kBlockQueries;
      const int64_t rows = std::min(kBlockQueries, tokens_ - first);
      const int64_t end = std::max<int64_t>(visible(frame, sequence, first + rows - 1).end, 1);
      const int64_t begin = std::min(visible(frame, sequence, first).begin, end - 1) / key_width * key_width;
      for (int64_t row = 0; row < rows; ++row)
        read(frame, cached::kQuery, sequence, first + row, query_head, queries + row * depth_);
      table().gemm({rows, round_up(end, table().lanes) - begin, depth_, queries, depth_,
                    keys + begin * depth_, key_width, key_width * depth_, scores + begin, score_stride()});
      for (int64_t row = 0; row < rows; ++row) {
        const Span seen = visible(frame, sequence, first + row);
        float* weights = scores + row * score_stride();
        if (seen.begin < seen.end) weigh(frame, query_head, seen, weights);
        std::fill(weights + begin, weights + std::max(seen.begin, begin), 0.0F);
        std::fill(weights + seen.end, weights + end, 0.0F);
      }
      table().gemm({rows, depth_, end - begin, scores + begin, score_stride(), values + begin * value_width,
                    value_width, value_width * count, result(frame, sequence, first, query_head),
                    heads_ * depth_});
    }
  }

  int64_t batch_;
  int64_t tokens_;
  int64_t heads_;
  int64_t shared_;
  int64_t depth_;
  int64_t length_;  // Of the present.
  int64_t past_length_;
  int64_t total_;
  int64_t window_;
  int64_t new_keys_;  // Zero if the past is another layer's present.
  int64_t workers_;
  bool is_sliding_;
  bool is_packed_;
  bool is_causal_;
  bool is_smooth_;
  bool is_interleaved_;
  float scale_;
  float soft_cap_;
  int64_t table_rows_ = 0;
  int64_t pairs_ = 0;  // Zero without rotation.
  int64_t parts_ = 1;
};

}  // namespace

Kernel bind_group_query(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  if (binding.outputs().size() <= cached::kPresentValue || binding.output().size() == 0 ||
      attributes.flag("qk_output")) {
    return {};
  }
  const GroupQuery attention(binding);
  if (!attention.suits(binding)) return {};
  Kernel kernel = {"group_query", attention, attention.scratch_floats() * sizeof(float)};
  if (binding.has(cached::kPastKey))
    kernel.updates_in_place = {{cached::kPastKey, cached::kPresentKey},
                               {cached::kPastValue, cached::kPresentValue}};
  return kernel;
}

}  // namespace doppio::cpu::tuned
