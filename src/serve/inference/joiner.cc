#include "serve/inference/joiner.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace doppio::serve {
namespace {

// Clients choose the shapes.
constexpr size_t kMostVerdicts = 4096;

// Whether a row is whole bytes, which can be copied.
bool is_plain(DType dtype) {
  return dtype != DOPPIO_UNDEFINED && dtype != DOPPIO_STRING && dtype <= DOPPIO_BFLOAT16;
}

Tensor with_rows(const Tensor& model, int64_t rows) {
  Shape shape = model.shape();
  shape[0] = rows;
  return Tensor::zeros(model.dtype(), shape);
}

int64_t rows_of(const Tensors& inputs) { return inputs[0].shape()[0]; }

}  // namespace

RowShape RowShape::of(const Tensors& inputs) {
  RowShape result;
  for (const auto& [name, tensor] : inputs) {
    const Shape shape = tensor.shape();
    if (tensor.size() == 0 || shape.empty() || !is_plain(tensor.dtype())) return {};
    if (result.rows != 0 && shape[0] != result.rows) return {};
    result.rows = shape[0];
    result.sizes.insert(result.sizes.end(), {tensor.dtype(), std::ssize(shape)});
    result.sizes.insert(result.sizes.end(), shape.begin() + 1, shape.end());
  }
  return result;
}

Joiner::Joiner(Model model, int64_t most_rows, const std::string& axis, Note note)
    : model_(std::move(model)), most_rows_(most_rows), note_(std::move(note)) {
  if (most_rows_ == 1) return;
  if (const std::string obstacle = find_obstacle(axis); !obstacle.empty()) {
    most_rows_ = 1;
    explain(obstacle);
  } else {
    try_usual_inputs();
  }
}

std::string Joiner::find_obstacle(const std::string& axis) const {
  for (const Port* port : model_.inputs()) {
    if (port->rank == 0 || (port->rank > 0 && port->shape[0] >= 0) || !is_plain(port->dtype))
      return fmt::format("input \"{}\" is {}, not any number of rows of numbers", port->name,
                         port->description);
    if (!axis.empty() && (port->rank < 0 || axis != port->dim_names[0]))
      return fmt::format("input \"{}\" is {}, but --batch-axis is {}", port->name, port->description, axis);
  }
  for (const Port* port : model_.outputs()) {
    if (!is_plain(port->dtype)) return fmt::format("output \"{}\" is {}", port->name, port->description);
  }
  return "";
}

// So that the note comes at the start, and not under load.
void Joiner::try_usual_inputs() {
  constexpr int64_t kUsualSize = 32;
  constexpr int64_t kHighestRank = 5;
  Tensors inputs;
  for (const Port* port : model_.inputs()) {
    if (port->rank < 0 || port->rank > kHighestRank) return;
    Shape shape(port->shape, port->shape + port->rank);
    std::replace_if(
        shape.begin(), shape.end(), [](int64_t size) { return size < 0; }, kUsualSize);
    shape[0] = 1;
    inputs.add(port->name, Tensor::zeros(port->dtype, shape));
  }
  can_join(inputs);
}

void Joiner::explain(const std::string& reason) {
  if (note_) std::exchange(note_, nullptr)("requests run one by one: " + reason);
}

bool Joiner::may_join(const RowShape& shape) const {
  const std::lock_guard lock(mutex_);
  const auto verdict = verdicts_.find(shape.sizes);
  return most_rows_ > 1 && shape.rows > 0 && (verdict == verdicts_.end() || verdict->second);
}

bool Joiner::can_join(const Tensors& inputs) {
  const RowShape shape = RowShape::of(inputs);
  if (!may_join(shape)) return false;
  std::unique_lock lock(mutex_);
  if (const auto verdict = verdicts_.find(shape.sizes); verdict != verdicts_.end()) return verdict->second;
  lock.unlock();

  try {
    model_.check_rows(inputs);
  } catch (const Error& error) {
    // Any other error is about these inputs, and their runs will report it.
    if (error.status() != DOPPIO_ERROR_UNSUPPORTED) return false;
    lock.lock();
    explain(error.what());
    return remember(shape, false);
  }
  lock.lock();
  return remember(shape, true);
}

bool Joiner::remember(const RowShape& shape, bool verdict) {
  if (verdicts_.size() == kMostVerdicts) verdicts_.clear();
  return verdicts_[shape.sizes] = verdict;
}

std::vector<Tensors> Joiner::run(std::span<const Tensors* const> parts, const RunOptions& options) const {
  int64_t rows = 0;
  for (const Tensors* part : parts) rows += rows_of(*part);

  Tensors inputs;
  for (const auto& [name, first] : *parts[0]) {
    const Tensor joined = with_rows(first, rows);
    auto* next = static_cast<char*>(joined.bytes());
    for (const Tensors* part : parts) {
      const Tensor& tensor = (*part)[name];
      next = std::copy_n(static_cast<const char*>(tensor.bytes()), tensor.byte_count(), next);
    }
    inputs.add(name, joined);
  }

  std::vector<Tensors> outputs(parts.size());
  for (const auto& [name, joined] : model_.run(inputs, options)) {
    if (joined.shape().at(0) != rows) throw std::logic_error("an output does not have the inputs' rows");
    const auto* next = static_cast<const char*>(joined.bytes());
    for (size_t index = 0; index < parts.size(); ++index) {
      const Tensor part = with_rows(joined, rows_of(*parts[index]));
      std::copy_n(next, part.byte_count(), static_cast<char*>(part.bytes()));
      next += part.byte_count();
      outputs[index].add(name, part);
    }
  }
  return outputs;
}

}  // namespace doppio::serve
