#include "nn/attention.h"

#include <cmath>

#include "graph/operators/language.h"

namespace doppio::nn {
namespace {

// Finite, so that a row whose every key is hidden gives numbers, which nothing reads, and not NaNs, which
// would spread.
constexpr double kFarBelow = -1e30;

Term hiding(const Term& is_visible) {
  const auto number = [&](double value) {
    return is_visible.constant(Tensor::scalar(value, DType::kFloat32));
  };
  return is_visible.where(number(0), number(kFarBelow));
}

Term length_of(const Term& x) { return x.op("Shape", {}, {{"start", 1}, {"end", 2}}); }

}  // namespace

Term attention(const Heads& parts, int64_t heads, Value* bias) {
  const int64_t width = parts.queries->dim(2).value();
  if (width % heads != 0) reject("{} heads do not divide {} features", heads, width);
  const int64_t depth = width / heads;
  const auto by_head = [&](const Term& part, const Integers& order) {
    return part.reshape_keeping({0, 0, heads, depth}).transpose(order);
  };
  const Integers heads_first = {0, 2, 1, 3};

  Term scores = by_head(parts.queries, heads_first).op("MatMul", {by_head(parts.keys, {0, 2, 3, 1})});
  scores = scores * (1 / std::sqrt(depth));
  if (bias != nullptr) scores = scores + bias;
  const Term mixed = scores.op("Softmax").op("MatMul", {by_head(parts.values, heads_first)});
  return mixed.transpose(heads_first).reshape_keeping({0, 0, width});
}

Term positions_of(const Term& x) {
  return x.integer(0).op("Range", {length_of(x).op("Squeeze"), x.integer(1)});
}

Term padding_bias(const Term& mask) { return hiding(mask.cast(DType::kBool)).unsqueeze({1, 2}); }

Term causal_bias(const Term& x) {
  const Term length = length_of(x);
  const Attributes hidden = {{"value", Tensor::from<float>({-HUGE_VALF})}};
  return length.concat(length, 0).op("ConstantOfShape", {}, hidden).op("Trilu", {x.integer(1)});
}

Term window_bias(const Term& x, int64_t reach) {
  const Term positions = positions_of(x);
  return hiding((positions.unsqueeze({1}) - positions).op("Abs").op("LessOrEqual", {x.integer(reach)}));
}

Frequencies Frequencies::plain(float base, int64_t count) {
  if (base == 0) fail(Fault::kInvalidFile, "a rotary base (rope.freq_base) cannot be 0");
  Frequencies frequencies;
  for (int64_t index = 0; index + 1 < count; index += 2) {
    frequencies.radians.push_back(1 / std::pow(base, static_cast<float>(index) / static_cast<float>(count)));
  }
  return frequencies;
}

Rotation::Rotation(const Term& positions, const Frequencies& frequencies, int64_t depth, bool is_interleaved)
    : attributes_(Rotate{depth, is_interleaved}.write()) {
  turn_by(positions.cast(DType::kFloat32).unsqueeze({1}), frequencies);
}

Rotation::Rotation(const Term& positions, const Integers& axes, const Frequencies& frequencies, int64_t depth)
    : attributes_(Rotate{depth}.write()) {
  turn_by(positions.cast(DType::kFloat32).gather(positions.integers(axes), 1), frequencies);
}

void Rotation::turn_by(const Term& positions, const Frequencies& frequencies) {
  const Term angles = positions * positions.constant(Tensor::from(frequencies.radians));

  // A vector's sines depend, in their last bit, on its largest angle. So no two tokens share a vector.
  constexpr int64_t kWidestVector = 16;
  const int64_t pairs = std::ssize(frequencies.radians);
  const int64_t spare = round_up(pairs, kWidestVector) - pairs;
  const Term padded = spare == 0 ? angles : angles.op("Pad", {angles.integers({0, 0, 0, spare})});
  const auto map = [&](const char* function) {
    return (spare == 0 ? padded.op(function) : padded.op(function).slice(1, 0, pairs)) *
           frequencies.amplitude;
  };
  cosines_ = map("Cos");
  sines_ = map("Sin");
}

Term Rotation::operator()(const Term& x) const {
  return x.op("doppio.Rotate", {cosines_, sines_}, attributes_);
}

}  // namespace doppio::nn
