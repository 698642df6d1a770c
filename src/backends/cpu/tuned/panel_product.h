// Rows of floats times packed matrices, with everything that doppio.BlockLinear has around the product.
#pragma once

#include "backends/cpu/tuned/panel_matrix.h"
#include "backends/cpu/tuned/rounded_slices.h"
#include "graph/operators/language.h"
#include "runtime/scratch.h"

namespace doppio::cpu::tuned {

class PanelProduct {
 public:
  struct Operands {
    const float* x;
    const float* norm = nullptr;
    const float* bias = nullptr;  // With groups, there is one for each set of matrices.
    const float* residual = nullptr;
    float* output;

    // These are doppio.Experts'.
    const float* scales[BlockLinear::kMostWeights] = {};
    const float* gated_bias = nullptr;
    float limit = 0;
  };

  // Rows that one of several sets of matrices multiplies. Each of `matrices` is then the first of an array.
  struct Group {
    int64_t matrix;
    int64_t first_row;
    int64_t rows;  // At most block_rows().
  };

  struct Rows {
    int64_t count;
    int64_t matrices = 0;  // Zero unless they come in groups.
    int64_t most_for_one = count;
  };

  // How many bfloat16 numbers stand for each float, in a product with many rows.
  enum class Bfloat16 { kNone, kRounded, kSplit };

  // `rounds` lets block matrices take their activations in 8 bits, and `in_bfloat16` is for the others. Of
  // `linear`, the encodings are unused.
  PanelProduct(const Threads& threads, const Rows& rows,
               std::vector<std::shared_ptr<const PanelMatrix>> matrices, BlockLinear linear, bool rounds,
               Bfloat16 in_bfloat16 = Bfloat16::kNone);

  const char* name() const;
  const ScratchLayout& scratch() const { return scratch_; }
  int64_t block_rows() const { return block_rows_; }

  void run(const Frame& frame, const Operands& operands) const;

  // Row r multiplies row sources[r] of x, or its own if `sources` is null. Only with them is there a norm.
  void run(const Frame& frame, const Operands& operands, std::span<const Group> groups,
           const int32_t* sources) const;

 private:
  struct Part {
    std::shared_ptr<const PanelMatrix> matrix;
    float scale;
    bool rounds;
    bool shares_rounding = false;  // With an earlier part.
    size_t rounded_offset = 0;
    int64_t rounded_row_bytes = 0;
  };

  // Panels of one part; in a gated product, of both.
  struct Stripe {
    size_t part;
    int64_t first_panel;
    int64_t end_panel;
    int64_t first_column;  // Of the output.
  };

  struct Task {
    const Stripe& stripe;
    Group group;
    const float* x;
    std::byte* shared;
    std::byte* own;
  };

  void divide(int threads, const Rows& rows);
  void lay_out(int threads);
  void prepare_tile(const Frame& frame, const Operands& operands, const Group& tile, const int32_t* sources,
                    int worker) const;
  float* copied_rows(const Frame& frame) const {
    return reinterpret_cast<float*>(frame.scratch + normalized_offset_);
  }
  void multiply(const Part& part, const Task& task, float* sums) const;
  void multiply_slice(const Part& part, const Task& task, int64_t panel, int64_t first, int64_t depth,
                      float* sums) const;
  void multiply_row(const PanelMatrix& matrix, const Task& task, float* sums) const;
  void multiply_wide(const Part& part, const Task& task, float* sums) const;
  kernels::Ahead next_weights(const PanelMatrix& matrix, const Stripe& stripe, int64_t panel, int64_t first,
                              int64_t slice) const;
  int64_t wide_columns() const;
  void run_task(const Task& task, const Operands& operands) const;

  int64_t rows_;
  int64_t depth_;
  int64_t columns_ = 0;
  BlockLinear linear_;
  bool is_streamed_;
  bool needs_floats_ = false;
  bool is_wide_ = false;  // Whether there are rows enough to pay for widening the weights in memory.
  std::optional<RoundedSlices> slices_;
  std::vector<Part> parts_;
  std::vector<Stripe> stripes_;
  int64_t block_rows_ = 0;
  int64_t sums_stride_ = 0;

  ScratchLayout scratch_;
  size_t normalized_offset_ = 0;
  size_t bfloat16_offset_ = 0;
  size_t workers_offset_ = 0;
  int64_t wide_offset_ = 0;  // In a worker's memory.
  int64_t worker_bytes_ = 0;
};

}  // namespace doppio::cpu::tuned
