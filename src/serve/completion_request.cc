#include "serve/completion_request.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <system_error>

namespace doppio::serve {
namespace {

constexpr size_t kMostChoices = 128;
constexpr size_t kMostMessages = 4096;
constexpr size_t kMostStops = 16;
constexpr size_t kLongestStop = 1024;
constexpr int64_t kDefaultTextTokens = 16;
constexpr const char* kUnsupported = "unsupported_parameter";

// Ignoring one of these would give the client something other than what it asked for.
void refuse_unsupported(const Field& body) {
  for (const char* name :
       {"tools", "functions", "logprobs", "logit_bias", "suffix", "audio", "web_search_options"}) {
    if (!body[name].is_unset()) body[name].refuse("is not supported", kUnsupported);
  }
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
          .is_reply = is_chat,
          .spares_prompt = true};
}

std::string read_content(const Field& content) {
  if (!content.is_list()) return content.string();
  std::string text;
  for (const Field& part : content.items(0, kMostMessages)) {
    if (part["type"].string() != "text") part["type"].refuse("can only be text", kUnsupported);
    if (!text.empty()) text += '\n';
    text += part["text"].string();
  }
  return text;
}

Message read_message(const Field& message) {
  const std::string role = message["role"].string();
  if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
    message["role"].refuse("must be system, developer, user or assistant");
  }
  if (!message["tool_calls"].is_unset()) message["tool_calls"].refuse("is not supported", kUnsupported);
  return {role == "developer" ? "system" : role, read_content(message["content"])};
}

Tokens read_conversation(const Field& field, const LanguageModel& model, const Models& models,
                         const TextLimits& limits) {
  std::vector<Message> messages;
  size_t bytes = 0;
  for (const Field& message : field.items(1, kMostMessages)) {
    bytes += messages.emplace_back(read_message(message)).content.size();
  }
  check_bytes(field, bytes, limits);

  Tokens tokens;
  try {
    tokens = model.encode_chat(messages);
  } catch (const Error& error) {
    // Such as a template that wants the roles to alternate.
    throw Refusal(kBadRequest, models.without_path(error.what()), "messages");
  }
  check_tokens(field, tokens.size(), limits);
  return tokens;
}

}  // namespace

uint64_t random_bits() {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0)
    throw std::system_error(errno, std::generic_category(), "getentropy");
  return bits;
}

CompletionRequest CompletionRequest::read(const Field& body, const Models& models, bool is_chat) {
  const auto suits = [](const ServedModel& model) { return model.language.has_value(); };
  CompletionRequest request = {choose_model(models, body["model"], suits, "a language model"), is_chat};
  refuse_unsupported(body);
  request.options = read_options(body, is_chat);
  request.choices_for_each = body["n"].integer(1, kMostChoices, 1);
  request.streams = body["stream"].boolean(false);
  request.streams_usage = body["stream_options"]["include_usage"].boolean(false);

  const LanguageModel& model = *request.model.language;
  const TextLimits limits = {model.info().context, model.info().vocabulary_size};
  if (is_chat) {
    request.prompts.push_back({read_conversation(body["messages"], model, models, limits)});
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
