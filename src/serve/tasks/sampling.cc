#include "serve/tasks/sampling.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace doppio::serve {
namespace {

constexpr size_t kMostStops = 16;
constexpr size_t kLongestStop = 1024;
constexpr size_t kLongestCacheKey = 1024;
constexpr int64_t kMostAlternatives = 20;

// A hit in the cache shows in the usage and in the time, so a client must hit only what it has sent itself. A
// proxy may use one connection for several, but then it names each.
std::string choose_cache_key(const Call& call, const Field& body, const Field& user) {
  const Field given = body["cache_salt"].is_unset() ? body["prompt_cache_key"] : body["cache_salt"];
  if (!given.is_unset()) {
    if (given.string().size() > kLongestCacheKey)
      given.refuse(fmt::format("must have at most {} bytes", kLongestCacheKey));
    return Json(given.string()).dump();
  }
  if (call.settings.shares_cache) return "";

  std::string sender = user.string("") + '\n' + body["safety_identifier"].string("");
  for (const char* name : {"Authorization", "X-Api-Key", "Forwarded", "X-Forwarded-For", "X-Real-IP"})
    sender += '\n' + call.request.header(name);
  return fmt::format("{} {}", call.request.client.connection_number(), std::hash<std::string>()(sender));
}

}  // namespace

Job start_job(const Call& call, const Field& body, const Field& user, GenerationOptions defaults) {
  Job job = {call.choose_model(body["model"], kCompletes)};
  job.options = job.language().recommend(std::move(defaults));
  job.options.seed = random_bits();
  job.options.group = call.request.client.connection_number();
  job.options.cache_key = choose_cache_key(call, body, user);
  job.streams = body["stream"].boolean(false);
  return job;
}

void read_sampling(const Field& settings, GenerationOptions& options) {
  const auto read = [&](const char* name, double lowest, double highest, float& value) {
    value = static_cast<float>(settings[name].number(lowest, highest, value));
  };
  read("temperature", 0, 2, options.temperature);
  read("top_p", 0, 1, options.top_p);
  read("min_p", 0, 1, options.min_p);
  read("repetition_penalty", 0.01, 100, options.repeat_penalty);
  read("repeat_penalty", 0.01, 100, options.repeat_penalty);
  read("presence_penalty", -2, 2, options.presence_penalty);
  read("frequency_penalty", -2, 2, options.frequency_penalty);
  // To the library, zero means off.
  if (settings["top_p"]) options.top_p = std::max(options.top_p, std::numeric_limits<float>::min());
  options.top_k =
      static_cast<uint32_t>(std::max<int64_t>(settings["top_k"].integer(-1, INT32_MAX, options.top_k), 0));
  // To llama-server, vLLM and Ollama, -1 is no seed.
  if (const int64_t seed = settings["seed"].integer(INT64_MIN, INT64_MAX, -1); seed != -1)
    options.seed = seed;
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  if (field.is_unset()) return stops;
  for (const Field& stop : field.is_list() ? field.items(kMostStops) : std::vector{field}) {
    if (stop.string().empty() || stop.string().size() > kLongestStop) {
      stop.refuse(fmt::format("must have from 1 to {} bytes", kLongestStop));
    }
    stops.push_back(stop.string());
  }
  return stops;
}

void ask_for_scores(const Field& alternatives, GenerationOptions& options) {
  options.logprobs = true;
  options.top_logprobs = static_cast<uint32_t>(alternatives.integer(0, kMostAlternatives, 0));
}

void read_scores(const Field& body, GenerationOptions& options) {
  const Field alternatives = body["top_logprobs"];
  if (body["logprobs"].boolean(false)) return ask_for_scores(alternatives, options);
  if (alternatives.integer(0, kMostAlternatives, 0) > 0) alternatives.refuse("needs logprobs to be true");
}

void constrain(Job& job, doppio_constraint kind, const Field& source) {
  if (!job.constraint_parameter.empty()) source.refuse("cannot be given with " + job.constraint_parameter);
  job.constraint_parameter = source.name();
  job.options.constraint = kind;
  std::string& text = job.options.constraint_source;
  if (kind == DOPPIO_CONSTRAINT_CHOICES) {
    text = Json(source.flatten<std::string>()).dump();
  } else if (kind == DOPPIO_CONSTRAINT_JSON_SCHEMA && !source.is_string()) {
    text = source.object_text();
  } else if (kind != DOPPIO_CONSTRAINT_JSON) {
    text = source.string();
  }
}

}  // namespace doppio::serve
