// The first two steps of doppio.Sample, which need no tuned kernel.
#pragma once

#include "graph/operators/language.h"
#include "runtime/backend.h"

namespace doppio::cpu::plain {

class LogitEdits {
 public:
  explicit LogitEdits(const Binding& binding);

  int64_t vocabulary() const { return vocabulary_; }
  int64_t scratch_words() const { return vocabulary_ + remembered_; }

  // A row's logits after those steps. They are in `scratch`, unless nothing changes them.
  const float* apply(const Frame& frame, int64_t row, float* scratch) const;

 private:
  int64_t vocabulary_;
  int64_t remembered_;
  int64_t words_;
  int64_t biased_;
};

}  // namespace doppio::cpu::plain
