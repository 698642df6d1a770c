// /v1/completions.
#include <algorithm>

#include "serve/openai/choices.h"
#include "serve/openai/parameters.h"
#include "serve/tasks/sampling.h"
#include "serve/tasks/texts.h"
#include "serve/tasks/token_scores.h"

namespace doppio::serve {
namespace {

constexpr uint32_t kDefaultTextTokens = 16;
constexpr Member kTextParameters[] = {{"echo"}, {"prompt"}, {"suffix"}};

// A prompt that its choices start with.
struct Echo {
  std::string text;
  Tokens tokens;
};

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// The older shape of log probabilities, which has a list for each property of the tokens.
class ScoreColumns {
 public:
  // `offset` counts the characters before the next token.
  ScoreColumns(const LanguageModel& model, size_t& offset) : model_(model), offset_(offset) {}

  // The first token has no score. The text may lack one such as BOS, or the space that starts the first word.
  void add_echo(const Echo& echo, const std::vector<TokenScore>& scores) {
    std::string_view rest = echo.text;
    for (size_t index = 0; index < echo.tokens.size(); ++index) {
      const std::string_view bytes = model_.token_bytes(echo.tokens[index]);
      const std::string_view shown = bytes.substr(bytes.starts_with(' ') && !rest.starts_with(' ') ? 1 : 0);
      const size_t size = rest.starts_with(shown) ? shown.size() : 0;
      add_row(bytes, index == 0 ? nullptr : &scores.at(index - 1), rest.substr(0, size));
      rest.remove_prefix(size);
    }
    offset_ = count_characters(echo.text);
  }

  void add(const TokenScore& score) {
    const std::string_view bytes = model_.token_bytes(score.token);
    add_row(bytes, &score, bytes);
  }

  Json take() {
    Json columns = Json::object();
    columns.set("tokens", std::move(tokens_));
    columns.set("token_logprobs", std::move(logprobs_));
    columns.set("top_logprobs", std::move(alternatives_));
    columns.set("text_offset", std::move(offsets_));
    return columns;
  }

 private:
  void add_row(std::string_view bytes, const TokenScore* score, std::string_view shown) {
    tokens_.append(spell_token(bytes));
    logprobs_.append(score != nullptr ? Json(finite_logprob(score->logprob)) : Json());
    alternatives_.append(score != nullptr ? describe_alternatives(*score) : Json());
    offsets_.append(offset_);
    offset_ += count_characters(shown);
  }

  // With the token itself. Of tokens that are spelled alike, the likeliest stays.
  Json describe_alternatives(const TokenScore& score) const {
    Json top = Json::object();
    const auto add = [&](int32_t token, float logprob) {
      const std::string spelling = spell_token(model_.token_bytes(token));
      if (!top.has(spelling)) top.set(spelling, finite_logprob(logprob));
    };
    for (const doppio_logprob& other : score.top) add(other.token, other.logprob);
    add(score.token, score.logprob);
    return top;
  }

  const LanguageModel& model_;
  size_t& offset_;
  Json tokens_ = Json::array();
  Json logprobs_ = Json::array();
  Json alternatives_ = Json::array();
  Json offsets_ = Json::array();
};

class TextWriter final : public ChoiceWriter {
 public:
  TextWriter(const Job& job, const Field& body, std::vector<Echo> echoes)
      : ChoiceWriter(job, body, "cmpl-", "text_completion"),
        model_(job.language()),
        has_scores_(job.options.logprobs),
        choices_for_each_(job.choices_for_each),
        echoes_(std::move(echoes)),
        offsets_(job.inputs.size() * job.choices_for_each) {}

  std::string add(size_t index, const Reply& piece) override {
    const bool has_news =
        !piece.is_empty() || piece.finish != DOPPIO_FINISH_NOT || echo_in(index, piece) != nullptr;
    return has_news ? chunk(index, describe_choice(index, piece), &piece) : "";
  }

 private:
  const Echo* echo_in(size_t index, const Reply& reply) const {
    return reply.is_start && !echoes_.empty() ? &echoes_[index / choices_for_each_] : nullptr;
  }

  Json describe_choice(size_t index, const Reply& reply) override {
    const Echo* echo = echo_in(index, reply);
    Json choice =
        Json::object({{"text", echo != nullptr ? echo->text + reply.text : reply.text}, {"logprobs", {}}});
    if (!has_scores_) return choice;

    ScoreColumns columns(model_, offsets_[index]);
    if (echo != nullptr) columns.add_echo(*echo, reply.prompt_scores);
    for (const TokenScore& score : reply.scores) columns.add(score);
    choice.set("logprobs", columns.take());
    return choice;
  }

  const LanguageModel& model_;
  bool has_scores_;
  size_t choices_for_each_;
  std::vector<Echo> echoes_;
  std::vector<size_t> offsets_;
};

Job read_text_job(const Call& call, const Field& body) {
  Job job = start_completion_job(call, body, kTextParameters);
  const bool echoes = body["echo"].boolean(false);
  if (!token_limit(body)) job.options.max_tokens = kDefaultTextTokens;
  if (!body["logprobs"].is_unset()) ask_for_scores(body["logprobs"], job.options);
  job.options.prompt_logprobs = echoes && job.options.logprobs;

  const Field suffix = body["suffix"];
  if (echoes && !suffix.is_unset()) suffix.refuse("cannot be given with echo");
  const LanguageModel& model = job.language();
  std::vector<Echo> prompts;
  for (const Field& text : split_texts(body["prompt"], kMostChoices / job.choices_for_each)) {
    const Tokens& tokens = job.inputs.emplace_back(Job::Input{read_prompt(call, model, text, suffix)}).tokens;
    if (echoes) prompts.push_back({text.is_string() ? text.string() : model.decode(tokens), tokens});
  }
  job.writer = std::make_unique<TextWriter>(job, body, std::move(prompts));
  return job;
}

}  // namespace

Response complete_text(const Call& call) { return run_job(call, read_text_job); }

}  // namespace doppio::serve
