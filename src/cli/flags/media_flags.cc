#include "cli/flags/media_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

[[noreturn]] void refuse_value(std::string_view flag, std::string_view wanted, const std::string& value) {
  throw UsageError(fmt::format("--{} needs {}, but got \"{}\"", flag, wanted, value));
}

// The flag's suggestions are in the order of its enumeration, which starts at 1.
int number_of_choice(std::string_view flag, const std::string& value) {
  if (value.empty()) return 0;
  const std::string choices = describe_flag(flag).suggestions;
  const std::vector<std::string> names = split(choices, ' ');
  const auto found = std::ranges::find(names, value);
  if (found == names.end()) refuse_value(flag, "one of " + choices, value);
  return static_cast<int>(found - names.begin()) + 1;
}

// None if any part is not a finite number.
std::vector<float> parse_numbers(const std::string& value, char separator) {
  if (value.ends_with(separator)) return {};
  std::vector<float> numbers;
  for (const std::string& part : split(value, separator)) {
    char* end = nullptr;
    numbers.push_back(std::strtof(part.c_str(), &end));
    if (part.empty() || *end != '\0' || !std::isfinite(numbers.back())) return {};
  }
  return numbers;
}

std::optional<std::array<float, 3>> per_color(std::string_view flag, const std::string& value) {
  if (value.empty()) return std::nullopt;
  const std::vector<float> numbers = parse_numbers(value, ',');
  if (numbers.size() != 1 && numbers.size() != 3)
    refuse_value(flag, "one number, or three with commas", value);
  return std::array{numbers.front(), numbers[numbers.size() / 2], numbers.back()};
}

void read_size(PreprocessorOptions& options) {
  constexpr float kTooLong = 1e6;
  if (FLAGS_size.empty()) return;
  const std::vector<float> sides = parse_numbers(FLAGS_size, 'x');
  const auto is_side = [](float side) { return side >= 1 && side < kTooLong && side == std::floor(side); };
  if (sides.empty() || sides.size() > 2 || !std::ranges::all_of(sides, is_side)) {
    refuse_value("size", "a side, or a height and a width such as 480x640", FLAGS_size);
  }
  options.height = static_cast<uint32_t>(sides.front());
  options.width = static_cast<uint32_t>(sides.back());
}

}  // namespace

PreprocessorOptions preprocessor_options_from_flags() {
  // To the library, zero means that the model's files decide.
  if (was_given("rescale") && FLAGS_rescale == 0) refuse_value("rescale", "a number above 0", "0");
  if (was_given("sample-rate") && FLAGS_sample_rate == 0)
    refuse_value("sample-rate", "a number above 0", "0");
  if (was_given("crop") && (FLAGS_crop == 0 || FLAGS_crop > 1)) {
    refuse_value("crop", "a fraction above 0, and at most 1", fmt::format("{}", FLAGS_crop));
  }
  if (!FLAGS_fit.empty() && FLAGS_fit != "crop") refuse_flags({"crop"}, "--fit " + FLAGS_fit);
  if (FLAGS_fit == "keep") refuse_flags({"size", "filter"}, "--fit keep");

  PreprocessorOptions options;
  read_size(options);
  options.fit = static_cast<doppio_fit>(number_of_choice("fit", FLAGS_fit));
  options.filter = static_cast<doppio_filter>(number_of_choice("filter", FLAGS_filter));
  options.crop_fraction = FLAGS_crop;
  options.rescale = FLAGS_rescale;
  options.mean = per_color("mean", FLAGS_mean);
  options.deviation = per_color("std", FLAGS_std);
  options.is_bgr = FLAGS_bgr;
  options.sample_rate = FLAGS_sample_rate;
  options.notice = print_note;
  options.memory_limit = memory_limit_from_flag();
  return options;
}

void refuse_preprocessing_flags(std::string_view reason) {
  refuse_flags({"size", "fit", "crop", "filter", "rescale", "mean", "std", "bgr"}, reason);
}

void refuse_image_flags(std::string_view reason) {
  refuse_preprocessing_flags(reason);
  refuse_flags({"batch", "draw", "min-score"}, reason);
}

std::string sound_output_from_flags(std::string_view command) {
  if (FLAGS_output.empty())
    throw UsageError(fmt::format("{} needs an --output, such as sound.wav, or - for a pipe", command));
  if (FLAGS_output == "-") refuse_flags({"json"}, "sound on standard output");
  if (has_extension(FLAGS_output, {".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus"}))
    throw UsageError(fmt::format("{} writes only WAV, so --output should end in .wav", command));
  return FLAGS_output;
}

}  // namespace doppio::cli
