#include "cli/commands/measurement.h"

#include <algorithm>

#include "cli/inputs/text.h"

namespace doppio::cli {

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Not getrusage's figure, which a process inherits from the one that started it.
double peak_rss_mb() {
  constexpr std::string_view kField = "VmHWM:";
  constexpr double kKibibytesPerMebibyte = 1024;
  const std::string status = read_text("/proc/self/status");
  const size_t position = status.find(kField);
  if (position == std::string::npos) return 0;
  return std::stod(status.substr(position + kField.size())) / kKibibytesPerMebibyte;
}

}  // namespace doppio::cli
