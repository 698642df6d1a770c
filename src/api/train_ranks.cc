// doppio_ranks.
#include <dlfcn.h>

#include <cstdlib>

#include "api/handles.h"
#include "api/modules.h"
#include "api/options.h"
#include "api/train.h"
#include "core/build_hints.h"

namespace doppio::api {
namespace {

struct Launch {
  long count = 1;
  const char* variable = "";
};

// How many processes a launcher says that it started: Open MPI's, MPICH's or Slurm's.
Launch find_launch() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name)) return {std::strtol(value, nullptr, 10), name};
  }
  return {};
}

const parallel::NcclModule* open_nccl() {
  return static_cast<const parallel::NcclModule*>(open_entry("nccl"));
}

// Null for a process that is alone, which need not load MPI at all.
std::unique_ptr<parallel::Transport> join_launched() {
  const Launch launch = find_launch();
  const bool has_others = launch.count > 1;
  if (!has_others && dlsym(RTLD_DEFAULT, "MPI_Initialized") == nullptr) return nullptr;

  const auto* mpi = static_cast<const parallel::MpiModule*>(open_entry("mpi"));
  std::unique_ptr<parallel::Transport> transport = mpi != nullptr ? mpi->join(has_others) : nullptr;
  if (!has_others || (transport && transport->seat().count > 1)) return transport;
  fail(Fault::kUnsupported, "{} says that {} processes were started, but {}", launch.variable, launch.count,
       transport ? "MPI sees only this one: use the launcher of the MPI that doppio was built with"
                 : "this build cannot train on more than one: " + hint_to_enable("mpi", "USE_MPI"));
}

}  // namespace

doppio_model_options place_rank(doppio_model_options given, const parallel::Seat& seat, std::string& device) {
  if (given.threads == 0) given.threads = std::max(available_cores() / seat.ranks_on_its_cpus, 1);
  if (given.device == nullptr) return given;
  const bool is_automatic = given.device == kAutomaticDevice;
  if (is_automatic) given.device = (device = resolve(given, Workload::kTraining).device).c_str();
  if (seat.local_index == 0 || (is_automatic ? device == "cpu" : std::string_view(given.device) != "cuda"))
    return given;
  if (const auto* cuda = static_cast<const Module*>(open_entry("cuda"))) {
    device = text("cuda:{}", seat.local_index % cuda->list_devices().size());
    given.device = device.c_str();
  }
  return given;
}

}  // namespace doppio::api

doppio_status doppio_ranks_join(doppio_ranks** ranks) {
  using namespace doppio::api;
  return guard([&] {
    doppio_ranks*& result = required(ranks, "result");
    std::unique_ptr<doppio::parallel::Transport> transport = join_launched();
    result = transport ? new doppio_ranks{{std::move(transport), open_nccl}} : new doppio_ranks;
  });
}

// The child of a fork must not end its parent's part in the job.
void doppio_ranks_release(doppio_ranks* ranks) {
  if (ranks != nullptr && !ranks->process.is_inherited()) delete ranks;
}

int doppio_ranks_count(const doppio_ranks* ranks) { return ranks != nullptr ? ranks->value.count() : 1; }

int doppio_ranks_index(const doppio_ranks* ranks) { return ranks != nullptr ? ranks->value.index() : 0; }
