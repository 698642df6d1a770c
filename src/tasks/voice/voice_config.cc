#include "tasks/voice/voice_config.h"

#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "media/audio_recipe.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::tasks::voice {
namespace {

constexpr int64_t kMostSpeakers = 1 << 16;
constexpr size_t kMostIdsForPhoneme = 8;
constexpr const char* kStartPhoneme = "^";
constexpr const char* kGapPhoneme = "_";
constexpr const char* kEndPhoneme = "$";

constexpr std::string_view kHarmlessVoiceKeys[] = {"dataset",     "hop_length",     "language",
                                                   "num_symbols", "phoneme_map={}", "piper_version"};

// It becomes an argument of espeak-ng, which would take a path for a file, and "mb-" for another program's.
std::string read_espeak_voice(const Json& espeak) {
  constexpr size_t kLongest = 39;
  const std::string& name = espeak.string("voice");
  espeak.refuse_unread({});
  const auto is_plain = [](unsigned char byte) {
    return byte < 0x80 && (std::isalnum(byte) != 0 || byte == '-' || byte == '_');
  };
  if (name.empty() || name.size() > kLongest || !std::ranges::all_of(name, is_plain) ||
      name.starts_with("mb-"))
    fail(Fault::kInvalidFile, "\"{:.60}\" is not the name of one of espeak-ng's languages", name);
  return name;
}

double read_scale(const Json& inference, std::string_view key, double fallback) {
  constexpr double kLargest = 10;
  const double scale = inference.real(key, fallback);
  if (scale < 0 || scale > kLargest) fail(Fault::kInvalidFile, "\"{}\" must be from 0 to {}", key, kLargest);
  return scale;
}

void read_phonemes(const Json& root, VoiceConfig& config) {
  for (const auto& [phoneme, ids] : root.members("phoneme_id_map")) {
    std::vector<int64_t>& own = config.ids[phoneme];
    for (const Json& id : ids.as_items("a phoneme's ids")) own.push_back(id.as_integer("a phoneme's id"));
    if (own.empty() || own.size() > kMostIdsForPhoneme || std::ranges::min(own) < 0) {
      fail(Fault::kInvalidFile, "phoneme \"{:.20}\" must have 1 to {} ids, and no negative one", phoneme,
           kMostIdsForPhoneme);
    }
  }
  for (const char* needed : {kStartPhoneme, kGapPhoneme, kEndPhoneme}) {
    if (!config.ids.contains(needed)) fail(Fault::kInvalidFile, "\"phoneme_id_map\" has no \"{}\"", needed);
  }
  for (const Json& parts : root.items("vowel_clusters")) {
    std::string cluster;
    for (const Json& part : parts.as_items("a vowel cluster")) cluster += part.as_string("a vowel");
    config.clusters.insert(cluster);
  }
}

void read_speakers(const Json& root, VoiceConfig& config) {
  const int64_t count = root.integer("num_speakers", 1);
  if (count < 0 || count > kMostSpeakers)
    fail(Fault::kInvalidFile, "\"num_speakers\" must be from 1 to {}", kMostSpeakers);
  const auto names = root.members("speaker_id_map");
  config.default_speaker = root.integer("default_speaker_id", 0);
  if (count <= 1) return;

  const auto checked = [&](int64_t number) {
    if (number < 0 || number >= count)
      fail(Fault::kInvalidFile, "it has no speaker {}, of {}", number, count);
    return number;
  };
  checked(config.default_speaker);
  for (int64_t number = 0; number < count; ++number) config.speakers.push_back(std::to_string(number));
  for (const auto& [name, number] : names) config.speakers[checked(number.as_integer("a speaker"))] = name;
}

}  // namespace

VoiceConfig VoiceConfig::read(const Json& root) {
  constexpr std::string_view kHarmlessAudioKeys[] = {"quality"};
  VoiceConfig config;
  config.sample_rate = media::checked_sample_rate(root["audio"].integer("sample_rate"));
  root["audio"].refuse_unread(kHarmlessAudioKeys);

  const std::string type = root.string("phoneme_type", "espeak");
  if (type != "espeak" && type != "text")
    fail(Fault::kUnsupported, R"(its "phoneme_type" is "{:.40}"; only espeak and text are supported)", type);
  if (const Json& espeak = root["espeak"]; type == "espeak") config.language = read_espeak_voice(espeak);

  const Json& inference = root["inference"];
  config.noise_scale = read_scale(inference, "noise_scale", 0.667);
  config.length_scale = read_scale(inference, "length_scale", 1);
  config.noise_w = read_scale(inference, "noise_w", 0.8);
  inference.refuse_unread({});

  read_phonemes(root, config);
  read_speakers(root, config);
  root.refuse_unread(kHarmlessVoiceKeys);
  return config;
}

std::vector<int64_t> VoiceConfig::encode(std::string_view phonemes, std::set<std::string>& missing) const {
  std::vector<int64_t> result;
  const auto append = [&](const std::vector<int64_t>& own) {
    result.insert(result.end(), own.begin(), own.end());
  };
  const std::vector<int64_t>& gap = ids.at(kGapPhoneme);
  append(ids.at(kStartPhoneme));
  append(gap);

  const std::string decomposed = tokenizers::normal_form(phonemes, false, false);
  for (std::string_view rest = decomposed; !rest.empty();) {
    size_t size = first_character(rest).size;
    for (const std::string& cluster : clusters) {
      if (rest.starts_with(cluster)) size = std::max(size, cluster.size());
    }
    const std::string_view phoneme = rest.substr(0, size);
    rest.remove_prefix(size);

    auto found = ids.find(phoneme);
    if (found == ids.end() && language.empty()) found = ids.find(tokenizers::to_lower_case(phoneme));
    if (found == ids.end()) {
      missing.emplace(phoneme);
      continue;
    }
    append(found->second);
    append(gap);
  }
  append(ids.at(kEndPhoneme));
  return result;
}

int64_t VoiceConfig::find_speaker(const std::string& name) const {
  if (name.empty()) return default_speaker;
  if (speakers.empty()) reject("it has only one speaker, so \"{:.40}\" cannot be chosen", name);
  if (const auto found = std::ranges::find(speakers, name); found != speakers.end())
    return found - speakers.begin();
  for (int64_t number = 0; number < std::ssize(speakers); ++number) {
    if (name == std::to_string(number)) return number;
  }
  reject(R"(it has no speaker "{:.40}"; give a name such as "{:.40}", or a number from 0 to {})", name,
         speakers[0], speakers.size() - 1);
}

}  // namespace doppio::tasks::voice
