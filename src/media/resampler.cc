#include "media/resampler.h"

#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace doppio::media {
namespace {

constexpr double kZeroCrossings = 32;
constexpr double kCutoff = 0.97;  // Of the lower rate's highest frequency.
constexpr double kKaiserBeta = 9;

// The usual rates need far fewer. Any other gets the phase before its own.
constexpr int64_t kMostPhases = 4096;
constexpr int64_t kPartialSums = 8;

// The modified Bessel function of order 0, which libc++ lacks.
double bessel(double x) {
  double sum = 1;
  for (double term = 1, order = 1; term > 1e-12; ++order) sum += term *= x * x / (4 * order * order);
  return sum;
}

double windowed_sinc(double distance, double bandwidth, double reach) {
  const double angle = std::numbers::pi * distance * bandwidth;
  const double window = bessel(kKaiserBeta * std::sqrt(std::max(1 - std::pow(distance / reach, 2), 0.0)));
  return angle == 0 ? window : window * std::sin(angle) / angle;
}

float dot(const float* left, const float* right, int64_t count) {
  std::array<float, kPartialSums> sums = {};
  for (int64_t first = 0; first < count; first += kPartialSums) {
    for (int64_t lane = 0; lane < kPartialSums; ++lane)
      sums[lane] += left[first + lane] * right[first + lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

}  // namespace

Resampler::Resampler(int from_rate, int to_rate, SoundSink sink)
    : from_(from_rate / std::gcd(from_rate, to_rate)),
      to_(to_rate / std::gcd(from_rate, to_rate)),
      sink_(sink) {
  if (from_ == to_) return;
  const double bandwidth = std::min(kCutoff * to_rate / from_rate, 1.0);
  const int64_t reach = ceil_div(static_cast<int64_t>(std::ceil(kZeroCrossings / bandwidth)), 2);
  const auto weight = [&](int64_t phase, int64_t tap) {
    const double distance =
        static_cast<double>(tap - reach + 1) - static_cast<double>(phase) / static_cast<double>(phases_);
    return windowed_sinc(distance, bandwidth, static_cast<double>(reach));
  };
  phases_ = std::min(to_, kMostPhases);
  taps_ = round_up(2 * reach, kPartialSums);
  double gain = 0;
  for (int64_t tap = 0; tap < 2 * reach; ++tap) gain += weight(0, tap);
  filters_.resize(phases_ * taps_);
  for (int64_t phase = 0; phase < phases_; ++phase) {
    for (int64_t tap = 0; tap < 2 * reach; ++tap)
      filters_[phase * taps_ + tap] = static_cast<float>(weight(phase, tap) / gain);
  }
  held_.resize(reach - 1);
}

void Resampler::add(std::span<const float> samples) {
  if (from_ == to_) return sink_(samples);
  held_.insert(held_.end(), samples.begin(), samples.end());
  taken_ += std::ssize(samples);
  emit(INT64_MAX);
}

void Resampler::finish() {
  if (from_ == to_) return;
  held_.resize(held_.size() + taps_);
  emit(ceil_div(taken_ * to_, from_));
}

void Resampler::emit(int64_t most) {
  const auto start = [&] { return made_ * from_ / to_ - dropped_; };
  std::vector<float> results;
  for (; made_ < most && start() + taps_ <= std::ssize(held_); ++made_)
    results.push_back(dot(&held_[start()], &filters_[made_ * from_ % to_ * phases_ / to_ * taps_], taps_));
  const int64_t used = std::min(start(), std::ssize(held_));
  held_.erase(held_.begin(), held_.begin() + used);
  dropped_ += used;
  sink_(results);
}

}  // namespace doppio::media
