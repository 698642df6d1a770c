// LinearAttention's loop over tokens.
#include <algorithm>

#include "backends/cpu/plain/families.h"

namespace doppio::cpu::plain {
namespace {

struct LinearRecurrence {
  int64_t tokens;
  int64_t heads;
  int64_t group;
  int64_t key_depth;
  int64_t value_depth;
  int64_t decays;  // For each head: one, or the key's depth.
  bool is_delta;
};

// Adds scale x weights^T state to `result`.
[[gnu::noinline]] void read_state(const LinearRecurrence& loop, const float* state, const float* weights,
                                  float scale, float* result) {
  for (int64_t row = 0; row < loop.key_depth; ++row) {
    for (int64_t column = 0; column < loop.value_depth; ++column)
      result[column] += scale * weights[row] * state[row * loop.value_depth + column];
  }
}

void run_head(const LinearRecurrence& loop, const Frame& frame, int64_t head, float* state) {
  enum { kQuery, kKey, kValue, kState, kDecay, kBeta };
  const int64_t depth = loop.value_depth;
  const int64_t size = loop.key_depth * depth;
  float* update = state + size;
  std::copy_n(frame.input<float>(kState) + head * size, size, state);
  for (int64_t token = 0; token < loop.tokens; ++token) {
    const int64_t lane = (head / loop.heads * loop.tokens + token) * loop.heads + head % loop.heads;
    const float* key = frame.input<float>(kKey) + lane * loop.key_depth;
    const float* decay = frame.input<float>(kDecay) + lane * loop.decays;
    for (int64_t row = 0; row < loop.key_depth; ++row) {
      const float factor = decay[row % loop.decays];
      for (int64_t column = 0; column < depth; ++column) state[row * depth + column] *= factor;
    }
    std::copy_n(frame.input<float>(kValue) + lane * depth, depth, update);
    if (loop.is_delta) read_state(loop, state, key, -1, update);
    const float beta = frame.input<float>(kBeta)[lane];
    for (int64_t row = 0; row < loop.key_depth; ++row) {
      for (int64_t column = 0; column < depth; ++column)
        state[row * depth + column] += key[row] * (beta * update[column]);
    }
    for (int64_t query = lane * loop.group; query < (lane + 1) * loop.group; ++query) {
      float* result = frame.output<float>() + query * depth;
      std::fill_n(result, depth, 0.0F);
      read_state(loop, state, frame.input<float>(kQuery) + query * loop.key_depth, 1, result);
    }
    if (auto* history = frame.output<float>(2)) std::copy_n(state, size, history + lane * size);
  }
  if (auto* last = frame.output<float>(1)) std::copy_n(state, size, last + head * size);
}

Kernel bind_linear_recurrence(const Binding& binding) {
  binding.expect_dtype(DType::kFloat32);
  const Shape& query = binding.input(0).shape;
  const LinearRecurrence loop{query[1],
                              query[2],
                              query[3],
                              query[4],
                              binding.output().shape[4],
                              binding.input(4).shape[3],
                              binding.attributes().flag("delta")};
  const int64_t scratch_size = (loop.key_depth + 1) * loop.value_depth;
  const auto run = [=, heads = query[0] * query[2]](const Frame& frame) {
    frame.threads.for_each(heads, [&](int64_t head, int worker) {
      run_head(loop, frame, head, reinterpret_cast<float*>(frame.scratch) + worker * scratch_size);
    });
  };
  return {.name = "linear recurrence",
          .run = run,
          .scratch_bytes = binding.threads().count() * scratch_size * sizeof(float)};
}

constexpr Entry kLinearAttentionEntries[] = {{"doppio.LinearRecurrence", bind_linear_recurrence}};

}  // namespace

Family linear_attention() { return kLinearAttentionEntries; }

}  // namespace doppio::cpu::plain
