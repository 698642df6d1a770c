// Every encoding puts a group of weights on a grid of evenly spaced levels. The error is far from smooth in
// the spacing, so several spacings are tried; each is improved by least squares for the codes that it gives.
#include "quantize/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "core/convert.h"
#include "core/error.h"

namespace doppio::quantize {
namespace {

using Weights = std::span<const float>;
using Floats = float __attribute__((vector_size(16)));
using Codes = int32_t __attribute__((vector_size(16)));

constexpr size_t kLanes = 4;
constexpr size_t kLargestBlock = 256;
constexpr float kTiny = 1e-20F;  // A smaller spacing is zero in float16, and has no safe inverse.

// The levels are scale q + minimum, for q from low to high.
struct Grid {
  float scale;
  float minimum;
  int low;
  int high;
};

struct Fit {
  Grid grid;
  float error;

  void consider(const Fit& other) {
    if (other.error < error) *this = other;
  }
};

// With r for each weight's residual. Sums of the weights themselves would cancel.
struct Sums {
  float rr, rq, r, qq, q;
};

Floats load(const float* source) {
  Floats lanes;
  std::memcpy(&lanes, source, sizeof lanes);
  return lanes;
}

float total(Floats lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

class Rounding {
 public:
  explicit Rounding(const Grid& grid)
      : inverse_(std::abs(grid.scale) > kTiny ? 1 / grid.scale : 0),
        bias_(0.5F - static_cast<float>(grid.low) - grid.minimum * inverse_),
        top_(Floats{} + static_cast<float>(grid.high - grid.low)) {}

  // q - low.
  Codes operator()(Floats weights) const {
    const Floats position = weights * inverse_ + bias_;
    const Floats above = position > Floats{} ? position : Floats{};
    return __builtin_convertvector(above < top_ ? above : top_, Codes);
  }

 private:
  float inverse_;
  float bias_;
  Floats top_;
};

Sums measure(Weights weights, const Grid& grid) {
  const Rounding round(grid);
  Floats rr{}, rq{}, r{}, qq{}, q{};
  for (size_t index = 0; index < weights.size(); index += kLanes) {
    const Floats lanes = load(&weights[index]);
    const Floats level = __builtin_convertvector(round(lanes) + grid.low, Floats);
    const Floats residual = lanes - (level * grid.scale + grid.minimum);
    rr += residual * residual;
    rq += residual * level;
    r += residual;
    qq += level * level;
    q += level;
  }
  return {total(rr), total(rq), total(r), total(qq), total(q)};
}

Fit as_it_is(Weights weights, const Grid& grid) { return {grid, measure(weights, grid).rr}; }

Fit with_best_scale(Weights weights, Grid grid) {
  const Sums sums = measure(weights, grid);
  const float change = sums.qq > 0 ? sums.rq / sums.qq : 0;
  grid.scale += change;
  return {grid, sums.rr - change * sums.rq};
}

// The format cannot hold a minimum above zero.
Fit with_best_scale_and_minimum(Weights weights, Grid grid) {
  const Sums sums = measure(weights, grid);
  const auto count = static_cast<float>(weights.size());
  const float determinant = count * sums.qq - sums.q * sums.q;
  if (determinant <= 0) return {grid, sums.rr};
  const float stretch = (count * sums.rq - sums.q * sums.r) / determinant;
  const float shift = (sums.r - stretch * sums.q) / count;
  if (grid.minimum + shift > 0) return with_best_scale(weights, grid);
  grid.scale += stretch;
  grid.minimum += shift;
  return {grid, sums.rr - stretch * sums.rq - shift * sums.r};
}

float peak_of(Weights weights) {
  return *std::ranges::max_element(weights, {}, [](float weight) { return std::abs(weight); });
}

// The largest weight goes near `low`, which may be one step further from zero than `high` is.
Grid fit_around_zero(Weights weights, int low, int high) {
  constexpr float kStep = 0.2F;
  const float peak = peak_of(weights);
  Fit best = {{0, 0, low, high}, INFINITY};
  for (int step = -5; step <= 7; ++step) {
    const float level = static_cast<float>(low) + kStep * static_cast<float>(step);
    best.consider(with_best_scale(weights, {peak / level, 0, low, high}));
  }
  return best.grid;
}

// Lloyd's iteration. It is exact for weights that are ternary already.
Grid fit_ternary(Weights weights) {
  constexpr int kRounds = 5;
  float sum = 0;
  for (const float weight : weights) sum += std::abs(weight);
  Fit best = {{1.5F * sum / static_cast<float>(weights.size()), 0, -1, 1}, INFINITY};
  for (int round = 0; round < kRounds; ++round) best.consider(with_best_scale(weights, best.grid));
  best.consider(with_best_scale(weights, {std::abs(peak_of(weights)), 0, -1, 1}));
  return best.grid;
}

Grid fit_with_minimum(Weights weights, int high) {
  constexpr float kOverhangs[] = {-0.4F, -0.1F, 0.15F, 0.4F, 0.7F};  // In steps, past each end of the grid.
  const auto [least, most] = std::ranges::minmax(weights);
  const float floor = std::min(least, 0.0F);
  Fit best = as_it_is(weights, {(most - floor) / static_cast<float>(high), floor, 0, high});
  for (const float below : kOverhangs) {
    for (const float above : kOverhangs) {
      const float scale = (most - floor) / (static_cast<float>(high) + below + above);
      best.consider(
          with_best_scale_and_minimum(weights, {scale, std::min(floor + below * scale, 0.0F), 0, high}));
    }
  }
  best.consider(with_best_scale_and_minimum(weights, best.grid));
  return best.grid;
}

// Writes q + offset for each weight.
void assign_codes(Weights weights, const Grid& grid, int offset, uint8_t* codes) {
  const Rounding round(grid);
  for (size_t index = 0; index < weights.size(); index += kLanes) {
    const Codes lanes = round(load(&weights[index])) + (grid.low + offset);
    for (size_t lane = 0; lane < kLanes; ++lane) codes[index + lane] = static_cast<uint8_t>(lanes[lane]);
  }
}

// Stores a float16, and returns what it has become.
float store_half(float number, uint8_t* target) {
  convert_elements(&number, DType::kFloat32, target, DType::kFloat16, 1);
  convert_elements(target, DType::kFloat16, &number, DType::kFloat32, 1);
  return number;
}

// Byte j of each `run` takes `bits` bits, from `shift` up, of codes j, j + run and so on, low bits first.
struct Field {
  int bits;
  size_t run;
  int shift = 0;
};

void pack(const uint8_t* codes, size_t count, const Field& field, uint8_t* target) {
  const int mask = (1 << field.bits) - 1;
  for (const uint8_t* end = codes + count; codes != end; target += field.run) {
    std::fill_n(target, field.run, 0);
    for (int place = 0; place < 8; place += field.bits, codes += field.run) {
      for (size_t index = 0; index < field.run; ++index)
        target[index] |= (codes[index] >> field.shift & mask) << place;
    }
  }
}

int nearest_multiple(float number, float unit) {
  constexpr float kLargest = 1000;
  return std::abs(unit) > kTiny
             ? static_cast<int>(std::lround(std::clamp(number / unit, -kLargest, kLargest)))
             : 0;
}

// A scale, then 32 codes. Q5_0 keeps their fifth bits apart, before the rest.
void encode_small_block(const EncodingInfo& info, Weights weights, uint8_t* block) {
  const int half = 1 << (info.bits - 1);
  // -128 would not survive the kernels that move a weight's sign to its activation.
  Grid grid = fit_around_zero(weights, info.bits == 8 ? 1 - half : -half, half - 1);
  grid.scale = store_half(grid.scale, block);
  if (info.bits == 8) return assign_codes(weights, grid, 0, block + 2);

  uint8_t codes[32];
  assign_codes(weights, grid, half, codes);
  if (info.bits == 5) pack(codes, 32, {.bits = 1, .run = 1, .shift = 4}, block + 2);
  pack(codes, 32, {.bits = 4, .run = 16}, block + info.block_bytes - 16);
}

// 128 bytes of low bits, 64 of high bits, 16 signed sub-scales, and the scale.
void encode_q6_k(const EncodingInfo&, Weights weights, uint8_t* block) {
  constexpr size_t kGroups = 16;
  constexpr size_t kSize = 16;
  constexpr int kReach = 3;
  float scales[kGroups];
  for (size_t group = 0; group < kGroups; ++group) {
    scales[group] = fit_around_zero(weights.subspan(group * kSize, kSize), -32, 31).scale;
  }
  const float unit = store_half(peak_of(scales) / INT8_MIN, block + 208);

  uint8_t codes[kLargestBlock];
  for (size_t group = 0; group < kGroups; ++group) {
    const Weights part = weights.subspan(group * kSize, kSize);
    const int nearest = nearest_multiple(scales[group], unit);
    Fit best = {{0, 0, -32, 31}, INFINITY};
    for (int step = -kReach; step <= kReach; ++step) {
      const auto multiple = static_cast<float>(std::clamp(nearest + step, INT8_MIN, INT8_MAX));
      best.consider(as_it_is(part, {unit * multiple, 0, -32, 31}));
    }
    block[192 + group] = static_cast<uint8_t>(nearest_multiple(best.grid.scale, unit));
    assign_codes(part, best.grid, 32, codes + group * kSize);
  }
  pack(codes, kLargestBlock, {.bits = 4, .run = 64}, block);
  pack(codes, kLargestBlock, {.bits = 2, .run = 32, .shift = 4}, block + 128);
}

// The scale, minus the minimum, 12 bytes of 6-bit sub-scales and sub-minimums, and 128 of codes.
void encode_q4_k(const EncodingInfo&, Weights weights, uint8_t* block) {
  constexpr size_t kGroups = 8;
  constexpr size_t kSize = 32;
  constexpr int kTop = 63;
  std::array<Grid, kGroups> grids;
  for (size_t group = 0; group < kGroups; ++group)
    grids[group] = fit_with_minimum(weights.subspan(group * kSize, kSize), 15);
  const float unit = store_half(std::ranges::max(grids, {}, &Grid::scale).scale / kTop, block);
  const float drop = store_half(-std::ranges::min(grids, {}, &Grid::minimum).minimum / kTop, block + 2);
  const auto near = [&](float number, float step, int change) {
    return step * static_cast<float>(std::clamp(nearest_multiple(number, step) + change, 0, kTop));
  };

  uint8_t codes[kLargestBlock];
  int scales[kGroups];
  int minimums[kGroups];
  for (size_t group = 0; group < kGroups; ++group) {
    const Weights part = weights.subspan(group * kSize, kSize);
    Fit best = {{0, 0, 0, 15}, INFINITY};
    for (const int stretch : {0, -1, 1}) {
      for (const int shift : {0, -1, 1}) {
        best.consider(as_it_is(part, {near(grids[group].scale, unit, stretch),
                                      near(grids[group].minimum, -drop, shift), 0, 15}));
      }
    }
    scales[group] = nearest_multiple(best.grid.scale, unit);
    minimums[group] = nearest_multiple(best.grid.minimum, -drop);
    assign_codes(part, best.grid, 0, codes + group * kSize);
  }

  // The last four groups' high bits ride on the first four's bytes.
  for (size_t group = 0; group < kGroups / 2; ++group) {
    block[4 + group] = static_cast<uint8_t>(scales[group] | scales[group + 4] >> 4 << 6);
    block[8 + group] = static_cast<uint8_t>(minimums[group] | minimums[group + 4] >> 4 << 6);
    block[12 + group] = static_cast<uint8_t>((scales[group + 4] & 15) | (minimums[group + 4] & 15) << 4);
  }
  pack(codes, kLargestBlock, {.bits = 4, .run = 32}, block + 16);
}

// 64 bytes of codes, and the scale.
void encode_tq2_0(const EncodingInfo&, Weights weights, uint8_t* block) {
  Grid grid = fit_ternary(weights);
  grid.scale = store_half(grid.scale, block + 64);
  uint8_t codes[kLargestBlock];
  assign_codes(weights, grid, 1, codes);
  pack(codes, kLargestBlock, {.bits = 2, .run = 32}, block);
}

// Planes whose scales fall by a third each are the digits, in balanced ternary, of an even grid with 3, 9 or
// 27 levels. That grid is fitted first. Then each plane's scale is freed, which suits tails better.
class Planes {
 public:
  static constexpr size_t kSize = 64;
  static constexpr int kMost = 3;

  Planes(Weights weights, int count) : weights_(weights), count_(count) {
    constexpr int kRounds = 3;
    const int high = count == 2 ? 4 : 13;
    float scale = std::abs((count == 1 ? fit_ternary(weights) : fit_around_zero(weights, -high, high)).scale);
    for (int plane = count; plane-- > 0; scale *= 3) scales_[plane] = scale;
    for (int round = 0; round < kRounds && count > 1; ++round) {
      assign();
      rescale();
    }
  }

  void store(uint8_t* block) {
    constexpr size_t kPlaneBytes = 18;
    for (int plane = 0; plane < count_; ++plane)
      scales_[plane] = store_half(scales_[plane], block + plane * kPlaneBytes);
    assign();
    for (int plane = 0; plane < count_; ++plane) {
      uint8_t codes[kSize];
      assign_codes(digits_[plane], {1, 0, -1, 1}, 1, codes);
      pack(codes, kSize, {.bits = 2, .run = 16}, block + plane * kPlaneBytes + 2);
    }
  }

 private:
  // Each plane rounds what those before it left.
  void assign() {
    std::ranges::copy(weights_, residuals_);
    for (int plane = 0; plane < count_; ++plane) {
      const Rounding round({scales_[plane], 0, -1, 1});
      for (size_t index = 0; index < kSize; index += kLanes) {
        const Floats digit = __builtin_convertvector(round(load(residuals_ + index)) - 1, Floats);
        const Floats rest = load(residuals_ + index) - digit * scales_[plane];
        std::memcpy(digits_[plane] + index, &digit, sizeof digit);
        std::memcpy(residuals_ + index, &rest, sizeof rest);
      }
    }
  }

  // Least squares, one scale at a time.
  void rescale() {
    for (int plane = 0; plane < count_; ++plane) {
      const float* digits = digits_[plane];
      const float used = dot(digits, digits);
      const float change = used > 0 ? dot(digits, residuals_) / used : 0;
      scales_[plane] += change;
      for (size_t index = 0; index < kSize; ++index) residuals_[index] -= change * digits_[plane][index];
    }
  }

  static float dot(const float* left, const float* right) {
    Floats sum{};
    for (size_t index = 0; index < kSize; index += kLanes) sum += load(left + index) * load(right + index);
    return total(sum);
  }

  Weights weights_;
  int count_;
  float scales_[kMost] = {};
  float digits_[kMost][kSize];
  float residuals_[kSize];
};

void encode_planes(const EncodingInfo& info, Weights weights, uint8_t* block) {
  Planes(weights, info.planes).store(block);
}

auto encoder_of(Encoding encoding) {
  switch (encoding) {
    case Encoding::kQ4_0:
    case Encoding::kQ5_0:
    case Encoding::kQ8_0:
      return encode_small_block;
    case Encoding::kQ4K:
      return encode_q4_k;
    case Encoding::kQ6K:
      return encode_q6_k;
    case Encoding::kTq2_0:
      return encode_tq2_0;
    case Encoding::kTernary1:
    case Encoding::kTernary2:
    case Encoding::kTernary3:
      return encode_planes;
    default:
      fail(Fault::kInternal, "there is no encoder for {}", info_of(encoding).name);
  }
}

}  // namespace

void encode(Encoding encoding, const float* weights, int64_t count, std::byte* target) {
  if (encoding == Encoding::kF32 || encoding == Encoding::kF16) {
    const DType dtype = encoding == Encoding::kF32 ? DType::kFloat32 : DType::kFloat16;
    return convert_elements(weights, DType::kFloat32, target, dtype, count);
  }
  const EncodingInfo& info = info_of(encoding);
  const auto encode_block = encoder_of(encoding);
  for (int64_t first = 0; first < count; first += info.block_size, target += info.block_bytes) {
    encode_block(info, Weights(weights + first, info.block_size), reinterpret_cast<uint8_t*>(target));
  }
}

void round_to_q8_0(const float* weights, int64_t count, std::byte* target) {
  const EncodingInfo& info = info_of(Encoding::kQ8_0);
  for (int64_t first = 0; first < count; first += info.block_size, target += info.block_bytes) {
    const Weights block(weights + first, info.block_size);
    Floats peaks{};
    for (size_t index = 0; index < block.size(); index += kLanes) {
      const Floats squares = load(&block[index]) * load(&block[index]);
      peaks = squares > peaks ? squares : peaks;
    }
    const float peak = std::sqrt(std::max({peaks[0], peaks[1], peaks[2], peaks[3]}));
    auto* bytes = reinterpret_cast<uint8_t*>(target);
    assign_codes(block, {store_half(peak / INT8_MAX, bytes), 0, -INT8_MAX, INT8_MAX}, 0, bytes + 2);
  }
}

}  // namespace doppio::quantize
