#include "cli/commands/profile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "cli/inputs/text.h"
#include "cli/output/display.h"

namespace doppio::cli {
namespace {

constexpr double kMicrosecondsPerMillisecond = 1000;

using Event = Profiler::Event;

double total_us(const std::vector<Event>& events) {
  double total = 0;
  for (const Event& event : events) total += event.duration_us;
  return total;
}

std::vector<KernelTime> sum_by_kernel(const std::vector<Event>& events) {
  std::vector<KernelTime> kernels;
  for (const Event& event : events) {
    auto sum = std::find_if(kernels.begin(), kernels.end(), [&](const KernelTime& known) {
      return known.op == event.op && known.kernel == event.kernel && known.device == event.device;
    });
    if (sum == kernels.end()) sum = kernels.insert(sum, {event.op, event.kernel, event.device});
    ++sum->calls;
    if (event.is_reference && std::ranges::count(sum->reference_nodes, event.node) == 0)
      sum->reference_nodes.push_back(event.node);
    sum->total_ms += event.duration_us / kMicrosecondsPerMillisecond;
  }
  std::sort(kernels.begin(), kernels.end(),
            [](const KernelTime& left, const KernelTime& right) { return left.total_ms > right.total_ms; });
  return kernels;
}

Json chrome_trace(const std::vector<Event>& events) {
  Json list = Json::array();
  for (const Event& event : events) {
    const Json details =
        Json::object({{"node", event.node}, {"kernel", event.kernel}, {"shapes", event.shapes}});
    list.append(Json::object({{"name", event.op},
                              {"cat", event.device},
                              {"ph", "X"},
                              {"pid", 1},
                              {"tid", 1},
                              {"ts", event.start_us},
                              {"dur", event.duration_us},
                              {"args", details}}));
  }
  return Json::object({{"traceEvents", list}});
}

}  // namespace

RunOptions Profiler::options() {
  RunOptions options;
  options.observe = [this](const Step& step) {
    // A training step is several runs, each of which counts from zero.
    const double free_us = events_.empty() ? 0 : events_.back().start_us + events_.back().duration_us;
    events_.push_back({step.node, step.op, step.kernel, step.device, step.shapes,
                       std::max(step.start_us, free_us), step.duration_us, step.is_reference != 0});
  };
  return options;
}

void Profiler::end_run() {
  if (fastest_.empty() || total_us(events_) < total_us(fastest_)) fastest_.swap(events_);
  events_.clear();
}

Profile Profiler::result() const { return {sum_by_kernel(fastest_), chrome_trace(fastest_)}; }

Profile profile(const ObservedRun& observed_run, size_t runs) {
  Profiler profiler;
  for (size_t run = 0; run < runs; ++run) {
    observed_run(profiler.options());
    profiler.end_run();
  }
  return profiler.result();
}

std::vector<KernelTime> Profile::save(const std::string& path) const {
  write_text(path, trace.dump() + '\n');
  return kernels;
}

Json to_json(const std::vector<KernelTime>& kernels) {
  Json list = Json::array();
  for (const KernelTime& kernel : kernels) {
    list.append(Json::object({{"op", kernel.op},
                              {"kernel", kernel.kernel},
                              {"device", kernel.device},
                              {"calls", kernel.calls},
                              {"total_ms", kernel.total_ms},
                              {"reference_nodes", kernel.reference_nodes}}));
  }
  return list;
}

void print_kernels(const std::vector<KernelTime>& kernels) {
  if (kernels.empty()) return;
  double total_ms = 0;
  for (const KernelTime& kernel : kernels) total_ms += kernel.total_ms;

  display("\n{:>9} {:>6} {:>6}  {:24} {:8} {}\n", "ms", "Share", "Calls", "Operator", "Device", "Kernel");
  for (const KernelTime& kernel : kernels) {
    display("{:9.3f} {:5.1f}% {:6}  {:24} {:8} {}\n", kernel.total_ms, 100 * kernel.total_ms / total_ms,
            kernel.calls, kernel.op, kernel.device, kernel.kernel);
  }

  if (std::ranges::any_of(kernels, [](const KernelTime& kernel) { return !kernel.reference_nodes.empty(); }))
    display("\nThese nodes ran on reference kernels:\n");
  for (const KernelTime& kernel : kernels) {
    if (kernel.reference_nodes.empty()) continue;
    display("{:9.3f} {:5.1f}%  {}: {}\n", kernel.total_ms, 100 * kernel.total_ms / total_ms, kernel.op,
            fmt::format("{}", fmt::join(kernel.reference_nodes, ", ")));
  }
}

}  // namespace doppio::cli
