// doppio bench

#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/commands/measurement.h"
#include "cli/commands/profile.h"
#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/inputs.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/output/elements.h"

namespace doppio::cli {
namespace {

constexpr int kWarmUpRuns = 2;
constexpr size_t kFewestRuns = 5;
constexpr size_t kMostRuns = 100'000;
constexpr size_t kProfiledRuns = 10;
constexpr double kDefaultDurationMs = 2000;

struct BenchOptions {
  ModelOptions model;
  std::string shapes;
  int runs;  // Zero for as many as take two seconds.
  bool is_resident;
  std::string profile;
  bool json;
};

BenchOptions read_bench_flags() {
  refuse_flags({"prompt-tokens", "gen-tokens", "batch", "context", "cache", "adapter", "gpu-memory",
                "cpu-layers", "no-ttt"},
               "an ONNX model");
  return {model_options_from_flags(), FLAGS_shape, FLAGS_runs, FLAGS_resident, FLAGS_profile, FLAGS_json};
}

struct Measurement {
  std::string device;
  std::string engine;
  int threads = 0;
  double load_ms = 0;
  double first_result_ms = 0;    // The load and the first run.
  std::vector<double> times_ms;  // Sorted.
  double peak_rss_mb = 0;
  std::vector<KernelTime> kernels;
};

using Run = std::function<void()>;

// It runs from and into tensors that stay on the model's device.
Run prepare_resident_run(const Model& model, const Tensors& inputs) {
  Tensors resident;
  for (const auto& [name, tensor] : inputs) resident.add(name, tensor.copy_to(model.device()));
  return [&model, resident, outputs = Tensors()]() mutable {
    if (outputs.size() > 0) return model.run_into(resident, outputs);
    outputs = model.run(resident, {.outputs_on_device = true});
  };
}

double time_run(const Run& run) {
  const Clock::time_point start = Clock::now();
  run();
  return milliseconds_since(start);
}

std::vector<double> time_warm_runs(const Run& run, int runs) {
  for (int count = 0; count < kWarmUpRuns; ++count) run();

  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  const auto wants_more = [&] {
    if (runs > 0) return std::ssize(times) < runs;
    return times.size() < kFewestRuns ||
           (times.size() < kMostRuns && milliseconds_since(start) < kDefaultDurationMs);
  };
  while (wants_more()) times.push_back(time_run(run));
  std::sort(times.begin(), times.end());
  return times;
}

void print_timing_json(const Tensors& inputs, const Measurement& result) {
  Json shapes = Json::object();
  for (const auto& [name, tensor] : inputs) shapes.set(name, tensor.shape());
  print_json(Json::object({{"device", result.device},
                           {"engine", result.engine.empty() ? Json() : Json(result.engine)},
                           {"threads", result.threads},
                           {"shapes", shapes},
                           {"runs", result.times_ms.size()},
                           {"median_ms", median(result.times_ms)},
                           {"min_ms", result.times_ms.front()},
                           {"max_ms", result.times_ms.back()},
                           {"load_ms", result.load_ms},
                           {"first_result_ms", result.first_result_ms},
                           {"peak_rss_mb", result.peak_rss_mb},
                           {"profile", to_json(result.kernels)}}));
}

void print_text(const Tensors& inputs, const Measurement& result) {
  for (const auto& [name, tensor] : inputs) display("Input         {}: {}\n", name, format_type(tensor));
  display("Device        {}\nThreads       {}\n", result.device, result.threads);
  if (!result.engine.empty()) display("Engine        {}\n", result.engine);
  display("Load          {:.1f} ms\nFirst result  {:.1f} ms\n", result.load_ms, result.first_result_ms);
  display("Latency       {:.3f} ms (median of {} runs, from {:.3f} to {:.3f})\n", median(result.times_ms),
          result.times_ms.size(), result.times_ms.front(), result.times_ms.back());
  display("Peak memory   {:.1f} MiB\n", result.peak_rss_mb);
  print_kernels(result.kernels);
}

void bench_model(const std::string& path, Operands files, const BenchOptions& options) {
  Measurement result;
  const Clock::time_point start = Clock::now();
  const Model model = Model::load(path, options.model);
  result.load_ms = milliseconds_since(start);
  result.threads = model.threads();
  result.device = model.device();
  result.engine = model.engine();

  Tensors inputs = read_inputs(model, path, files, options.model.memory_limit);
  generate_missing_inputs(model, path, inputs, options.shapes);
  const Run run = options.is_resident ? prepare_resident_run(model, inputs) : [&] { model.run(inputs); };
  result.first_result_ms = result.load_ms + time_run(run);
  result.times_ms = time_warm_runs(run, options.runs);
  result.peak_rss_mb = peak_rss_mb();

  if (!options.profile.empty()) {
    const auto observed = [&](const RunOptions& observer) { model.run(inputs, observer); };
    result.kernels = profile(observed, std::min(result.times_ms.size(), kProfiledRuns)).save(options.profile);
  }
  (options.json ? print_timing_json : print_text)(inputs, result);
}

}  // namespace

int bench(Operands operands) {
  if (is_language_model(fetch_model(operands[0]))) return bench_language(operands);
  bench_model(operands[0], operands.subspan(1), read_bench_flags());
  return kExitDone;
}

}  // namespace doppio::cli
