#include "cli/output/classes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/output/elements.h"

namespace doppio::cli {
namespace {

// The last axis, not counting those of size 1 after it: some classifiers give [batch,classes,1,1].
size_t count_classes(Shape shape) {
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  return shape.empty() ? 0 : shape.back();
}

}  // namespace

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
  const Tensor shares = to_probabilities(
      Tensor::wrap(values.data<double>(), {std::ssize(rows), static_cast<int64_t>(class_count)}),
      names.are_independent() && names.size() == class_count);
  for (size_t number = 0; number < rows.size(); ++number) {
    const std::span<const double> row(values.data<double>() + number * class_count, class_count);
    for (const size_t index : best_indices(row, count)) {
      rows[number].push_back(
          {index, labels[index], row[index], shares.data<double>()[number * class_count + index]});
    }
  }
  return rows;
}

}  // namespace doppio::cli
