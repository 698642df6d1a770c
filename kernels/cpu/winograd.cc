// The transforms of Winograd's F(4x4, 3x3), which needs 36 multiplications where a direct convolution needs
// 144. Each is one function of a line, applied to the columns of a tile and then to its rows, on a vector of
// channels at a time.
//
// It is Toom-Cook at the points 0, +-a, +-b and infinity. For a point p, with M(x) = x (x^2 - a^2) (x^2 -
// b^2):
//   weights  g(p) / M'(p)
//   input    the coefficients of M(x) / (x - p), dotted with the line
//   output   element i is the sum over p of p^i times the product at p
// Points near 1 in size, and exact in binary, round several times less than the textbook's 1 and 2.
#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kASquared = kA * kA;
constexpr float kBSquared = kB * kB;

template <int kLength>
struct Line {
  Vector at[kLength];
};

HWY_INLINE Vector times(float factor, Vector value) { return hn::Mul(splat(factor), value); }
HWY_INLINE Vector times_plus(float factor, Vector value, Vector addend) {
  return hn::MulAdd(splat(factor), value, addend);
}

HWY_INLINE Line<6> transform_weights(const Line<3>& line) {
  const Vector* g = line.at;
  const auto at_point = [&](float point, float other) {
    const float derivative = 2 * point * point * (point * point - other * other);
    return times(1 / derivative, times_plus(point, times_plus(point, g[2], g[1]), g[0]));
  };
  return {{times(1 / (kASquared * kBSquared), g[0]), at_point(kA, kB), at_point(-kA, kB), at_point(kB, kA),
           at_point(-kB, kA), g[2]}};
}

HWY_INLINE Line<6> transform_input(const Line<6>& line) {
  const Vector* d = line.at;
  const Vector even_a = times_plus(-kBSquared, d[2], d[4]);
  const Vector odd_a = times_plus(-kBSquared, d[1], d[3]);
  const Vector even_b = times_plus(-kASquared, d[2], d[4]);
  const Vector odd_b = times_plus(-kASquared, d[1], d[3]);
  constexpr float kProduct = kASquared * kBSquared;
  constexpr float kSum = kASquared + kBSquared;
  return {{times_plus(kProduct, d[0], times_plus(-kSum, d[2], d[4])), times_plus(kA, odd_a, even_a),
           times_plus(-kA, odd_a, even_a), times_plus(kB, odd_b, even_b), times_plus(-kB, odd_b, even_b),
           times_plus(kProduct, d[1], times_plus(-kSum, d[3], d[5]))}};
}

HWY_INLINE Line<4> transform_output(const Line<6>& line) {
  const Vector* m = line.at;
  const Vector even_a = hn::Add(m[1], m[2]);
  const Vector odd_a = hn::Sub(m[1], m[2]);
  const Vector even_b = hn::Add(m[3], m[4]);
  const Vector odd_b = hn::Sub(m[3], m[4]);
  return {{hn::Add(hn::Add(m[0], even_a), even_b), times_plus(kA, odd_a, times(kB, odd_b)),
           times_plus(kASquared, even_a, times(kBSquared, even_b)),
           times_plus(kASquared * kA, odd_a, times_plus(kBSquared * kB, odd_b, m[5]))}};
}

// Applies `transform` down each column of the tile that `read` gives, then along each row.
template <int kIn, int kOut, Line<kOut> (&transform)(const Line<kIn>&), typename Read, typename Write>
HWY_INLINE void transform_tile(Read read, Write write) {
  Line<kIn> rows[kOut];
  for (int column = 0; column < kIn; ++column) {
    Line<kIn> line;
    DOPPIO_UNROLL for (int row = 0; row < kIn; ++row) line.at[row] = read(row * kIn + column);
    const Line<kOut> result = transform(line);
    DOPPIO_UNROLL for (int row = 0; row < kOut; ++row) rows[row].at[column] = result.at[row];
  }
  for (int row = 0; row < kOut; ++row) {
    const Line<kOut> result = transform(rows[row]);
    DOPPIO_UNROLL for (int column = 0; column < kOut; ++column) write(row, column, result.at[column]);
  }
}

}  // namespace

HWY_FLATTEN void winograd_weights(const float* taps, int64_t width, float* planes, int64_t plane_stride) {
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    transform_tile<3, 6, transform_weights>([=](int tap) { return load(taps + tap * width + lane); },
                                            [=](int row, int column, Vector value) {
                                              store(value, planes + (row * 6 + column) * plane_stride + lane);
                                            });
  }
}

HWY_FLATTEN void winograd_input(const float* const* pixels, int64_t channels, float* planes,
                                int64_t plane_stride) {
  for_each_vector(channels, [=](int64_t channel, int64_t lanes) {
    transform_tile<6, 6, transform_input>([=](int pixel) { return load(pixels[pixel] + channel, lanes); },
                                          [=](int row, int column, Vector value) {
                                            store(value, planes + (row * 6 + column) * plane_stride + channel,
                                                  lanes);
                                          });
  });
}

HWY_FLATTEN bool winograd_output(const WinogradTile& given) {
  const WinogradTile tile = given;
  const Epilogue& epilogue = tile.epilogue;
  const Bounds bounds(epilogue.activation);
  Vector total = splat(0);
  for_each_vector(tile.channels, [&](int64_t channel, int64_t lanes) {
    const Vector bias = epilogue.bias != nullptr ? load(epilogue.bias + channel, lanes) : splat(0);
    transform_tile<6, 4, transform_output>(
        [&](int plane) { return load(tile.planes + plane * tile.plane_stride + channel, lanes); },
        [&](int row, int column, Vector value) {
          if (row >= tile.rows || column >= tile.columns) return;
          const int64_t offset = row * tile.row_stride + column * tile.channels + channel;
          total = hn::Add(total, value);
          value = hn::Add(value, bias);
          if (epilogue.addend != nullptr) value = hn::Add(value, load(epilogue.addend + offset, lanes));
          store(clip(value, splat(bounds.low), splat(bounds.high)), tile.output + offset, lanes);
        });
  });

  for (int row = 0; bounds.needs_second_pass && row < tile.rows; ++row) {
    float* first = tile.output + row * tile.row_stride;
    activate(epilogue.activation, first, first, tile.columns * tile.channels);
  }
  return __builtin_isfinite(sum_of_lanes(total)) != 0;
}

}  // namespace doppio::kernels::DOPPIO_ISA
