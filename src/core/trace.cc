#include "core/trace.h"

#include <glog/logging.h>

namespace doppio {

bool is_tracing() { return VLOG_IS_ON(1); }

void write_trace(const std::string& message) { VLOG(1) << message; }

}  // namespace doppio
