// What a build without USE_ESPEAK has in place of espeak.cc.
#include "core/build_hints.h"
#include "core/error.h"
#include "tasks/voice/espeak.h"

namespace doppio::tasks::voice {

std::vector<std::string> phonemize(const std::string&, std::span<const std::string_view>,
                                   const std::function<bool()>&) {
  fail(Fault::kUnsupported, "this build cannot turn text into phonemes: {}",
       hint_to_enable("espeak", "USE_ESPEAK"));
}

}  // namespace doppio::tasks::voice
