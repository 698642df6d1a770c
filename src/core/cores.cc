// How many cores this process may use.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "core/shape.h"
#include "core/threads.h"

namespace doppio {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int>::max();

int64_t affinity_cores() {
#ifdef CPU_COUNT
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

// Each line of /proc/self/cgroup is "ID:CONTROLLERS:PATH"; the quota of any ancestor applies too.
int64_t cgroup_cores() {
  int64_t cores = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;

    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;

    const std::string root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    for (std::string folder = root + line.substr(second + 1); folder.size() >= root.size();) {
      cores = std::min(cores, quota_cores(folder));
      folder.resize(folder.rfind('/'));
    }
  }
  return cores;
}

}  // namespace

int available_cores() {
  return static_cast<int>(std::clamp<int64_t>(std::min(affinity_cores(), cgroup_cores()), 1, kMaxThreads));
}

}  // namespace doppio
