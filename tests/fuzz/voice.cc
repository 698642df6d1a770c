// Fuzzes a voice's JSON file and the cutting of a text. An input is the file, a separator, and the text.
#include <optional>

#include "attempt.h"
#include "tasks/voice/script.h"
#include "tasks/voice/voice_config.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace doppio;
  using namespace doppio::tasks::voice;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t separator = std::min(input.find("\n--\n"), size);

  std::optional<VoiceConfig> config;
  attempt([&] {
    config = VoiceConfig::read(Json::parse(input.substr(0, separator)));
    config->find_speaker("1");
  });
  attempt([&] {
    std::set<std::string> missing;
    for (Script script(input.substr(separator), ""); const ScriptLine* line = script.peek(nullptr);
         script.pop()) {
      if (config) config->encode(line->phonemes, missing);
    }
  });
  return 0;
}
