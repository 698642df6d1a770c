// Time and memory, as both kinds of benchmark measure them.
#pragma once

#include <chrono>
#include <vector>

namespace doppio::cli {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start);
double median(std::vector<double> values);
double peak_rss_mb();

}  // namespace doppio::cli
