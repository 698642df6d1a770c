#include "cli/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/text.h"

namespace doppio::cli {
namespace {

constexpr double kMicrosecondsPerMillisecond = 1000;

struct Event {
  std::string node;
  std::string op;
  std::string kernel;
  std::string device;
  std::string shapes;
  double start_us;
  double duration_us;
};

std::vector<Event> fastest_run(const ObservedRun& observed_run, size_t runs) {
  std::vector<Event> fastest;
  double fastest_us = HUGE_VAL;
  for (size_t run = 0; run < runs; ++run) {
    std::vector<Event> events;
    double total_us = 0;
    RunOptions options;
    options.observe = [&](const Step& step) {
      events.push_back(
          {step.node, step.op, step.kernel, step.device, step.shapes, step.start_us, step.duration_us});
      total_us += step.duration_us;
    };
    observed_run(options);

    if (total_us < fastest_us) fastest = std::move(events);
    fastest_us = std::min(fastest_us, total_us);
  }
  return fastest;
}

std::vector<KernelTime> sum_by_kernel(const std::vector<Event>& events) {
  std::vector<KernelTime> kernels;
  for (const Event& event : events) {
    auto sum = std::find_if(kernels.begin(), kernels.end(), [&](const KernelTime& known) {
      return known.op == event.op && known.kernel == event.kernel && known.device == event.device;
    });
    if (sum == kernels.end()) sum = kernels.insert(sum, {event.op, event.kernel, event.device});
    ++sum->calls;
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

Profile profile(const ObservedRun& observed_run, size_t runs) {
  const std::vector<Event> events = fastest_run(observed_run, runs);
  return {sum_by_kernel(events), chrome_trace(events)};
}

std::vector<KernelTime> Profile::save(const std::string& path) const {
  write_text(path, trace.text());
  return kernels;
}

Json to_json(const std::vector<KernelTime>& kernels) {
  Json list = Json::array();
  for (const KernelTime& kernel : kernels) {
    list.append(Json::object({{"op", kernel.op},
                              {"kernel", kernel.kernel},
                              {"device", kernel.device},
                              {"calls", kernel.calls},
                              {"total_ms", kernel.total_ms}}));
  }
  return list;
}

void print_kernels(const std::vector<KernelTime>& kernels) {
  if (kernels.empty()) return;
  double total_ms = 0;
  for (const KernelTime& kernel : kernels) total_ms += kernel.total_ms;

  fmt::print("\n{:>9} {:>6} {:>6}  {:24} {:8} {}\n", "ms", "Share", "Calls", "Operator", "Device", "Kernel");
  for (const KernelTime& kernel : kernels) {
    fmt::print("{:9.3f} {:5.1f}% {:6}  {:24} {:8} {}\n", kernel.total_ms, 100 * kernel.total_ms / total_ms,
               kernel.calls, kernel.op, kernel.device, kernel.kernel);
  }
}

}  // namespace doppio::cli
