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

// Every prompt is new, so none is found in the cache.
class Workload {
 public:
  explicit Workload(const LanguageModel& model) : model_(model) {}

  // Reads the prompts, up to each one's first token. Returns the tokens a second.
  double prefill(const RunOptions& options = {}) {
    std::uniform_int_distribution<int32_t> any_token(0,
                                                     static_cast<int32_t>(model_.info().vocabulary_size) - 1);
    generations_.clear();
    prompts_.assign(FLAGS_batch, Tokens(FLAGS_prompt_tokens));
    for (Tokens& prompt : prompts_)
      std::generate(prompt.begin(), prompt.end(), [&] { return any_token(random_); });

    const Clock::time_point start = Clock::now();
    begin(1, options);
    return rate(FLAGS_prompt_tokens, start);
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

  static double rate(double tokens_each, Clock::time_point start) {
    return tokens_each * FLAGS_batch * kMillisecondsPerSecond / milliseconds_since(start);
  }

  const LanguageModel& model_;
  std::mt19937 random_;
  std::vector<Tokens> prompts_;
  std::vector<Generation> generations_;
};

LanguageModel load(const std::string& path) {
  constexpr uint32_t kLargestBatch = 128;
  if (FLAGS_prompt_tokens == 0) throw UsageError("--prompt-tokens must be more than 0");
  if (FLAGS_batch > kLargestBatch) throw UsageError(fmt::format("--batch can be at most {}", kLargestBatch));
  LanguageOptions options = language_options_from_flags();

  // The first sequences get a few tokens ahead while the last ones start.
  const uint64_t needed =
      uint64_t{FLAGS_prompt_tokens} + std::max(FLAGS_gen_tokens, kWarmUpTokens) + FLAGS_batch / 8;
  if (options.context == 0) options.context = std::min<uint64_t>(needed, UINT32_MAX);
  return LanguageModel::load(path, options);
}

// One step of decoding or, if there is none, the prefill.
Profile profile_step(Workload& workload) {
  if (FLAGS_gen_tokens == 0) return profile([&](const RunOptions& options) { workload.prefill(options); }, 1);
  workload.resume();
  return profile([&](const RunOptions& options) { workload.decode(1, options); }, kWarmUpTokens);
}

}  // namespace

int bench_language(Operands operands) {
  refuse_flags({"shape"}, "a language model");
  if (operands.size() > 1) throw UsageError("bench takes no input files with a language model");
  const Clock::time_point start = Clock::now();
  const LanguageModel model = load(operands[0]);
  model.generate({0}, {.max_tokens = 1}).next();
  const double load_ms = milliseconds_since(start);

  Workload workload(model);
  std::vector<double> prefills;
  std::vector<double> decodes;
  const int runs = FLAGS_runs > 0 ? FLAGS_runs : kDefaultRuns;
  for (int run = -1; run < runs; ++run) {
    const double prefill = workload.prefill();
    if (FLAGS_gen_tokens > 0) workload.resume();
    const double decode =
        workload.decode(run < 0 ? std::min(FLAGS_gen_tokens, kWarmUpTokens) : FLAGS_gen_tokens);
    if (run < 0) continue;
    prefills.push_back(prefill);
    decodes.push_back(decode);
  }
  const double peak = peak_rss_mb();
  const std::vector<KernelTime> kernels =
      FLAGS_profile.empty() ? std::vector<KernelTime>() : profile_step(workload).save(FLAGS_profile);

  if (FLAGS_json) {
    print_json(Json::object({{"device", FLAGS_device},
                             {"threads", model.info().threads},
                             {"batch", FLAGS_batch},
                             {"runs", runs},
                             {"prefill_tps", median(prefills)},
                             {"decode_tps", FLAGS_gen_tokens > 0 ? Json(median(decodes)) : Json()},
                             {"weight_bytes", model.info().weight_bytes},
                             {"load_ms", load_ms},
                             {"peak_rss_mb", peak},
                             {"profile", to_json(kernels)}}));
    return kExitDone;
  }
  display("Device        {}\nThreads       {}\nBatch         {}\n", FLAGS_device, model.info().threads,
          FLAGS_batch);
  display("First token   {:.1f} ms, with the load\n", load_ms);
  display("Prefill       {:.1f} tokens/s ({} tokens, median of {} runs)\n", median(prefills),
          FLAGS_prompt_tokens, runs);
  if (FLAGS_gen_tokens > 0)
    display("Decode        {:.1f} tokens/s ({} more)\n", median(decodes), FLAGS_gen_tokens);
  display("Peak memory   {:.1f} MiB\n", peak);
  print_kernels(kernels);
  return kExitDone;
}

}  // namespace doppio::cli
