// Consecutive steps on the CPU that run together, a band of lines at a time, so that the tensors between them
// never leave the cache.
#pragma once

#include "runtime/band_rule.h"
#include "runtime/schedule.h"

namespace doppio {

struct Chain {
  struct Link {
    const Step* step;
    const BandRule* rule;
    std::span<Schedule::Buffer* const> buffers;  // As the step's operands.
    int64_t lines = 0;                           // Of one image of its output.

    int64_t lines_of(size_t operand) const {
      return rule->slides_over(operand) ? rule->window->input[0] : lines;
    }
  };

  struct Reader {
    size_t link;
    size_t operand;
  };

  // What a link writes.
  struct Result {
    size_t link;
    size_t operand;
    Schedule::Buffer* buffer;
    bool leaves;  // Whether anything after the chain wants it.
    std::vector<Reader> readers = {};
  };

  // Null if it is made before the chain.
  const Result* result_in(const Schedule::Buffer* buffer) const;

  size_t first_step = 0;
  std::vector<Link> links = {};
  std::vector<Result> results = {};
  int64_t images = 0;
  int64_t shares = 1;  // Of an image, among the threads. Neighbours both compute the lines that both read.
  int64_t bands = 1;   // In a share.
};

// The chains that should be faster than their steps. `rules` and `buffers` have an entry for each step.
std::vector<Chain> find_chains(std::span<const Step> steps, std::span<const std::optional<BandRule>> rules,
                               std::span<const std::vector<Schedule::Buffer*>> buffers, const Core& core,
                               int threads);

// A chain as one step.
struct BoundChain {
  Kernel kernel;                      // Empty if some band would get another kernel than its step has.
  std::vector<Chain::Reader> inputs;  // Where each of its operands is among the links'.
  std::vector<Chain::Reader> outputs;
};

BoundChain bind_chain(const Environment& environment, const Chain& chain);

}  // namespace doppio
