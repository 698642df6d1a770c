// Diagnostics for developers, through glog's VLOG: GLOG_v=1 GLOG_logtostderr=1 shows them.
#pragma once

#include "core/error.h"

namespace doppio {

bool is_tracing();
void write_trace(const std::string& message);

template <typename... Arguments>
void trace(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  if (is_tracing()) write_trace(text(pattern, arguments...));
}

}  // namespace doppio
