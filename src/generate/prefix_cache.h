// Copying what the cache holds of a text's start out of it, and back in. It is exactly what a prompt with
// that start would share: whole pages, the window of pages at their end, and the snapshot after them.
#pragma once

#include "core/file.h"
#include "generate/scheduler.h"

namespace doppio::generate {

// One of the tensors that the layers keep between steps, with a row for each page or slot.
struct CacheTensor {
  enum Pool { kPages, kWindowPages, kSlots };

  std::string name;
  Pool pool;
  Tensor memory;

  int64_t row_bytes() const { return static_cast<int64_t>(memory.byte_count()) / memory.shape()[0]; }
};

// `prefix` gives only its prompt, its images and its cache key. No step runs during a copy.
class PrefixCache {
 public:
  // If the model has not run yet, it reads one token: only a plan decides where each tensor is.
  PrefixCache(const Decoder& decoder, Scheduler& scheduler, const RunOptions& options);

  const std::vector<CacheTensor>& tensors() const { return tensors_; }

  // A row's layout is its kernel's own, so rows may only be copied between caches that say the same here.
  std::string describe_layout() const;

  // What a tensor holds for a prefix of so many tokens.
  int64_t count_bytes(const CacheTensor& tensor, int64_t tokens) const;

  // Gives `write` each tensor's rows in turn, in pieces. Returns how many tokens they are for.
  int64_t copy_out(Request prefix, FunctionRef<void(size_t tensor, Bytes rows)> write) const;

  // `prefix` has whole pages, and `rows` has count_bytes() for each tensor. `check` may fail after the copy,
  // and then nothing is kept. False if the cache has no room.
  bool copy_in(Request prefix, std::span<const Bytes> rows, FunctionRef<void()> check) const;

 private:
  const Decoder& decoder_;
  Scheduler& scheduler_;
  const RunOptions& options_;
  std::vector<CacheTensor> tensors_;
};

}  // namespace doppio::generate
