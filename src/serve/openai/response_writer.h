// The result of /v1/responses, and its stream of events.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

std::unique_ptr<Writer> make_response_writer(const Job& job, const Field& body);

}  // namespace doppio::serve
