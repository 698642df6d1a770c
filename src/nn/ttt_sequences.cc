// A sequence is cut into chunks. Only the weights pass from one to the next; all else is computed for every
// chunk at once.
#include "nn/ttt_sequences.h"

#include "nn/linear.h"

namespace doppio::nn {
namespace {

class Chunks {
 public:
  Chunks(int64_t length, int64_t size) : length_(length), size_(size), count_(ceil_div(length, size)) {}

  int64_t count() const { return count_; }

  // From [tokens,heads depth] to [chunks,sequences,heads,size,depth], with zeros after each sequence.
  Term cut(const Term& x, int64_t heads) const {
    const int64_t width = x->dim(1).value();
    Term sequences = x.reshape({-1, length_, width});
    if (is_padded()) sequences = sequences.op("Pad", {x.integers({0, 0, 0, 0, count_ * size_ - length_, 0})});
    return sequences.reshape({-1, count_, size_, heads, width / heads}).transpose({1, 0, 3, 2, 4});
  }

  Term join(const Term& chunks, int64_t width) const {
    const Term sequences = chunks.transpose({1, 0, 3, 2, 4}).reshape({-1, count_ * size_, width});
    return (is_padded() ? sequences.slice(1, 0, length_) : sequences).reshape({-1, width});
  }

  std::vector<Term> each(const Term& chunks) const {
    if (count_ == 1) return {chunks};
    std::vector<Term> parts;
    for (Value* part : chunks.builder().op("Split", {chunks}, {{"axis", 0}, {"num_outputs", count_}}, count_))
      parts.push_back(chunks.with(part));
    return parts;
  }

  static Term stack(const std::vector<Term>& parts) {
    return parts[0].with(parts[0].builder().op("Concat", {parts.begin(), parts.end()}, {{"axis", 0}}));
  }

  // [size,size], of ones where `holds` and zeros elsewhere.
  Tensor mask(FunctionRef<bool(int64_t row, int64_t column)> holds) const {
    std::vector<float> numbers;
    for (int64_t at = 0; at < size_ * size_; ++at) numbers.push_back(holds(at / size_, at % size_) ? 1 : 0);
    return Tensor::from(numbers, {size_, size_});
  }

 private:
  bool is_padded() const { return count_ * size_ != length_; }

  int64_t length_;
  int64_t size_;
  int64_t count_;
};

Term times(const Term& left, Value* right) { return left.op("MatMul", {right}); }
Term flipped(const Term& matrices) { return matrices.transpose({0, 1, 2, 4, 3}); }
Term row_means(const Term& x) { return x.reduce("ReduceMean", {4}); }

// A layer norm before its gain and shift, with the factor that it ends in.
std::pair<Term, Term> standardized(const Term& x) {
  const Term centred = x - row_means(x);
  const Term factor = (row_means(centred * centred) + TttLinear::kEpsilon).op("Sqrt").op("Reciprocal");
  return {centred * factor, factor};
}

// A product swaps the neighbours, since slices of every second number would be slower.
Term turned(const Term& x, const TttLinear& rule, const Tensor& turns) {
  std::vector<float> cosines = turns.to_floats();
  std::vector<float> sines = cosines;
  for (size_t at = 0; at < cosines.size(); at += 2) {
    cosines[at + 1] = cosines[at];
    sines[at] = -sines[at + 1];
  }
  const Term swap =
      x.constant(Chunks(1, rule.depth).mask([](int64_t row, int64_t column) { return row == (column ^ 1); }));
  const auto table = [&](const std::vector<float>& numbers) {
    return x.constant(Tensor::from(numbers, turns.shape()));
  };
  return x * table(cosines) + times(x, swap) * table(sines);
}

// (I + N)^-1, for N that is zero on and above the diagonal. Each round joins pairs of inverted blocks.
Term invert_triangles(const Term& lower, const Chunks& chunks, int64_t size) {
  const auto between_blocks = [&](int64_t block) {
    return lower * lower.constant(chunks.mask([&](int64_t row, int64_t column) {
      return row / block % 2 == 1 && column / block == row / block - 1;
    }));
  };
  Term inverse = lower.constant(chunks.mask([](int64_t row, int64_t column) { return row == column; })) -
                 between_blocks(1);
  for (int64_t block = 2; block < size; block *= 2)
    inverse = inverse - times(times(inverse, between_blocks(block)), inverse);
  return inverse;
}

}  // namespace

// A chunk is a mini-batch. With g for its tokens' gradients by k W, times their rates, the result is from
// Q W - steps tril(Q K^T) g, and W falls by the last step times K^T g.
Term learn_sequences(const TttLinear& rule, const TttLinearTerms& terms, int64_t length) {
  const Chunks chunks(length, rule.batch);
  const Term queries = turned(chunks.cut(terms.views.queries, rule.heads), rule, terms.turns->constant);
  const Term keys = turned(chunks.cut(terms.views.keys, rule.heads), rule, terms.turns->constant);
  const Term gain = terms.norm.slice(1, 0, 1);
  const Term shift = terms.norm.slice(1, 1, 2);
  const Term rates = project(terms.hidden, terms.rate_weights, terms.rate_biases).op("Sigmoid") * rule.rate;

  const std::vector<Term> chunk_queries = chunks.each(queries);
  const std::vector<Term> chunk_keys = chunks.each(keys);
  const std::vector<Term> offsets =
      chunks.each((shift + keys - chunks.cut(terms.views.values, rule.heads)) * gain);
  const std::vector<Term> chunk_rates = chunks.each(chunks.cut(rates, rule.heads));
  const Term squared_gain = gain * gain;
  const Term last_step = terms.steps.slice(0, rule.batch - 1, rule.batch);
  Term weights = terms.initial.slice(1, 0, rule.depth);
  Term bias = terms.initial.slice(1, rule.depth, rule.depth + 1);
  std::vector<Term> products;
  std::vector<Term> gradients;
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    products.push_back(times(chunk_queries[chunk], weights) + bias);
    const auto [standard, factor] = standardized(times(chunk_keys[chunk], weights) + bias);
    const Term errors = standard * squared_gain + offsets[chunk];
    gradients.push_back((errors - row_means(errors) - standard * row_means(errors * standard)) *
                        (factor * chunk_rates[chunk]));
    const Term change = gradients.back() * last_step;
    weights = weights - times(flipped(chunk_keys[chunk]), change);
    bias = bias - change.reduce("ReduceSum", {3});
  }

  const Term earlier = keys.constant(chunks.mask([](int64_t row, int64_t column) { return column <= row; }));
  const Term scores = (times(queries, flipped(keys)) + 1.0) * (earlier * terms.steps.unsqueeze({1}));
  const Term standard = standardized(Chunks::stack(products) - times(scores, Chunks::stack(gradients))).first;
  return chunks.join(queries + (standard * gain + shift), rule.width());
}

// A token adds u f^T to W, where u = rate (f - result). In a chunk that starts from W, then,
// U = rate (F - F W^T - L U), with L the part of F F^T below its diagonal. The results are F W^T + L U.
Term learn_sequences(const BitTtt& rule, const Term& x, int64_t length) {
  constexpr int64_t kChunk = 32;
  // Keeps the root's slope finite where x is zero.
  constexpr double kLeastSquares = 1e-30;
  const Chunks chunks(length, kChunk);
  const Term lengths = ((x * x).reduce("ReduceSum", {1}) + kLeastSquares).op("Sqrt");
  const Term units = chunks.cut(x / (lengths + BitTtt::kEpsilon), 1);
  const Term below = x.constant(chunks.mask([](int64_t row, int64_t column) { return column < row; }));
  const Term overlaps = times(units, flipped(units)) * below;

  const std::vector<Term> chunk_units = chunks.each(units);
  const std::vector<Term> solvers =
      chunks.each(invert_triangles(overlaps * rule.rate, chunks, kChunk) * rule.rate);
  Term transposed = x.constant(Tensor::zeros(DType::kFloat32, {rule.depth, rule.depth}));
  std::vector<Term> known;
  std::vector<Term> updates;
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    known.push_back(times(chunk_units[chunk], transposed));
    updates.push_back(times(solvers[chunk], chunk_units[chunk] - known.back()));
    transposed = transposed + times(flipped(chunk_units[chunk]), updates.back());
  }
  return chunks.join(Chunks::stack(known) + times(overlaps, Chunks::stack(updates)), rule.depth);
}

}  // namespace doppio::nn
