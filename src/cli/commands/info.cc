// doppio info

#include <fmt/format.h>

#include <doppio/doppio.hpp>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"

namespace doppio::cli {
namespace {

void print_build_json(const doppio_info& build) {
  Json use = Json::object();
  for (const doppio_switch& entry : std::span(build.switches, build.switch_count)) {
    use.set(entry.use_flag, entry.is_enabled != 0);
  }
  Json device_list = Json::array();
  for (const Device& device : devices()) {
    device_list.append(Json::object({{"name", device.name},
                                     {"description", device.description},
                                     {"available", device.is_available},
                                     {"best", device.is_best}}));
  }
  const Json cpu = Json::object({{"name", build.cpu_name},
                                 {"features", split(build.cpu_features, ' ')},
                                 {"isa", build.cpu_isa},
                                 {"floor", build.cpu_floor}});
  print_json(Json::object({{"version", build.version},
                           {"use", use},
                           {"cuda_archs", split(build.cuda_archs, ' ')},
                           {"cpu", cpu},
                           {"threads", build.default_threads},
                           {"devices", device_list}}));
}

void print_build_text(const doppio_info& build) {
  const auto print_row = [](std::string_view label, std::string_view value) {
    if (!value.empty()) display("{:15}{}\n", label, value);
  };

  std::string use;
  for (const doppio_switch& entry : std::span(build.switches, build.switch_count)) {
    use += fmt::format("{}{}{}", use.empty() ? "" : " ", entry.is_enabled != 0 ? "" : "-", entry.use_flag);
  }
  print_row("Version", build.version);
  print_row("USE", use);
  print_row("CUDA archs", build.cuda_archs);
  print_row("CPU", build.cpu_name);
  print_row("CPU features", build.cpu_features);
  print_row("CPU kernels", build.cpu_isa);
  print_row("CPU floor", build.cpu_floor);
  print_row("Threads", std::to_string(build.default_threads));
  for (const Device& device : devices()) {
    print_row("Device", device.name + (device.is_best ? " (auto)" : "") +
                            (device.is_available ? ": " : " is unavailable: ") + device.description);
  }
}

}  // namespace

int info(Operands /*operands*/) {
  (FLAGS_json ? print_build_json : print_build_text)(doppio::info());
  return kExitDone;
}

}  // namespace doppio::cli
