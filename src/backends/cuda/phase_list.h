// The phases of one launch of the persistent kernel: which may follow the one before, and their mailboxes.
#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/persistent_arguments.h"

namespace doppio::cuda {

class PhaseList {
 public:
  static constexpr size_t kMailboxBytes = size_t{16} << 20;

  // `mailboxes` starts with a counter for each phase.
  PhaseList(std::byte* mailboxes, int64_t most_phases);

  // False if it must be the first of another launch.
  bool add(Phase phase);

  std::span<const Phase> phases() const { return phases_; }
  size_t mailbox_bytes() const { return used_; }

 private:
  struct Floats {
    const void* first;
    int64_t count;

    bool overlaps(const Floats& other) const;
    bool overlaps(const std::vector<Floats>& others) const;
  };

  // The tensors of a phase that another may touch.
  struct Operands {
    Floats input;
    Floats output;
    bool is_whole = true;       // Whether it writes all of that.
    std::vector<Floats> late;   // Its other inputs: those that it reads once its gate is open,
    std::vector<Floats> early;  // and those that it reads before.
    bool attends = false;

    explicit Operands(const ProductPhase& product);
    explicit Operands(const PagedArguments& attention);

    bool may_follow(const Operands& last) const;
  };

  float* reserve(int64_t floats);

  std::byte* mailboxes_;
  size_t used_;
  std::vector<Phase> phases_;
  std::vector<Operands> operands_;
  std::vector<Floats> written_;  // Outputs, and the start of each cache.
};

}  // namespace doppio::cuda
