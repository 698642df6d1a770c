#include "cli/flags/reply_flags.h"

#include <fmt/format.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <doppio/media.hpp>
#include <random>

#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/text.h"
#include "cli/inputs/tools.h"
#include "cli/usage_error.h"
#include "formats/json.h"

DEFINE_string(choice, "", "TEXT: the answer is one of these; may be given several times");
DEFINE_string(grammar, "", "FILE: hold the answer to a GBNF grammar");
DEFINE_bool(json_object, false, "the answer is a JSON object");
DEFINE_string(json_schema, "", "FILE: hold the answer to a JSON Schema");
DEFINE_string(logit_bias, "",
              "BIAS: ID=X adds X to the logit of that token, and -inf bans it; may be given several times");
DEFINE_uint32(logprobs, 0, "K: with --json, give each token's log probability, and those of the K likeliest");
DEFINE_bool(prompt_logprobs, false, "with --logprobs, give them for the prompt too");
DEFINE_string(
    reasoning, "",
    "HOW (off on low medium high): off, on, low, medium or high; by default, as the chat template has it");
DEFINE_uint32(reasoning_budget, 0, "N: start the answer after N tokens of reasoning");
DEFINE_string(regex, "", "PATTERN: the whole answer matches this regular expression");
DEFINE_string(template_arguments, "", "JSON: an object of variables for the chat template");
DEFINE_string(tool_choice, "auto",
              "CHOICE (auto none required): auto, none, required, or the name of the tool to call");
DEFINE_string(tools, "", "FILE: a JSON list of tools that the model may call, as OpenAI's API has them");

namespace doppio::cli {
namespace {

constexpr std::string_view kConversationFlags[] = {
    "system", "image", "tools", "tool-choice", "reasoning", "reasoning-budget", "template-arguments"};

void read_constraint(GenerationOptions& options) {
  const char* chosen = nullptr;
  const auto takes = [&](const char* flag, doppio_constraint kind) {
    if (!was_given(flag)) return false;
    if (chosen != nullptr)
      throw UsageError(fmt::format("--{} and --{} cannot be used together", chosen, flag));
    chosen = flag;
    options.constraint = kind;
    return true;
  };
  if (FLAGS_json_object) takes("json-object", DOPPIO_CONSTRAINT_JSON);
  if (takes("regex", DOPPIO_CONSTRAINT_REGEX)) options.constraint_source = FLAGS_regex;
  if (takes("choice", DOPPIO_CONSTRAINT_CHOICES))
    options.constraint_source = Json(every_value("choice")).dump();
  if (takes("json-schema", DOPPIO_CONSTRAINT_JSON_SCHEMA))
    options.constraint_source = read_text(FLAGS_json_schema);
  if (takes("grammar", DOPPIO_CONSTRAINT_GBNF)) options.constraint_source = read_text(FLAGS_grammar);
}

doppio_token_bias parse_bias(const std::string& given) {
  char* equals = nullptr;
  char* end = nullptr;
  const long token = std::strtol(given.c_str(), &equals, 10);
  const float bias = *equals == '=' ? std::strtof(equals + 1, &end) : 0;
  if (equals == given.c_str() || end == nullptr || end == equals + 1 || *end != '\0' || token < 0 ||
      token > INT32_MAX)
    throw UsageError(
        fmt::format("--logit-bias needs a token's id and a number, such as 42=-1.5, but got \"{}\"", given));
  return {static_cast<int32_t>(token), bias};
}

GenerationOptions read_generation() {
  for (const auto& [name, value] : {std::pair<const char*, double>{"max-tokens", FLAGS_max_tokens},
                                    {"top-p", FLAGS_top_p},
                                    {"repeat-penalty", FLAGS_repeat_penalty},
                                    {"penalty-window", FLAGS_penalty_window}})
    refuse_zero(name, value);
  if (was_given("logprobs") && !FLAGS_json) throw UsageError("--logprobs needs --json");
  if (FLAGS_prompt_logprobs && !was_given("logprobs")) throw UsageError("--prompt-logprobs needs --logprobs");

  GenerationOptions options = {.max_tokens = FLAGS_max_tokens,
                               .seed = was_given("seed") ? FLAGS_seed : std::random_device()(),
                               .stops = every_value("stop"),
                               .ignore_end = FLAGS_ignore_end,
                               .logprobs = was_given("logprobs"),
                               .top_logprobs = FLAGS_logprobs,
                               .prompt_logprobs = FLAGS_prompt_logprobs};
  for (const std::string& given : every_value("logit-bias")) options.biases.push_back(parse_bias(given));
  read_constraint(options);
  return options;
}

void read_tool_flags(PromptOptions& options) {
  if (was_given("tool-choice") && !was_given("tools")) throw UsageError("--tool-choice needs --tools");
  if (was_given("tools")) options.tools = read_tools(FLAGS_tools);
  if (FLAGS_tool_choice == "auto") return;
  options.tool_choice = FLAGS_tool_choice == "none" ? DOPPIO_TOOLS_NONE : DOPPIO_TOOLS_REQUIRED;
  if (FLAGS_tool_choice != "none" && FLAGS_tool_choice != "required")
    options.allowed_tools = {FLAGS_tool_choice};
}

void read_reasoning_flags(PromptOptions& options) {
  refuse_zero("reasoning-budget", FLAGS_reasoning_budget);
  options.reasoning_budget = FLAGS_reasoning_budget;
  if (!was_given("reasoning")) return;
  options.reasoning = FLAGS_reasoning == "off" ? DOPPIO_REASONING_OFF : DOPPIO_REASONING_ON;
  if (FLAGS_reasoning == "off") refuse_flags({"reasoning-budget"}, "--reasoning off");
  if (FLAGS_reasoning == "off" || FLAGS_reasoning == "on") return;
  if (FLAGS_reasoning != "low" && FLAGS_reasoning != "medium" && FLAGS_reasoning != "high") {
    throw UsageError(fmt::format("--reasoning needs one of {}, but got \"{}\"",
                                 describe_flag("reasoning").suggestions, FLAGS_reasoning));
  }
  options.reasoning_effort = FLAGS_reasoning;
}

}  // namespace

void ReplyRequest::ask(Conversation& messages, const std::string& text) const {
  const auto is_users = [](const Turn& turn) { return turn.role == "user"; };
  const bool is_first = std::none_of(messages.begin() + std::ssize(opening), messages.end(), is_users);
  messages.push_back(is_first ? question : Turn{"user"});
  messages.back().parts.emplace_back(text);
}

ReplyRequest reply_request_from_flags() {
  ReplyRequest request = {language_options_from_flags(), read_generation(), {}, {}, {"user"}, FLAGS_json};
  prefer_gpu(request.model.model);
  read_reasoning_flags(request.prompt);
  read_tool_flags(request.prompt);
  request.prompt.template_arguments = FLAGS_template_arguments;
  if (!FLAGS_system.empty()) request.opening.push_back({"system", {FLAGS_system}});
  for (const std::string& path : every_value("image")) {
    request.question.parts.emplace_back(
        path.ends_with(".npy") ? load_tensor(path) : load_image(path, request.model.model.memory_limit));
  }
  return request;
}

GenerationOptions with_sampling_from_flags(GenerationOptions options) {
  if (was_given("temperature")) options.temperature = static_cast<float>(FLAGS_temperature);
  if (was_given("top-k")) options.top_k = FLAGS_top_k;
  if (was_given("top-p")) options.top_p = static_cast<float>(FLAGS_top_p);
  if (was_given("min-p")) options.min_p = static_cast<float>(FLAGS_min_p);
  if (was_given("repeat-penalty")) options.repeat_penalty = static_cast<float>(FLAGS_repeat_penalty);
  if (was_given("penalty-window")) options.penalty_window = FLAGS_penalty_window;
  options.presence_penalty = static_cast<float>(FLAGS_presence_penalty);
  options.frequency_penalty = static_cast<float>(FLAGS_frequency_penalty);
  return options;
}

std::vector<std::string_view> with_reply_flags(std::vector<std::string_view> flags) {
  flags.insert(flags.end(), std::begin(kConversationFlags), std::end(kConversationFlags));
  flags.insert(flags.end(), {"projector",
                             "draft",
                             "json-schema",
                             "json-object",
                             "grammar",
                             "regex",
                             "choice",
                             "max-tokens",
                             "stop",
                             "ignore-end",
                             "temperature",
                             "top-k",
                             "top-p",
                             "min-p",
                             "seed",
                             "repeat-penalty",
                             "presence-penalty",
                             "frequency-penalty",
                             "penalty-window",
                             "logit-bias",
                             "logprobs",
                             "prompt-logprobs"});
  return with_language_flags(std::move(flags));
}

std::string_view find_conversation_flag() {
  const auto* found = std::ranges::find_if(kConversationFlags, was_given);
  return found != std::end(kConversationFlags) ? *found : "";
}

}  // namespace doppio::cli
