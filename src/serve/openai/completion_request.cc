#include "serve/openai/completion_request.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <system_error>

#include "serve/openai/messages.h"

namespace doppio::serve {
namespace {

constexpr size_t kMostChoices = 128;
constexpr size_t kMostStops = 16;
constexpr size_t kLongestStop = 1024;
constexpr int64_t kDefaultTextTokens = 16;
constexpr const char* kUnsupported = "unsupported_parameter";
constexpr size_t kLongestCacheKey = 1024;

constexpr Member kParameters[] = {
    // These are obeyed,
    {"best_of"},
    {"cache_salt"},
    {"frequency_penalty"},
    {"ignore_eos"},
    {"max_completion_tokens"},
    {"max_tokens"},
    {"min_p"},
    {"model"},
    {"n"},
    {"presence_penalty"},
    {"prompt_cache_key"},
    {"repeat_penalty"},
    {"response_format"},
    {"seed"},
    {"stop"},
    {"stream"},
    {"stream_options"},
    {"temperature"},
    {"top_k"},
    {"top_p"},
    {"user"},
    // these change no text,
    {"cache_prompt"},
    {"keep_alive"},
    {"metadata"},
    {"parallel_tool_calls"},
    {"prediction"},
    {"prompt_cache_retention"},
    {"safety_identifier"},
    {"service_tier"},
    {"store"},
    // and clients send these with the values that turn them off.
    {"echo", "[false]"},
    {"function_call", R"(["none", "auto"])"},
    {"length_penalty", "[1]"},
    {"logprobs", "[false]"},
    {"min_tokens", "[0]"},
    {"mirostat", "[0]"},
    {"modalities", R"([["text"]])"},
    {"repetition_penalty", "[1]"},
    {"tool_choice", R"(["none", "auto"])"},
    {"top_logprobs", "[0]"},
    {"typical_p", "[1]"},
    {"use_beam_search", "[false]"}};
constexpr Member kChatParameters[] = {{"messages"}};
constexpr Member kTextParameters[] = {{"echo"}, {"prompt"}};
constexpr Member kStreamOptions[] = {{"include_obfuscation"}, {"include_usage"}};

void refuse_unsupported(const Field& body, bool is_chat) {
  body.expect_only(kParameters, is_chat ? std::span<const Member>(kChatParameters) : kTextParameters);
  body["stream_options"].expect_only(kStreamOptions);
  const Field format = body["response_format"];
  if (format["type"].string("text") != "text") format.refuse("can only be text", kUnsupported);
  const Field best_of = body["best_of"];
  if (best_of && best_of.integer(1, kMostChoices) != body["n"].integer(1, kMostChoices, 1)) {
    best_of.refuse("can only be n", kUnsupported);
  }
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  if (field.is_unset()) return stops;
  for (const Field& stop : field.is_list() ? field.items(0, kMostStops) : std::vector{field}) {
    if (stop.string().empty() || stop.string().size() > kLongestStop) {
      stop.refuse(fmt::format("must have from 1 to {} bytes", kLongestStop));
    }
    stops.push_back(stop.string());
  }
  return stops;
}

GenerationOptions read_options(const Field& body, bool is_chat) {
  const auto real = [&](const char* name, double lowest, double highest, double fallback) {
    return static_cast<float>(body[name].number(lowest, highest, fallback));
  };
  const Field limit = body["max_completion_tokens"] ? body["max_completion_tokens"] : body["max_tokens"];
  const Field seed = body["seed"];
  return {.max_tokens = static_cast<uint32_t>(limit.integer(1, INT32_MAX, is_chat ? 0 : kDefaultTextTokens)),
          .temperature = real("temperature", 0, 2, 1),
          .top_k = static_cast<uint32_t>(std::max<int64_t>(body["top_k"].integer(-1, INT32_MAX, 0), 0)),
          // To the library, zero means off.
          .top_p = std::max(real("top_p", 0, 1, 1), std::numeric_limits<float>::min()),
          .min_p = real("min_p", 0, 1, 0),
          .repeat_penalty = real("repeat_penalty", 0.01, 100, 1),
          .presence_penalty = real("presence_penalty", -2, 2, 0),
          .frequency_penalty = real("frequency_penalty", -2, 2, 0),
          .penalty_window = UINT32_MAX,
          .seed = seed ? seed.integer(INT64_MIN, INT64_MAX) : random_bits(),
          .stops = read_stops(body["stop"]),
          .ignore_end = body["ignore_eos"].boolean(false),
          .spares_prompt = true};
}

// A hit in the cache shows in the usage and in the time, so a client must hit only what it has sent itself. A
// proxy may use one connection for several, but then it names each.
std::string choose_cache_key(const Field& body, const Call& call) {
  const Field given = body["cache_salt"].is_unset() ? body["prompt_cache_key"] : body["cache_salt"];
  if (!given.is_unset()) {
    if (given.string().size() > kLongestCacheKey)
      given.refuse(fmt::format("must have at most {} bytes", kLongestCacheKey));
    return Json(given.string()).dump();
  }
  if (call.settings.shares_cache) return "";

  std::string sender = body["user"].string("");
  for (const char* name : {"Authorization", "Forwarded", "X-Forwarded-For", "X-Real-IP"})
    sender += '\n' + call.request.header(name);
  return fmt::format("{} {}", call.request.client.connection_number(), std::hash<std::string>()(sender));
}

}  // namespace

size_t CompletionRequest::most_tokens() const {
  const size_t context = model.language->info().context;
  size_t total = 0;
  for (const Prompt& prompt : prompts)
    total += options.max_tokens == 0 ? context : std::min(prompt.tokens.size() + options.max_tokens, context);
  return total * choices_for_each;
}

uint64_t random_bits() {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0)
    throw std::system_error(errno, std::generic_category(), "getentropy");
  return bits;
}

CompletionRequest CompletionRequest::read(const Field& body, const Call& call, bool is_chat) {
  const Models& models = call.models;
  const auto suits = [](const ServedModel& model) { return model.language.has_value(); };
  CompletionRequest request = {choose_model(models, body["model"], suits, "a language model"), is_chat};
  refuse_unsupported(body, is_chat);
  request.options = read_options(body, is_chat);
  request.options.group = call.request.client.connection_number();
  request.options.cache_key = choose_cache_key(body, call);
  request.choices_for_each = body["n"].integer(1, kMostChoices, 1);
  request.streams = body["stream"].boolean(false);
  request.streams_usage = body["stream_options"]["include_usage"].boolean(false);

  const LanguageModel& model = *request.model.language;
  const TextLimits limits = {model.info().context, model.info().vocabulary_size};
  if (is_chat) {
    const doppio::Prompt prompt =
        read_messages(body["messages"], call, model, limits, request.options.cache_key);
    request.prompts.push_back({prompt.tokens(), "", prompt});
    return request;
  }
  for (const Field& text : split_texts(body["prompt"], kMostChoices / request.choices_for_each)) {
    Prompt prompt = {read_text(text, limits, [&](std::string_view words) { return model.encode(words); })};
    if (body["echo"].boolean(false))
      prompt.echo = text.is_string() ? text.string() : model.decode(prompt.tokens);
    request.prompts.push_back(std::move(prompt));
  }
  return request;
}

}  // namespace doppio::serve
