// Printing what a language model generates.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

// Prints the text as it comes, or one object at its end. Reasoning goes to standard error, and each call is a
// line of JSON. If the run is cancelled, the result is what came before.
Turn write_reply(const LanguageModel& model, const Tokens& prompt, Generation generation, bool is_json,
                 const RunOptions& run = {});

}  // namespace doppio::cli
