// The operators of language models, as graph/operators/language.h describes them.
#include "graph/operators/language.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/logit_edits.h"
#include "backends/cpu/plain/rms_norm.h"
#include "core/convert.h"

namespace doppio::cpu::plain {
namespace {

Kernel bind_block_rows(const Binding& binding) {
  const Shape stored = binding.input(BlockRows::kWeight).shape;
  const auto run = [stored, op = BlockRows::read(binding.attributes()),
                    result = binding.output().shape](const Frame& frame) {
    const auto* rows = frame.input<int32_t>(BlockRows::kRows);
    frame.threads.for_ranges(result[0], 4 * result[1], [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = rows != nullptr ? rows[index] : index;
        if (row < 0 || row >= stored[0]) reject("there is no row {} among {}", row, stored[0]);
        float* target = frame.output<float>() + index * result[1];
        decode(op.encoding, frame.input(BlockRows::kWeight) + row * stored[1], result[1], target);
        std::transform(target, target + result[1], target, [&](float weight) { return weight * op.scale; });
      }
    });
  };
  return {.name = "decode_rows", .run = run, .unaligned = inputs_at(BlockRows::kWeight)};
}

// One run of PagedAttention. A page is [position,key or value,kv_head,vector_bytes].
class Attention {
 public:
  using Op = PagedAttention;
  using Vector = std::vector<float>;
  enum Part { kKey, kValue };

  Attention(const Op& op, int64_t table_width, int64_t pairs, const Frame& frame)
      : op_(op), table_width_(table_width), pairs_(pairs), frame_(frame) {}

  void write(int64_t token) const {
    if (position_of(token) < 0) return;
    for (int64_t head = 0; head < op_.kv_heads; ++head) {
      store(turned(token, op_.query_count() + head, Op::kKeyNorm),
            slot(token, position_of(token), head, kKey));
      if (op_.is_latent) continue;
      store(normalized(token, op_.query_count() + op_.kv_heads + head, Op::kValueNorm),
            slot(token, position_of(token), head, kValue));
    }
  }

  void attend(int64_t token, int64_t head) const {
    const auto* last_seen = frame_.input<int32_t>(Op::kLastSeen);
    const int64_t own = position_of(token);
    const int64_t end = (last_seen != nullptr && own >= 0 ? last_seen[token] : own) + 1;
    const int64_t begin = op_.window > 0 ? std::max<int64_t>(0, own + 1 - op_.window) : 0;
    const int64_t kv_head = head / (op_.heads / op_.kv_heads);
    const Vector query = turned(token, head, Op::kQueryNorm);
    std::vector<double> scores;
    for (int64_t position = begin; position < end; ++position) {
      const Vector key = load(slot(token, position, kv_head, kKey));
      const double score = op_.scale * std::inner_product(key.begin(), key.end(), query.begin(), 0.0);
      scores.push_back(op_.soft_cap != 0 ? op_.soft_cap * std::tanh(score / op_.soft_cap) : score);
      const auto* selected = frame_.input<uint32_t>(Op::kSelected);
      if (selected != nullptr &&
          (selected[token * table_width_ + position / Op::kPageSize] >> position % Op::kPageSize & 1) == 0)
        scores.back() = -INFINITY;
    }

    const double largest = scores.empty() ? 0 : *std::max_element(scores.begin(), scores.end());
    const auto* sinks = frame_.input<float>(Op::kSinks);
    double total = sinks != nullptr ? std::exp(sinks[head] - largest) : 0;
    std::vector<double> sums(op_.depth);
    for (int64_t position = begin; position < end; ++position) {
      const double weight = std::exp(scores[position - begin] - largest);
      const Vector value = load(slot(token, position, kv_head, op_.is_latent ? kKey : kValue));
      for (int64_t index = 0; index < op_.depth; ++index) sums[index] += weight * value[index];
      total += weight;
    }
    std::transform(sums.begin(), sums.end(), frame_.output<float>() + (token * op_.heads + head) * op_.depth,
                   [&](double sum) { return scores.empty() ? 0 : static_cast<float>(sum / total); });
  }

 private:
  int64_t position_of(int64_t token) const { return frame_.input<int32_t>(Op::kPositions)[token]; }

  Vector projection(int64_t token, int64_t head) const {
    const float* first =
        frame_.input<float>(Op::kProjections) + (token * op_.vector_count() + head) * op_.depth;
    return {first, first + op_.depth};
  }

  Vector normalized(int64_t token, int64_t head, Op::Input norm_input) const {
    Vector x = projection(token, head);
    if (const auto* norm = frame_.input<float>(norm_input)) normalize_rms(x, norm, op_.epsilon);
    return x;
  }

  // A query or a key.
  Vector turned(int64_t token, int64_t head, Op::Input norm_input) const {
    Vector x = normalized(token, head, norm_input);
    for (int64_t pair = 0; pair < pairs_; ++pair) {
      const float cosine = frame_.input<float>(Op::kCosines)[token * pairs_ + pair];
      const float sine = frame_.input<float>(Op::kSines)[token * pairs_ + pair];
      float& first = x[op_.is_interleaved ? 2 * pair : pair];
      float& second = x[op_.is_interleaved ? 2 * pair + 1 : pair + pairs_];
      std::tie(first, second) = std::pair(first * cosine - second * sine, first * sine + second * cosine);
    }
    return x;
  }

  std::byte* slot(int64_t token, int64_t position, int64_t head, Part part) const {
    const int64_t sequence = frame_.input<int32_t>(Op::kSequences)[token];
    const int64_t page =
        frame_.input<int32_t>(Op::kBlockTable)[sequence * table_width_ + position / Op::kPageSize];
    const int64_t row = page * Op::kPageSize + position % Op::kPageSize;
    return frame_.state(Op::kCache) +
           (row * op_.cached_count() + part * op_.kv_heads + head) * op_.vector_bytes();
  }

  void store(Vector x, std::byte* target) const {
    constexpr float kLargestHalf = 65504;
    if (op_.cache_dtype == DType::kInt8) {
      float scale = 0;
      for (const float number : x) scale = std::max(scale, std::abs(number) / INT8_MAX);
      for (float& number : x) number = scale > 0 ? std::nearbyint(number / scale) : 0;
      std::memcpy(target + op_.depth, &scale, sizeof scale);
    } else if (op_.cache_dtype == DType::kFloat16) {
      for (float& number : x) number = std::clamp(number, -kLargestHalf, kLargestHalf);
    }
    convert_elements(x.data(), DType::kFloat32, target, op_.cache_dtype, op_.depth);
  }

  Vector load(const std::byte* source) const {
    Vector x(op_.depth);
    convert_elements(source, op_.cache_dtype, x.data(), DType::kFloat32, op_.depth);
    float scale = 1;
    if (op_.cache_dtype == DType::kInt8) std::memcpy(&scale, source + op_.depth, sizeof scale);
    for (float& number : x) number *= scale;
    return x;
  }

  const Op& op_;
  int64_t table_width_;
  int64_t pairs_;
  const Frame& frame_;
};

Kernel bind_paged_attention(const Binding& binding) {
  using Op = PagedAttention;
  const int64_t pairs = binding.has(Op::kCosines) ? binding.input(Op::kCosines).shape[1] : 0;
  const auto run = [pairs, op = Op::read(binding.attributes()), tokens = binding.output().shape[0],
                    table_width = binding.input(Op::kBlockTable).shape[1]](const Frame& frame) {
    const Attention attention(op, table_width, pairs, frame);
    if (op.role != Op::kRead)
      frame.threads.for_each(tokens, [&](int64_t token, int) { attention.write(token); });
    frame.threads.for_each(tokens * op.query_count(),
                           [&](int64_t task, int) { attention.attend(task / op.heads, task % op.heads); });
  };
  return {.name = "paged_attention_plain", .run = run};
}

int32_t choose(const Sample& settings, const std::vector<float>& logits) {
  if (std::any_of(logits.begin(), logits.end(), [](float logit) { return std::isnan(logit); })) return -1;
  const auto best = std::max_element(logits.begin(), logits.end());
  if (!std::isfinite(*best)) return -1;
  auto chosen = static_cast<int32_t>(best - logits.begin());
  if (!(settings.temperature > 0)) return chosen;

  const auto weight = [&](float logit) { return std::exp((double{logit} - *best) / settings.temperature); };
  const auto mass_from = [&](float lowest) {
    const auto add = [&](double sum, float logit) { return sum + (logit >= lowest ? weight(logit) : 0); };
    return std::accumulate(logits.begin(), logits.end(), 0.0, add);
  };
  std::vector<float> sorted = logits;
  std::sort(sorted.begin(), sorted.end(), std::greater());
  if (settings.top_k >= 1 && double{settings.top_k} < static_cast<double>(sorted.size())) {
    sorted.resize(static_cast<size_t>(settings.top_k));
  }
  const double enough = settings.top_p < 1 ? settings.top_p * mass_from(sorted.back()) : INFINITY;
  float lowest = *best;
  double above = 0;
  for (const float logit : sorted) {
    if (above >= enough || weight(logit) < settings.min_p) break;
    lowest = logit;
    above += weight(logit);
  }

  double rest = settings.draw * mass_from(lowest);
  for (int32_t token = 0; token < std::ssize(logits) && rest >= 0; ++token) {
    if (logits[token] < lowest || weight(logits[token]) == 0) continue;
    chosen = token;
    rest -= weight(logits[token]);
  }
  return chosen;
}

Kernel bind_sample(const Binding& binding) {
  const auto run = [edits = LogitEdits(binding), rows = binding.output().size()](const Frame& frame) {
    frame.threads.for_each(rows, [&](int64_t row, int) {
      std::vector<float> scratch(edits.scratch_words());
      const float* logits = edits.apply(frame, row, scratch.data());
      frame.output<int32_t>()[row] =
          choose(frame.input<Sample>(Sample::kSettings)[row], {logits, logits + edits.vocabulary()});
    });
  };
  return {.name = "sample_plain", .run = run};
}

constexpr Entry kLanguageEntries[] = {
    {"doppio.BlockRows", bind_block_rows},
    {"doppio.PagedAttention", bind_paged_attention},
    {"doppio.Sample", bind_sample},
};

}  // namespace

Family language() { return kLanguageEntries; }

}  // namespace doppio::cpu::plain
