#include "serve/tasks/blocks.h"

namespace doppio::serve {

Json BlockWriter::whole(const std::vector<Reply>& choices, const Usage& usage) {
  add(0, choices[0]);
  return describe(usage);
}

std::string BlockWriter::add(size_t, const Reply& piece) {
  const bool is_last = piece.finish != DOPPIO_FINISH_NOT;
  early_scores_.insert(early_scores_.end(), piece.scores.begin(), piece.scores.end());
  if (shows_reasoning_ && !piece.reasoning.empty()) append({Block::kReasoning, piece.reasoning});

  // A reply with nothing in it still has a text, and the end token's score belongs to the text before it.
  const bool ends_text = is_last && piece.calls.empty() &&
                         (blocks_.empty() || (blocks_.back().kind == Block::kText && !early_scores_.empty()));
  if (!piece.text.empty() || ends_text)
    append({Block::kText, piece.text, {}, std::exchange(early_scores_, {})});
  for (const ToolCall& call : piece.calls) {
    early_scores_.clear();
    append({Block::kCall, call.arguments, call});
  }
  if (is_last) {
    ending_ = piece;
    close();
  }
  return take_events();
}

void BlockWriter::append(const Block& delta) {
  if (blocks_.empty() || blocks_.back().kind != delta.kind || delta.kind == Block::kCall) {
    if (!blocks_.empty()) close();
    blocks_.push_back({delta.kind, "", delta.call});
    open();
  }
  Block& block = blocks_.back();
  block.text += delta.text;
  block.scores.insert(block.scores.end(), delta.scores.begin(), delta.scores.end());
  extend(delta);
}

void BlockWriter::emit(const std::string& type, Json fields) {
  fields.set("type", type);
  events_ += "event: " + type + '\n' + event(fields.dump());
}

}  // namespace doppio::serve
