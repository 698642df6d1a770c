// Two passes, one along the rows and one down the columns, each in fixed point and rounded to 8 bits.
#include "media/resize.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace doppio::media {
namespace {

// 8 bits of pixel and 2 of overshoot leave 22 of an int32.
constexpr int kFractionBits = 22;
constexpr int32_t kOne = 1 << kFractionBits;

// The source pixels that make one of the result, along one axis.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

double radius_of(Filter filter) {
  return filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);  // Catmull-Rom.
}

Taps taps_at(double center, double scale, int64_t size, Filter filter) {
  if (filter == Filter::kNearest) return {std::min(static_cast<int64_t>(center), size - 1), {kOne}};
  const double stretch = std::max(scale, 1.0);
  const double reach = radius_of(filter) * stretch;
  const int64_t first = std::max<int64_t>(std::llround(center - reach), 0);
  const int64_t end = std::min<int64_t>(std::llround(center + reach), size);

  std::vector<double> weights;
  for (int64_t index = first; index < end; ++index) {
    weights.push_back(weight_at(filter, (static_cast<double>(index) + 0.5 - center) / stretch));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  Taps taps = {first, {}};
  for (const double weight : weights)
    taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * kOne)));
  return taps;
}

// For those of `count` pixels from `start` that lie in the resized image.
std::vector<Taps> taps_along(int64_t size, int64_t resized, int64_t start, int64_t count, Filter filter) {
  const double scale = static_cast<double>(size) / static_cast<double>(resized);
  std::vector<Taps> taps;
  for (int64_t index = std::max<int64_t>(start, 0); index < std::min(start + count, resized); ++index) {
    taps.push_back(taps_at((static_cast<double>(index) + 0.5) * scale, scale, size, filter));
  }
  return taps;
}

uint8_t to_byte(int32_t sum) {
  return static_cast<uint8_t>(std::clamp((sum + kOne / 2) >> kFractionBits, 0, 255));
}

void resize_row(const uint8_t* source, const std::vector<Taps>& columns, uint8_t* target) {
  for (const Taps& taps : columns) {
    const uint8_t* pixel = source + taps.first * kColors;
    int32_t red = 0;
    int32_t green = 0;
    int32_t blue = 0;
    for (const int32_t weight : taps.weights) {
      red += pixel[0] * weight;
      green += pixel[1] * weight;
      blue += pixel[2] * weight;
      pixel += kColors;
    }
    *target++ = to_byte(red);
    *target++ = to_byte(green);
    *target++ = to_byte(blue);
  }
}

// Of each row from `source` on, as many bytes as there are `sums`.
void blend_rows(const uint8_t* source, int64_t row_size, const Taps& taps, std::span<int32_t> sums,
                uint8_t* target) {
  std::ranges::fill(sums, 0);
  for (const int32_t weight : taps.weights) {
    for (size_t index = 0; index < sums.size(); ++index) sums[index] += source[index] * weight;
    source += row_size;
  }
  std::ranges::transform(sums, target, to_byte);
}

// These two write a row of the result every `stride` bytes.
void resize_width_first(const Tensor& image, const std::vector<Taps>& rows, const std::vector<Taps>& columns,
                        uint8_t* target, int64_t stride) {
  const int64_t first_row = rows.front().first;
  const int64_t row_count = rows.back().first + std::ssize(rows.back().weights) - first_row;
  const int64_t row_size = std::ssize(columns) * kColors;
  const Tensor narrowed = allocate_image({row_count, std::ssize(columns)});
  for (int64_t row = 0; row < row_count; ++row) {
    resize_row(image.data<uint8_t>() + (first_row + row) * extent_of(image).width * kColors, columns,
               narrowed.data<uint8_t>() + row * row_size);
  }
  std::vector<int32_t> sums(row_size);
  for (const Taps& taps : rows) {
    blend_rows(narrowed.data<uint8_t>() + (taps.first - first_row) * row_size, row_size, taps, sums, target);
    target += stride;
  }
}

void resize_height_first(const Tensor& image, const std::vector<Taps>& rows, const std::vector<Taps>& columns,
                         uint8_t* target, int64_t stride) {
  const int64_t row_size = extent_of(image).width * kColors;
  std::vector<int32_t> sums(row_size);
  std::vector<uint8_t> blended(row_size);
  for (const Taps& taps : rows) {
    blend_rows(image.data<uint8_t>() + taps.first * row_size, row_size, taps, sums, blended.data());
    resize_row(blended.data(), columns, target);
    target += stride;
  }
}

}  // namespace

Tensor resize(const Tensor& image, const Window& window, Filter filter, uint8_t fill) {
  const Extent source = extent_of(image);
  const auto rows =
      taps_along(source.height, window.resized.height, window.top, window.extent.height, filter);
  const auto columns =
      taps_along(source.width, window.resized.width, window.left, window.extent.width, filter);

  const Tensor result = allocate_image(window.extent);
  std::fill_n(result.data<uint8_t>(), result.size(), fill);
  const int64_t corner =
      std::max<int64_t>(-window.top, 0) * window.extent.width + std::max<int64_t>(-window.left, 0);

  // The order changes the rounding, so it is Pillow 13's.
  const int64_t lost_rows = source.height - window.resized.height;
  const bool is_tall = lost_rows > std::max<int64_t>(2 * (source.width - window.resized.width), 0);
  (is_tall ? resize_height_first : resize_width_first)(
      image, rows, columns, result.data<uint8_t>() + corner * kColors, window.extent.width * kColors);
  return result;
}

}  // namespace doppio::media
