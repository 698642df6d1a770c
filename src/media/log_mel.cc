#include "media/log_mel.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace doppio::media {
namespace {

// Slaney's scale: linear up to 15 mels at 1 kHz, then 27 mels to each factor of 6.4.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMels = 15;
constexpr double kStepFactor = 6.4;
constexpr double kStepMels = 27;
constexpr double kTopHertz = 8000;

double hertz_of(double mels) {
  if (mels < kKneeMels) return mels * kKneeHertz / kKneeMels;
  return kKneeHertz * std::pow(kStepFactor, (mels - kKneeMels) / kStepMels);
}

// [bands,bins]: triangles of equal area, whose corners are evenly spaced in mels.
std::vector<double> make_filters(int64_t bands, int64_t bins, int sample_rate) {
  const double top = kKneeMels + kStepMels * std::log(kTopHertz / kKneeHertz) / std::log(kStepFactor);
  const auto corner = [&](int64_t index) {
    return hertz_of(top * static_cast<double>(index) / static_cast<double>(bands + 1));
  };
  std::vector<double> filters;
  for (int64_t band = 0; band < bands; ++band) {
    const double low = corner(band);
    const double peak = corner(band + 1);
    const double high = corner(band + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double hertz = static_cast<double>(bin * sample_rate) / static_cast<double>(2 * (bins - 1));
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      filters.push_back(std::max(height, 0.0) * 2 / (high - low));
    }
  }
  return filters;
}

// [window,bins,2]: each sample's share in each bin's cosine and sine, under Hann's window. The window is
// short and no power of two, so a plain product serves.
std::vector<float> make_basis(int64_t window, int64_t bins) {
  const double turn = 2 * std::numbers::pi / static_cast<double>(window);
  std::vector<float> basis;
  for (int64_t index = 0; index < window; ++index) {
    const double hann = 0.5 - 0.5 * std::cos(turn * static_cast<double>(index));
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double angle = turn * static_cast<double>(index * bin % window);
      basis.push_back(static_cast<float>(hann * std::cos(angle)));
      basis.push_back(static_cast<float>(hann * std::sin(angle)));
    }
  }
  return basis;
}

// Of the window that starts at `start`. The sound is mirrored about 0 and about `last`.
std::vector<double> power_spectrum(std::span<const float> samples, int64_t start, int64_t last,
                                   const std::vector<float>& basis, int64_t bins) {
  std::vector<float> sums(2 * bins);
  for (size_t row = 0; row < basis.size(); row += sums.size(), ++start) {
    const int64_t index = last - std::abs(last - std::abs(start));
    if (index >= std::ssize(samples)) continue;
    const float sample = samples[index];
    for (size_t column = 0; column < sums.size(); ++column) sums[column] += sample * basis[row + column];
  }
  std::vector<double> powers(bins);
  for (int64_t bin = 0; bin < bins; ++bin) {
    powers[bin] = sums[2 * bin] * sums[2 * bin] + sums[2 * bin + 1] * sums[2 * bin + 1];
  }
  return powers;
}

}  // namespace

Tensor LogMel::compute(std::span<const float> samples, int sample_rate) const {
  constexpr double kLeastPower = 1e-10;
  constexpr float kDecades = 8;  // Kept below the loudest, and spread over a range of 2.
  const int64_t bins = window / 2 + 1;
  const int64_t length = seconds * sample_rate;
  const int64_t frames = length / hop;
  const std::vector<double> filters = make_filters(bands, bins, sample_rate);
  const std::vector<float> basis = make_basis(window, bins);

  const Tensor result = Tensor::allocate(DType::kFloat32, {1, bands, frames});
  const std::span<float> levels(result.data<float>(), result.size());
  for (int64_t frame = 0; frame < frames; ++frame) {
    const std::vector<double> powers =
        power_spectrum(samples, frame * hop - window / 2, length - 1, basis, bins);
    for (int64_t band = 0; band < bands; ++band) {
      const double power = std::inner_product(powers.begin(), powers.end(), &filters[band * bins], 0.0);
      levels[band * frames + frame] = static_cast<float>(std::log10(std::max(power, kLeastPower)));
    }
  }

  const float floor = std::ranges::max(levels) - kDecades;
  for (float& level : levels) level = std::max(level, floor) / (kDecades / 2) + 1;
  return result;
}

}  // namespace doppio::media
