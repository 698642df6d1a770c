// The result of /v1/messages, and its stream of events.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

enum class Thinking { kHidden, kShown, kOnlySigned };

// Starts each signature of ours. If the thinking is not shown, the rest is its text in base64.
constexpr std::string_view kSignatureStart = "doppio:";

std::unique_ptr<Writer> make_message_writer(const Job& job, Thinking thinking);

}  // namespace doppio::serve
