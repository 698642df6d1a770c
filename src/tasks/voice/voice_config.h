// The JSON file beside one of Piper's voices.
#pragma once

#include <map>
#include <set>

#include "formats/json.h"

namespace doppio::tasks::voice {

struct VoiceConfig {
  static VoiceConfig read(const Json& root);

  // With the ids for the start, the end and the gaps. Phonemes that have none are added to `missing`.
  std::vector<int64_t> encode(std::string_view phonemes, std::set<std::string>& missing) const;

  // A name, or else a number. Empty for the default one.
  int64_t find_speaker(const std::string& name) const;

  int sample_rate = 0;
  std::string language;  // eSpeak NG's voice; empty if the phonemes are the text's own characters.
  double noise_scale = 0;
  double length_scale = 0;
  double noise_w = 0;  // The noise in the phonemes' lengths.
  std::map<std::string, std::vector<int64_t>, std::less<>> ids;
  std::set<std::string> clusters;     // Runs of characters that are one phoneme.
  std::vector<std::string> speakers;  // By number; none if it has one voice.
  int64_t default_speaker = 0;
};

}  // namespace doppio::tasks::voice
