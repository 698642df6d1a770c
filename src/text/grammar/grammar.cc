#include "text/grammar/grammar.h"

#include <algorithm>

#include "core/error.h"
#include "core/fork.h"
#include "text/grammar/automaton.h"
#include "text/grammar/builder.h"

namespace doppio::grammar {

struct Grammar::Shared {
  Shared(Vocabulary vocabulary, std::vector<int32_t> reserved)
      : vocabulary(std::move(vocabulary)), reserved(std::move(reserved)) {}

  Vocabulary vocabulary;
  std::vector<int32_t> reserved;
  Mutex mutex;  // For this automaton, and for those that it replaced and that matchers still hold.
  std::shared_ptr<Automaton> automaton;
};

Grammar::Grammar(const Expressions& expressions, uint32_t root, std::vector<int32_t> reserved,
                 Vocabulary vocabulary)
    : shared_(std::make_shared<Shared>(std::move(vocabulary), std::move(reserved))) {
  shared_->automaton = std::make_shared<Automaton>(expressions, root);
}

Grammar Grammar::compile(Syntax syntax, std::string_view source, const Vocabulary& vocabulary) {
  Builder builder(vocabulary);
  return builder.finish(builder.source(syntax, source));
}

Matcher::Matcher(Grammar grammar, bool is_reply) : grammar_(std::move(grammar)) {
  Grammar::Shared& shared = *grammar_.shared_;
  // Made now, so that the thread that runs everyone's steps does not wait for it.
  shared.vocabulary.trie();

  const std::lock_guard lock(shared.mutex);
  automaton_ = shared.automaton;
  state_ = automaton_->root();
  start_job();
  const bool drops_space = is_reply && shared.vocabulary.tokenizer().drops_first_space();
  move_to(drops_space ? automaton_->expressions().before_dropping_space(state_) : state_);
}

// A full automaton is replaced by an empty one, and each matcher takes its state along when it next runs.
void Matcher::start_job() {
  std::shared_ptr<Automaton>& current = grammar_.shared_->automaton;
  if (current->is_full()) current = std::make_shared<Automaton>(current->expressions(), current->root());
  if (automaton_ != current) {
    current->expressions().start_job("copying its state");
    state_ = current->expressions().adopt(automaton_->expressions(), state_);
    automaton_ = current;
    allowed_ = {};
  }
  automaton_->expressions().start_job("one token");
}

bool Matcher::move_to(uint32_t state) {
  if (state == kNothing) return false;
  state_ = state;
  is_complete_ = automaton_->expressions().accepts_empty(state);
  allowed_ = {};
  return true;
}

std::span<const uint32_t> Matcher::allowed() {
  if (!allowed_.empty()) return allowed_;
  Grammar::Shared& shared = *grammar_.shared_;
  const TokenTrie& trie = shared.vocabulary.trie();
  const std::lock_guard lock(shared.mutex);
  start_job();
  return allowed_ = automaton_->mask(state_, trie, shared.reserved);
}

uint32_t Matcher::after(std::string_view bytes) const {
  Expression state = state_;
  for (const char byte : bytes) state = automaton_->expressions().derive(state, byte);
  return state;
}

bool Matcher::try_accept(int32_t token) {
  Grammar::Shared& shared = *grammar_.shared_;
  const tokenizers::Tokenizer& tokenizer = shared.vocabulary.tokenizer();
  if (token < 0 || token >= tokenizer.size()) return false;
  const std::string_view bytes = text_of_token(tokenizer, token);
  const bool is_text = !bytes.empty() && std::ranges::count(shared.reserved, token) == 0;

  const std::lock_guard lock(shared.mutex);
  start_job();
  const Expression as_text = is_text ? after(bytes) : kNothing;
  const Expression as_named = after(static_cast<char>(kTokenMark) + text("{:0{}}", token, kTokenDigits));
  const Expression as_end = is_complete_ && tokenizer.ends_generation(token) ? kEmptyText : kNothing;
  return move_to(automaton_->expressions().choice({as_text, as_named, as_end}));
}

bool Matcher::try_accept_bytes(std::string_view bytes) {
  if (bytes.find(static_cast<char>(kTokenMark)) != std::string_view::npos) return false;
  const std::lock_guard lock(grammar_.shared_->mutex);
  start_job();
  return move_to(after(bytes));
}

void Matcher::accept(int32_t token) {
  if (!try_accept(token)) reject("the grammar does not allow the token {} here", token);
}

}  // namespace doppio::grammar
