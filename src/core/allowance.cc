// How many cores and how much memory this process may use.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

#include "core/memory.h"
#include "core/shape.h"
#include "core/threads.h"

namespace doppio {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// The number after the word `key` in a file.
std::optional<int64_t> find_number(const std::string& path, const std::string& key) {
  std::ifstream file(path);
  int64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> number) return number;
  }
  return std::nullopt;
}

int64_t affinity_cores() {
#if defined(__wasm__)
  return 1;  // The module is built without threads.
#elif defined(CPU_COUNT)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

// cgroup v2 keeps "QUOTA PERIOD" or "max PERIOD" in one file; v1 has a file for each, and -1 for no quota.
int64_t quota_cores(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : kUnlimited;
}

// The limit, less what is in use and cannot be reclaimed. Each file has a name in cgroup v2 and one in v1.
int64_t spare_bytes(const std::string& folder) {
  int64_t limit = 0;
  if (!(std::ifstream(folder + "/memory.max") >> limit) &&
      !(std::ifstream(folder + "/memory.limit_in_bytes") >> limit)) {
    return kUnlimited;
  }
  const std::string usage = folder + "/memory.stat";
  return limit - find_number(usage, "anon").value_or(find_number(usage, "total_rss").value_or(0));
}

// The least `allowance` of this process's cgroup and its ancestors. Each line of /proc/self/cgroup is
// "ID:CONTROLLERS:PATH".
int64_t cgroup_allowance(const std::string& controller, int64_t (*allowance)(const std::string& folder)) {
  int64_t least = kUnlimited;
  const std::string listed = ',' + controller + ',';
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;

    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && (',' + controllers + ',').find(listed) == std::string::npos) continue;

    const std::string root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    for (std::string folder = root + line.substr(second + 1); folder.size() >= root.size();) {
      least = std::min(least, allowance(folder));
      folder.resize(folder.rfind('/'));
    }
  }
  return least;
}

}  // namespace

int available_cores() {
  const int64_t cores = std::min(affinity_cores(), cgroup_allowance("cpu", quota_cores));
  return static_cast<int>(std::clamp<int64_t>(cores, 1, kMaxThreads));
}

uint64_t available_memory() {
  const std::optional<int64_t> kibibytes = find_number("/proc/meminfo", "MemAvailable:");
  const uint64_t allowed = std::max<int64_t>(cgroup_allowance("memory", spare_bytes), 0);
  return std::min(allowed, kibibytes ? *kibibytes * uint64_t{1024} : physical_memory());
}

}  // namespace doppio
