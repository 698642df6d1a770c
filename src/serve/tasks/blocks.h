// A reply as a row of blocks, which is how Anthropic's Messages and OpenAI's Responses give it.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

struct Block {
  enum Kind { kReasoning, kText, kCall };

  Kind kind;
  std::string text = {};  // Of a call, its arguments.
  ToolCall call = {};
  std::vector<TokenScore> scores = {};
};

// For a job with one choice. The last of blocks() is opened, extended and closed before the next.
class BlockWriter : public Writer {
 public:
  Json whole(const std::vector<Reply>& choices, const Usage& usage) final;
  std::string add(size_t choice, const Reply& piece) final;

 protected:
  explicit BlockWriter(bool shows_reasoning) : shows_reasoning_(shows_reasoning) {}

  virtual Json describe(const Usage& usage) const = 0;
  virtual void open() = 0;
  virtual void extend(const Block& delta) = 0;
  virtual void close() = 0;

  // Adds a named event to the stream. `fields` gets that name as its type.
  void emit(const std::string& type, Json fields);
  std::string take_events() { return std::exchange(events_, ""); }

  const std::vector<Block>& blocks() const { return blocks_; }
  const Reply& ending() const { return ending_; }

 private:
  void append(const Block& delta);

  bool shows_reasoning_;
  std::vector<Block> blocks_;
  std::vector<TokenScore> early_scores_;  // Of tokens whose text has not come yet.
  Reply ending_;
  std::string events_;
};

}  // namespace doppio::serve
