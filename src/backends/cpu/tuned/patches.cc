#include "backends/cpu/tuned/patches.h"

#include <cstring>

namespace doppio::cpu::tuned {
namespace {

// A first layer's pieces are a few dozen bytes, where a call of memcpy costs more than the copy.
inline void copy_bytes(std::byte* target, const std::byte* source, int64_t count) {
  constexpr int64_t kChunk = 16;
  constexpr int64_t kLong = 128;
  if (count >= kLong || count < kChunk / 2) {
    std::memcpy(target, source, count);
  } else if (count < kChunk) {
    std::memcpy(target, source, kChunk / 2);
    std::memcpy(target + count - kChunk / 2, source + count - kChunk / 2, kChunk / 2);
  } else {
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t offset = std::min(done, count - kChunk);
      std::memcpy(target + offset, source + offset, kChunk);
    }
  }
}

}  // namespace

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

// The block is filled a piece at a time, down each run of pixels that lie in one row of the output.
void Patches::gather(const std::byte* input, const Block& block, std::byte fill) const {
  const Geometry& window = geometry_;
  const int64_t piece_bytes = piece_taps_ * tap_bytes_;
  const int64_t first_byte = block.first_depth * element_size_;
  const int64_t end_byte = first_byte + block.depth * element_size_;
  const int64_t row_bytes = block.stride * element_size_;
  const int64_t stride = window.strides[2];
  const int64_t step_bytes = stride * window.channels * element_size_;
  const int64_t width = window.input[2];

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

    for (int64_t index = first_byte / piece_bytes; index * piece_bytes < end_byte; ++index) {
      const Piece& piece = pieces_[index];
      const int64_t begin = std::max<int64_t>(first_byte - index * piece_bytes, 0);
      const int64_t end = std::min(end_byte - index * piece_bytes, piece_bytes);
      const auto is_inside = [&](int axis) {
        return start[axis] + piece.tap[axis] >= 0 && start[axis] + piece.tap[axis] < window.input[axis];
      };
      const bool has_row = is_inside(0) && is_inside(1);

      std::byte* target = block.target + done * row_bytes + (index * piece_bytes + begin - first_byte);
      int64_t source = origin + piece.source + begin;
      int64_t left = start[2] + piece.tap[2];
      for (int64_t pixel = 0; pixel < pixels;
           ++pixel, target += row_bytes, source += step_bytes, left += stride) {
        if (has_row && left >= 0 && left + piece_taps_ <= width) {
          copy_bytes(target, input + source, end - begin);
          continue;
        }
        std::memset(target, static_cast<int>(fill), end - begin);
        const int64_t inside = std::max(-left * tap_bytes_, begin);
        const int64_t outside = std::min((width - left) * tap_bytes_, end);
        if (has_row && inside < outside)
          std::memcpy(target + (inside - begin), input + (source + inside - begin), outside - inside);
      }
    }
    done += pixels;
  }
}

}  // namespace doppio::cpu::tuned
