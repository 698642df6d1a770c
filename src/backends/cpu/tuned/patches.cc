#include "backends/cpu/tuned/patches.h"

#include <cstring>

#include "backends/cpu/plain/walk.h"

namespace doppio::cpu::tuned {

Patches::Patches(const Geometry& geometry, int64_t group_channels, int64_t element_size)
    : geometry_(geometry),
      element_size_(element_size),
      tap_bytes_(group_channels * element_size),
      piece_taps_(group_channels == geometry.channels && geometry.dilations[2] == 1 ? geometry.kernel[2]
                                                                                    : 1) {
  for (int64_t z = 0; z < geometry.kernel[0]; ++z) {
    for (int64_t y = 0; y < geometry.kernel[1]; ++y) {
      for (int64_t x = 0; x < geometry.kernel[2]; x += piece_taps_) {
        const Geometry::Position tap = {z * geometry.dilations[0], y * geometry.dilations[1],
                                        x * geometry.dilations[2]};
        pieces_.push_back({tap, geometry.offset(tap) * element_size});
      }
    }
  }
}

double Patches::overlap() const {
  const int64_t across = ceil_div(geometry_.kernel[2], geometry_.strides[2]);
  return static_cast<double>(across *
                             std::min<int64_t>(ceil_div(geometry_.kernel[1], geometry_.strides[1]), 2));
}

template <typename Visit>
void Patches::for_each_strip(const Block& block, Visit visit) const {
  const Geometry& window = geometry_;
  const int64_t piece_bytes = piece_taps_ * tap_bytes_;
  const int64_t first_byte = block.first_depth * element_size_;
  const int64_t end_byte = first_byte + block.depth * element_size_;
  const int64_t first_piece = first_byte / piece_bytes;

  for (int64_t done = 0; done < block.rows;) {
    const int64_t row = (block.first_row + done) / window.output[2];
    const int64_t x = (block.first_row + done) % window.output[2];
    const int64_t plane = row / window.output[1];
    const int64_t pixels = std::min(block.rows - done, window.output[2] - x);
    const Geometry::Position start = {window.start(0, plane % window.output[0]),
                                      window.start(1, row % window.output[1]), window.start(2, x)};
    const int64_t origin =
        (plane / window.output[0] * window.input_pixels() * window.channels + window.offset(start)) *
        element_size_;

    for (int64_t index = first_piece; index * piece_bytes < end_byte; ++index) {
      const Piece& piece = pieces_[index];
      const int64_t begin = std::max<int64_t>(first_byte - index * piece_bytes, 0);
      const auto exists = [&](int axis) {
        return start[axis] + piece.tap[axis] >= 0 && start[axis] + piece.tap[axis] < window.input[axis];
      };
      visit(Strip{
          index - first_piece, done, pixels, begin, std::min(end_byte - index * piece_bytes, piece_bytes),
          block.target + done * block.stride * element_size_ + (index * piece_bytes + begin - first_byte),
          origin + piece.source + begin, start[2] + piece.tap[2], exists(0) && exists(1)});
    }
    done += pixels;
  }
}

inline std::pair<int64_t, int64_t> Patches::inside(const Strip& strip) const {
  const int64_t stride = geometry_.strides[2];
  int64_t first = 0;
  int64_t end = strip.has_row ? strip.pixels : 0;
  while (first < end && strip.left + first * stride < 0) ++first;
  while (first < end && strip.left + (end - 1) * stride + piece_taps_ > geometry_.input[2]) --end;
  return {first, end};
}

void Patches::copy_edge(const std::byte* input, const Strip& strip, int64_t pixel, std::byte* target,
                        std::byte fill) const {
  const int64_t left = strip.left + pixel * geometry_.strides[2];
  const int64_t start = std::max(-left * tap_bytes_, strip.begin) - strip.begin;
  const int64_t stop = std::min((geometry_.input[2] - left) * tap_bytes_, strip.end) - strip.begin;
  std::memset(target, static_cast<int>(fill), strip.end - strip.begin);
  if (strip.has_row && start < stop)
    std::memcpy(target + start, input + (strip.source + pixel * step_bytes() + start), stop - start);
}

void Patches::gather(const std::byte* input, const Block& block, std::byte fill) const {
  const int64_t row_bytes = block.stride * element_size_;
  for_each_strip(block, [&, step = step_bytes()](const Strip& strip) {
    const auto [first, end] = inside(strip);
    const int64_t bytes = strip.end - strip.begin;
    for (int64_t pixel = 0; pixel < first; ++pixel)
      copy_edge(input, strip, pixel, strip.target + pixel * row_bytes, fill);
    for (int64_t pixel = first; pixel < end; ++pixel)
      plain::copy_bytes(strip.target + pixel * row_bytes, input + (strip.source + pixel * step), bytes);
    for (int64_t pixel = end; pixel < strip.pixels; ++pixel)
      copy_edge(input, strip, pixel, strip.target + pixel * row_bytes, fill);
  });
}

kernels::RowPieces Patches::locate(const float* input, const Block& block, const float** starts) const {
  alignas(64) static constexpr float kZeros[kMostLocated] = {};
  const auto* bytes = reinterpret_cast<const std::byte*>(input);
  for_each_strip(block, [&, step = step_bytes()](const Strip& strip) {
    const float** start = starts + strip.piece * block.rows + strip.first_row;
    const auto edge_at = [&](int64_t pixel) -> const float* {
      if (!strip.has_row || piece_taps_ == 1) return kZeros;
      std::byte* copy = strip.target + pixel * block.stride * element_size_;
      copy_edge(bytes, strip, pixel, copy, {});
      return reinterpret_cast<const float*>(copy);
    };
    const auto [first, end] = inside(strip);
    for (int64_t pixel = 0; pixel < first; ++pixel) start[pixel] = edge_at(pixel);
    for (int64_t pixel = first; pixel < end; ++pixel)
      start[pixel] = reinterpret_cast<const float*>(bytes + (strip.source + pixel * step));
    for (int64_t pixel = end; pixel < strip.pixels; ++pixel) start[pixel] = edge_at(pixel);
  });
  const int64_t first_length = std::min(piece_length() - block.first_depth % piece_length(), block.depth);
  return {starts, first_length, piece_length(), kZeros};
}

}  // namespace doppio::cpu::tuned
