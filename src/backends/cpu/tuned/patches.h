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

  // For floats: says where each piece of each row lies, and copies to the block only those that are partly in
  // the padding.  The block's depth is at most kMostLocated.
  static constexpr int64_t kMostLocated = 512;
  kernels::RowPieces locate(const float* input, const Block& block, const float** starts) const;

  int64_t piece_length() const { return piece_taps_ * tap_bytes_ / element_size_; }

  // About how many windows of one block share each element.
  double overlap() const;

 private:
  // Taps that are next to each other in the input, and so are copied at once.
  struct Piece {
    Geometry::Position tap;  // The first one's distance from the window's start.
    int64_t source;          // The same in bytes.
  };

  // The bytes [begin,end) of one piece, for a run of pixels in one row of the output.
  struct Strip {
    int64_t piece;  // Counted from the block's first.
    int64_t first_row;
    int64_t pixels;
    int64_t begin;
    int64_t end;
    std::byte* target;
    int64_t source;  // The first pixel's offset in the input.
    int64_t left;    // The position of its first tap along the row.
    bool has_row;    // Whether that row of the input exists.
  };

  template <typename Visit>
  void for_each_strip(const Block& block, Visit visit) const;
  // The pixels [first,end) whose piece has no padding.
  std::pair<int64_t, int64_t> inside(const Strip& strip) const;
  void copy_edge(const std::byte* input, const Strip& strip, int64_t pixel, std::byte* target,
                 std::byte fill) const;
  int64_t step_bytes() const { return geometry_.strides[2] * geometry_.channels * element_size_; }

  Geometry geometry_;
  int64_t element_size_;
  int64_t tap_bytes_;
  int64_t piece_taps_;
  std::vector<Piece> pieces_;
};

}  // namespace doppio::cpu::tuned
