// Attention over whole sequences, and rotary positions. A token's heads lie side by side on the last axis.
// nn/step.h has attention with a cache.
#pragma once

#include "nn/scope.h"

namespace doppio::nn {

struct Heads {
  Term queries;
  Term keys;
  Term values;
};

// softmax(queries keys^T / sqrt(depth) + bias) values, for [batch,length,width]. The bias may be null, and
// broadcasts to [batch,heads,queries,keys].
Term attention(const Heads& parts, int64_t heads, Value* bias = nullptr);

// 0, 1... for each place on axis 1, as int64.
Term positions_of(const Term& x);

// Biases. The first hides the keys where a mask [batch,length] is zero; the second hides later keys, and the
// third those that are more than `reach` places away.
Term padding_bias(const Term& mask);
Term causal_bias(const Term& x);
Term window_bias(const Term& x, int64_t reach);

struct Frequencies {
  std::vector<float> radians;  // Per position, for each pair.
  float amplitude = 1;

  // base^(-2i / count) for pair i.
  static Frequencies plain(float base, int64_t count);
};

// Turns the first numbers of each head, in pairs, by angles that grow with the token's position.
class Rotation {
 public:
  // A pair is two neighbours if it is interleaved, and otherwise one number from each half.
  Rotation(const Term& positions, const Frequencies& frequencies, int64_t depth, bool is_interleaved = false);

  // For positions [T,axes], where `axes` says which each pair turns by.
  Rotation(const Term& positions, const Integers& axes, const Frequencies& frequencies, int64_t depth);

  // The last axis but one is that of the positions.
  Term operator()(const Term& x) const;

  // [T,pairs]
  Value* cosines() const { return cosines_; }
  Value* sines() const { return sines_; }

 private:
  void turn_by(const Term& positions, const Frequencies& frequencies);

  Value* cosines_ = nullptr;
  Value* sines_ = nullptr;
  Attributes attributes_;
};

}  // namespace doppio::nn
