// Batch norm on channels-last data, with the batch's own moments.
#include <cmath>

#include "backends/cpu/tuned/training.h"

namespace doppio::cpu::tuned {
namespace {

// Input 0 as blocks of rows. A block's sums are floats, and their totals doubles.
class Blocks {
 public:
  explicit Blocks(const Binding& binding)
      : channels_(binding.input(0).shape.back()), rows_(binding.input(0).size() / channels_) {}

  static bool suit(const Binding& binding) {
    const int rank = binding.input(0).rank();
    return normalize_axis(binding.attributes().integer("axis"), rank) == rank - 1;
  }

  int64_t channels() const { return channels_; }
  double rows() const { return static_cast<double>(rows_); }
  int64_t count() const { return ceil_div(rows_, kRows); }
  int64_t offset(int64_t block) const { return block * kRows * channels_; }
  int64_t rows_in(int64_t block) const { return std::min(kRows, rows_ - block * kRows); }

  size_t row_bytes() const { return channels_ * sizeof(float); }

  // Two floats for each block and channel.
  size_t scratch_bytes() const { return 2 * count() * row_bytes(); }
  float* sums(const Frame& frame, int64_t block) const {
    return reinterpret_cast<float*>(frame.scratch) + 2 * block * channels_;
  }
  float* products(const Frame& frame, int64_t block) const { return sums(frame, block) + channels_; }

  void for_each(const Frame& frame, FunctionRef<void(int64_t block)> visit) const {
    frame.threads.for_ranges(count(), 2 * kRows * channels_, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) visit(block);
    });
  }

 private:
  static constexpr int64_t kRows = 512;

  int64_t channels_;
  int64_t rows_;
};

// Each block is measured from its own first row, so that a mean far from zero costs no digits.
void find_moments(const Blocks& blocks, const Frame& frame) {
  const auto* x = frame.input<float>(0);
  blocks.for_each(frame, [&](int64_t block) {
    const kernels::Centered rows = {x + blocks.offset(block), x + blocks.offset(block)};
    training_table().sum_columns({blocks.rows_in(block), blocks.channels(), rows, rows,
                                  blocks.sums(frame, block), blocks.products(frame, block)});
  });
  for (int64_t channel = 0; channel < blocks.channels(); ++channel) {
    double sum = 0;
    double squares = 0;
    for (int64_t block = 0; block < blocks.count(); ++block) {
      const double origin = double{x[blocks.offset(block) + channel]} - x[channel];
      const double own = blocks.sums(frame, block)[channel];
      const double moved = origin * static_cast<double>(blocks.rows_in(block));
      sum += own + moved;
      squares += blocks.products(frame, block)[channel] + origin * (2 * own + moved);
    }
    const double mean = sum / blocks.rows();
    frame.output<float>()[channel] = static_cast<float>(mean + x[channel]);
    frame.output<float>()[blocks.channels() + channel] =
        static_cast<float>(std::max(squares / blocks.rows() - mean * mean, 0.0));
  }
}

void find_gradients(const Blocks& blocks, float epsilon, const Frame& frame) {
  const int64_t channels = blocks.channels();
  const auto* gradient = frame.input<float>(0);
  const auto* moments = frame.input<float>(2);
  const auto centered = [&](int64_t block) {
    return kernels::Centered{frame.input<float>(1) + blocks.offset(block), moments};
  };
  blocks.for_each(frame, [&](int64_t block) {
    training_table().sum_columns({blocks.rows_in(block),
                                  channels,
                                  {gradient + blocks.offset(block), nullptr},
                                  centered(block),
                                  blocks.sums(frame, block),
                                  blocks.products(frame, block)});
  });

  float* gradient_factors = blocks.sums(frame, blocks.count());
  float* x_factors = gradient_factors + channels;
  float* addends = x_factors + channels;
  for (int64_t channel = 0; channel < channels; ++channel) {
    double sum = 0;
    double product = 0;
    for (int64_t block = 0; block < blocks.count(); ++block) {
      sum += blocks.sums(frame, block)[channel];
      product += blocks.products(frame, block)[channel];
    }
    const double inverse = 1 / std::sqrt(double{moments[channels + channel]} + epsilon);
    const double factor = inverse * frame.input<float>(3)[channel];
    frame.output<float>(1)[channel] = static_cast<float>(product * inverse);
    frame.output<float>(2)[channel] = static_cast<float>(sum);
    gradient_factors[channel] = static_cast<float>(factor);
    x_factors[channel] = static_cast<float>(-factor * product * inverse * inverse / blocks.rows());
    addends[channel] = static_cast<float>(-factor * sum / blocks.rows());
  }
  blocks.for_each(frame, [&](int64_t block) {
    training_table().blend_columns({blocks.rows_in(block), channels, centered(block), x_factors,
                                    gradient + blocks.offset(block), gradient_factors, addends,
                                    frame.output<float>() + blocks.offset(block)});
  });
}

}  // namespace

Kernel bind_moments(const Binding& binding) {
  if (!Blocks::suit(binding)) return {};
  const Blocks blocks(binding);
  return {"moments", [blocks](const Frame& frame) { find_moments(blocks, frame); }, blocks.scratch_bytes()};
}

Kernel bind_batch_norm(const Binding& binding) {
  if (!Blocks::suit(binding)) return {};
  const Blocks blocks(binding);
  const auto run = [blocks, epsilon = binding.attributes().real("epsilon")](const Frame& frame) {
    const auto* moments = frame.input<float>(1);
    auto* factors = reinterpret_cast<float*>(frame.scratch);
    for (int64_t channel = 0; channel < blocks.channels(); ++channel)
      factors[channel] =
          frame.input<float>(2)[channel] / std::sqrt(moments[blocks.channels() + channel] + epsilon);
    blocks.for_each(frame, [&](int64_t block) {
      training_table().blend_columns({blocks.rows_in(block),
                                      blocks.channels(),
                                      {frame.input<float>(0) + blocks.offset(block), moments},
                                      factors,
                                      nullptr,
                                      nullptr,
                                      frame.input<float>(3),
                                      frame.output<float>() + blocks.offset(block)});
    });
  };
  return {
      .name = "batch_norm", .run = run, .scratch_bytes = blocks.row_bytes(), .overwritable = inputs_at(0)};
}

Kernel bind_batch_norm_gradient(const Binding& binding) {
  if (!Blocks::suit(binding)) return {};
  const Blocks blocks(binding);
  return {.name = "batch_norm_gradient",
          .run = [blocks, epsilon = binding.attributes().real("epsilon")](
                     const Frame& frame) { find_gradients(blocks, epsilon, frame); },
          .scratch_bytes = blocks.scratch_bytes() + 3 * blocks.row_bytes(),
          .overwritable = inputs_at(0, 1)};
}

}  // namespace doppio::cpu::tuned
