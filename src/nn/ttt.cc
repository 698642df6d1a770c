#include "nn/ttt.h"

#include <cmath>

#include "nn/activation.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::nn {
namespace {

Heads project_views(Step& step, const Scope& layer, const Term& x, int64_t taps) {
  const int64_t width = x->dim(1).value();
  const Term queries = linear(layer / "attn_q", x, width);
  if (taps == 0) return {queries, linear(layer / "attn_k", x, width), linear(layer / "attn_v", x, width)};
  return {step.convolve(layer / "ttt_q_conv1d", queries, taps, false),
          step.convolve(layer / "ttt_k_conv1d", queries, taps, false), linear(layer / "attn_v", x, width)};
}

Tensor tabulate_turns(const TttLinear& rule, float base) {
  const Frequencies frequencies = Frequencies::plain(base, rule.depth);
  std::vector<float> turns;
  for (int64_t place = 0; place < rule.batch; ++place) {
    for (const float radians : frequencies.radians) {
      const float angle = static_cast<float>(place) * radians;
      turns.insert(turns.end(), {std::cos(angle), std::sin(angle)});
    }
  }
  return Tensor::from(turns, {rule.batch, rule.depth});
}

// The token at place i steps along the mean of i + 1 gradients, until the model learns better.
Term learnt_steps(const Scope& layer, int64_t batch) {
  std::vector<float> means;
  for (int64_t count = 1; count <= batch; ++count) means.push_back(1 / static_cast<float>(count));
  const Term offsets = layer.parameter("ttt_steps", {batch});
  return (offsets + offsets.constant(Tensor::from(means))).op("Relu");
}

}  // namespace

Term ttt_linear(Step& step, const Scope& layer, const Term& x, const TttLinearStyle& style) {
  constexpr Start kSmall = {.spread = 0.02F, .is_normal = true};
  const int64_t width = x->dim(1).value();
  const int64_t heads = style.heads;
  if (heads < 1 || width % heads != 0) reject("{} heads do not divide {} features", heads, width);
  const int64_t depth = width / heads;
  const TttLinear rule = {heads, depth, style.batch, style.rate / static_cast<float>(depth)};
  rule.check();

  const auto by_head = [&](const char* name, int64_t rows, Start start) {
    return layer.parameter(name, {heads * rows, depth}, start).reshape({heads, rows, depth});
  };
  const TttLinearTerms terms = {
      .views = project_views(step, layer, x, style.taps),
      .hidden = x,
      .rate_weights = layer.parameter("ttt_rate_w", {heads, width}, kSmall),
      .rate_biases = layer.parameter("ttt_rate_b", {heads, 1}).reshape({heads}),
      .initial = by_head("ttt_w", depth, kSmall).concat(by_head("ttt_b", 1, {}), 1),
      .norm = by_head("ttt_gain", 1, {.offset = 1}).concat(by_head("ttt_shift", 1, {}), 1),
      .steps = learnt_steps(layer, rule.batch),
      .turns = x.constant(tabulate_turns(rule, style.rotary_base))};
  Term result = layer_norm(layer / "ttt_post_norm", step.learn(layer, rule, terms), TttLinear::kEpsilon);
  if (style.is_gated) result = activate(linear(layer / "attn_gate", x, width), "gelu_pytorch_tanh") * result;
  return linear(layer / "attn_output", result, width);
}

Term bit_ttt(Step& step, const Scope& layer, const Term& x, const BitTtt& rule) {
  rule.check();
  const Term features = linear(layer / "ttt_down", x, rule.depth);
  return linear(layer / "ttt_up", step.learn(layer, rule, features), x->dim(1).value());
}

}  // namespace doppio::nn
