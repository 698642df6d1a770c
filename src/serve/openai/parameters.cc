#include "serve/openai/parameters.h"

#include <fmt/format.h>

#include <charconv>
#include <limits>

#include "serve/tasks/sampling.h"

namespace doppio::serve {
namespace {

constexpr Member kSharedParameters[] = {
    // These are obeyed,
    {"cache_salt"},
    {"frequency_penalty"},
    {"min_p"},
    {"model"},
    {"presence_penalty"},
    {"prompt_cache_key"},
    {"repeat_penalty"},
    {"repetition_penalty"},
    {"safety_identifier"},
    {"seed"},
    {"stream"},
    {"stream_options"},
    {"temperature"},
    {"top_k"},
    {"top_p"},
    {"user"},
    // and these change no text.
    {"cache_prompt"},
    {"keep_alive"},
    {"metadata"},
    {"parallel_tool_calls"},
    {"prompt_cache_options"},
    {"prompt_cache_retention"},
    {"service_tier"},
    {"store"}};

constexpr Member kCompletionParameters[] = {
    // These are obeyed,
    {"best_of"},
    {"grammar"},
    {"guided_choice"},
    {"guided_grammar"},
    {"guided_json"},
    {"guided_regex"},
    {"ignore_eos"},
    {"json_schema"},
    {"logit_bias"},
    {"logprobs"},
    {"max_completion_tokens"},
    {"max_tokens"},
    {"n"},
    {"response_format"},
    {"stop"},
    {"structured_outputs"},
    // these change no text,
    {"guided_decoding_backend"},
    {"prediction"},
    // and clients send these with the values that turn them off.
    {"echo", "[false]"},
    {"function_call", R"(["none", "auto"])"},
    {"include_stop_str_in_output", "[false]"},
    {"length_penalty", "[1]"},
    {"min_tokens", "[0]"},
    {"mirostat", "[0]"},
    {"modalities", R"([["text"]])"},
    {"skip_special_tokens", "[true]"},
    {"tool_choice", R"(["none", "auto"])"},
    {"top_logprobs", "[0]"},
    {"typical_p", "[1]"},
    {"use_beam_search", "[false]"}};

constexpr Member kStreamOptions[] = {{"include_obfuscation"}, {"include_usage"}};
constexpr Member kCacheOptions[] = {{"mode"}, {"ttl"}, {"prewarm", "[false]"}};
constexpr Member kFormatMembers[] = {{"description"}, {"json_schema"}, {"name"},
                                     {"schema"},      {"strict"},      {"type"}};
constexpr Member kStructuredOutputs[] = {{"choice"}, {"grammar"}, {"json"}, {"json_object"}, {"regex"}};
constexpr Member kFunctionMembers[] = {{"cache_control"},
                                       {"description"},
                                       {"function"},
                                       {"name"},
                                       {"output_schema"},
                                       {"parameters"},
                                       {"strict"},
                                       {"type"},
                                       {"allowed_callers", R"([["direct"]])"},
                                       {"async", "[false]"},
                                       {"defer_loading", "[false]"}};
constexpr Member kImageMembers[] = {{"url"}, {"detail", R"(["auto", "high", "original"])"}};
constexpr Member kImagePartMembers[] = {
    {"cache_control"}, {"image_url"}, {"prompt_cache_breakpoint"}, {"type"}, kImageMembers[1]};

Field nested_or_flat(const Field& object, const char* type) { return object[type] ? object[type] : object; }

// llama-server's, then vLLM's older and newer.
void read_other_constraints(const Field& body, Job& job) {
  const auto read = [&](const Field& source, doppio_constraint kind) {
    if (!source.is_unset() || (kind == DOPPIO_CONSTRAINT_JSON_SCHEMA && source.is_object()))
      constrain(job, kind, source);
  };
  read(body["grammar"], DOPPIO_CONSTRAINT_GBNF);
  read(body["json_schema"], DOPPIO_CONSTRAINT_JSON_SCHEMA);
  read(body["guided_choice"], DOPPIO_CONSTRAINT_CHOICES);
  read(body["guided_grammar"], DOPPIO_CONSTRAINT_GBNF);
  read(body["guided_json"], DOPPIO_CONSTRAINT_JSON_SCHEMA);
  read(body["guided_regex"], DOPPIO_CONSTRAINT_REGEX);

  const Field outputs = body["structured_outputs"];
  outputs.expect_only(kStructuredOutputs);
  read(outputs["choice"], DOPPIO_CONSTRAINT_CHOICES);
  read(outputs["grammar"], DOPPIO_CONSTRAINT_GBNF);
  read(outputs["json"], DOPPIO_CONSTRAINT_JSON_SCHEMA);
  read(outputs["json_object"], DOPPIO_CONSTRAINT_JSON);
  read(outputs["regex"], DOPPIO_CONSTRAINT_REGEX);
}

// -100 is a ban, as OpenAI describes it, and so is llama-server's false.
std::vector<doppio_token_bias> read_biases(const Field& field, uint32_t vocabulary_size) {
  constexpr double kLargest = 100;
  std::vector<doppio_token_bias> biases;
  for (const auto& [key, value] : field.members(vocabulary_size)) {
    uint32_t token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size() || token >= vocabulary_size)
      value.refuse(fmt::format("is not a token's id, from 0 to {}", vocabulary_size - 1));
    const bool is_false = value.json().is_flag() && !value.boolean(true);
    const double bias = is_false ? -kLargest : value.number(-kLargest, kLargest, 0);
    biases.push_back({static_cast<int32_t>(token), bias == -kLargest ? -std::numeric_limits<float>::infinity()
                                                                     : static_cast<float>(bias)});
  }
  return biases;
}

void read_tool_choice(const Field& choice, Chat& chat) {
  std::string mode = "required";
  if (!choice.is_object()) {
    mode = choice.is_unset() ? "auto" : choice.one_of({"auto", "none", "required"});
  } else if (choice["type"].one_of({"function", "allowed_tools"}) == "function") {
    chat.allow_tool(nested_or_flat(choice, "function")["name"]);
    chat.options().single_call = true;
  } else {
    const Field allowed = nested_or_flat(choice, "allowed_tools");
    mode = allowed["mode"].one_of({"auto", "required"});
    for (const Field& tool : allowed["tools"].items(1, kMostTools))
      chat.allow_tool(nested_or_flat(tool, "function")["name"]);
  }
  chat.choose_tools(mode == "auto"   ? DOPPIO_TOOLS_AUTO
                    : mode == "none" ? DOPPIO_TOOLS_NONE
                                     : DOPPIO_TOOLS_REQUIRED,
                    choice);
}

void read_image_part(const Field& part, Chat& chat) {
  chat.expect_images(part["type"]);
  part.expect_only(kImagePartMembers);
  const Field image = part["image_url"];
  if (image.is_object()) image.expect_only(kImageMembers);
  chat.add_image_url(image.is_object() ? image["url"] : image);
}

}  // namespace

Job start_openai_job(const Call& call, const Field& body, std::span<const Member> own) {
  body.expect_only(kSharedParameters, own);
  body["stream_options"].expect_only(kStreamOptions);
  body["prompt_cache_options"].expect_only(kCacheOptions);
  Job job = start_job(call, body, body["user"]);
  GenerationOptions& options = job.options;
  read_sampling(body, options);

  // OpenAI's penalties count all that is generated and nothing else. transformers' counts the prompt too.
  if (options.presence_penalty != 0 || options.frequency_penalty != 0 || body["repeat_penalty"]) {
    options.spares_prompt = true;
    options.penalty_window = UINT32_MAX;
  }
  return job;
}

Job start_completion_job(const Call& call, const Field& body, std::span<const Member> own) {
  std::vector<Member> allowed(own.begin(), own.end());
  for (const Member& member : kCompletionParameters) allowed.push_back(member);
  Job job = start_openai_job(call, body, allowed);

  // To llama-server, -1 is no limit.
  const int64_t limit = token_limit(body).integer(-1, INT32_MAX, -1);
  job.options.max_tokens = limit > 0 ? static_cast<uint32_t>(limit) : 0;
  job.only_reads = limit == 0;

  job.choices_for_each = body["n"].integer(1, kMostChoices, 1);
  const Field best_of = body["best_of"];
  if (best_of && best_of.integer(1, kMostChoices) != static_cast<int64_t>(job.choices_for_each))
    best_of.refuse("can only be n", kUnsupported);

  job.options.stops = read_stops(body["stop"]);
  job.options.ignore_end = body["ignore_eos"].boolean(false);
  job.options.biases = read_biases(body["logit_bias"], job.language().info().vocabulary_size);
  read_format(body["response_format"], job);
  read_other_constraints(body, job);
  return job;
}

Field token_limit(const Field& body) {
  return body[body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"];
}

void read_format(const Field& format, Job& job) {
  const std::string type = format["type"].one_of({"text", "json_object", "json_schema"}, "text");
  const Field details = nested_or_flat(format, "json_schema");
  format.expect_only(kFormatMembers);
  details.expect_only(kFormatMembers);
  // llama-server takes a schema with json_object too.
  if (type == "json_schema" || details["schema"]) {
    constrain(job, DOPPIO_CONSTRAINT_JSON_SCHEMA, details["schema"]);
  } else if (type == "json_object") {
    constrain(job, DOPPIO_CONSTRAINT_JSON, format);
  }
}

void read_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].items(kMostTools)) {
    tool["type"].one_of({"function"}, "function");
    const Field function = nested_or_flat(tool, "function");
    tool.expect_only(kFunctionMembers);
    function.expect_only(kFunctionMembers);
    chat.add_tool(function, function["parameters"]);
  }
  chat.options().single_call = !body["parallel_tool_calls"].boolean(true);
  read_tool_choice(body["tool_choice"], chat);
}

void read_content(const Field& content, Chat& chat) {
  if (!content.is_list()) return chat.add_text(content.string());
  for (const Field& part : content.items(kMostMessages)) {
    const std::string type =
        part["type"].one_of({"text", "input_text", "output_text", "refusal", "image_url", "input_image"});
    if (type == "image_url" || type == "input_image") {
      read_image_part(part, chat);
    } else {
      chat.add_text(part[type == "refusal" ? "refusal" : "text"].string());
    }
  }
}

}  // namespace doppio::serve
