#include "cli/output/classes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/output/elements.h"

namespace doppio::cli {
namespace {

// A row that is a distribution already stays as it is; any other is taken for logits.
std::vector<double> probabilities(std::span<const double> row, bool are_independent) {
  constexpr double kSumTolerance = 1e-2;  // Room for a softmax in 16 bits.
  std::vector<double> result(row.begin(), row.end());
  if (are_independent) {
    for (double& value : result) value = 1 / (1 + std::exp(-value));
    return result;
  }
  const auto sum = [&] { return std::accumulate(result.begin(), result.end(), 0.0); };
  const auto [lowest, highest] = std::minmax_element(row.begin(), row.end());
  if (*lowest >= 0 && std::abs(sum() - 1) < kSumTolerance) return result;

  for (double& value : result) value = std::exp(value - *highest);
  const double total = sum();
  for (double& value : result) value /= total;
  return result;
}

std::vector<size_t> best_indices(std::span<const double> row, size_t count) {
  const auto key = [&](size_t index) {
    return std::pair(std::isnan(row[index]) ? HUGE_VAL : -row[index], index);
  };
  std::vector<size_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t left, size_t right) { return key(left) < key(right); });
  order.resize(std::min(count, order.size()));
  return order;
}

// The last axis, not counting those of size 1 after it: some classifiers give [batch,classes,1,1].
size_t count_classes(Shape shape) {
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  return shape.empty() ? 0 : shape.back();
}

}  // namespace

std::vector<std::vector<RankedClass>> best_classes(const Tensors::Entry& scores, size_t count,
                                                   const Labels& names) {
  const size_t class_count = count_classes(scores.tensor.shape());
  if (class_count == 0 || !(is_floating(scores.tensor.dtype()) || is_integer(scores.tensor.dtype()))) {
    throw std::runtime_error(fmt::format("--top needs a score for each class, but output \"{}\" is {}",
                                         scores.name, format_type(scores.tensor)));
  }
  const std::vector<std::string> labels = names.of_output(scores.name, class_count);

  const Tensor values = to_float64(scores.tensor);
  std::vector<std::vector<RankedClass>> rows(values.size() / class_count);
  for (size_t number = 0; number < rows.size(); ++number) {
    const std::span<const double> row(values.data<double>() + number * class_count, class_count);
    const std::vector<double> shares =
        probabilities(row, names.are_independent() && names.size() == class_count);
    for (const size_t index : best_indices(row, count)) {
      rows[number].push_back({index, labels[index], row[index], shares[index]});
    }
  }
  return rows;
}

}  // namespace doppio::cli
