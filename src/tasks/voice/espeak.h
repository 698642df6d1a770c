// Phonemes from the espeak-ng program. It is under the GPL, so it runs as a process of its own and nothing
// links its library: see docs/speak.md.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::tasks::voice {

// The IPA for each clause, in one of eSpeak NG's voices, such as "en-us". `cancelled` may be null.
std::vector<std::string> phonemize(const std::string& language, std::span<const std::string_view> clauses,
                                   const std::function<bool()>& cancelled);

}  // namespace doppio::tasks::voice
