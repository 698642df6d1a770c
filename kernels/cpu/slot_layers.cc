// The layers whose state has a fixed size: short convolutions, gated delta nets and Mamba-2.
#include "kernels/cpu/language_table.h"
#include "kernels/cpu/polynomials.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// A head's state is cut into panels of columns, [key,panel], which are independent. One stays in the nearest
// cache while all the tokens pass. A token takes one pass over it: as each row is updated, it is multiplied
// by this token's query, and by the next one's key for the delta rule.
template <bool kIsDelta, bool kIsWhole>
class StatePanel {
 public:
  StatePanel(const HeadRecurrence& head, int64_t column)
      : head_(head),
        column_(column),
        width_(kIsWhole ? kPanelWidth : head.value_depth - column),
        pitch_(head.is_row_major ? head.value_depth : width_),
        first_(head.is_row_major ? column : column * head.key_depth),
        target_(head.target + first_) {}

  HWY_FLATTEN void run() {
    const float* source = head_.source != nullptr ? head_.source + first_ : nullptr;
    if (source == nullptr) {
      for (int64_t row = 0; row < head_.key_depth; ++row)
        for_each([&](int vector) { put(splat(0), target_ + row * pitch_, vector); });
      source = target_;
    }
    for_each([&](int vector) { known_[vector] = splat(0); });
    for (int64_t row = 0; kIsDelta && row < head_.key_depth; ++row) {
      const Vector key = splat(head_.keys[row]);
      for_each([&](int vector) {
        known_[vector] = hn::MulAdd(key, get(source + row * pitch_, vector), known_[vector]);
      });
    }
    for (int64_t token = 0; token < head_.tokens; ++token, source = target_) advance(token, source);
  }

 private:
  template <typename Visit>
  HWY_INLINE static void for_each(Visit visit) {
    DOPPIO_UNROLL for (int vector = 0; vector < kTileVectors; ++vector) visit(vector);
  }

  HWY_INLINE int64_t lanes(int vector) const {
    return kIsWhole ? kLanes : smaller(kLanes, width_ - vector * kLanes);
  }

  HWY_INLINE Vector get(const float* row, int vector) const {
    return lanes(vector) > 0 ? load(row + vector * kLanes, lanes(vector)) : splat(0);
  }

  HWY_INLINE void put(Vector value, float* row, int vector) const {
    if (lanes(vector) > 0) store(value, row + vector * kLanes, lanes(vector));
  }

  HWY_INLINE void advance(int64_t token, const float* source) {
    const TokenTerms& terms = head_.terms[token];
    const float* keys = head_.keys + token * head_.key_stride;
    const float* next_keys = token + 1 < head_.tokens ? keys + head_.key_stride : keys;
    const float* queries = head_.queries + token * head_.query_stride;
    const float* values = head_.values + token * head_.value_stride + column_;
    const Vector decay = splat(terms.decay);
    Vector updates[kTileVectors];
    Vector results[kTileVectors];
    for_each([&](int vector) {
      const Vector missing =
          hn::NegMulAdd(known_[vector], splat(terms.decay * terms.key_scale), get(values, vector));
      updates[vector] = hn::Mul(missing, splat(terms.strength * terms.key_scale));
      known_[vector] = results[vector] = splat(0);
    });

    for (int64_t row = 0; row < head_.key_depth; ++row) {
      const Vector key = splat(keys[row]);
      const Vector next_key = splat(next_keys[row]);
      const Vector query = splat(queries[row]);
      for_each([&](int vector) {
        const Vector state =
            hn::MulAdd(key, updates[vector], hn::Mul(decay, get(source + row * pitch_, vector)));
        put(state, target_ + row * pitch_, vector);
        results[vector] = hn::MulAdd(query, state, results[vector]);
        if (kIsDelta) known_[vector] = hn::MulAdd(next_key, state, known_[vector]);
      });
    }

    for_each([&](int vector) {
      const Vector skipped = hn::Mul(get(values, vector), splat(head_.skip));
      put(hn::MulAdd(results[vector], splat(terms.query_scale), skipped),
          head_.output + token * head_.output_stride + column_, vector);
    });
  }

  const HeadRecurrence head_;
  const int64_t column_;
  const int64_t width_;
  const int64_t pitch_;
  const int64_t first_;
  float* const target_;
  Vector known_[kTileVectors];  // What the state gives for the coming token's key, before either is scaled.
};

template <bool kIsDelta>
void recur_panels(const HeadRecurrence& head) {
  int64_t column = 0;
  for (; column + kPanelWidth <= head.value_depth; column += kPanelWidth)
    StatePanel<kIsDelta, true>(head, column).run();
  if (column < head.value_depth) StatePanel<kIsDelta, false>(head, column).run();
}

}  // namespace

void recur(const HeadRecurrence& head) {
  head.is_delta ? recur_panels<true>(head) : recur_panels<false>(head);
}

HWY_FLATTEN float sum_of_squares(const float* x, int64_t count) {
  Vector sums = splat(0);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    const Vector numbers = load(x + index, lanes);
    sums = hn::MulAdd(numbers, numbers, sums);
  });
  return sum_of_lanes(sums);
}

HWY_FLATTEN void convolve_token(const TokenConvolution& given) {
  const TokenConvolution token = given;
  for_each_vector(token.width, [&](int64_t index, int64_t lanes) {
    Vector sum = token.bias != nullptr ? load(token.bias + index, lanes) : splat(0);
    for (int64_t tap = 0; tap < token.taps; ++tap) {
      if (token.rows[tap] == nullptr) continue;
      sum = hn::MulAdd(load(token.rows[tap] + index, lanes),
                       load(token.weights + tap * token.width + index, lanes), sum);
    }
    store(token.has_silu ? gated(sum, sum) : sum, token.output + index, lanes);
  });
}

}  // namespace doppio::kernels::DOPPIO_ISA
