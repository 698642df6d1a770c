// A convolution's windows as the left-hand matrix of a bfloat16 product. A band of the input is rounded into
// a copy that has its padding, where the window of position p starts p strides from the start:
//
//   . . . . .      Each tap is then the same matrix at another offset, and nothing is gathered. A line has a
//   . a b c d      few positions that are no output's, which the strips skip. Its padding on the right is the
//   . e f g h      next one's on the left. With a stride of 2 down the image, the even and the odd lines are
//   . . . . . .    segments of their own.
#pragma once

#include <optional>

#include "backends/cpu/tuned/block_grid.h"
#include "backends/cpu/tuned/geometry.h"
#include "kernels/cpu/bfloat16_table.h"

namespace doppio::cpu::tuned::bfloat16 {

// How a window's elements lie along the depth. No step reads past the pixels of its window, since an
// infinity times a zero weight is a NaN.
struct WindowDepth {
  // Nothing if a group's channels cannot be cut into steps.
  static std::optional<WindowDepth> of(const Geometry& geometry, int64_t groups);

  int64_t tap;         // A group's channels, and their padding.
  int64_t piece_taps;  // Those of a line are one piece if they are short.
  int64_t step;
  int64_t pixel;  // The distance between pixels in the copy.
};

class RoundedWindows {
 public:
  // A grid whose blocks of rows can be bands: stretches of a line, lines of a plane, or whole planes.
  static BlockGrid grid_for(const Geometry& geometry, int64_t columns, int64_t most_rows, int threads);

  RoundedWindows(const Geometry& geometry, const WindowDepth& depth, const BlockGrid& grid);

  size_t band_bytes() const;

  // Writes some pixels of the input, `step` apart, to the copy.
  using Round = FunctionRef<void(int64_t first, int64_t count, int64_t step, uint16_t* target)>;

  // Copies what these output pixels read to `band`.
  void copy(int64_t first_row, int64_t rows, std::byte* band, Round round) const;

  // The left-hand side of their product.
  kernels::Bfloat16Gemm product_of(int64_t first_row, int64_t rows, std::byte* band) const;

 private:
  // Lines of the input that are a stride apart.
  struct Segment {
    int64_t z;  // From the window's start.
    int64_t y;
    int64_t first_line;  // In the copy of a plane.
    int64_t more_lines;  // Than the band has.
  };

  struct Piece {
    kernels::DepthPiece place;
    int64_t y;
  };

  void list_pieces(int64_t lines);
  void list_strips(int64_t planes, int64_t lines, int64_t width);
  bool reaches(int axis, int64_t first, int64_t count, int64_t offset) const;
  void copy_line(const Geometry::Position& at, int64_t image, uint16_t* target, Round round) const;
  size_t piece_bytes() const;

  Geometry geometry_;
  WindowDepth depth_;
  int64_t skip_;    // The pixels of the input for one of the copy, along a line.
  int64_t stride_;  // The pixels of the copy for one position.
  int64_t line_pixels_ = 0;
  int64_t plane_lines_ = 0;
  int64_t planes_ = 0;
  std::vector<Segment> segments_;
  std::vector<Piece> pieces_;
  std::vector<kernels::RowStrip> strips_;  // Those of the largest band; none if it is one line.
};

}  // namespace doppio::cpu::tuned::bfloat16
