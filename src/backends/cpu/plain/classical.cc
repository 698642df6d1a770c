// The arithmetic of tree ensembles and support vector machines.
#include <numeric>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/forest.h"
#include "backends/cpu/plain/numbers.h"

namespace doppio::cpu::plain {
namespace {

int32_t find_leaf(const Forest& forest, int32_t link, FunctionRef<double(int32_t)> feature_of) {
  while (link >= 0) {
    const Forest::Branch& branch = forest.branches[link];
    const auto splits = std::span(forest.splits).subspan(branch.first_split, branch.split_count);
    const double x = feature_of(branch.feature);
    const bool passes = std::isnan(x)                   ? branch.passes_nan != 0
                        : branch.test == Forest::kAmong ? std::binary_search(splits.begin(), splits.end(), x)
                        : branch.test == Forest::kBelow ? x < splits[0]
                                                        : x <= splits[0];
    link = passes ? branch.if_true : branch.if_false;
  }
  return ~link;
}

// A target that no leaf reaches is zero.
template <typename Real>
void score_row(const Forest& forest, int64_t aggregate, const Real* row, std::span<Real> scores) {
  std::vector<bool> is_reached(scores.size());
  std::fill(scores.begin(), scores.end(), Real{0});
  for (const int32_t root : forest.roots) {
    const int32_t leaf = find_leaf(forest, root, [&](int32_t feature) { return row[feature]; });
    for (int32_t index = forest.leaf_starts[leaf]; index < forest.leaf_starts[leaf + 1]; ++index) {
      const auto weight = static_cast<Real>(forest.weights[index]);
      Real& score = scores[forest.targets[index]];
      score = !is_reached[forest.targets[index]] ? weight
              : aggregate == Forest::kSum        ? score + weight
              : aggregate == Forest::kLeast      ? std::min(score, weight)
                                                 : std::max(score, weight);
      is_reached[forest.targets[index]] = true;
    }
  }
}

Kernel bind_walked_forest(const Binding& binding) {
  const auto forest =
      binding.pack<Forest>(Forest::kRoots, text("tables of {}", static_cast<const void*>(&binding.node())),
                           [&] { return std::make_shared<Forest>(read_forest(binding)); });
  const int64_t features = binding.input(0).shape[1];
  const Shape shape = binding.output().shape;
  const int64_t aggregate = binding.attributes().integer("aggregate");
  return choose_real(binding.output().dtype, [&]<typename Real>(Real) -> Kernel {
    const auto run = [=](const Frame& frame) {
      frame.threads.for_each(shape[0], [&](int64_t row, int) {
        score_row(*forest, aggregate, frame.input<Real>(0) + row * features,
                  std::span(frame.output<Real>() + row * shape[1], shape[1]));
      });
    };
    return {.name = "plain forest", .run = run, .captured = inputs_from(Forest::kRoots)};
  });
}

struct Distances {
  int64_t features;
  int64_t points;
};

template <typename Real>
void measure_rows(const Distances& sizes, const Frame& frame, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    Real* __restrict sums = frame.output<Real>() + row * sizes.points;
    std::fill_n(sums, sizes.points, Real{0});
    for (int64_t feature = 0; feature < sizes.features; ++feature) {
      const Real x = frame.input<Real>(0)[row * sizes.features + feature];
      const Real* points = frame.input<Real>(1) + feature * sizes.points;
      for (int64_t point = 0, count = sizes.points; point < count; ++point)
        sums[point] += (x - points[point]) * (x - points[point]);
    }
  }
}

Kernel bind_squared_distances(const Binding& binding) {
  binding.expect_dtype(binding.output().dtype);
  const Distances sizes = {binding.input(1).shape[0], binding.input(1).shape[1]};
  const auto function =
      choose_real(binding.output().dtype, []<typename Real>(Real) { return &measure_rows<Real>; });
  return over_ranges("distances", function, sizes, binding.output().shape[0], sizes.features * sizes.points);
}

// Wu, Lin and Weng's second method: it minimises p^T Q p over the distributions p, one class at a time. Their
// stopping rule is part of the result that scikit-learn gives.
void couple(const float* wins, std::span<float> p) {
  constexpr float kLeast = 1e-7F;
  constexpr int kMostRounds = 100;
  const size_t count = p.size();
  std::vector<float> q(count * count);
  for (size_t own = 0; own < count; ++own) {
    for (size_t other = own + 1; other < count; ++other) {
      const float chance = std::clamp(*wins++, kLeast, 1 - kLeast);
      q[own * count + own] += (1 - chance) * (1 - chance);
      q[other * count + other] += chance * chance;
      q[own * count + other] = q[other * count + own] = -chance * (1 - chance);
    }
  }
  std::fill(p.begin(), p.end(), 1 / static_cast<float>(count));
  const auto slope = [&](size_t index) {
    return std::inner_product(p.begin(), p.end(), &q[index * count], 0.0F);
  };
  std::vector<float> slopes(count);
  for (int round = 0; round < kMostRounds; ++round) {
    for (size_t index = 0; index < count; ++index) slopes[index] = slope(index);
    float level = std::inner_product(p.begin(), p.end(), slopes.begin(), 0.0F);
    const auto is_level = [&](float one) {
      return std::abs(one - level) < 0.005F / static_cast<float>(count);
    };
    if (std::ranges::all_of(slopes, is_level)) return;

    for (size_t index = 0; index < count; ++index) {
      const float* row = &q[index * count];
      const float change = (level - slopes[index]) / row[index];
      const float total = 1 + change;
      level = (level + change * (change * row[index] + 2 * slopes[index])) / (total * total);
      p[index] += change;
      for (size_t other = 0; other < count; ++other) {
        slopes[other] = (slopes[other] + change * row[other]) / total;
        p[other] /= total;
      }
    }
  }
}

void couple_rows(const int64_t& classes, const Frame& frame, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row)
    couple(frame.input<float>(0) + row * (classes * (classes - 1) / 2),
           std::span(frame.output<float>() + row * classes, classes));
}

Kernel bind_couple_pairs(const Binding& binding) {
  constexpr int64_t kUsualRounds = 16;
  binding.expect_dtype(DType::kFloat32);
  const Shape& shape = binding.output().shape;
  return over_ranges("couple pairs", couple_rows, shape[1], shape[0], kUsualRounds * shape[1] * shape[1]);
}

constexpr Entry kClassicalEntries[] = {{"doppio.CouplePairs", bind_couple_pairs},
                                       {"doppio.Forest", bind_walked_forest},
                                       {"doppio.SquaredDistances", bind_squared_distances}};

}  // namespace

Forest read_forest(const Binding& binding) {
  Tensors tables;
  for (const Operand& table : binding.inputs().subspan(Forest::kRoots)) {
    if (!tables.emplace_back(table.constant)) reject("a forest's tables must be constant");
  }
  return {tables, binding.attributes()};
}

Family classical() { return kClassicalEntries; }

}  // namespace doppio::cpu::plain
