// The samples that a model is trained on, and the order that they come in.
#pragma once

#include <atomic>
#include <functional>

#include "core/threads.h"
#include "formats/model_file.h"
#include "train/loss.h"

namespace doppio::train {

// One input's samples, or the targets.
struct Column {
  std::string name;
  std::string origin = {};                               // For errors: a file's name, or what it is.
  Tensor array = {};                                     // With a row for each sample; or null, and then:
  std::function<Tensor(int64_t sample)> load = nullptr;  // With a first size of 1.
};

class Data {
 public:
  // Checks the columns against the model's inputs and each other.
  Data(const std::vector<Port>& ports, std::vector<Column> inputs, Column targets);

  int64_t size() const { return columns_.back().array.shape()[0]; }

  // The model's own batch size, or zero if it takes any.
  int64_t fixed_batch() const { return fixed_batch_; }

  // The inputs, and then the targets.
  std::vector<Port> describe_batch(int64_t samples) const;

  // The next call overwrites the result: new pages would cost more than filling them.
  const Tensors& gather(std::span<const int64_t> samples, const Threads& threads);

  // Rejects the first target that the loss cannot take.
  void check_targets(const Objective& objective) const;

  // The same for the same targets and sizes.
  std::string fingerprint() const;

  // The hash of the inputs is the sum of these two, so it does not depend on which of them are arrays. The
  // second loads the samples that gather() has not, or with `afresh` all of them.
  uint64_t hash_arrays() const;
  uint64_t hash_loaded(const Threads& threads, bool afresh = false);

 private:
  void add(const Port& port, Column column);
  Tensor fetch(size_t column, int64_t sample);

  std::vector<Column> columns_;
  std::vector<Port> rows_;  // Each with a first size of 1.
  Tensors batch_;
  std::map<size_t, std::vector<std::atomic<uint64_t>>>
      hashes_;  // By a loader's column, for each sample; zero until it is loaded.
  int64_t fixed_batch_ = 0;
};

class Order {
 public:
  Order(int64_t samples, const Settings& settings);

  const Integers& validation() const { return validation_; }
  int64_t training_size() const { return std::ssize(training_); }

  // `count` samples from position `first` of an epoch. Past its end it starts again, so every batch is full.
  Integers take(int64_t epoch, int64_t first, int64_t count);

 private:
  const Settings& settings_;
  Integers training_;
  Integers validation_;
  Integers shuffled_;
  int64_t shuffled_epoch_ = -1;
};

}  // namespace doppio::train
