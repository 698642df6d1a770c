// Windows over channels-last images, for convolution and pooling.
#pragma once

#include <array>

#include "backends/cpu/tuned/tuned.h"
#include "graph/window.h"

namespace doppio::cpu::tuned {

// A window with three spatial axes, some of which may have size 1.
struct Geometry : Window {
  static constexpr int kAxes = 3;
  using Position = std::array<int64_t, kAxes>;

  // `input` is [images,spatial...,channels].
  Geometry(const Attributes& attributes, const Shape& input_shape, std::span<const int64_t> kernel_shape);

  int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  int64_t input_pixels() const { return input[0] * input[1] * input[2]; }
  int64_t output_pixels() const { return output[0] * output[1] * output[2]; }

  // Where the window of an output position starts; negative in the padding.
  int64_t start(int axis, int64_t position) const { return position * strides[axis] - pads_begin[axis]; }

  // The element offset of a position in one image. It may lie outside the image.
  int64_t offset(const Position& at) const {
    return ((at[0] * input[1] + at[1]) * input[2] + at[2]) * channels;
  }

  // Whether each window is just the pixel at its own position.
  bool is_pointwise() const;

  // Whether the padding is small enough that such offsets cannot overflow.
  bool is_moderate() const;

  int64_t images;
  int64_t channels;
};

// The output pixels, as runs within a row whose windows have the same taps inside the input.
class WindowRuns {
 public:
  explicit WindowRuns(const Geometry& geometry);

  // Whether the lists of taps would stay small. They grow with the square of the kernel's size.
  static bool suits(const Geometry& geometry);

  // `padded_taps` also counts those in the padding, but not those past it.
  using Visit = FunctionRef<void(const kernels::WindowRun& run, int64_t padded_taps)>;
  void visit(const Frame& frame, Visit visit) const;

 private:
  // Consecutive positions along one axis that use the taps [first_tap, end_tap).
  struct Span {
    int64_t first;
    int64_t end;
    int64_t first_tap;
    int64_t end_tap;
    int64_t padded_taps;
  };

  std::vector<Span> spans_along(int axis) const;
  std::vector<kernels::Tap> taps_of(const Span& depth, const Span& height, const Span& width) const;
  size_t span_at(int axis, int64_t position) const;

  Geometry geometry_;
  std::array<std::vector<Span>, Geometry::kAxes> spans_;
  std::vector<std::vector<kernels::Tap>> taps_;  // For each combination of spans, row-major.
};

}  // namespace doppio::cpu::tuned
