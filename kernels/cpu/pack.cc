// Rearranging matrices. Sources are read with memcpy, because a mapped weight may be unaligned.
#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// Shuffles within four lanes are cheap on every instruction set, and the compiler picks them.
using Quad = float __attribute__((vector_size(16)));
constexpr int64_t kQuad = 4;

template <typename T>
HWY_INLINE T read(const Matrix& source, int64_t row, int64_t column) {
  T value;
  const int64_t element = row * source.row_stride + column * source.column_stride;
  __builtin_memcpy(&value, source.data + element * sizeof(float), sizeof value);
  return value;
}

HWY_INLINE void write(Quad value, float* target) { __builtin_memcpy(target, &value, sizeof value); }

HWY_INLINE void transpose_block(const Matrix& source, int64_t row, int64_t column, float* target,
                                int64_t stride) {
  const auto first = read<Quad>(source, row, column);
  const auto second = read<Quad>(source, row + 1, column);
  const auto third = read<Quad>(source, row + 2, column);
  const auto fourth = read<Quad>(source, row + 3, column);
  const Quad upper_left = __builtin_shufflevector(first, second, 0, 4, 1, 5);
  const Quad upper_right = __builtin_shufflevector(first, second, 2, 6, 3, 7);
  const Quad lower_left = __builtin_shufflevector(third, fourth, 0, 4, 1, 5);
  const Quad lower_right = __builtin_shufflevector(third, fourth, 2, 6, 3, 7);
  write(__builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5), target);
  write(__builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7), target + stride);
  write(__builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5), target + 2 * stride);
  write(__builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7), target + 3 * stride);
}

// Up to 16 rows at once fill whole cache lines of the target.
void transpose_strip(const Matrix source, int64_t first_row, int64_t end_row, float* target, int64_t stride) {
  const bool is_contiguous = source.column_stride == 1;
  const int64_t block_rows = is_contiguous ? first_row + (end_row - first_row) / kQuad * kQuad : first_row;
  const int64_t block_columns = source.columns / kQuad * kQuad;
  for (int64_t column = 0; block_rows > first_row && column < block_columns; column += kQuad) {
    for (int64_t row = first_row; row < block_rows; row += kQuad) {
      transpose_block(source, row, column, target + column * stride + row, stride);
    }
  }
  for (int64_t row = first_row; row < end_row; ++row) {
    for (int64_t column = row < block_rows ? block_columns : 0; column < source.columns; ++column) {
      target[column * stride + row] = read<float>(source, row, column);
    }
  }
}

// A picture's three colours, from planes to pixels.
constexpr int64_t kColours = 3;

void interleave_colours(const Matrix source, float* target) {
  const Matrix planes = {source.data, kColours, source.columns, source.row_stride, 1};
  int64_t pixel = 0;
  for (; pixel + kQuad <= source.columns; pixel += kQuad, target += kColours * kQuad) {
    const auto red = read<Quad>(planes, 0, pixel);
    const auto green = read<Quad>(planes, 1, pixel);
    const auto blue = read<Quad>(planes, 2, pixel);
    const Quad left = __builtin_shufflevector(red, green, 0, 4, 1, 5);
    const Quad right = __builtin_shufflevector(red, green, 2, 6, 3, 7);
    const Quad middle = __builtin_shufflevector(green, blue, 1, 5, 1, 5);
    write(__builtin_shufflevector(left, blue, 0, 1, 4, 2), target);
    write(__builtin_shufflevector(middle, right, 0, 1, 4, 5), target + kQuad);
    write(__builtin_shufflevector(right, blue, 6, 2, 3, 7), target + 2 * kQuad);
  }
  for (; pixel < source.columns; ++pixel) {
    for (int64_t colour = 0; colour < kColours; ++colour) *target++ = read<float>(planes, colour, pixel);
  }
}

}  // namespace

void transpose(const Matrix& source, float* target, int64_t target_stride) {
  if (source.rows == kColours && target_stride == kColours && source.column_stride == 1)
    return interleave_colours(source, target);
  constexpr int64_t kStripRows = 16;
  for (int64_t row = 0; row < source.rows; row += kStripRows) {
    transpose_strip(source, row, smaller(row + kStripRows, source.rows), target, target_stride);
  }
}

HWY_FLATTEN void scaled_copy(const ScaledCopy& given) {
  const ScaledCopy copy = given;
  for_each_vector(copy.columns, [&](int64_t column, int64_t lanes) {
    const Vector scale = copy.scale != nullptr ? load(copy.scale + column, lanes) : splat(1);
    const Vector shift = copy.shift != nullptr ? load(copy.shift + column, lanes) : splat(-0.0F);
    for (int64_t row = 0; row < copy.rows; ++row) {
      const Vector value =
          hn::MulAdd(load(copy.input + row * copy.input_stride + column, lanes), scale, shift);
      store(clip(value, splat(copy.low), splat(kInfinity)), copy.output + row * copy.output_stride + column,
            lanes);
    }
  });
}

void pack_panel(const Matrix& source, float* panel, int64_t width) {
  if (source.columns < width) __builtin_memset(panel, 0, source.rows * width * sizeof(float));
  if (source.column_stride != 1) {
    transpose({source.data, source.columns, source.rows, source.column_stride, source.row_stride}, panel,
              width);
    return;
  }
  const int64_t row_bytes = source.row_stride * static_cast<int64_t>(sizeof(float));
  for (int64_t row = 0; row < source.rows; ++row) {
    const std::byte* first = source.data + row * row_bytes;
    if (source.columns == kPanelWidth) {
      __builtin_memcpy(panel + row * width, first, kPanelWidth * sizeof(float));
    } else {
      __builtin_memcpy(panel + row * width, first, source.columns * sizeof(float));
    }
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
