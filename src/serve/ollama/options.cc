#include "serve/ollama/options.h"

#include <algorithm>
#include <cstdlib>

#include "serve/tasks/sampling.h"

namespace doppio::serve {
namespace {

constexpr Member kOllamaOptions[] = {
    // These are obeyed,
    {"frequency_penalty"},
    {"min_p"},
    {"num_predict"},
    {"presence_penalty"},
    {"repeat_last_n"},
    {"repeat_penalty"},
    {"seed"},
    {"stop"},
    {"temperature"},
    {"top_k"},
    {"top_p"},
    // these say how to load a model or to cut a prompt, which is never cut,
    {"draft_num_predict"},
    {"f16_kv"},
    {"low_vram"},
    {"main_gpu"},
    {"num_batch"},
    {"num_ctx"},
    {"num_gpu"},
    {"num_keep"},
    {"num_thread"},
    {"numa"},
    {"use_mlock"},
    {"use_mmap"},
    // and these are off, or belong to one that is.
    {"embedding_only", "[false]"},
    {"logits_all", "[false]"},
    {"mirostat", "[0]"},
    {"mirostat_eta"},
    {"mirostat_tau"},
    {"penalize_newline", "[true]"},
    {"tfs_z", "[1]"},
    {"typical_p", "[1]"},
    {"vocab_only", "[false]"}};

struct TimeUnit {
  std::string_view name;
  double seconds;
};

constexpr TimeUnit kTimeUnits[] = {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                                   {"s", 1},     {"m", 60},    {"h", 3600}};

// As Go reads it: a sign, then numbers that each have a unit.
double parse_duration(const Field& field) {
  std::string_view rest = field.string();
  const double sign = rest.starts_with('-') ? -1 : 1;
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  double seconds = 0;
  while (!rest.empty() && rest != "0") {
    const std::string number(rest.substr(0, rest.find_first_not_of("0123456789.")));
    rest.remove_prefix(number.size());
    const TimeUnit* unit =
        std::ranges::find_if(kTimeUnits, [&](const TimeUnit& each) { return rest.starts_with(each.name); });
    if (number.empty() || unit == std::end(kTimeUnits))
      field.refuse("must be a number of seconds, or a time such as 1h30m");
    seconds += std::strtod(number.c_str(), nullptr) * unit->seconds;
    rest.remove_prefix(unit->name.size());
  }
  return sign * seconds;
}

void read_ollama_options(const Field& given, GenerationOptions& options) {
  read_sampling(given, options);
  options.stops = read_stops(given["stop"]);
  options.max_tokens =
      static_cast<uint32_t>(std::max<int64_t>(given["num_predict"].integer(-2, INT32_MAX, 0), 0));
  if (!given["repeat_last_n"]) return;
  const int64_t window = given["repeat_last_n"].integer(-1, INT32_MAX);
  options.penalty_window = window < 0 ? UINT32_MAX : static_cast<uint32_t>(window);
  if (window == 0) options.repeat_penalty = options.presence_penalty = options.frequency_penalty = 0;
}

}  // namespace

Models::Clock::duration read_keep_alive(const Field& field) {
  constexpr double kLongest = 1e9;  // In nanoseconds, it fits 63 bits.
  if (field.is_unset()) return Models::kForever;
  const double seconds = field.is_string() ? parse_duration(field) : field.number(-1e300, 1e300, 0);
  if (seconds < 0 || seconds > kLongest) return Models::kForever;
  return std::chrono::duration_cast<Models::Clock::duration>(std::chrono::duration<double>(seconds));
}

void check_options(const Field& options) { options.expect_only(kOllamaOptions); }

Job start_ollama_job(const Call& call, const Field& body) {
  check_options(body["options"]);
  const Models::Clock::duration keep_alive = read_keep_alive(body["keep_alive"]);
  // Ollama's defaults.
  Job job = start_job(call, body, body["user"], {.temperature = 0.8F, .top_k = 40, .top_p = 0.9F});
  call.models.keep_for(job.model->card, keep_alive);
  job.streams = body["stream"].boolean(true);
  read_ollama_options(body["options"], job.options);
  read_scores(body, job.options);

  const Field format = body["format"];
  if (format.is_object()) {
    constrain(job, DOPPIO_CONSTRAINT_JSON_SCHEMA, format);
  } else if (!format.is_unset()) {
    format.one_of({"json"});
    constrain(job, DOPPIO_CONSTRAINT_JSON, format);
  }
  return job;
}

}  // namespace doppio::serve
