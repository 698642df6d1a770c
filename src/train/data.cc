#include "train/data.h"

#include <xxhash.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "core/convert.h"
#include "core/random.h"

namespace doppio::train {
namespace {

bool is_number(DType dtype) {
  return (is_floating(dtype) || is_integer(dtype) || dtype == DType::kBool) && bit_count(dtype) >= 8;
}

void shuffle(Integers& items, Random random) {
  for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[random.next() % left]);
}

uint64_t hash_sample(size_t column, int64_t sample, Bytes elements) {
  constexpr int kSampleBits = 48;
  return XXH3_64bits_withSeed(elements.data(), elements.size(), (uint64_t{column} << kSampleBits) + sample);
}

// What is wrong with a target, or null.
const char* find_fault(double value, const Objective& objective) {
  if (!std::isfinite(value)) return "is not finite";
  if (objective.classes > 0) {
    const bool is_label =
        value >= 0 && value < static_cast<double>(objective.classes) && value == std::floor(value);
    return is_label || value == kIgnoredLabel ? nullptr : "is out of range";
  }
  return objective.loss == Loss::kSquaredError || (value >= 0 && value <= 1) ? nullptr
                                                                             : "is not between 0 and 1";
}

}  // namespace

Data::Data(const std::vector<Port>& ports, std::vector<Column> inputs, Column targets) {
  const Tensor& array = targets.array;
  if (!is_number(array.dtype()) || array.rank() == 0 || array.size() == 0 || array.device() != nullptr)
    reject("the targets must be numbers on the host, with a row for each sample, but {} is {}",
           targets.origin, describe(array));

  for (const Port& port : ports) {
    const auto column = std::ranges::find(inputs, port.name, &Column::name);
    if (column == inputs.end()) reject("input \"{}\" ({}) is missing", port.name, describe(port));
    if (column->array && (column->array.rank() == 0 || column->array.shape()[0] != array.shape()[0])) {
      reject("{} is {}, but {} has {} samples", column->origin, describe(column->array), targets.origin,
             array.shape()[0]);
    }
    add(port, std::move(*column));
    inputs.erase(column);
    if (port.facts.dim(0).is_known()) fixed_batch_ = std::max(fixed_batch_, port.facts.dim(0).value());
  }
  if (!inputs.empty()) reject("there is no input \"{}\", or it is given twice", inputs[0].name);
  const DType dtype = is_floating(array.dtype()) ? DType::kFloat32 : DType::kInt64;
  add({"training targets", {.dtype = dtype}, {}}, std::move(targets));
  for (size_t index = 0; index < columns_.size(); ++index) {
    if (!columns_[index].array) hashes_.try_emplace(index, size());
  }
}

void Data::add(const Port& port, Column column) {
  const Tensor sample = column.array ? column.array : column.load(0);
  const DType dtype = port.facts.dtype;
  Shape shape = sample.shape();
  bool suits = is_number(sample.dtype()) && is_number(dtype) && !shape.empty() && sample.size() > 0 &&
               sample.device() == nullptr && (port.facts.rank() < 0 || port.facts.rank() == sample.rank()) &&
               (is_floating(dtype) == is_floating(sample.dtype()));
  for (int axis = 1; suits && axis < sample.rank(); ++axis)
    suits = !differ(port.facts.dim(axis), shape[axis]);
  if (!suits)
    reject("input \"{}\" must be {}, but {} is {}", port.name, describe(port), column.origin,
           describe(sample));
  shape[0] = 1;
  rows_.push_back({port.name, {.dtype = dtype, .shape = to_dims(shape)}, {}});
  columns_.push_back(std::move(column));
}

// Several threads call it at once, and a batch may hold a sample twice.
Tensor Data::fetch(size_t index, int64_t sample) {
  const Column& column = columns_[index];
  const Facts& row = rows_[index].facts;
  Tensor source = column.array ? column.array.rows(sample, sample + 1) : column.load(sample);
  if (to_dims(source.shape()) != *row.shape || source.device() != nullptr)
    reject("sample {} of {} is {}, but the first is {}", sample, column.origin, describe(source),
           describe(row));
  if (!column.array && hashes_.at(index)[sample] == 0)
    hashes_.at(index)[sample] = hash_sample(index, sample, {source.bytes(), source.byte_count()});
  return source;
}

std::vector<Port> Data::describe_batch(int64_t samples) const {
  std::vector<Port> ports = rows_;
  for (Port& port : ports) port.facts.shape->front() = samples;
  return ports;
}

const Tensors& Data::gather(std::span<const int64_t> samples, const Threads& threads) {
  batch_.resize(columns_.size());
  for (size_t index = 0; index < columns_.size(); ++index) {
    const Facts& row = rows_[index].facts;
    Shape shape;
    for (const Dim& size : *row.shape) shape.push_back(size.value());
    const int64_t length = element_count(shape);
    shape[0] = std::ssize(samples);
    Tensor& result = batch_[index];
    if (!result || result.shape() != shape) result = Tensor::allocate(row.dtype, shape);

    const auto fill = [&](int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) {
        const Tensor source = fetch(index, samples[place]);
        convert_elements(source.bytes(), source.dtype(),
                         result.bytes() + place * length * element_size(row.dtype), row.dtype, length);
      }
    };
    threads.for_ranges(shape[0], length, fill);
  }
  return batch_;
}

void Data::check_targets(const Objective& objective) const {
  const Column& targets = columns_.back();
  const int64_t length = targets.array.size() / size();
  const int64_t step = ceil_div(int64_t{1} << 16, length);
  for (int64_t first = 0; first < size(); first += step) {
    const std::vector<double> values = targets.array.rows(first, std::min(first + step, size())).to_doubles();
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      const char* fault = find_fault(values[index], objective);
      if (fault == nullptr) continue;
      reject("{}: sample {} has the {} {}, which {}{}", targets.origin, first + index / length,
             objective.classes > 0 ? "label" : "target", values[index], fault,
             objective.classes > 0 ? text(" for {} classes", objective.classes) : "");
    }
  }
}

std::string Data::fingerprint() const {
  std::string result;
  for (const Port& port : describe_batch(size())) result += describe(port.facts) + ' ';
  const Tensor& targets = columns_.back().array;
  return result + text("{:016x}", XXH3_64bits(targets.bytes(), targets.byte_count()));
}

uint64_t Data::hash_arrays() const {
  constexpr int64_t kResidentBytes = int64_t{64} << 20;  // An array may be larger than memory.
  uint64_t hash = 0;
  for (size_t index = 0; index + 1 < columns_.size(); ++index) {
    const Tensor& array = columns_[index].array;
    if (!array) continue;
    const size_t row_bytes = array.byte_count() / size();
    const int64_t step = ceil_div(kResidentBytes, static_cast<int64_t>(row_bytes));
    for (int64_t first = 0; first < size(); first += step) {
      const int64_t end = std::min(first + step, size());
      for (int64_t sample = first; sample < end; ++sample)
        hash += hash_sample(index, sample, {array.bytes() + sample * row_bytes, row_bytes});
      array.rows(first, end).drop_pages();
    }
  }
  return hash;
}

uint64_t Data::hash_loaded(const Threads& threads, bool afresh) {
  uint64_t hash = 0;
  for (auto& entry : hashes_) {
    threads.for_each(size(), [&](int64_t sample, int) {
      if (afresh) entry.second[sample] = 0;
      if (entry.second[sample] == 0) fetch(entry.first, sample);
    });
    for (const uint64_t sample : entry.second) hash += sample;
  }
  return hash;
}

Order::Order(int64_t samples, const Settings& settings) : settings_(settings), training_(samples) {
  std::iota(training_.begin(), training_.end(), 0);
  if (settings.validation == 0) return;
  const int64_t held = std::max<int64_t>(std::llround(settings.validation * static_cast<double>(samples)), 1);
  if (held >= samples) reject("holding {} of {} samples back leaves none to train on", held, samples);
  if (settings.shuffles) shuffle(training_, Random(settings.seed, Random::kSplit));
  validation_.assign(training_.end() - held, training_.end());
  training_.resize(samples - held);
}

Integers Order::take(int64_t epoch, int64_t first, int64_t count) {
  if (std::exchange(shuffled_epoch_, epoch) != epoch) {
    shuffled_ = training_;
    if (settings_.shuffles) shuffle(shuffled_, Random(settings_.seed, Random::kOrder, epoch));
  }
  Integers samples;
  for (int64_t index = first; index < first + count; ++index)
    samples.push_back(shuffled_[index % training_size()]);
  return samples;
}

}  // namespace doppio::train
