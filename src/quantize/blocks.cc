#include "quantize/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/convert.h"

namespace doppio::quantize {
namespace {

BlockTerms with_one_scale(const EncodingInfo& info, const Levels& levels, const Weights& weights) {
  const Scaling best =
      info.has_minimum ? fit_with_minimum(weights, levels, INFINITY) : fit_around_zero(weights, levels);
  BlockTerms terms;
  terms.scaling = {rounded_to_half(best.scale), rounded_to_half(best.minimum)};
  assign_levels(weights.values, levels, terms.scaling, terms.levels);
  return terms;
}

// MXFP4's scale is a power of two.
BlockTerms with_power_of_two(const EncodingInfo& info, const Levels& levels, const Weights& weights) {
  const float exact = std::abs(peak_of(weights.values)) / static_cast<float>(levels.high());
  const float below = std::ldexp(1.0F, std::ilogb(std::max(exact, kTiny)));
  const float scale = std::ranges::min(std::array{below, 2 * below}, {},
                                       [&](float each) { return squared_error(weights, levels, {each}); });
  BlockTerms terms;
  terms.scaling = {scale / info.unit};
  assign_levels(weights.values, levels, {scale}, terms.levels);
  return terms;
}

// Each group's scale and minimum are small multiples of the block's.
class SubScaleSearch {
 public:
  SubScaleSearch(const EncodingInfo& info, const Levels& levels, const Weights& weights)
      : info_(info), levels_(levels), weights_(weights), count_(info.sub_scale_count()) {
    const int bits = info.encoding == Encoding::kQ6K ? 8 : info.encoding == Encoding::kQ2K ? 4 : 6;
    low_ = info.has_minimum ? 0 : -(1 << (bits - 1));
    high_ = low_ + (1 << bits) - 1;
  }

  BlockTerms run() {
    float scales[BlockTerms::kMostGroups] = {};
    float minimums[BlockTerms::kMostGroups] = {};
    for (int group = 0; group < count_; ++group) {
      const Scaling own = info_.has_minimum ? fit_with_minimum(part(group), levels_, 0)
                                            : fit_around_zero(part(group), levels_);
      scales[group] = own.scale;
      minimums[group] = own.minimum;
    }
    const auto end = static_cast<float>(info_.has_minimum ? high_ : low_);
    terms_.scaling = {rounded_to_half(peak_of(scales) / end), rounded_to_half(peak_of(minimums) / end)};
    for (int group = 0; group < count_; ++group) choose_multiples(group, {scales[group], minimums[group]});
    refit();
    for (int group = 0; group < count_; ++group)
      assign_levels(part(group).values, levels_, scaling_of(group),
                    terms_.levels + ptrdiff_t{group} * info_.group_size);
    return terms_;
  }

 private:
  Weights part(int group) const { return weights_.part(group, info_.group_size); }

  Scaling multiplied(int scale, int minimum) const {
    return {terms_.scaling.scale * static_cast<float>(scale),
            terms_.scaling.minimum * static_cast<float>(minimum)};
  }

  Scaling scaling_of(int group) const {
    return multiplied(terms_.sub_scales[group], terms_.sub_minimums[group]);
  }

  // The multiples of `unit` that are up to `reach` from the nearest to `number`.
  std::pair<int, int> around(float number, float unit, int reach) const {
    if (!(std::abs(unit) > kTiny && std::isfinite(number))) return {0, 0};
    const auto nearest = static_cast<int>(
        std::lround(std::clamp(number / unit, static_cast<float>(low_), static_cast<float>(high_))));
    return {std::max(nearest - reach, low_), std::min(nearest + reach, high_)};
  }

  void choose_multiples(int group, Scaling wanted) {
    const auto [first_scale, last_scale] =
        around(wanted.scale, terms_.scaling.scale, info_.has_minimum ? 1 : 3);
    const auto [first_minimum, last_minimum] = around(wanted.minimum, terms_.scaling.minimum, 1);
    float least = INFINITY;
    for (int scale = first_scale; scale <= last_scale; ++scale) {
      for (int minimum = first_minimum; minimum <= last_minimum; ++minimum) {
        const float error = squared_error(part(group), levels_, multiplied(scale, minimum));
        if (!(error < least)) continue;
        least = error;
        terms_.sub_scales[group] = scale;
        terms_.sub_minimums[group] = minimum;
      }
    }
  }

  // Least squares for the block's scale and minimum. A weight is scale u + minimum v, and its residual is r.
  void refit() {
    constexpr double kLeastSpread = 1e-5;
    double uu = 0, uv = 0, vv = 0, ur = 0, vr = 0;
    for (int group = 0; group < count_; ++group) {
      const Sums sums = measure(part(group), levels_, scaling_of(group));
      const double scale = terms_.sub_scales[group];
      const double minimum = terms_.sub_minimums[group];
      uu += scale * scale * sums.qq;
      uv += scale * minimum * sums.q;
      vv += minimum * minimum * sums.count;
      ur += scale * sums.rq;
      vr += minimum * sums.r;
    }
    if (vv == 0) vv = 1;
    const double determinant = uu * vv - uv * uv;
    if (!(determinant > kLeastSpread * uu * vv)) return;
    auto& [scale, minimum] = terms_.scaling;
    scale = rounded_to_half(scale + static_cast<float>((ur * vv - vr * uv) / determinant));
    minimum = rounded_to_half(minimum + static_cast<float>((vr * uu - ur * uv) / determinant));
  }

  const EncodingInfo& info_;
  const Levels& levels_;
  Weights weights_;
  int count_;
  int low_;  // Of the multiples.
  int high_;
  BlockTerms terms_ = {};
};

// Planes whose scales fall by a third each are the digits, in balanced ternary, of 9 or 27 even levels. Those
// are fitted first. Then each plane's scale is freed, which suits tails better.
class Planes {
 public:
  Planes(const Weights& weights, int count) : weights_(weights), count_(count) {
    constexpr int kRounds = 3;
    const int high = count == 2 ? 4 : 13;
    float scale = std::abs(fit_around_zero(weights, {-high, high}).scale);
    for (int plane = count; plane-- > 0; scale *= 3) planes_[plane].scaling = {scale};
    for (int round = 0; round < kRounds; ++round) {
      assign();
      rescale();
    }
  }

  void store(uint8_t* block) {
    const EncodingInfo& one = info_of(Encoding::kTernary1);
    for (BlockTerms& plane : planes()) plane.scaling.scale = rounded_to_half(plane.scaling.scale);
    assign();
    for (const BlockTerms& plane : planes())
      pack_block(one, plane, std::exchange(block, block + one.block_bytes));
  }

 private:
  static constexpr size_t kSize = 64;

  std::span<BlockTerms> planes() { return std::span(planes_).first(count_); }

  void subtract(const BlockTerms& plane, float scale) {
    for (size_t index = 0; index < kSize; ++index)
      residuals_[index] -= scale * static_cast<float>(plane.levels[index]);
  }

  // Each plane rounds what those before it left.
  void assign() {
    std::ranges::copy(weights_.values, residuals_);
    for (BlockTerms& plane : planes()) {
      assign_levels(residuals_, {-1, 1}, plane.scaling, plane.levels);
      subtract(plane, plane.scaling.scale);
    }
  }

  // Least squares, one scale at a time.
  void rescale() {
    for (BlockTerms& plane : planes()) {
      float used = 0;
      float overlap = 0;
      for (size_t index = 0; index < kSize; ++index) {
        const auto level = static_cast<float>(plane.levels[index]);
        used += weights_.emphasis[index] * level * level;
        overlap += weights_.emphasis[index] * level * residuals_[index];
      }
      const float change = used > 0 ? overlap / used : 0;
      plane.scaling.scale += change;
      subtract(plane, change);
    }
  }

  Weights weights_;
  int count_;
  BlockTerms planes_[3];
  float residuals_[kSize];
};

// A weight's error reaches the product through its input, whose mean square is the importance.
void emphasize(std::span<const float> importance, float* emphasis) {
  constexpr float kLeastShare = 1e-6F;  // Of the largest. Sums of float32 would lose anything smaller.
  const float largest = std::ranges::max(importance);
  std::ranges::transform(importance, emphasis,
                         [&](float own) { return largest > 0 ? std::max(own / largest, kLeastShare) : 1; });
}

}  // namespace

Encoder::Encoder(Encoding encoding) : info_(info_of(encoding)), levels_(info_) {
  if (info_.grid != nullptr) grid_search_.emplace(info_);
}

void Encoder::encode_block(const Weights& weights, uint8_t* block) const {
  if (info_.planes > 1) return Planes(weights, info_.planes).store(block);
  if (grid_search_) return pack_block(info_, (*grid_search_)(weights), block);
  if (info_.has_sub_scales()) return pack_block(info_, SubScaleSearch(info_, levels_, weights).run(), block);
  const auto search = info_.encoding == Encoding::kMxfp4 ? with_power_of_two : with_one_scale;
  pack_block(info_, search(info_, levels_, weights), block);
}

void Encoder::encode(std::span<const float> row, std::span<const float> importance, std::byte* target) const {
  if (info_.is_float())
    return convert_elements(row.data(), DType::kFloat32, target, info_.float_type, std::ssize(row));
  const size_t size = info_.block_size;
  float emphasis[kLargestBlock];
  std::ranges::fill(emphasis, 1);
  for (size_t first = 0; first < row.size(); first += size, target += info_.block_bytes) {
    if (!importance.empty()) emphasize(importance.subspan(first, size), emphasis);
    encode_block({row.subspan(first, size), emphasis}, reinterpret_cast<uint8_t*>(target));
  }
}

void round_to_q8_0(const float* weights, int64_t count, std::byte* target) {
  const EncodingInfo& info = info_of(Encoding::kQ8_0);
  const Levels levels(info);
  for (int64_t first = 0; first < count; first += info.block_size, target += info.block_bytes) {
    const std::span block(weights + first, info.block_size);
    Floats peaks{};
    for (size_t index = 0; index < block.size(); index += kLanes) {
      const Floats squares = load(&block[index]) * load(&block[index]);
      peaks = squares > peaks ? squares : peaks;
    }
    float scale = std::sqrt(std::max({peaks[0], peaks[1], peaks[2], peaks[3]})) / INT8_MAX;
    convert_elements(&scale, DType::kFloat32, target, DType::kFloat16, 1);
    convert_elements(target, DType::kFloat16, &scale, DType::kFloat32, 1);
    assign_levels(block, levels, {scale}, reinterpret_cast<int8_t*>(target + 2));
  }
}

}  // namespace doppio::quantize
