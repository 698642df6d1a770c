// From a prompt to generated text, reasoning and calls.
#pragma once

#include "tasks/chat.h"
#include "text/chat/reply_reader.h"
#include "text/text_stream.h"

namespace doppio::tasks {

// One thread at a time may use one. Its model must outlive it.
class Generation {
 public:
  struct Options {
    std::vector<std::string> stops;
    bool ignores_end;  // Of the model's own tokens and strings that end a text.
    bool is_reply;     // The text starts afresh, so it lacks the space that starts a first token.
    std::optional<grammar::Grammar> constraint = {};
    std::shared_ptr<const chat::ReplyRules> reply = nullptr;  // Without it, all is text.
  };

  struct Piece {
    int32_t token;
    std::string text;  // Whole characters, and no part of a stop string.
    generate::Finish finish;
    int64_t reused_tokens;
    generate::DraftCounts drafts;
    std::string stop;  // The stop string that it completes.
    std::optional<generate::Score> score;
    std::vector<generate::Score> prompt_scores;
    std::string reasoning = {};
    bool is_reasoning = false;
    std::vector<chat::Call> calls = {};
  };

  // Queues the request; nothing runs yet.
  Generation(const ChatModel& model, generate::Request request, const Options& options);

  // Absent after the last. After a cancellation it may be called again.
  std::optional<Piece> next(const RunOptions& options);

 private:
  chat::ReplyReader::Part read(int32_t token, generate::Finish finish);
  std::string write_answer(std::string_view bytes, int32_t token, generate::Finish finish);

  const ChatModel& model_;
  std::optional<chat::ReplyReader> reader_;
  TextStream stream_;
  TextStream reasoning_ = {{}, false};
  generate::Scheduler::Handle sequence_;  // Null once it has ended.
  int64_t delivered_ = 0;
};

}  // namespace doppio::tasks
