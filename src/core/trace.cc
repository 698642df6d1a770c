#include "core/trace.h"

#if !defined(__wasm__)
#include <glog/logging.h>
#endif

namespace doppio {

#if defined(__wasm__)

bool is_tracing() { return false; }

void write_trace(const std::string& /*message*/) {}

#else

bool is_tracing() { return VLOG_IS_ON(1); }

void write_trace(const std::string& message) { VLOG(1) << message; }

#endif

}  // namespace doppio
