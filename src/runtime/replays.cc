#include "runtime/replays.h"

namespace doppio {
namespace {

// Replaying costs about as much as launching two kernels.
constexpr size_t kFewestSteps = 3;

// A copy has no node, and its host address differs from run to run. Streamed weights come by another queue.
bool is_recordable(const Step& step) {
  return step.node != nullptr && step.backend->device() != nullptr && step.kernel.transfers.empty();
}

}  // namespace

std::vector<Replays::Run> Replays::record(const Plan& plan, Stream& stream, RunStep run_step) {
  std::vector<Run> runs;
  for (auto first = plan.steps.begin(); first != plan.steps.end();) {
    const auto end =
        is_recordable(*first) ? std::find_if_not(first, plan.steps.end(), is_recordable) : first + 1;
    Run& run = runs.emplace_back(Run{{&*first, static_cast<size_t>(end - first)}, nullptr});
    if (run.steps.size() >= kFewestSteps)
      run.recording = stream.record([&] { std::for_each(first, end, run_step); });
    first = end;
  }
  return runs;
}

void Replays::execute(const Plan& plan, Stream& stream, uintptr_t arena, RunStep run_step,
                      FunctionRef<void()> poll) {
  if (arena != arena_) entries_.clear();
  arena_ = arena;
  std::erase_if(entries_, [](const Entry& entry) { return entry.plan.expired(); });

  const auto run_each = [&](std::span<const Step> steps) {
    for (const Step& step : steps) {
      poll();
      run_step(step);
    }
  };
  const auto is_this_plan = [&](const Entry& entry) { return entry.plan.lock() == plan.identity; };
  const auto entry = std::find_if(entries_.begin(), entries_.end(), is_this_plan);
  if (entry == entries_.end()) {
    run_each(plan.steps);
    entries_.push_back({plan.identity, {}});
    return;
  }

  if (entry->runs.empty()) entry->runs = record(plan, stream, run_step);
  for (const Run& run : entry->runs) {
    if (run.recording) {
      poll();
      run.recording->replay();
    } else {
      run_each(run.steps);
    }
  }
}

}  // namespace doppio
