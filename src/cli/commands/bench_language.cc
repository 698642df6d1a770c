// doppio bench, for a language model

#include <fmt/format.h>

#include <random>

#include "cli/commands.h"
#include "cli/commands/measurement.h"
#include "cli/commands/profile.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr int kDefaultRuns = 3;
constexpr uint32_t kWarmUpTokens = 4;
constexpr double kMillisecondsPerSecond = 1000;

struct LanguageBenchOptions {
  LanguageOptions model;  // Its batch is how many sequences run.
  uint32_t prompt_tokens;
  uint32_t gen_tokens;
  int runs;
  std::string profile;
  bool json;
};

LanguageBenchOptions read_language_bench_flags() {
  constexpr uint32_t kLargestBatch = 1024;
  refuse_flags({"resident", "engine-dir", "no-engine", "shape"}, "a language model");
  refuse_zero("prompt-tokens", FLAGS_prompt_tokens);
  if (FLAGS_batch > kLargestBatch) throw UsageError(fmt::format("--batch can be at most {}", kLargestBatch));
  LanguageOptions model = language_options_from_flags();
  model.draft = "none";  // Random weights repeat themselves.

  // The first sequences get a few tokens ahead while the last ones start.
  const uint64_t needed =
      uint64_t{FLAGS_prompt_tokens} + std::max(FLAGS_gen_tokens, kWarmUpTokens) + FLAGS_batch / 8;
  if (model.context == 0) model.context = std::min<uint64_t>(needed, UINT32_MAX);
  return {model,         FLAGS_prompt_tokens, FLAGS_gen_tokens, FLAGS_runs > 0 ? FLAGS_runs : kDefaultRuns,
          FLAGS_profile, FLAGS_json};
}

// Every prompt is new, so none is found in the cache.
class Workload {
 public:
  Workload(const LanguageModel& model, const LanguageBenchOptions& options)
      : model_(model), options_(options) {}

  // Reads the prompts, up to each one's first token. Returns the tokens a second.
  double prefill(const RunOptions& options = {}) {
    std::uniform_int_distribution<int32_t> any_token(0,
                                                     static_cast<int32_t>(model_.info().vocabulary_size) - 1);
    generations_.clear();
    prompts_.assign(options_.model.batch, Tokens(options_.prompt_tokens));
    for (Tokens& prompt : prompts_)
      std::generate(prompt.begin(), prompt.end(), [&] { return any_token(random_); });

    const Clock::time_point start = Clock::now();
    begin(1, options);
    return rate(options_.prompt_tokens, start);
  }

  // Takes up the latest prompts again, with no end, so that every step has a token of each.
  void resume() { begin(0, {}); }

  double decode(uint32_t steps, const RunOptions& options = {}) {
    const Clock::time_point start = Clock::now();
    for (uint32_t step = 0; step < steps; ++step) {
      if (!generations_.back().next(options))
        throw std::runtime_error("the context is too short for this benchmark");
    }
    return rate(steps, start);
  }

 private:
  void begin(uint32_t max_tokens, const RunOptions& options) {
    generations_.clear();
    for (const Tokens& prompt : prompts_) {
      generations_.push_back(model_.generate(prompt, {.max_tokens = max_tokens, .ignore_end = true}));
    }
    for (Generation& generation : generations_) generation.next(options);
  }

  double rate(double tokens_each, Clock::time_point start) const {
    return tokens_each * options_.model.batch * kMillisecondsPerSecond / milliseconds_since(start);
  }

  const LanguageModel& model_;
  const LanguageBenchOptions& options_;
  std::mt19937 random_;
  std::vector<Tokens> prompts_;
  std::vector<Generation> generations_;
};

// One step of decoding or, if there is none, the prefill.
Profile profile_step(Workload& workload, bool decodes) {
  if (!decodes) return profile([&](const RunOptions& options) { workload.prefill(options); }, 1);
  workload.resume();
  return profile([&](const RunOptions& options) { workload.decode(1, options); }, kWarmUpTokens);
}

struct LanguageMeasurement {
  double load_ms = 0;
  double prefill_rate = 0;
  double decode_rate = 0;
  double peak_rss_mb = 0;
  std::vector<KernelTime> kernels = {};
};

LanguageMeasurement measure_rates(const LanguageModel& model, const LanguageBenchOptions& options) {
  Workload workload(model, options);
  std::vector<double> prefills;
  std::vector<double> decodes;
  for (int run = -1; run < options.runs; ++run) {
    const double prefill = workload.prefill();
    if (options.gen_tokens > 0) workload.resume();
    const double decode =
        workload.decode(run < 0 ? std::min(options.gen_tokens, kWarmUpTokens) : options.gen_tokens);
    if (run < 0) continue;
    prefills.push_back(prefill);
    decodes.push_back(decode);
  }
  LanguageMeasurement result = {
      .prefill_rate = median(prefills), .decode_rate = median(decodes), .peak_rss_mb = peak_rss_mb()};
  if (!options.profile.empty())
    result.kernels = profile_step(workload, options.gen_tokens > 0).save(options.profile);
  return result;
}

// The host comes after any GPUs.
std::string devices_of(const doppio_language_info& info) {
  std::string names = info.memories[0].device;
  for (const doppio_memory_use& memory : std::span(info.memories, info.memory_count).subspan(1)) {
    if (std::string_view(memory.device) != "cpu") names.append(",").append(memory.device);
  }
  return names;
}

void print_rates(const doppio_language_info& info, const LanguageMeasurement& result,
                 const LanguageBenchOptions& options) {
  if (options.json) {
    print_json(Json::object({{"device", devices_of(info)},
                             {"threads", info.threads},
                             {"batch", options.model.batch},
                             {"runs", options.runs},
                             {"prefill_tps", result.prefill_rate},
                             {"decode_tps", options.gen_tokens > 0 ? Json(result.decode_rate) : Json()},
                             {"weight_bytes", info.weight_bytes},
                             {"load_ms", result.load_ms},
                             {"peak_rss_mb", result.peak_rss_mb},
                             {"profile", to_json(result.kernels)}}));
    return;
  }
  display("Device        {}\nThreads       {}\nBatch         {}\n", devices_of(info), info.threads,
          options.model.batch);
  display("First token   {:.1f} ms, with the load\n", result.load_ms);
  display("Prefill       {:.1f} tokens/s ({} tokens, median of {} runs)\n", result.prefill_rate,
          options.prompt_tokens, options.runs);
  if (options.gen_tokens > 0)
    display("Decode        {:.1f} tokens/s ({} more)\n", result.decode_rate, options.gen_tokens);
  display("Peak memory   {:.1f} MiB\n", result.peak_rss_mb);
  print_kernels(result.kernels);
}

}  // namespace

int bench_language(Operands operands) {
  const LanguageBenchOptions options = read_language_bench_flags();
  if (operands.size() > 1) throw UsageError("bench takes no input files with a language model");
  const Clock::time_point start = Clock::now();
  const LanguageModel model = LanguageModel::load(operands[0], options.model);
  model.generate({0}, {.max_tokens = 1}).next();
  const double load_ms = milliseconds_since(start);

  LanguageMeasurement result = measure_rates(model, options);
  result.load_ms = load_ms;
  print_rates(model.info(), result, options);
  return kExitDone;
}

}  // namespace doppio::cli
