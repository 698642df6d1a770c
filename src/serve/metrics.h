// Counters, gauges and histograms, in Prometheus' text format.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <string>

namespace doppio::serve {

// In the order of the table in metrics.cc.
enum class Metric {
  kRequests,
  kRequestSeconds,
  kRequestsInProgress,
  kPromptTokens,
  kCachedPromptTokens,
  kGeneratedTokens,
  kFirstTokenSeconds,
  kRunningSequences,
  kWaitingSequences,
  kCacheTokens,
  kHeldCacheTokens,
  kPreemptions,
  kDraftedTokens,
  kAcceptedTokens,
  kRuns,
  kRunInputs,
  kModelBytes,
  kResidentBytes,
  kCount,
};

// name="value". A value never comes from a client, so the number of series is bounded.
std::string label(const char* name, const std::string& value);

// Any number of threads may use it at once.
class Metrics {
 public:
  using Clock = std::chrono::steady_clock;

  void add(Metric metric, const std::string& labels, uint64_t amount);
  void set(Metric metric, const std::string& labels, uint64_t value);
  void clear_gauges(const std::string& labels);
  void observe_since(Metric metric, const std::string& labels, Clock::time_point start);

  std::string text() const;

 private:
  static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                         0.5,   1.0,    2.5,   5.0,  10.0,  25.0, 60.0, 300.0};

  struct Series {
    uint64_t value = 0;  // Of a histogram, its count.
    double sum = 0;
    std::array<uint64_t, kBounds.size()> buckets = {};
  };

  static std::string histogram_lines(const char* name, const std::string& labels, const Series& series);

  mutable std::mutex mutex_;
  std::array<std::map<std::string, Series>, static_cast<size_t>(Metric::kCount)> families_;
};

}  // namespace doppio::serve
