#include "backends/cpu/tuned/geometry.h"

#include "backends/cpu/tuned/flush_subnormals.h"

namespace doppio::cpu::tuned {

Geometry::Geometry(const Attributes& attributes, const Shape& input_shape,
                   std::span<const int64_t> kernel_shape)
    : Window(resolve_window(attributes, std::span(input_shape).subspan(1, kernel_shape.size()), kernel_shape)
                 .with_rank(kAxes)),
      images(input_shape.front()),
      channels(input_shape.back()) {}

bool Geometry::is_pointwise() const {
  const Integers none(kAxes, 0);
  return taps() == 1 && input == output && pads_begin == none && pads_end == none;
}

bool Geometry::is_moderate() const {
  auto elements = static_cast<double>(channels);
  for (int axis = 0; axis < kAxes; ++axis) {
    elements *= static_cast<double>(input[axis] + pads_begin[axis] + pads_end[axis] + strides[axis]) +
                static_cast<double>(kernel[axis] * dilations[axis]);
  }
  return elements < 0x1p56;
}

WindowRuns::WindowRuns(const Geometry& geometry) : geometry_(geometry) {
  for (int axis = 0; axis < Geometry::kAxes; ++axis) spans_[axis] = spans_along(axis);
  for (const Span& depth : spans_[0]) {
    for (const Span& height : spans_[1]) {
      for (const Span& width : spans_[2]) taps_.push_back(taps_of(depth, height, width));
    }
  }
}

bool WindowRuns::suits(const Geometry& geometry) {
  constexpr double kMostTaps = 1 << 22;
  double taps = 1;
  for (int axis = 0; axis < Geometry::kAxes; ++axis) {
    const bool is_padded = geometry.pads_begin[axis] + geometry.pads_end[axis] > 0;
    const int64_t spans = std::min(geometry.output[axis], is_padded ? 2 * geometry.kernel[axis] + 1 : 2);
    taps *= static_cast<double>(spans) * static_cast<double>(geometry.kernel[axis]);
  }
  return taps <= kMostTaps && geometry.is_moderate();
}

std::vector<WindowRuns::Span> WindowRuns::spans_along(int axis) const {
  const Geometry& window = geometry_;
  std::vector<Span> spans;
  for (int64_t position = 0; position < window.output[axis]; ++position) {
    const auto taps_before = [&](int64_t limit) {
      const int64_t room = std::max<int64_t>(limit - window.start(axis, position), 0);
      return std::min(ceil_div(room, window.dilations[axis]), window.kernel[axis]);
    };
    const Span span = {position, position + 1, taps_before(0), taps_before(window.input[axis]),
                       taps_before(window.input[axis] + window.pads_end[axis])};
    Span* last = spans.empty() ? nullptr : &spans.back();
    if (last != nullptr && last->first_tap == span.first_tap && last->end_tap == span.end_tap &&
        last->padded_taps == span.padded_taps) {
      ++last->end;
    } else {
      spans.push_back(span);
    }
  }
  return spans;
}

std::vector<kernels::Tap> WindowRuns::taps_of(const Span& depth, const Span& height,
                                              const Span& width) const {
  const Geometry& window = geometry_;
  std::vector<kernels::Tap> taps;
  for (int64_t z = depth.first_tap; z < depth.end_tap; ++z) {
    for (int64_t y = height.first_tap; y < height.end_tap; ++y) {
      for (int64_t x = width.first_tap; x < width.end_tap; ++x) {
        taps.push_back(
            {window.offset({z * window.dilations[0], y * window.dilations[1], x * window.dilations[2]}),
             ((z * window.kernel[1] + y) * window.kernel[2] + x) * window.channels});
      }
    }
  }
  return taps;
}

size_t WindowRuns::span_at(int axis, int64_t position) const {
  const std::vector<Span>& spans = spans_[axis];
  return std::partition_point(spans.begin(), spans.end(),
                              [=](const Span& span) { return span.end <= position; }) -
         spans.begin();
}

void WindowRuns::visit(const Frame& frame, Visit visit) const {
  const Geometry& window = geometry_;
  const int64_t width = window.output[2];
  const auto visit_row = [&](int64_t row, int64_t first, int64_t end) {
    const int64_t y = row % window.output[1];
    const int64_t z = row / window.output[1] % window.output[0];
    const int64_t image = row / window.output[1] / window.output[0] * window.input_pixels() * window.channels;
    const size_t depth = span_at(0, z);
    const size_t height = span_at(1, y);
    for (size_t index = span_at(2, first); first < end; ++index) {
      const Span& span = spans_[2][index];
      const std::vector<kernels::Tap>& taps =
          taps_[(depth * spans_[1].size() + height) * spans_[2].size() + index];
      const int64_t origin =
          image + window.offset({window.start(0, z), window.start(1, y), window.start(2, first)});
      visit({std::min(span.end, end) - first, window.channels, frame.input(0), origin,
             window.strides[2] * window.channels, taps.data(), std::ssize(taps), frame.output(),
             (row * width + first) * window.channels},
            spans_[0][depth].padded_taps * spans_[1][height].padded_taps * span.padded_taps);
      first = span.end;
    }
  };

  const int64_t cost = window.channels * window.taps() / 2;
  frame.threads.for_ranges(window.images * window.output_pixels(), cost, [&](int64_t begin, int64_t end) {
    [[maybe_unused]] const FlushSubnormals flush;
    for (int64_t row = begin / width; row * width < end; ++row) {
      visit_row(row, std::max<int64_t>(begin - row * width, 0), std::min(end - row * width, width));
    }
  });
}

}  // namespace doppio::cpu::tuned
