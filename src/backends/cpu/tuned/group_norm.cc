// doppio.GroupNormalization, in two passes over the image: the sums of blocks of pixels, and then the result.
#include <cmath>

#include "backends/cpu/tuned/training.h"

namespace doppio::cpu::tuned {
namespace {

class GroupNorm {
 public:
  explicit GroupNorm(const Binding& binding)
      : images_(binding.input(0).shape[0]),
        channels_(binding.input(0).shape.back()),
        pixels_(binding.input(0).size() / images_ / channels_),
        blocks_(ceil_div(pixels_, kBlockPixels)),
        groups_(binding.attributes().integer("num_groups")),
        epsilon_(binding.attributes().real("epsilon")),
        activation_(to_kernel(Activation::read(binding.attributes()))) {}

  size_t scratch_bytes() const { return images_ * (blocks_ + 1) * 3 * channels_ * sizeof(float); }

  void operator()(const Frame& frame) const {
    for_each_block(frame, [&](int64_t image, int64_t block) { measure(frame, image, block); });
    frame.threads.for_ranges(images_ * groups_, 8 * blocks_ * channels_ / groups_,
                             [&](int64_t begin, int64_t end) {
                               for (int64_t index = begin; index < end; ++index)
                                 combine(frame, index / groups_, index % groups_);
                             });
    for_each_block(frame, [&](int64_t image, int64_t block) { apply(frame, image, block); });
  }

 private:
  static constexpr int64_t kBlockPixels = 128;

  // Three floats for each channel. A block has the sums of x - origin and of its square. An image has the
  // mean as its origin, and first the factor that x - origin gets.
  struct Terms {
    float* origins;
    float* firsts;
    float* seconds;
  };

  // The image's own come after its blocks'.
  Terms terms(const Frame& frame, int64_t image, int64_t block) const {
    float* start = reinterpret_cast<float*>(frame.scratch) + (image * (blocks_ + 1) + block) * 3 * channels_;
    return {start, start + channels_, start + 2 * channels_};
  }

  int64_t offset(int64_t image, int64_t block) const {
    return (image * pixels_ + block * kBlockPixels) * channels_;
  }
  int64_t pixels_in(int64_t block) const { return std::min(kBlockPixels, pixels_ - block * kBlockPixels); }

  void for_each_block(const Frame& frame, FunctionRef<void(int64_t image, int64_t block)> visit) const {
    frame.threads.for_ranges(images_ * blocks_, 2 * pixels_in(0) * channels_,
                             [&](int64_t begin, int64_t end) {
                               for (int64_t index = begin; index < end; ++index)
                                 visit(index / blocks_, index % blocks_);
                             });
  }

  // A block is measured from its own mean, so that neither a large mean nor an outlier costs digits.
  void measure(const Frame& frame, int64_t image, int64_t block) const {
    const Terms own = terms(frame, image, block);
    const float* x = frame.input<float>(0) + offset(image, block);
    const auto count = static_cast<float>(pixels_in(block));
    table().sum_rows(x, pixels_in(block), channels_, own.origins, channels_);
    table().binary(kernels::Binary::kDiv, {own.origins, false}, {&count, true}, own.origins, channels_);
    training_table().sum_columns(
        {pixels_in(block), channels_, {x, own.origins}, {x, own.origins}, own.firsts, own.seconds});
  }

  void combine(const Frame& frame, int64_t image, int64_t group) const {
    const int64_t first = group * (channels_ / groups_);
    const int64_t end = first + channels_ / groups_;
    const double origin = terms(frame, image, 0).origins[first];
    double sum = 0;
    double squares = 0;
    for (int64_t block = 0; block < blocks_; ++block) {
      const Terms own = terms(frame, image, block);
      for (int64_t channel = first; channel < end; ++channel) {
        const double distance = own.origins[channel] - origin;
        const double moved = distance * static_cast<double>(pixels_in(block));
        sum += own.firsts[channel] + moved;
        squares += own.seconds[channel] + distance * (2.0 * own.firsts[channel] + moved);
      }
    }
    const auto count = static_cast<double>(pixels_ * (end - first));
    const double mean = sum / count;
    const double reciprocal = 1 / std::sqrt(std::max(squares / count - mean * mean, 0.0) + epsilon_);
    const Terms result = terms(frame, image, blocks_);
    for (int64_t channel = first; channel < end; ++channel) {
      result.origins[channel] = static_cast<float>(origin + mean);
      result.firsts[channel] = static_cast<float>(reciprocal * frame.input<float>(1)[channel]);
    }
  }

  // A few pixels at a time, which are still in the nearest cache for their activation.
  void apply(const Frame& frame, int64_t image, int64_t block) const {
    constexpr int64_t kNearestFloats = 4096;
    const Terms result = terms(frame, image, blocks_);
    const int64_t step = ceil_div(kNearestFloats, channels_);
    for (int64_t pixel = 0; pixel < pixels_in(block); pixel += step) {
      const int64_t count = std::min(step, pixels_in(block) - pixel);
      const int64_t start = offset(image, block) + pixel * channels_;
      float* output = frame.output<float>() + start;
      training_table().blend_columns({count,
                                      channels_,
                                      {frame.input<float>(0) + start, result.origins},
                                      result.firsts,
                                      nullptr,
                                      nullptr,
                                      frame.input<float>(2),
                                      output});
      if (activation_.kind != kernels::Activation::kNone)
        table().activate(activation_, output, output, count * channels_);
    }
  }

  int64_t images_;
  int64_t channels_;
  int64_t pixels_;
  int64_t blocks_;  // In an image.
  int64_t groups_;
  float epsilon_;
  kernels::Activation activation_;
};

}  // namespace

Kernel bind_group_norm(const Binding& binding) {
  const GroupNorm norm(binding);
  return {
      .name = "group_norm", .run = norm, .scratch_bytes = norm.scratch_bytes(), .overwritable = inputs_at(0)};
}

}  // namespace doppio::cpu::tuned
