#include "models/rotary.h"

#include <cmath>
#include <numbers>

#include "core/error.h"

namespace doppio::models {
namespace {

float yarn_amplitude(const Settings& settings, float factor) {
  const float implied = factor > 1 ? 1 + 0.1F * std::log(factor) : 1;
  const float given = settings.real("rope.scaling.yarn_attn_factor", implied);
  // llama.cpp's converter puts two settings under that key: transformers' own, which replaces the implied
  // amplitude, and a reciprocal of it that some files have for vLLM, which transformers ignores.
  const float divisor = 1 + settings.real("rope.scaling.yarn_log_multiplier", 0) * (implied - 1);
  return (std::abs(given * implied - 1) < 1e-3F ? implied : given) / divisor;
}

// YaRN keeps the pairs that turn many times within the original context, slows those that turn less than
// once by the whole factor, and blends the ones between.
void apply_yarn(const Settings& settings, float base, float factor, nn::Frequencies& frequencies) {
  const auto original = static_cast<double>(
      settings.size("rope.scaling.original_context_length", settings.size("context_length")));
  const auto pairs = static_cast<double>(frequencies.radians.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(original / (2 * std::numbers::pi * turns)) / std::log(base);
  };
  const bool truncates = settings.flag("rope.scaling.yarn_truncate", true);
  const double fast = pair_with(settings.real("rope.scaling.yarn_beta_fast", 32));
  const double slow = pair_with(settings.real("rope.scaling.yarn_beta_slow", 1));
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, 2 * pairs - 1);

  double pair = 0;
  for (float& radians : frequencies.radians) {
    const double slowed = std::clamp((pair++ - first) / std::max(last - first, 0.001), 0.0, 1.0);
    radians *= static_cast<float>(1 - slowed + slowed / factor);
  }
  frequencies.amplitude = settings.real("rope.scaling.yarn_amplitude", yarn_amplitude(settings, factor));
}

}  // namespace

nn::Frequencies scaled_frequencies(const Settings& settings, float base, int64_t count,
                                   const std::vector<float>& divisors) {
  nn::Frequencies frequencies = nn::Frequencies::plain(base, count);
  for (size_t pair = 0; pair < divisors.size(); ++pair) frequencies.radians[pair] /= divisors[pair];

  // Older files have only "scale_linear", and write 0 for no scaling.
  const std::string type = settings.string("rope.scaling.type", "linear");
  const float given = settings.real("rope.scaling.factor", settings.real("rope.scale_linear", 1));
  const float factor = given > 0 ? given : 1;
  if (type == "linear") {
    for (float& radians : frequencies.radians) radians /= factor;
  } else if (type == "yarn") {
    apply_yarn(settings, base, factor, frequencies);
  } else if (type != "none" && type != "longrope") {
    fail(Fault::kUnsupported, "the rotary scaling \"{}\" is not supported", type);
  }
  frequencies.amplitude *= settings.real("rope.scaling.attn_factor", 1);
  return frequencies;
}

}  // namespace doppio::models
