// A convolution's windows as the rows of a matrix, which is gathered a block at a time.
#pragma once

#include "backends/cpu/tuned/geometry.h"

namespace doppio::cpu::tuned {

// A row has the taps in order and, for each, the channels of one group. It works on bytes, so that it serves
// every element type.
class Patches {
 public:
  Patches(const Geometry& geometry, int64_t group_channels, int64_t element_size);

  struct Block {
    int64_t first_row;  // Output pixels, through all of the images.
    int64_t rows;
    int64_t first_depth;
    int64_t depth;
    std::byte* target;
    int64_t stride;  // In elements.
  };

  // `input` points to the group's first channel. Padding is filled with the byte `fill`.
  void gather(const std::byte* input, const Block& block, std::byte fill = {}) const;

 private:
  // Taps that are next to each other in the input, and so are copied at once.
  struct Piece {
    Geometry::Position tap;  // The first one's distance from the window's start.
    int64_t source;          // The same in bytes.
  };

  Geometry geometry_;
  int64_t element_size_;
  int64_t tap_bytes_;
  int64_t piece_taps_;
  std::vector<Piece> pieces_;
};

}  // namespace doppio::cpu::tuned
