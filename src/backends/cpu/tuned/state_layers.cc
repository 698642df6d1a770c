// ONNX's layers whose state of a fixed size is an input and an output: CausalConvWithState and
// LinearAttention.
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_matrix.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

// A lane is one channel of one sequence. Its history and its tokens make one row.
struct CausalConv {
  enum { kInput, kWeight, kBias, kHistory };

  // Fewer tokens than this fill too little of a vector.
  static constexpr int64_t kLeastVectorTokens = 4;

  int64_t history() const { return (taps - 1) * dilation; }

  void convolve_row(const Frame& frame, int64_t lane, float* row) const {
    const float* past = frame.input<float>(kHistory);
    if (past != nullptr) {
      std::copy_n(past + lane * history(), history(), row);
    } else {
      std::fill_n(row, history(), 0.0F);
    }
    std::copy_n(frame.input<float>(kInput) + lane * tokens, tokens, row + history());
    float* output = frame.output<float>() + lane * tokens;
    table().mix_rows(
        {1, taps, tokens, frame.input<float>(kWeight) + lane % channels * taps, 0, row, dilation, output, 0});
    if (const float* bias = frame.input<float>(kBias))
      table().binary(kernels::Binary::kAdd, {output, false}, {bias + lane % channels, true}, output, tokens);
    if (auto* state = frame.output<float>(1)) std::copy_n(row + tokens, history(), state + lane * history());
  }

  // The lanes are the inner loop, with one place of their rows at a time.
  void convolve_places(const Frame& frame, int64_t first, int64_t count) const {
    static constexpr float kZero = 0;
    const auto place = [&](int64_t index) -> std::pair<const float*, int64_t> {
      if (index >= history())
        return {frame.input<float>(kInput) + first * tokens + index - history(), tokens};
      if (frame.input(kHistory) == nullptr) return {&kZero, 0};
      return {frame.input<float>(kHistory) + first * history() + index, history()};
    };
    const float* bias = frame.input<float>(kBias);
    const float* weights = frame.input<float>(kWeight) + first % channels * taps;
    for (int64_t token = 0; token < tokens; ++token) {
      float* output = frame.output<float>() + first * tokens + token;
      for (int64_t lane = 0; lane < count; ++lane)
        output[lane * tokens] = bias != nullptr ? bias[first % channels + lane] : 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const auto [source, stride] = place(token + tap * dilation);
        for (int64_t lane = 0; lane < count; ++lane)
          output[lane * tokens] += source[lane * stride] * weights[lane * taps + tap];
      }
    }
    for (int64_t index = 0; frame.output(1) != nullptr && index < history(); ++index) {
      const auto [source, stride] = place(tokens + index);
      float* state = frame.output<float>(1) + first * history() + index;
      for (int64_t lane = 0; lane < count; ++lane) state[lane * history()] = source[lane * stride];
    }
  }

  void operator()(const Frame& frame) const {
    constexpr int64_t kBlockLanes = 512;
    const int64_t blocks = ceil_div(channels, kBlockLanes);
    frame.threads.for_each(batch * blocks, [&](int64_t task, int worker) {
      const int64_t channel = task % blocks * kBlockLanes;
      const int64_t first = task / blocks * channels + channel;
      const int64_t count = std::min(kBlockLanes, channels - channel);
      if (tokens < kLeastVectorTokens) {
        convolve_places(frame, first, count);
      } else {
        float* row = reinterpret_cast<float*>(frame.scratch) + worker * (history() + tokens);
        for (int64_t lane = first; lane < first + count; ++lane) convolve_row(frame, lane, row);
      }
      float* output = frame.output<float>() + first * tokens;
      if (has_silu) table().activate({kernels::Activation::kSwish, 1}, output, output, count * tokens);
    });
  }

  int64_t batch;
  int64_t channels;
  int64_t tokens;
  int64_t taps;
  int64_t dilation;
  bool has_silu;
};

// doppio.LinearRecurrence with one decay for each head.
struct LinearHeads {
  enum { kQuery, kKey, kValue, kState, kDecay, kBeta };

  int64_t state_size() const { return key_depth * value_depth; }
  int64_t worker_bytes() const {
    return round_up(state_size() * sizeof(float) + tokens * sizeof(kernels::TokenTerms), kHostAlignment);
  }

  // `head` counts through the batch. Each query of a group goes through the tokens for itself.
  void run_head(const Frame& frame, int64_t head, float* scratch) const {
    const int64_t first = head / heads * tokens * heads + head % heads;
    auto* terms = reinterpret_cast<kernels::TokenTerms*>(scratch + state_size());
    for (int64_t token = 0, lane = first; token < tokens; ++token, lane += heads)
      terms[token] = {frame.input<float>(kDecay)[lane], frame.input<float>(kBeta)[lane], 1, 1};

    [[maybe_unused]] const FlushSubnormals flush;
    const float* before = frame.input<float>(kState) + head * state_size();
    float* after = frame.output(1) != nullptr ? frame.output<float>(1) + head * state_size() : scratch;
    for (int64_t query = first * group; query < (first + 1) * group; ++query) {
      language_table().recur(
          {is_delta, tokens, key_depth, value_depth, frame.input<float>(kQuery) + query * key_depth,
           frame.input<float>(kKey) + first * key_depth, frame.input<float>(kValue) + first * value_depth,
           heads * group * key_depth, heads * key_depth, heads * value_depth, terms, 0, before, after,
           frame.output<float>() + query * value_depth, heads * group * value_depth, true});
    }
  }

  void operator()(const Frame& frame) const {
    frame.threads.for_each(batch * heads, [&](int64_t head, int worker) {
      run_head(frame, head, reinterpret_cast<float*>(frame.scratch + worker * worker_bytes()));
    });
  }

  int64_t batch;
  int64_t tokens;
  int64_t heads;
  int64_t group;
  int64_t key_depth;
  int64_t value_depth;
  bool is_delta;
};

}  // namespace

Kernel bind_causal_conv(const Binding& binding) {
  const Shape& input = binding.input(CausalConv::kInput).shape;
  const Attributes& attributes = binding.attributes();
  const CausalConv conv = {input[0],
                           input[1],
                           input[2],
                           binding.input(CausalConv::kWeight).shape[2],
                           attributes.integer("dilation", 1),
                           attributes.choice("activation", {"none", "silu", "swish"}) != 0};
  return {"causal_conv", conv, binding.threads().count() * (conv.history() + conv.tokens) * sizeof(float)};
}

Kernel bind_linear_recurrence(const Binding& binding) {
  if (binding.input(LinearHeads::kDecay).shape[3] != 1 || binding.outputs().size() > 2) return {};
  const Shape& query = binding.input(LinearHeads::kQuery).shape;
  const LinearHeads heads = {query[0],
                             query[1],
                             query[2],
                             query[3],
                             query[4],
                             binding.output().shape[4],
                             binding.attributes().flag("delta")};
  return {"linear_recurrence", heads, static_cast<size_t>(binding.threads().count() * heads.worker_bytes())};
}

}  // namespace doppio::cpu::tuned
