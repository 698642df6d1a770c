// Language models; language.h documents the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_LANGUAGE_HPP_
#define DOPPIO_LANGUAGE_HPP_

#include <doppio/language.h>
#include <doppio/adapter.hpp>
#include <doppio/conversation.hpp>
#include <doppio/language_training.hpp>
#include <doppio/model.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {
inline namespace v1 {

using Tokens = std::vector<std::int32_t>;
using Finish = doppio_finish;
using Perplexity = doppio_perplexity;

// See doppio_language_options.
struct LanguageOptions {
  ModelOptions model = {};
  std::uint32_t context = 0;
  std::uint32_t batch = 0;
  doppio_dtype cache_dtype = DOPPIO_UNDEFINED;
  std::string adapter = {};
  double memory_share = 0;
  std::string projector = {};
  std::string draft = {};
  std::vector<std::uint64_t> gpu_memory = {};
  std::uint32_t cpu_layers = 0;
  bool no_ttt = false;
};

// See doppio_generation_options.
struct GenerationOptions {
  std::uint32_t max_tokens = 0;
  float temperature = 0;
  std::uint32_t top_k = 0;
  float top_p = 0;
  float min_p = 0;
  float repeat_penalty = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::uint32_t penalty_window = 0;
  std::uint64_t seed = 0;
  std::vector<std::string> stops = {};
  bool ignore_end = false;
  bool is_reply = false;
  bool spares_prompt = false;
  std::uint64_t group = 0;
  std::string cache_key = {};
  doppio_constraint constraint = DOPPIO_CONSTRAINT_NONE;
  std::string constraint_source = {};
  std::vector<doppio_token_bias> biases = {};
  bool logprobs = false;
  std::uint32_t top_logprobs = 0;
  bool prompt_logprobs = false;
};

// See doppio_token_score.
struct TokenScore {
  std::int32_t token;
  float logprob;
  std::vector<doppio_logprob> top;
};

// See doppio_perplexity_options.
struct PerplexityOptions {
  std::uint32_t chunk_length = 0;
  std::uint32_t max_chunks = 0;
  std::function<bool(const Perplexity& so_far)> progress = nullptr;  // True cancels.
  RunOptions run = {};
};

struct Message {
  std::string role;
  std::string content;
};

namespace detail {

inline Tokens to_tokens(const Tensor& tensor) {
  const std::int32_t* first = tensor.data<std::int32_t>();
  return {first, first + tensor.size()};
}

// The result points to `options` and to `stops`, which this fills.
inline doppio_generation_options to_c(const GenerationOptions& options, std::vector<doppio_string>& stops) {
  stops.reserve(options.stops.size());
  for (const std::string& stop : options.stops) stops.push_back({stop.data(), stop.size()});

  doppio_generation_options raw{};
  raw.struct_size = sizeof raw;
  raw.max_tokens = options.max_tokens;
  raw.temperature = options.temperature;
  raw.top_k = options.top_k;
  raw.top_p = options.top_p;
  raw.min_p = options.min_p;
  raw.repeat_penalty = options.repeat_penalty;
  raw.presence_penalty = options.presence_penalty;
  raw.frequency_penalty = options.frequency_penalty;
  raw.penalty_window = options.penalty_window;
  raw.seed = options.seed;
  raw.stops = stops.data();
  raw.stop_count = stops.size();
  raw.ignore_end = options.ignore_end ? 1 : 0;
  raw.is_reply = options.is_reply ? 1 : 0;
  raw.spares_prompt = options.spares_prompt ? 1 : 0;
  raw.group = options.group;
  raw.cache_key = options.cache_key.c_str();
  raw.constraint = options.constraint;
  raw.constraint_source = to_c(options.constraint_source);
  raw.biases = options.biases.data();
  raw.bias_count = options.biases.size();
  raw.logprobs = options.logprobs ? 1 : 0;
  raw.top_logprobs = options.top_logprobs;
  raw.prompt_logprobs = options.prompt_logprobs ? 1 : 0;
  return raw;
}

inline TokenScore from_c(const doppio_token_score& score) {
  return {score.own.token, score.own.logprob, {score.top, score.top + score.top_count}};
}

}  // namespace detail

// Whether `path` is a GGUF file or a Hugging Face folder.
inline bool is_language_model(const std::string& path) { return doppio_is_language_model(path.c_str()) != 0; }

// A text as it is generated: while (generation.next()) std::cout << generation.text();
class Generation {
 public:
  // Waits for another token. False after the last.
  bool next(const RunOptions& options = {}) {
    const doppio_run_options raw = detail::to_c(options);
    const doppio_piece* piece = nullptr;
    detail::check(doppio_generation_next(handle_.get(), &raw, &piece));
    doppio_piece after_last{};
    after_last.token = piece_.token;
    after_last.text = {"", 0};
    after_last.finish = piece_.finish;
    after_last.reused_tokens = piece_.reused_tokens;
    after_last.drafted_tokens = piece_.drafted_tokens;
    after_last.accepted_tokens = piece_.accepted_tokens;
    piece_ = piece != nullptr ? *piece : after_last;
    return piece != nullptr;
  }

  // Of the latest token; see doppio_piece.
  std::int32_t token() const { return piece_.token; }
  std::string_view text() const { return {piece_.text.data, piece_.text.size}; }
  Finish finish() const { return piece_.finish; }
  std::uint32_t reused_tokens() const { return piece_.reused_tokens; }
  std::uint32_t drafted_tokens() const { return piece_.drafted_tokens; }
  std::uint32_t accepted_tokens() const { return piece_.accepted_tokens; }

  std::string_view stop() const { return detail::view_of(piece_.stop); }
  std::string_view reasoning() const { return detail::view_of(piece_.reasoning); }
  bool is_reasoning() const { return piece_.is_reasoning != 0; }

  std::vector<ToolCall> calls() const {
    std::vector<ToolCall> result;
    for (const doppio_tool_call* call = piece_.calls; call != piece_.calls + piece_.call_count; ++call) {
      result.push_back({std::string(detail::view_of(call->id)), std::string(detail::view_of(call->name)),
                        std::string(detail::view_of(call->arguments))});
    }
    return result;
  }

  std::optional<TokenScore> score() const {
    return piece_.score != nullptr ? std::optional(detail::from_c(*piece_.score)) : std::nullopt;
  }

  std::vector<TokenScore> prompt_scores() const {
    std::vector<TokenScore> result;
    result.reserve(piece_.prompt_score_count);
    for (std::size_t index = 0; index < piece_.prompt_score_count; ++index)
      result.push_back(detail::from_c(piece_.prompt_scores[index]));
    return result;
  }

  // Waits for all that is left, as the assistant's turn of a conversation.
  Turn reply(const RunOptions& options = {}) {
    Turn turn = {"assistant", {std::string()}};
    while (next(options)) {
      std::get<std::string>(turn.parts[0]) += text();
      turn.reasoning += reasoning();
      for (ToolCall& call : calls()) turn.calls.push_back(std::move(call));
    }
    return turn;
  }

  // Waits for all the text that is left.
  std::string rest(const RunOptions& options = {}) {
    std::string result;
    while (next(options)) result += text();
    return result;
  }

 private:
  friend class LanguageModel;
  friend class Prompt;

  explicit Generation(std::shared_ptr<doppio_generation> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<doppio_generation> handle_;
  doppio_piece piece_{};
};

// A conversation as one model reads it. It keeps the model alive. Copies share it.
class Prompt {
 public:
  Tokens tokens() const {
    doppio_tensor* result = nullptr;
    detail::check(doppio_prompt_tokens(handle_.get(), &result));
    return detail::to_tokens(Tensor(result));
  }

  Tensor logits(std::size_t first = 0, const RunOptions& options = {}) const {
    const doppio_run_options raw = detail::to_c(options);
    doppio_tensor* result = nullptr;
    detail::check(doppio_prompt_logits(handle_.get(), first, &raw, &result));
    return Tensor(result);
  }

  // The assistant's next message.
  Generation generate(const GenerationOptions& options = {}) const {
    std::vector<doppio_string> stops;
    const doppio_generation_options raw = detail::to_c(options, stops);
    doppio_generation* generation = nullptr;
    detail::check(doppio_prompt_generate(handle_.get(), &raw, &generation));
    return Generation(
        {generation, [prompt = handle_](doppio_generation* old) { doppio_generation_release(old); }});
  }

 private:
  friend class LanguageModel;

  explicit Prompt(std::shared_ptr<doppio_prompt> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<doppio_prompt> handle_;
};

// Copies share it, and any number of threads may use it at once.
class LanguageModel {
 public:
  static LanguageModel load(const std::string& path, const LanguageOptions& options = {}) {
    const auto model_options = std::make_shared<detail::RawModelOptions>(options.model);
    doppio_language_options raw{};
    raw.struct_size = sizeof raw;
    raw.model = model_options->get();
    raw.context = options.context;
    raw.batch = options.batch;
    raw.cache_dtype = options.cache_dtype;
    raw.adapter = options.adapter.empty() ? nullptr : options.adapter.c_str();
    raw.memory_share = options.memory_share;
    raw.projector = options.projector.empty() ? nullptr : options.projector.c_str();
    raw.draft = options.draft.empty() ? nullptr : options.draft.c_str();
    raw.gpu_memory = options.gpu_memory.data();
    raw.gpu_memory_count = options.gpu_memory.size();
    raw.cpu_layers = options.cpu_layers;
    raw.no_ttt = options.no_ttt ? 1 : 0;

    doppio_language_model* handle = nullptr;
    detail::check(doppio_language_model_load(path.c_str(), &raw, &handle));
    LanguageModel model;
    // The deleter keeps the callbacks alive.
    model.handle_.reset(handle,
                        [model_options](doppio_language_model* old) { doppio_language_model_release(old); });
    return model;
  }

  const doppio_language_info& info() const { return *doppio_language_model_get_info(handle()); }
  doppio_language_model* handle() const { return handle_.get(); }

  doppio_language_activity activity() const {
    doppio_language_activity result{};
    result.struct_size = sizeof result;
    detail::check(doppio_language_model_get_activity(handle(), &result));
    return result;
  }

  Tokens encode(std::string_view text) const {
    doppio_tensor* tokens = nullptr;
    detail::check(doppio_language_model_encode(handle(), {text.data(), text.size()}, &tokens));
    return detail::to_tokens(Tensor(tokens));
  }

  Tokens tokenize(std::string_view text, bool add_special, bool parse_special) const {
    doppio_tensor* tokens = nullptr;
    detail::check(doppio_language_model_tokenize(handle(), detail::to_c(text), add_special ? 1 : 0,
                                                 parse_special ? 1 : 0, &tokens));
    return detail::to_tokens(Tensor(tokens));
  }

  Tokens encode_infill(std::string_view prefix, std::string_view suffix) const {
    doppio_tensor* tokens = nullptr;
    detail::check(
        doppio_language_model_encode_infill(handle(), detail::to_c(prefix), detail::to_c(suffix), &tokens));
    return detail::to_tokens(Tensor(tokens));
  }

  std::string_view token_bytes(std::int32_t token) const {
    doppio_string bytes{};
    detail::check(doppio_language_model_token_bytes(handle(), token, &bytes));
    return detail::view_of(bytes);
  }

  // `options`, with those of the sampling settings that the model's files give.
  GenerationOptions recommend(GenerationOptions options = {}) const {
    std::vector<doppio_string> stops;
    doppio_generation_options raw = detail::to_c(options, stops);
    detail::check(doppio_language_model_recommend(handle(), &raw));
    options.temperature = raw.temperature;
    options.top_k = raw.top_k;
    options.top_p = raw.top_p;
    options.min_p = raw.min_p;
    options.repeat_penalty = raw.repeat_penalty;
    options.penalty_window = raw.penalty_window;
    return options;
  }

  Tokens encode_chat(const std::vector<Message>& messages) const {
    std::vector<doppio_message> raw;
    raw.reserve(messages.size());
    for (const Message& message : messages) {
      raw.push_back({message.role.c_str(), {message.content.data(), message.content.size()}});
    }
    doppio_tensor* tokens = nullptr;
    detail::check(doppio_language_model_encode_chat(handle(), raw.data(), raw.size(), &tokens));
    return detail::to_tokens(Tensor(tokens));
  }

  // Applies the chat template, and encodes the images.
  Prompt prepare(const Conversation& conversation, const PromptOptions& options = {}) const {
    doppio_prompt* prompt = detail::create_prompt(handle(), conversation, options);
    return Prompt({prompt, [model = handle_](doppio_prompt* old) { doppio_prompt_release(old); }});
  }

  std::string decode(const Tokens& tokens) const {
    doppio_tensor* text = nullptr;
    detail::check(doppio_language_model_decode(handle(), tokens.data(), tokens.size(), &text));
    return std::string(Tensor(text).string(0));
  }

  Tensor logits(const Tokens& tokens, std::size_t first = 0, const RunOptions& options = {}) const {
    const doppio_run_options raw = detail::to_c(options);
    doppio_tensor* result = nullptr;
    detail::check(doppio_language_model_logits(handle(), tokens.data(), tokens.size(), first, &raw, &result));
    return Tensor(result);
  }

  Perplexity perplexity(const Tokens& tokens, const PerplexityOptions& options = {}) const {
    const doppio_run_options run = detail::to_c(options.run);
    doppio_perplexity_options raw{};
    raw.struct_size = sizeof raw;
    raw.run = &run;
    raw.chunk_length = options.chunk_length;
    raw.max_chunks = options.max_chunks;
    raw.user = const_cast<PerplexityOptions*>(&options);
    if (options.progress) {
      raw.progress = [](void* user, const Perplexity* so_far) {
        return static_cast<PerplexityOptions*>(user)->progress(*so_far) ? 1 : 0;
      };
    }
    const Perplexity* result = nullptr;
    detail::check(doppio_language_model_perplexity(handle(), tokens.data(), tokens.size(), &raw, &result));
    return *result;
  }

  // The generation keeps the model alive.
  Generation generate(const Tokens& prompt, const GenerationOptions& options = {}) const {
    std::vector<doppio_string> stops;
    const doppio_generation_options raw = detail::to_c(options, stops);
    doppio_generation* generation = nullptr;
    detail::check(doppio_generation_start(handle(), prompt.data(), prompt.size(), &raw, &generation));
    return Generation(
        {generation, [model = handle_](doppio_generation* old) { doppio_generation_release(old); }});
  }

  // The assistant's next message.
  Generation chat(const std::vector<Message>& messages, GenerationOptions options = {}) const {
    options.is_reply = true;
    return generate(encode_chat(messages), options);
  }

 private:
  LanguageModel() = default;

  std::shared_ptr<doppio_language_model> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_LANGUAGE_HPP_
