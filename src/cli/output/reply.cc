#include "cli/output/reply.h"

#include <cstdio>
#include <system_error>

#include "cli/output/display.h"

namespace doppio::cli {
namespace {

constexpr const char* kFinishNames[] = {"interrupted", "end", "stop", "max_tokens", "context"};

Json to_json(const TokenScore& score) {
  Json top = Json::array();
  for (const doppio_logprob& entry : score.top)
    top.append(Json::object({{"token", entry.token}, {"logprob", entry.logprob}}));
  return Json::object({{"token", score.token}, {"logprob", score.logprob}, {"top", std::move(top)}});
}

Json to_json(const ToolCall& call) {
  return Json::object({{"id", call.id}, {"name", call.name}, {"arguments", Json::parse(call.arguments)}});
}

void flush_reply() {
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "standard output");
}

class ReplyWriter {
 public:
  explicit ReplyWriter(bool is_json) : is_json_(is_json) {}

  void add(const Generation& latest) {
    const std::vector<ToolCall> calls = latest.calls();
    turn_.reasoning += latest.reasoning();
    turn_.calls.insert(turn_.calls.end(), calls.begin(), calls.end());
    text_ += latest.text();
    tokens_.push_back(latest.token());
    for (const TokenScore& score : latest.prompt_scores()) prompt_scores_.push_back(to_json(score));
    if (const std::optional<TokenScore> score = latest.score()) scores_.push_back(to_json(*score));
    if (is_json_) return;

    show(stderr, latest.reasoning());
    show(stdout, latest.text());
    for (const ToolCall& call : calls) {
      end_line();
      print_json(to_json(call));
    }
    flush_reply();
  }

  Turn finish(const Tokens& prompt, const Generation& ended) {
    end_line();
    if (is_json_) {
      print_json(describe(prompt, ended));
    } else if (text_.empty() && turn_.calls.empty()) {
      display("\n");
    }
    flush_reply();
    turn_.parts.emplace_back(std::move(text_));
    return std::move(turn_);
  }

 private:
  void show(std::FILE* stream, std::string_view text) {
    if (text.empty()) return;
    if (stream != open_line_) end_line();
    print_generated(stream, text);
    open_line_ = text.ends_with('\n') ? nullptr : stream;
  }

  void end_line() {
    if (open_line_ != nullptr) display(std::exchange(open_line_, nullptr), "\n");
  }

  Json describe(const Tokens& prompt, const Generation& ended) const {
    Json calls = Json::array();
    for (const ToolCall& call : turn_.calls) calls.append(to_json(call));
    Json result = Json::object({{"text", text_},
                                {"reasoning", turn_.reasoning},
                                {"calls", std::move(calls)},
                                {"tokens", tokens_},
                                {"prompt_tokens", prompt},
                                {"reused_tokens", ended.reused_tokens()},
                                {"drafted_tokens", ended.drafted_tokens()},
                                {"accepted_tokens", ended.accepted_tokens()},
                                {"finish", kFinishNames[ended.finish()]}});
    if (!scores_.empty()) result.set("logprobs", scores_);
    if (!prompt_scores_.empty()) result.set("prompt_logprobs", prompt_scores_);
    return result;
  }

  bool is_json_;
  Turn turn_ = {"assistant"};
  std::string text_;
  Tokens tokens_;
  std::vector<Json> scores_;
  std::vector<Json> prompt_scores_;
  std::FILE* open_line_ = nullptr;  // The stream whose last line has no end yet.
};

}  // namespace

Turn write_reply(const LanguageModel& model, const Tokens& prompt, Generation generation, bool is_json,
                 const RunOptions& run) {
  ReplyWriter writer(is_json);
  try {
    while (generation.next(run)) writer.add(generation);
  } catch (const Error& error) {
    if (error.status() != DOPPIO_ERROR_CANCELLED) throw;
  }
  Turn turn = writer.finish(prompt, generation);
  if (generation.finish() == DOPPIO_FINISH_CONTEXT_FULL)
    print_note(fmt::format("the text is cut short: the context of {} tokens is full", model.info().context));
  return turn;
}

}  // namespace doppio::cli
