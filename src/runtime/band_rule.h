// How a step of a plan can make a band of its output alone.
//
// A tensor is seen as images of lines. A window's lines are its first spatial axis. Any other step works on
// each row of the last axis apart, so any number of rows can be its line.
#pragma once

#include <optional>

#include "graph/window.h"
#include "runtime/plan.h"

namespace doppio {

struct Lines {
  int64_t first = 0;
  int64_t end = 0;

  int64_t count() const { return end - first; }
  friend bool operator==(const Lines&, const Lines&) = default;
};

struct BandRule {
  enum Role { kWhole, kForEachImage, kByLines };

  // Nothing if the step cannot be cut.
  static std::optional<BandRule> of(const Step& step);

  bool slides_over(size_t operand) const { return window && operand == 0; }

  int64_t stride_over(size_t operand) const { return slides_over(operand) ? window->strides[0] : 1; }
  int64_t reach_over(size_t operand) const;

  // What these lines of the output read of an operand.
  Lines read_by(Lines output, size_t operand) const;

  // The step's kernel for these lines of one image, on one thread. `all_lines` are those of a whole image.
  Kernel bind(const Environment& environment, const Step& step, Lines output, int64_t all_lines,
              int64_t all_images) const;

  // The window's padding above and below those lines.
  std::pair<int64_t, int64_t> padding_of(Lines output) const;

  std::vector<Role> roles;  // Of the inputs, then the outputs.
  std::optional<Window> window;
  int64_t images = 0;  // Zero if any number suits it.
  int64_t rows = 0;    // Of the whole output.
};

// What a chain's kernels run on.
const Threads& one_thread();

// The CPU's kernel for a step's node with other operands.
Kernel bind_again(const Environment& environment, const Node& node, std::span<const Operand> types,
                  const Threads& threads);

}  // namespace doppio
