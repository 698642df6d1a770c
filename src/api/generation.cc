// doppio_generation.
#include <cmath>

#include "api/language_model.h"
#include "api/options.h"
#include "tasks/generation.h"

struct doppio_generation {
  const doppio_language_model& model;
  doppio::tasks::Generation value;

  // The latest piece, and its views.
  doppio::tasks::Generation::Piece latest = {};
  std::vector<doppio_token_score> scores = {};  // The prompt's, then its own.
  std::vector<doppio_tool_call> calls = {};
  doppio_piece piece = {};
};

namespace doppio::api {
namespace {

constexpr int64_t kDefaultPenaltyWindow = 64;

float in_range(float value, const char* name, float lowest, float highest) {
  if (!(value >= lowest && value <= highest))
    reject("{} must be from {} to {}, not {}", name, lowest, highest, value);
  return value;
}

Sample resolve_sampling(const doppio_generation_options& given) {
  constexpr float kLargest = 1000;
  return {in_range(given.temperature, "the temperature", 0, kLargest),
          static_cast<float>(given.top_k),
          given.top_p == 0 ? 1 : in_range(given.top_p, "top-p", 0, 1),
          in_range(given.min_p, "min-p", 0, 1),
          given.repeat_penalty == 0
              ? 1
              : in_range(given.repeat_penalty, "the repeat penalty", 1 / kLargest, kLargest),
          in_range(given.presence_penalty, "the presence penalty", -kLargest, kLargest),
          in_range(given.frequency_penalty, "the frequency penalty", -kLargest, kLargest)};
}

std::optional<grammar::Grammar> compile_constraint(const tasks::ChatModel& model,
                                                   const doppio_generation_options& given,
                                                   std::string_view cache_key) {
  const int syntax = given.constraint;
  const std::string source = string_of(given.constraint_source);
  if (syntax < DOPPIO_CONSTRAINT_NONE || syntax > DOPPIO_CONSTRAINT_CHOICES)
    reject("there is no constraint {}", syntax);
  if (syntax <= DOPPIO_CONSTRAINT_JSON && !source.empty())
    reject("constraint_source is set, but the constraint takes none");
  if (syntax == DOPPIO_CONSTRAINT_NONE) return std::nullopt;
  return model.grammars().find(cache_key, static_cast<grammar::Syntax>(syntax), source);
}

doppio_generation* start(const doppio_language_model& model, tasks::Prompt prompt,
                         const doppio_generation_options& given) {
  generate::Request request{.prompt = std::move(prompt.tokens),
                            .max_tokens = given.max_tokens,
                            .sampling = resolve_sampling(given),
                            .seed = given.seed,
                            .spares_prompt = given.spares_prompt != 0,
                            .group = given.group,
                            .cache_key = given.cache_key != nullptr ? given.cache_key : "",
                            .images = std::move(prompt.images),
                            .scores_tokens = given.logprobs != 0,
                            .scores_prompt = given.prompt_logprobs != 0,
                            .top_count = given.top_logprobs};
  if (given.top_logprobs != 0 && !request.scores_tokens && !request.scores_prompt)
    reject("top_logprobs needs logprobs or prompt_logprobs");
  for (const doppio_token_bias& bias : span_of(given.biases, given.bias_count, "list of biases"))
    request.biases.push_back({bias.token, bias.bias});
  const Sample& sampling = request.sampling;
  if (sampling.repeat_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    request.penalty_window = given.penalty_window != 0 ? given.penalty_window : kDefaultPenaltyWindow;
  }
  std::vector<std::string> stops;
  for (const doppio_string& stop : span_of(given.stops, given.stop_count, "list of stop strings"))
    stops.push_back(string_of(stop));
  const tasks::Generation::Options options = {std::move(stops), given.ignore_end != 0, given.is_reply != 0,
                                              compile_constraint(model.value, given, request.cache_key),
                                              prompt.reply};
  return new doppio_generation{model, {model.value, std::move(request), options}};
}

doppio_string view_of(const std::string& words) { return {words.c_str(), words.size()}; }

doppio_token_score view_of(const generate::Score& score) {
  static_assert(sizeof(doppio_logprob) == sizeof(generate::Logprob));
  return {{score.own.token, score.own.value},
          reinterpret_cast<const doppio_logprob*>(score.top.data()),
          score.top.size()};
}

const doppio_piece* next(doppio_generation& generation, const RunOptions& options) {
  std::optional<tasks::Generation::Piece> found = generation.value.next(options);
  if (!found) return nullptr;
  const tasks::Generation::Piece& latest = generation.latest = std::move(*found);
  generation.scores.clear();
  for (const generate::Score& score : latest.prompt_scores) generation.scores.push_back(view_of(score));
  if (latest.score) generation.scores.push_back(view_of(*latest.score));
  generation.calls.clear();
  for (const chat::Call& call : latest.calls)
    generation.calls.push_back({view_of(call.id), view_of(call.name), view_of(call.arguments)});

  doppio_piece& piece = generation.piece;
  piece.token = latest.token;
  piece.text = view_of(latest.text);
  piece.finish = static_cast<doppio_finish>(latest.finish);
  piece.reused_tokens = static_cast<uint32_t>(latest.reused_tokens);
  piece.drafted_tokens = static_cast<uint32_t>(latest.drafts.drafted);
  piece.accepted_tokens = static_cast<uint32_t>(latest.drafts.accepted);
  piece.score = latest.score ? &generation.scores.back() : nullptr;
  piece.prompt_scores = generation.scores.data();
  piece.prompt_score_count = latest.prompt_scores.size();
  piece.stop = view_of(latest.stop);
  piece.reasoning = view_of(latest.reasoning);
  piece.is_reasoning = latest.is_reasoning ? 1 : 0;
  piece.calls = generation.calls.data();
  piece.call_count = generation.calls.size();
  return &piece;
}

}  // namespace
}  // namespace doppio::api

using namespace doppio::api;

doppio_status doppio_generation_start(const doppio_language_model* model, const int32_t* prompt, size_t count,
                                      const doppio_generation_options* options,
                                      doppio_generation** generation) {
  const auto body = [&] {
    doppio_generation*& result = required(generation, "result");
    const std::span<const int32_t> tokens = span_of(prompt, count, "prompt");
    result = start(required(model, "model"), {{tokens.begin(), tokens.end()}}, read_options(options));
  };
  return guard(body, subject_of(model));
}

doppio_status doppio_prompt_generate(const doppio_prompt* prompt, const doppio_generation_options* options,
                                     doppio_generation** generation) {
  const auto body = [&] {
    doppio_generation*& result = required(generation, "result");
    const doppio_prompt& self = required(prompt, "prompt");
    result = start(self.model, self.value, read_options(options));
  };
  return guard(body, subject_of(prompt));
}

doppio_status doppio_generation_next(doppio_generation* generation, const doppio_run_options* options,
                                     const doppio_piece** piece) {
  const auto body = [&] {
    const doppio_piece*& result = required(piece, "result");
    const doppio_run_options given = read_options(options);
    result = next(required(generation, "generation"), resolve(given));
  };
  return guard(body, generation != nullptr ? subject_of(&generation->model) : nullptr);
}

void doppio_generation_release(doppio_generation* generation) { delete generation; }

doppio_status doppio_language_model_get_activity(const doppio_language_model* model,
                                                 doppio_language_activity* activity) {
  const auto body = [&] {
    const size_t size = required(activity, "result").struct_size;
    if (size < sizeof size) doppio::reject("the activity's struct_size is not set");
    const doppio::generate::Scheduler::Activity now = required(model, "model").value.scheduler().activity();
    const doppio_language_activity whole = {
        size,
        static_cast<uint32_t>(now.running),
        static_cast<uint32_t>(now.waiting),
        static_cast<uint64_t>(now.pages * doppio::generate::kPageSize),
        static_cast<uint64_t>(now.held_pages * doppio::generate::kPageSize),
        static_cast<uint64_t>(now.preemptions),
        static_cast<uint64_t>(now.drafts.drafted),
        static_cast<uint64_t>(now.drafts.accepted)};
    std::memcpy(activity, &whole, std::min(size, sizeof whole));
  };
  return guard(body, subject_of(model));
}
