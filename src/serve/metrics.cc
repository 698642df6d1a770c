#include "serve/metrics.h"

#include <fmt/format.h>

#include "formats/json.h"

namespace doppio::serve {
namespace {

struct Family {
  const char* name;
  std::string_view type;
  const char* help;
};

constexpr Family kFamilies[] = {
    {"doppio_requests_total", "counter", "Requests that have ended; status 499 is a client that left."},
    {"doppio_request_seconds", "histogram", "From a request's head to its result."},
    {"doppio_requests_in_progress", "gauge", "Requests that count against the queue's limit."},
    {"doppio_prompt_tokens_total", "counter", "Tokens of prompts and of texts to embed."},
    {"doppio_cached_prompt_tokens_total", "counter", "Tokens of prompts that were in the cache."},
    {"doppio_generated_tokens_total", "counter", "Tokens generated for clients."},
    {"doppio_first_token_seconds", "histogram", "From queueing a prompt to its first token."},
    {"doppio_running_sequences", "gauge", "Sequences that hold pages of the cache."},
    {"doppio_waiting_sequences", "gauge", "Sequences that do not hold pages yet."},
    {"doppio_cache_tokens", "gauge", "Tokens that the cache has room for."},
    {"doppio_held_cache_tokens", "gauge", "Room in the cache that running sequences hold."},
    {"doppio_preemptions_total", "counter", "Times that a sequence had to give up its pages."},
    {"doppio_drafted_tokens_total", "counter", "Guesses at further tokens that steps have tried."},
    {"doppio_accepted_tokens_total", "counter", "Those guesses that were right."},
    {"doppio_runs_total", "counter", "Runs of an ONNX model."},
    {"doppio_run_inputs_total", "counter", "Requests and texts that those runs took."},
    {"doppio_model_bytes", "gauge", "The memory that a loaded model may come to take."},
    {"process_resident_memory_bytes", "gauge", "The server's resident memory."},
};
static_assert(std::size(kFamilies) == static_cast<size_t>(Metric::kCount));

}  // namespace

// JSON escapes a name without control characters as Prometheus does.
std::string label(const char* name, const std::string& value) {
  return fmt::format("{}={}", name, Json(value).dump());
}

void Metrics::add(Metric metric, const std::string& labels, uint64_t amount) {
  const std::lock_guard lock(mutex_);
  families_[static_cast<size_t>(metric)][labels].value += amount;
}

void Metrics::set(Metric metric, const std::string& labels, uint64_t value) {
  const std::lock_guard lock(mutex_);
  families_[static_cast<size_t>(metric)][labels].value = value;
}

void Metrics::clear_gauges(const std::string& labels) {
  const std::lock_guard lock(mutex_);
  for (size_t index = 0; index < families_.size(); ++index) {
    if (kFamilies[index].type == "gauge") families_[index].erase(labels);
  }
}

void Metrics::observe_since(Metric metric, const std::string& labels, Clock::time_point start) {
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  const std::lock_guard lock(mutex_);
  Series& series = families_[static_cast<size_t>(metric)][labels];
  ++series.value;
  series.sum += seconds;
  for (size_t index = 0; index < kBounds.size(); ++index)
    series.buckets[index] += seconds <= kBounds[index] ? 1 : 0;
}

std::string Metrics::histogram_lines(const char* name, const std::string& labels, const Series& series) {
  std::string lines;
  for (size_t index = 0; index < kBounds.size(); ++index) {
    lines +=
        fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, labels, kBounds[index], series.buckets[index]);
  }
  return lines + fmt::format("{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_sum{{{1}}} {3}\n{0}_count{{{1}}} {2}\n",
                             name, labels, series.value, series.sum);
}

std::string Metrics::text() const {
  const std::lock_guard lock(mutex_);
  std::string lines;
  for (size_t index = 0; index < families_.size(); ++index) {
    const auto& [name, type, help] = kFamilies[index];
    lines += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    for (const auto& [labels, series] : families_[index]) {
      if (type == "histogram") {
        lines += histogram_lines(name, labels, series);
      } else if (labels.empty()) {
        lines += fmt::format("{} {}\n", name, series.value);
      } else {
        lines += fmt::format("{}{{{}}} {}\n", name, labels, series.value);
      }
    }
  }
  return lines;
}

}  // namespace doppio::serve
