// Test-time training: TTT-Linear and Bit-TTT.
#include "kernels/cpu/ttt_table.h"
#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// The sum of term(index, lanes) over [0, count). It must be zero in the lanes past the end.
template <typename Term>
HWY_INLINE float sum_over(int64_t count, Term term) {
  Vector sums = splat(0);
  for_each_vector(count, [&](int64_t index, int64_t lanes) { sums = hn::Add(sums, term(index, lanes)); });
  return sum_of_lanes(sums);
}

HWY_INLINE float dot_product(const float* left, const float* right, int64_t count) {
  return sum_over(count, [&](int64_t index, int64_t lanes) {
    return hn::Mul(load(left + index, lanes), load(right + index, lanes));
  });
}

// target = addend + left right, for operands that are too small to be worth packing. All but `left` have rows
// of `columns`. The addend may be null, or the target.
struct SmallProduct {
  int64_t rows;
  int64_t inner;
  int64_t columns;
  const float* left;
  int64_t row_stride;
  int64_t inner_stride;
  const float* right;
  const float* addend;
  float* target;
};

template <int kRows, int kVectors>
HWY_INLINE void multiply_small_tile(const SmallProduct& product, int64_t first_row, int64_t column,
                                    int64_t lanes) {
  const auto for_each = [&](auto visit) {
    DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
      DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector)
          visit(row, vector, (first_row + row) * product.columns + column + vector * kLanes);
    }
  };
  Vector sums[kRows][kVectors];
  for_each([&](int row, int vector, int64_t at) {
    sums[row][vector] = product.addend != nullptr ? load(product.addend + at, lanes) : splat(0);
  });
  const float* left = product.left + first_row * product.row_stride;
  const float* right = product.right + column;
  for (int64_t step = 0; step < product.inner;
       ++step, left += product.inner_stride, right += product.columns) {
    for_each([&](int row, int vector, int64_t) {
      sums[row][vector] = hn::MulAdd(splat(left[row * product.row_stride]),
                                     load(right + vector * kLanes, lanes), sums[row][vector]);
    });
  }
  for_each([&](int row, int vector, int64_t at) { store(sums[row][vector], product.target + at, lanes); });
}

template <int kRows>
HWY_INLINE void multiply_small_rows(const SmallProduct& product, int64_t row) {
  int64_t column = 0;
  for (; column + 2 * kLanes <= product.columns; column += 2 * kLanes)
    multiply_small_tile<kRows, 2>(product, row, column, kLanes);
  for (; column < product.columns; column += kLanes)
    multiply_small_tile<kRows, 1>(product, row, column, smaller(kLanes, product.columns - column));
}

HWY_NOINLINE HWY_FLATTEN void multiply_small(const SmallProduct& given) {
  const SmallProduct product = given;
  int64_t row = 0;
  for (; row + 4 <= product.rows; row += 4) multiply_small_rows<4>(product, row);
  for (; row + 2 <= product.rows; row += 2) multiply_small_rows<2>(product, row);
  if (row < product.rows) multiply_small_rows<1>(product, row);
}

// The n tokens of a piece are in one mini-batch, so they share W. With g for each one's gradient by k W,
// times its rate:
//
//   [Q; K] W            gives each q W, and each k W, from which g follows
//   Q G + tril(Q K^T) g is each q G, with G as it is after that token
//   G + K^T g           is G after the piece
//
// A decode step is a piece of one token, which reads W and G from memory once.
class Pieces {
 public:
  explicit Pieces(const TttLinearHead& head)
      : head_(head),
        depth_(head.depth),
        pitch_(depth_ + 1),
        weights_(head.weights),
        sums_(head.sums),
        turned_(head.scratch),
        products_(turned_ + 2 * head.kLongestPiece * pitch_),
        changes_(products_ + 2 * head.kLongestPiece * depth_),
        scores_(changes_ + head.kLongestPiece * depth_) {}

  HWY_FLATTEN void run() {
    for (int64_t first = 0; first < head_.tokens;) {
      const int64_t place = (head_.place + first) % head_.batch;
      const int64_t count = smaller(smaller(head_.piece, head_.tokens - first), head_.batch - place);
      if (place == 0) sums_ = nullptr;
      read_piece(first, count, place);
      first += count;
      if (place + count == head_.batch) descend(head_.steps[head_.batch - 1]);
    }
    if (weights_ != head_.target) __builtin_memcpy(head_.target, weights_, pitch_ * depth_ * sizeof(float));
  }

 private:
  void turn(const float* __restrict x, const float* __restrict turns, float* __restrict target) const {
    for (int64_t at = 0; at < depth_; at += 2) {
      target[at] = x[at] * turns[at] - x[at + 1] * turns[at + 1];
      target[at + 1] = x[at + 1] * turns[at] + x[at] * turns[at + 1];
    }
    target[depth_] = 1;
  }

  // Gives x a mean of 0 and a variance of 1, and returns what it was multiplied by.
  float standardize(float* x) const {
    const auto count = static_cast<float>(depth_);
    const float mean =
        sum_over(depth_, [&](int64_t at, int64_t lanes) { return load(x + at, lanes); }) / count;
    const float squares = sum_over(depth_, [&](int64_t at, int64_t lanes) {
      const Vector centred = hn::Sub(load(x + at, lanes, mean), splat(mean));
      return hn::Mul(centred, centred);
    });
    const float factor = 1 / __builtin_sqrtf(squares / count + head_.epsilon);
    for_each_vector(depth_, [&](int64_t at, int64_t lanes) {
      store(hn::Mul(hn::Sub(load(x + at, lanes), splat(mean)), splat(factor)), x + at, lanes);
    });
    return factor;
  }

  Vector affine(const float* standard, int64_t at, int64_t lanes) const {
    return hn::MulAdd(load(standard + at, lanes), load(head_.norm + at, lanes),
                      load(head_.norm + depth_ + at, lanes));
  }

  // Turns k W into g.
  void differentiate(int64_t token, const float* key, float* product) const {
    const float* value = head_.x + (3 * token + 2) * head_.width;
    const float logit = dot_product(head_.hidden + token * head_.width, head_.rate_weights, head_.width);
    const float rate = head_.rate / (1 + __builtin_expf(-logit - head_.rate_bias));
    const float factor = rate * standardize(product);
    const auto error = [&](int64_t at, int64_t lanes) {
      const Vector wanted = hn::Sub(load(value + at, lanes), load(key + at, lanes));
      return hn::Mul(hn::Sub(affine(product, at, lanes), wanted), load(head_.norm + at, lanes));
    };
    const auto count = static_cast<float>(depth_);
    const float mean = sum_over(depth_, error) / count;
    const float slope = sum_over(depth_,
                                 [&](int64_t at, int64_t lanes) {
                                   return hn::Mul(error(at, lanes), load(product + at, lanes));
                                 }) /
                        count;
    for_each_vector(depth_, [&](int64_t at, int64_t lanes) {
      const Vector rest =
          hn::NegMulAdd(splat(slope), load(product + at, lanes), hn::Sub(error(at, lanes), splat(mean)));
      store(hn::Mul(rest, splat(factor)), product + at, lanes);
    });
  }

  void subtract(const float* from, float step, const float* change, int64_t count, float* target) const {
    for_each_vector(count, [&](int64_t at, int64_t lanes) {
      store(hn::NegMulAdd(splat(step), load(change + at, lanes), load(from + at, lanes)), target + at, lanes);
    });
  }

  void read_piece(int64_t first, int64_t count, int64_t place) {
    float* const keys = turned_ + count * pitch_;
    float* const gradients = products_ + count * depth_;
    for (int64_t row = 0; row < count; ++row) {
      const float* x = head_.x + 3 * (first + row) * head_.width;
      turn(x, head_.turns + (place + row) * depth_, turned_ + row * pitch_);
      turn(x + head_.width, head_.turns + (place + row) * depth_, keys + row * pitch_);
      for (int64_t other = 0; other < count; ++other)
        scores_[row * count + other] =
            other <= row ? dot_product(turned_ + row * pitch_, keys + other * pitch_, depth_) + 1 : 0;
    }
    multiply_small({2 * count, pitch_, depth_, turned_, pitch_, 1, weights_, nullptr, products_});
    for (int64_t row = 0; row < count; ++row)
      differentiate(first + row, keys + row * pitch_, gradients + row * depth_);

    if (sums_ != nullptr)
      multiply_small({count, pitch_, depth_, turned_, pitch_, 1, sums_, nullptr, changes_});
    multiply_small({count, count, depth_, scores_, count, 1, gradients, sums_ != nullptr ? changes_ : nullptr,
                    changes_});
    for (int64_t row = 0; row < count; ++row) {
      float* product = products_ + row * depth_;
      subtract(product, head_.steps[place + row], changes_ + row * depth_, depth_, product);
      standardize(product);
      for_each_vector(depth_, [&](int64_t at, int64_t lanes) {
        store(hn::Add(load(turned_ + row * pitch_ + at, lanes), affine(product, at, lanes)),
              head_.output + (first + row) * head_.width + at, lanes);
      });
    }

    float* const new_sums = head_.target + pitch_ * depth_;
    multiply_small({pitch_, count, depth_, keys, 1, pitch_, gradients, sums_, new_sums});
    sums_ = new_sums;
  }

  void descend(float step) {
    subtract(weights_, step, sums_, pitch_ * depth_, head_.target);
    weights_ = head_.target;
  }

  const TttLinearHead head_;
  const int64_t depth_;
  const int64_t pitch_;
  const float* weights_;
  const float* sums_;
  float* const turned_;    // [Q; K]
  float* const products_;  // [Q; K] W
  float* const changes_;
  float* const scores_;
};

void learn_linear(const TttLinearHead& head) { Pieces(head).run(); }

// Rows are independent, so a few stay in the nearest cache while all the tokens pass. A token takes one pass
// over them: as each is updated, it is multiplied by the next token's f.
template <int kRows>
HWY_INLINE void learn_few_rows(const BitTttRows& rows, int64_t first) {
  const int64_t depth = rows.depth;
  float* const target = rows.target + first * depth;
  if (rows.source == nullptr) __builtin_memset(target, 0, kRows * depth * sizeof(float));
  const float* source = rows.source != nullptr ? rows.source + first * depth : target;
  const auto for_each = [](auto visit) { DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) visit(row); };

  Vector sums[kRows];
  for_each([&](int row) { sums[row] = splat(0); });
  for_each_vector(depth, [&](int64_t at, int64_t lanes) {
    for_each([&](int row) {
      sums[row] = hn::MulAdd(load(source + row * depth + at, lanes), load(rows.units + at, lanes), sums[row]);
    });
  });
  for (int64_t token = 0; token < rows.tokens; ++token, source = target) {
    const float* unit = rows.units + token * depth;
    const float* next = token + 1 < rows.tokens ? unit + depth : unit;
    Vector steps[kRows];
    for_each([&](int row) {
      const float result = rows.output[token * depth + first + row] = sum_of_lanes(sums[row]);
      steps[row] = splat(rows.rate * (unit[first + row] - result));
      sums[row] = splat(0);
    });
    for_each_vector(depth, [&](int64_t at, int64_t lanes) {
      const Vector own = load(unit + at, lanes);
      const Vector following = load(next + at, lanes);
      for_each([&](int row) {
        const Vector updated = hn::MulAdd(steps[row], own, load(source + row * depth + at, lanes));
        store(updated, target + row * depth + at, lanes);
        sums[row] = hn::MulAdd(updated, following, sums[row]);
      });
    });
  }
}

HWY_FLATTEN void learn_rows(const BitTttRows& given) {
  const BitTttRows rows = given;
  int64_t row = rows.first;
  for (; row + 4 <= rows.end; row += 4) learn_few_rows<4>(rows, row);
  for (; row < rows.end; ++row) learn_few_rows<1>(rows, row);
}

HWY_FLATTEN void scale_to_unit(const float* x, int64_t count, float epsilon, float* target) {
  const Vector factor = splat(1 / (__builtin_sqrtf(dot_product(x, x, count)) + epsilon));
  for_each_vector(count, [&](int64_t at, int64_t lanes) {
    store(hn::Mul(load(x + at, lanes), factor), target + at, lanes);
  });
}

constexpr TttTable kTttTable = {learn_linear, learn_rows, scale_to_unit};

}  // namespace

const TttTable& ttt_table() { return kTttTable; }

}  // namespace doppio::kernels::DOPPIO_ISA
