#include "tasks/speech/generation_config.h"

#include "core/error.h"
#include "models/config.h"
#include "models/folder/generation_config.h"
#include "tasks/speech/languages.h"

namespace doppio::tasks::speech {
namespace {

constexpr int64_t kUsualVocabulary = 51865;
constexpr int64_t kUsualContext = 448;
constexpr int64_t kLongestContext = 1 << 16;

constexpr std::string_view kHarmlessWhisperKeys[] = {
    // Of word timestamps, and of prompts, whose token the tokeniser has too.
    "alignment_heads", "prev_sot_token_id", "prompt_condition_type=\"first-segment\"",
    // These choose when to try again at a higher temperature, which a greedy search never does.
    "compression_ratio_threshold", "logprob_threshold"};

void refuse_other_searches(const Json& settings) {
  constexpr std::string_view kNeutral[] = {"*=false", "*_penalty=1"};
  constexpr std::string_view kOn[] = {"*=true"};
  models::refuse_constraints(settings);
  refuse_set(settings,
             {"condition_on_prev_tokens", "force_unique_generate_call", "no_speech_threshold",
              "repetition_penalty", "stop_strings"},
             kNeutral);
  refuse_set(settings, {"_detect_timestamp_from_logprob"}, kOn);
}

class TokenReader {
 public:
  TokenReader(const Json& settings, int64_t vocabulary) : settings_(settings), vocabulary_(vocabulary) {}

  int32_t checked(const Json& id, std::string_view key) const {
    if (id.is_null()) return kNoToken;
    const int64_t token = id.as_integer(key);
    if (token < 0 || token >= vocabulary_)
      fail(Fault::kInvalidFile, "\"{}\" has the token {}, but there are {}", key, token, vocabulary_);
    return static_cast<int32_t>(token);
  }

  int32_t required(std::string_view key) const {
    const Json& given = settings_[key];
    if (given.is_array() && given.as_items(key).size() != 1) models::refuse_value(key, given);
    const int32_t token = checked(given.is_array() ? given.as_items(key)[0] : given, key);
    if (token == kNoToken) fail(Fault::kInvalidFile, "\"{}\" is missing", key);
    return token;
  }

  // transformers passes over an id that is no token's.
  Tokens list(std::string_view key) const {
    Tokens tokens;
    for (const int64_t id : models::read_token_ids(settings_, key)) {
      if (id >= 0 && id < vocabulary_) tokens.push_back(static_cast<int32_t>(id));
    }
    return tokens;
  }

  std::map<std::string, int32_t> by_name(std::string_view key) const {
    std::map<std::string, int32_t> tokens;
    for (const auto& [name, id] : settings_.members(key)) {
      if (!id.is_null()) tokens[language_code(name)] = checked(id, key);
    }
    return tokens;
  }

  // From [[1,token],[2,token]...].
  Tokens forced(const Json& source) const {
    constexpr const char* kKey = "forced_decoder_ids";
    Tokens tokens;
    for (const Json& item : source.items(kKey)) {
      const std::span<const Json> pair = item.as_items(kKey);
      if (pair.size() != 2 || pair[0].as_integer(kKey) != std::ssize(tokens) + 1)
        models::refuse_value(kKey, source[kKey]);
      tokens.push_back(checked(pair[1], kKey));
    }
    return tokens;
  }

 private:
  const Json& settings_;
  int64_t vocabulary_;
};

int32_t find_token(const std::map<std::string, int32_t>& tokens, const std::string& name, const char* what) {
  if (const auto found = tokens.find(name); found != tokens.end()) return found->second;
  if (tokens.empty())
    fail(Fault::kUnsupported, "its generation_config.json lists no {}s; it is outdated", what);
  std::string known;
  for (const auto& entry : tokens) known += text(" {}", entry.first);
  reject("the model has no {} \"{:.40}\"; it has these:{}", what, name, known);
}

}  // namespace

GenerationConfig GenerationConfig::read(const Json& settings, const Json& config) {
  refuse_other_searches(settings);
  const auto size = [](const Json& source, const char* key, int64_t usual, int64_t largest = INT32_MAX) {
    return source.has(key) ? models::as_size(source[key], key, largest) : usual;
  };
  GenerationConfig result = {size(config, "vocab_size", kUsualVocabulary),
                             size(config, "max_target_positions", kUsualContext, kLongestContext)};
  const TokenReader tokens(settings, result.vocabulary);
  result.start = tokens.required("decoder_start_token_id");
  result.end = tokens.required("eos_token_id");
  result.no_timestamps = tokens.checked(settings["no_timestamps_token_id"], "no_timestamps_token_id");
  result.languages = tokens.by_name("lang_to_id");
  result.tasks = tokens.by_name("task_to_id");
  result.forced = tokens.forced(settings.has("forced_decoder_ids") ? settings : config);
  result.suppressed = tokens.list("suppress_tokens");
  result.suppressed_first = tokens.list("begin_suppress_tokens");
  result.latest_first_timestamp =
      std::clamp<int64_t>(settings.integer("max_initial_timestamp_index", INT32_MAX), 0, INT32_MAX);
  result.max_length = size(settings, "max_length", result.context);
  if (settings.has("max_new_tokens")) result.max_new_tokens = size(settings, "max_new_tokens", 0);
  result.language = settings.string("language", "");
  result.task = settings.string("task", "");
  result.is_multilingual = settings.flag("is_multilingual", true);
  result.always_has_timestamps = settings.flag("return_timestamps", false);
  if (&settings != &config) models::refuse_unknown_generation_keys(settings, kHarmlessWhisperKeys);
  return result;
}

Tokens GenerationConfig::first_tokens(std::string wanted_language, bool translates,
                                      bool has_timestamps) const {
  if (!is_multilingual) {
    if (translates || (!wanted_language.empty() && language_code(wanted_language) != "en"))
      reject("the model knows only English, so it {}",
             translates ? "cannot translate" : "takes no other language");
    wanted_language.clear();
  }
  if (wanted_language.empty()) wanted_language = language;
  const std::string wanted_task = translates ? "translate" : task;

  Tokens tokens = {start};
  if (wanted_language.empty() && wanted_task.empty()) {
    tokens.insert(tokens.end(), forced.begin(), forced.end());
    if (forced.empty()) tokens.push_back(kNoToken);
  } else {
    tokens.push_back(wanted_language.empty()
                         ? kNoToken
                         : find_token(languages, language_code(wanted_language), "language"));
    tokens.push_back(find_token(tasks, wanted_task.empty() ? "transcribe" : wanted_task, "task"));
  }
  if (tokens.back() == no_timestamps && no_timestamps != kNoToken) tokens.pop_back();
  if (!has_timestamps) tokens.push_back(no_timestamps);
  if (has_timestamps && no_timestamps == kNoToken) {
    fail(Fault::kUnsupported,
         "timestamps, which a long recording needs too, need \"no_timestamps_token_id\" in its "
         "generation_config.json");
  }
  // Only the language can be detected.
  const auto rest = tokens.begin() + std::min<int64_t>(languages.empty() ? 1 : 2, std::ssize(tokens));
  tokens.erase(std::remove(rest, tokens.end(), kNoToken), tokens.end());
  return tokens;
}

std::string GenerationConfig::language_of(int32_t token) const {
  const auto found =
      std::ranges::find_if(languages, [&](const auto& entry) { return entry.second == token; });
  return found != languages.end() ? found->first : is_multilingual ? "" : "en";
}

}  // namespace doppio::tasks::speech
