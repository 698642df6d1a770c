#include "backends/cpu/tuned/rounded_windows.h"

#include <numeric>

#include "backends/cpu/tuned/bfloat16.h"
#include "core/memory.h"

namespace doppio::cpu::tuned::bfloat16 {
namespace {

constexpr int64_t kRunRows = kBlock / 2;

int64_t step_for(int64_t depth) { return depth / ceil_div(depth, kBlock); }
bool has_even_steps(int64_t depth) { return depth % (2 * ceil_div(depth, kBlock)) == 0; }

}  // namespace

std::optional<WindowDepth> WindowDepth::of(const Geometry& geometry, int64_t groups) {
  int64_t tap = geometry.channels / groups;
  const int64_t taps = geometry.kernel[2];
  if (groups > 1) {
    if (!has_even_steps(tap)) return std::nullopt;
  } else if (tap <= kBlock / 2 && taps > 1 && geometry.dilations[2] == 1) {
    while (!has_even_steps(taps * tap)) ++tap;
    return WindowDepth{tap, taps, step_for(taps * tap), tap};
  } else {
    tap = round_up(tap, tap < kBlock ? 2 : kBlock);
  }
  return WindowDepth{tap, 1, step_for(tap), row_stride(geometry.channels)};
}

BlockGrid RoundedWindows::grid_for(const Geometry& geometry, int64_t columns, int64_t most_rows,
                                   int threads) {
  const int64_t line = geometry.output[2];
  const int64_t plane = geometry.output[1] * line;
  const int64_t planes = geometry.images * geometry.output[0];
  BlockGrid grid = {planes * geometry.output[1], {line, kBlock}, {columns, kBlock}};
  if (2 * plane <= most_rows && planes > threads) {
    grid = {1, {planes * plane, plane}, grid.columns};
  } else if (line <= most_rows && geometry.output[1] > 1) {
    grid = {planes, {plane, line}, grid.columns};
  }
  grid.rows.limit_to(most_rows);
  return grid;
}

RoundedWindows::RoundedWindows(const Geometry& geometry, const WindowDepth& depth, const BlockGrid& grid)
    : geometry_(geometry),
      depth_(depth),
      skip_(geometry.kernel[2] == 1 && geometry.pads_begin[2] == 0 ? geometry.strides[2] : 1),
      stride_(geometry.strides[2] / skip_) {
  const int64_t rows = grid.rows.largest_size();
  const int64_t width = std::min(rows, geometry.output[2]);
  const int64_t lines = std::min(rows / width, geometry.output[1]);
  planes_ = rows / width / lines;

  int64_t pixels = (width - 1) * stride_ + (geometry.kernel[2] - 1) * geometry.dilations[2] + 1;
  if (width == geometry.output[2]) {
    const int64_t left = geometry.pads_begin[2];
    pixels = std::max(pixels - left, std::min(pixels, left + ceil_div(geometry.input[2], skip_)));
  }
  line_pixels_ = std::max(round_up(pixels, stride_), width * stride_);
  list_pieces(lines);
  if (rows > width) list_strips(planes_, lines, width);
}

// Whether any of some output positions has a tap at this offset inside the input.
bool RoundedWindows::reaches(int axis, int64_t first, int64_t count, int64_t offset) const {
  return geometry_.start(axis, first) + offset < geometry_.input[axis] &&
         geometry_.start(axis, first + count - 1) + offset >= 0;
}

void RoundedWindows::list_pieces(int64_t lines) {
  const Geometry& window = geometry_;
  const int64_t stride = window.strides[1];
  const int64_t dilation = window.dilations[1];
  const int64_t period = stride / std::gcd(stride, dilation);  // Taps so far apart read the same lines.
  const int64_t shift = period * dilation / stride;
  for (int64_t z = 0; z < window.kernel[0]; ++z) {
    for (int64_t phase = 0; phase < std::min(period, window.kernel[1]); ++phase) {
      for (int64_t y = phase; y < window.kernel[1]; y += period) {
        const bool shares = y > phase && shift <= lines;
        if (!shares) segments_.push_back({z * window.dilations[0], y * dilation, plane_lines_, 0});
        if (shares) segments_.back().more_lines += shift;
        plane_lines_ += shares ? shift : lines;
        for (int64_t x = 0; x < window.kernel[2]; x += depth_.piece_taps) {
          if (depth_.piece_taps == 1 && !reaches(2, 0, window.output[2], x * window.dilations[2])) continue;
          const int64_t pixel = (plane_lines_ - lines) * line_pixels_ + x * window.dilations[2];
          const int64_t tap = (z * window.kernel[1] + y) * window.kernel[2] + x;
          pieces_.push_back({{pixel * depth_.pixel, tap * depth_.tap}, y * dilation});
        }
      }
    }
  }
}

void RoundedWindows::list_strips(int64_t planes, int64_t lines, int64_t width) {
  int64_t run = 1;
  for (int64_t line = 0; line < planes * lines; ++line) {
    const int64_t first = (line / lines * plane_lines_ + line % lines) * (line_pixels_ / stride_);
    for (int64_t position = first; position < first + width; ++position) {
      if (strips_.empty() || position >= strips_.back().starts[run] + kRunRows) {
        run = 1 - run;
        if (run == 0) strips_.push_back({{position, position}, 0, {}});
        strips_.back().starts[1] = position;
      }
      kernels::RowStrip& strip = strips_.back();
      strip.places[strip.rows++] = static_cast<uint8_t>(run * kRunRows + position - strip.starts[run]);
    }
  }
}

size_t RoundedWindows::piece_bytes() const {
  return round_up(std::ssize(pieces_) * int64_t{sizeof(kernels::DepthPiece)}, kHostAlignment);
}

// The last strip can start at the last position, and the last window ends in one more line.
size_t RoundedWindows::band_bytes() const {
  const int64_t overhang = kBlock * stride_ + std::min(geometry_.pads_begin[2], line_pixels_);
  const int64_t pixels = checked_multiply(checked_multiply(planes_, plane_lines_), line_pixels_) + overhang;
  return piece_bytes() + round_up(checked_multiply(pixels, depth_.pixel * kElementBytes), kHostAlignment);
}

void RoundedWindows::copy_line(const Geometry::Position& at, int64_t image, uint16_t* target,
                               Round round) const {
  const Integers& size = geometry_.input;
  const int64_t x = std::max<int64_t>(at[2], 0);
  const bool exists = at[0] >= 0 && at[0] < size[0] && at[1] >= 0 && at[1] < size[1] && x < size[2];
  const int64_t left = std::min(x - at[2], line_pixels_);
  const int64_t count = exists ? std::min(ceil_div(size[2] - x, skip_), line_pixels_ - left) : 0;
  std::fill_n(target, left * depth_.pixel, 0);
  if (count > 0)
    round(((image * size[0] + at[0]) * size[1] + at[1]) * size[2] + x, count, skip_,
          target + left * depth_.pixel);
  std::fill(target + (left + count) * depth_.pixel, target + line_pixels_ * depth_.pixel, 0);
}

void RoundedWindows::copy(int64_t first_row, int64_t rows, std::byte* band, Round round) const {
  const Geometry& window = geometry_;
  const int64_t first_line = first_row / window.output[2];
  const int64_t y = first_line % window.output[1];
  const int64_t all_lines = ceil_div(rows, window.output[2]);
  const int64_t lines = std::min(all_lines, window.output[1]);
  const int64_t left = window.start(2, first_row % window.output[2]);
  const int64_t line_size = line_pixels_ * depth_.pixel;
  auto* pixels = reinterpret_cast<uint16_t*>(band + piece_bytes());

  for (int64_t index = 0; index < all_lines / lines; ++index) {
    const int64_t plane = first_line / window.output[1] + index;
    for (const Segment& segment : segments_) {
      const int64_t count = lines + segment.more_lines;
      if (!reaches(1, y, count, segment.y)) continue;
      uint16_t* target = pixels + (index * plane_lines_ + segment.first_line) * line_size;
      for (int64_t line = 0; line < count; ++line, target += line_size) {
        copy_line({window.start(0, plane % window.output[0]) + segment.z,
                   window.start(1, y + line) + segment.y, left},
                  plane / window.output[0], target, round);
      }
      std::fill_n(target, std::clamp<int64_t>(-left, 0, line_pixels_) * depth_.pixel, 0);
    }
  }
}

kernels::Bfloat16Gemm RoundedWindows::product_of(int64_t first_row, int64_t rows, std::byte* band) const {
  const int64_t y = first_row / geometry_.output[2] % geometry_.output[1];
  const int64_t lines = std::min(ceil_div(rows, geometry_.output[2]), geometry_.output[1]);
  auto* places = reinterpret_cast<kernels::DepthPiece*>(band);
  int64_t piece_count = 0;
  for (const Piece& piece : pieces_) {
    if (reaches(1, y, lines, piece.y)) places[piece_count++] = piece.place;
  }
  return {.rows = rows,
          .a = reinterpret_cast<const uint16_t*>(band + piece_bytes()),
          .a_stride = stride_ * depth_.pixel,
          .step = depth_.step,
          .pieces = places,
          .piece_count = piece_count,
          .strips = strips_.empty() ? nullptr : strips_.data()};
}

}  // namespace doppio::cpu::tuned::bfloat16
