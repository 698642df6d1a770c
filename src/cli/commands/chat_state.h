// chat --state.
#pragma once

#include "cli/flags/reply_flags.h"

namespace doppio::cli {

// Fails if the file could not be written.
void claim_state_file(const std::string& path);

// Makes the saved conversation the request's opening, unless the file is missing or empty. The same flags
// then give the same replies as if the program had never ended.
void resume_chat(const std::string& path, const LanguageModel& model, ReplyRequest& request);

}  // namespace doppio::cli
