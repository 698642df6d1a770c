// Tables of constant keys. They are sorted once, at load, and kernels search them by halves.
//
// doppio.Lookup(x, keys [K], positions int64[K]) = the position beside the key that equals x, or "missing"
//   x and the keys are both int64, float64 or strings. NaN is the largest.
// doppio.CountGrams(tokens int64[...,L], edges int64[E,4]) -> float32[...,"width"]
//   TfIdfVectorizer's counts, by a trie whose root is node 0. An edge is (node, token, next node, the column
//   that reaching it counts in, or -1).
#include "graph/operators/lookup.h"

#include <cmath>
#include <map>
#include <numeric>

#include "core/convert.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"

namespace doppio::operators {
namespace {

// Of equal keys, the last comes first.
Integers order_of(const Tensor& keys) {
  Integers order(keys.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const auto is_less = [&](int64_t left, int64_t right) {
    if (keys.dtype() == DType::kString) return keys.string(left) < keys.string(right);
    if (keys.dtype() == DType::kInt64) return keys.data<int64_t>()[left] < keys.data<int64_t>()[right];
    const double* reals = keys.data<double>();
    return reals[left] < reals[right] || (std::isnan(reals[right]) && !std::isnan(reals[left]));
  };
  std::stable_sort(order.begin(), order.end(), is_less);
  return order;
}

void infer_lookup(Inference& node) {
  expect_shape(node, 2, node.shape(1, 1));
  same_shape(node);
}

// A token's number is its last position in the pool, which is what find_among() gives.
Integers number_tokens(const Tensor& pool) {
  Integers numbers(pool.size());
  const auto is_same = [&](int64_t left, int64_t right) {
    return is_identical(pool.rows(left, left + 1), pool.rows(right, right + 1));
  };
  int64_t last = -1;
  for (const int64_t position : order_of(pool)) {
    if (last < 0 || !is_same(last, position)) last = position;
    numbers[position] = last;
  }
  return numbers;
}

Tensor build_trie(const Attributes& attributes, const Integers& pool) {
  struct Edge {
    int64_t next;
    int64_t column = -1;
  };
  const Integers& starts = attributes.integers("ngram_counts");
  const Integers& columns = attributes.integers("ngram_indexes");
  std::map<std::pair<int64_t, int64_t>, Edge> edges;
  auto column = columns.begin();
  for (int64_t length = 1; length <= std::ssize(starts); ++length) {
    const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
    if (starts[length - 1] < 0 || starts[length - 1] > end || end > std::ssize(pool))
      reject("ngram_counts does not suit the pool");
    for (int64_t first = starts[length - 1]; first + length <= end; first += length) {
      if (column == columns.end() || *column < 0) reject("ngram_indexes does not suit the pool");
      Edge* edge = nullptr;
      for (const int64_t token : std::span(pool).subspan(first, length)) {
        const int64_t node = edge != nullptr ? edge->next : 0;
        edge = &edges.try_emplace({node, token}, Edge{std::ssize(edges) + 1}).first->second;
      }
      edge->column = *column++;
    }
  }
  Integers rows;
  for (const auto& [from, edge] : edges)
    rows.insert(rows.end(), {from.first, from.second, edge.next, edge.column});
  return Tensor::from(rows, {std::ssize(edges), 4});
}

Values expand_tf_idf(Builder& builder, const Node& node) {
  enum { kCounts, kWeights, kBoth };
  const Attributes& attributes = node.attributes;
  const bool has_strings = attributes.has("pool_strings");
  const Attribute::Strings words = attributes.strings("pool_strings");
  const Tensor pool = has_strings ? Tensor::from_strings(words, {std::ssize(words)})
                                  : Tensor::from(attributes.integers("pool_int64s"));
  int64_t width = 1;
  for (const int64_t column : attributes.integers("ngram_indexes"))
    width = std::max(width, checked_add(column, 1));

  const Term tokens = find_among({builder, node.input(0)}, pool);
  Term counts = tokens.op("doppio.CountGrams", {tokens.constant(build_trie(attributes, number_tokens(pool)))},
                          {{"width", width},
                           {"shortest", attributes.integer("min_gram_length")},
                           {"longest", attributes.integer("max_gram_length")},
                           {"most_skipped", attributes.integer("max_skip_count")}});
  const int mode = attributes.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == kWeights) counts = counts.op("Min", {counts.scalar(1)});
  const Attribute::Floats weights = attributes.reals("weights");
  if (mode == kCounts || weights.empty()) return {counts};

  // The weights are in the pool's order.
  const Integers& columns = attributes.integers("ngram_indexes");
  if (weights.size() != columns.size()) reject("there must be a weight for each of ngram_indexes");
  std::map<int64_t, float> by_column;
  for (size_t gram = 0; gram < columns.size(); ++gram) {
    if (by_column.emplace(columns[gram], weights[gram]).first->second != weights[gram])
      fail(Fault::kUnsupported, "n-grams that share a column must have one weight");
  }
  const Term zeros = counts.scalar(0).expand({width});
  return {counts *
          zeros.op("ScatterElements", {zeros.integers(columns), zeros.constant(Tensor::from(weights))})};
}

void infer_count_grams(Inference& node) {
  Dims shape = node.shape(0);
  if (shape.size() != 1 && shape.size() != 2) reject("the input must have 1 or 2 dimensions");
  unify(node.shape(1, 2)[1], 4, "an edge's size and 4");
  shape.back() = positive_attribute(node.attributes(), "width");
  node.set_shape(shape);
}

constexpr Schema kLookupSchemas[] = {
    {.name = "TfIdfVectorizer", .expand = expand_tf_idf},
    {.name = "doppio.CountGrams",
     .inputs = {2},
     .types = gives<DType::kFloat32>,
     .shapes = infer_count_grams},
    {.name = "doppio.Lookup", .inputs = {3}, .types = gives<DType::kInt64>, .shapes = infer_lookup},
};

}  // namespace

Term find_among(const Term& x, const Tensor& keys) {
  const bool are_strings = keys.dtype() == DType::kString;
  if (x->dtype != DType::kUndefined && are_strings != (x->dtype == DType::kString))
    reject("{} cannot be looked up among keys of {}", name_of(x->dtype), name_of(keys.dtype()));
  const DType dtype = are_strings                 ? DType::kString
                      : is_floating(keys.dtype()) ? DType::kFloat64
                                                  : DType::kInt64;
  const Tensor wide = (are_strings ? keys : convert(keys, dtype).aligned()).reshaped({keys.size()});
  const Integers order = order_of(wide);

  const Tensor sorted = Tensor::allocate(dtype, wide.shape());
  const size_t bytes = element_size(dtype);
  for (size_t index = 0; index < order.size(); ++index)
    std::copy_n(wide.bytes() + order[index] * bytes, bytes, sorted.bytes() + index * bytes);
  return (are_strings ? x : x.cast(dtype))
      .op("doppio.Lookup", {x.constant(sorted.clone()), x.integers(order)}, {{"missing", keys.size()}});
}

Family lookup() { return kLookupSchemas; }

}  // namespace doppio::operators
