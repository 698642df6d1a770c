#include "media/log_mel.h"

#define EIGEN_DONT_PARALLELIZE
#include <cmath>
#include <numbers>
#include <unsupported/Eigen/FFT>

#include "core/error.h"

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

struct Triangle {
  size_t first_bin = 0;
  std::vector<double> weights = {};
};

// Triangles of equal area, whose corners are evenly spaced in mels.
std::vector<Triangle> make_filters(int64_t bands, int64_t bins, int sample_rate) {
  const double top = kKneeMels + kStepMels * std::log(kTopHertz / kKneeHertz) / std::log(kStepFactor);
  const auto corner = [&](int64_t index) {
    return hertz_of(top * static_cast<double>(index) / static_cast<double>(bands + 1));
  };
  std::vector<Triangle> filters(bands);
  for (int64_t band = 0; band < bands; ++band) {
    const double low = corner(band);
    const double peak = corner(band + 1);
    const double high = corner(band + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double hertz = static_cast<double>(bin * sample_rate) / static_cast<double>(2 * (bins - 1));
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (height <= 0) continue;
      if (filters[band].weights.empty()) filters[band].first_bin = bin;
      filters[band].weights.push_back(height * 2 / (high - low));
    }
  }
  return filters;
}

// A frame is centred on its first sample, and the sound is mirrored at both ends.
class Framer {
 public:
  Framer(const LogMel& sizes, int sample_rate, LogMel::FrameSink sink)
      : sizes_(sizes),
        sink_(sink),
        filters_(make_filters(sizes.bands, sizes.window / 2 + 1, sample_rate)),
        signal_(sizes.window),
        spectrum_(sizes.window),
        powers_(sizes.bands) {
    fourier_.SetFlag(Eigen::FFT<double>::HalfSpectrum);
    const double turn = 2 * std::numbers::pi / static_cast<double>(sizes.window);
    for (int64_t index = 0; index < sizes.window; ++index)
      hann_.push_back(0.5 - 0.5 * std::cos(turn * static_cast<double>(index)));
  }

  int64_t length() const { return dropped_ + std::ssize(held_); }

  void add(std::span<const float> samples) {
    held_.insert(held_.end(), samples.begin(), samples.end());
    while (centre_ + std::max(sizes_.window, sizes_.hop) <= length()) emit();
    const int64_t used = std::max<int64_t>(centre_ - sizes_.window - dropped_, 0);
    held_.erase(held_.begin(), held_.begin() + used);
    dropped_ += used;
  }

  void finish() {
    while (centre_ + sizes_.hop <= length()) emit();
  }

 private:
  void emit() {
    const int64_t last = length() - 1;
    const int64_t start = centre_ - sizes_.window / 2;
    for (int64_t index = 0; index < sizes_.window; ++index)
      signal_[index] = hann_[index] * held_[last - std::abs(last - std::abs(start + index)) - dropped_];
    fourier_.fwd(spectrum_.data(), signal_.data(), sizes_.window);

    for (size_t band = 0; band < filters_.size(); ++band) {
      const std::complex<double>* bin = &spectrum_[filters_[band].first_bin];
      double power = 0;
      for (const double weight : filters_[band].weights) {
        power += weight * (bin->real() * bin->real() + bin->imag() * bin->imag());
        ++bin;
      }
      powers_[band] = static_cast<float>(power);
      if (!std::isfinite(powers_[band])) reject("the sound has a sample that is not a finite number");
    }
    centre_ += sizes_.hop;
    sink_(powers_);
  }

  const LogMel& sizes_;
  LogMel::FrameSink sink_;
  std::vector<Triangle> filters_;
  std::vector<double> hann_;
  Eigen::FFT<double> fourier_;
  std::vector<double> signal_;
  std::vector<std::complex<double>> spectrum_;
  std::vector<float> powers_;
  std::vector<float> held_;
  int64_t dropped_ = 0;  // The samples before those.
  int64_t centre_ = 0;   // Of the next frame.
};

}  // namespace

int64_t LogMel::measure(const SoundSource& sound, int sample_rate, FrameSink sink) const {
  Framer framer(*this, sample_rate, sink);
  sound(sample_rate, [&](std::span<const float> samples) { framer.add(samples); });
  const int64_t length = framer.length();
  framer.add(std::vector<float>(std::max<int64_t>(seconds * sample_rate - length, 0)));
  framer.finish();
  return length;
}

float LogMel::level_of(float power, float peak) {
  // Eight decades are kept below the loudest, and spread over a range of 2.
  constexpr float kKeptShare = 1e-8F;
  return std::log10(std::max({power, peak * kKeptShare, kLeastPower})) / 4 + 1;
}

Tensor LogMel::compute(std::span<const float> samples, int sample_rate) const {
  const int64_t frames = seconds * sample_rate / hop;
  const Tensor result = Tensor::allocate(DType::kFloat32, {1, bands, frames});
  const std::span<float> levels(result.data<float>(), result.size());
  int64_t frame = 0;
  measure([&](int, SoundSink sink) { sink(samples); }, sample_rate,
          [&](std::span<const float> powers) {
            for (int64_t band = 0; band < bands; ++band) levels[band * frames + frame] = powers[band];
            ++frame;
          });
  const float peak = std::ranges::max(levels);
  for (float& level : levels) level = level_of(level, peak);
  return result;
}

}  // namespace doppio::media
