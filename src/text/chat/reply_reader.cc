#include "text/chat/reply_reader.h"

#include <algorithm>

#include "core/error.h"

namespace doppio::chat {
namespace {

constexpr SymbolView kBlanks = U" \t\r\n";

// One token of this may stand around reasoning, and is no part of a constrained answer.
constexpr SymbolView kGap = U"\n\n";

SymbolView skip_blanks(SymbolView symbols) {
  return symbols.substr(std::min(symbols.find_first_not_of(kBlanks), symbols.size()));
}

// Where the white space before `end` starts.
size_t before_blanks(SymbolView symbols, size_t end) {
  return symbols.substr(0, end).find_last_not_of(kBlanks) + 1;
}

void unite(std::vector<uint32_t>& mask, std::span<const uint32_t> other) {
  for (size_t index = 0; index < std::min(mask.size(), other.size()); ++index) mask[index] |= other[index];
}

}  // namespace

ReplyReader::ReplyReader(std::shared_ptr<const ReplyRules> rules,
                         const std::optional<grammar::Grammar>& constraint)
    : rules_(std::move(rules)),
      phase_(rules_->first_phase),
      may_reason_(rules_->may_reason),
      trims_start_(!rules_->continues && (rules_->follows_reasoning || phase_ == Phase::kReasoning)) {
  if (constraint) fresh_answer_.emplace(*constraint, rules_->begun_answer.empty());
  restart_answer();
  if (answer_ && !answer_->try_accept_bytes(rules_->begun_answer))
    reject("the message that is continued does not start a text that meets the constraint");
}

bool ReplyReader::is_strict() const {
  return !has_ended_ && (fresh_answer_ || rules_->needs_call || rules_->holds_headers);
}

bool ReplyReader::has_masks() const {
  return is_strict() || rules_->calls || !rules_->without_calls.empty() ||
         (rules_->has_reasoning && rules_->budget);
}

bool ReplyReader::is_open(const Marker& opening) const {
  if (!is_strict() || opening.next == Phase::kCalls) return true;
  return opening.next == Phase::kReasoning ? may_reason_ : !rules_->needs_call;
}

bool ReplyReader::takes_gap() const {
  return is_strict() && rules_->has_reasoning && !rules_->has_headers && !has_gap_ && held_.empty();
}

void ReplyReader::restart_answer() {
  const bool may_start = phase_ == Phase::kOpening && !rules_->has_headers && !rules_->needs_call;
  answer_ = may_start || phase_ == Phase::kAnswer ? fresh_answer_ : std::nullopt;
}

std::span<const uint32_t> ReplyReader::allowed() {
  if (has_ended_) return {};
  if (phase_ == Phase::kCalls) return calls_->allowed();
  if (phase_ == Phase::kReasoning) return allow_reasoning();
  if (phase_ == Phase::kOpening && is_strict()) return allow_openings();
  return answer_ ? answer_->allowed() : rules_->without_calls;
}

std::span<const uint32_t> ReplyReader::allow_openings() {
  const Alphabet& alphabet = rules_->alphabet;
  mask_.assign((alphabet.tokenizer.size() + 31) / 32, 0);
  if (takes_gap()) alphabet.allow_prefixes(kGap, mask_);
  for (const Marker& opening : rules_->openings) {
    if (opening.next != Phase::kCalls && is_open(opening) && opening.symbols.starts_with(held_))
      alphabet.allow_prefixes(SymbolView(opening.symbols).substr(held_.size()), mask_);
  }
  if (rules_->calls) {
    CallReader calls(*rules_->calls, alphabet);
    if (calls.start(held_)) unite(mask_, calls.allowed());
  }
  if (answer_) unite(mask_, answer_->allowed());
  return mask_;
}

std::span<const uint32_t> ReplyReader::allow_reasoning() {
  const tokenizers::Tokenizer& tokenizer = rules_->alphabet.tokenizer;
  const size_t words = (tokenizer.size() + 31) / 32;
  if (rules_->budget && reasoning_tokens_ >= *rules_->budget) {
    const SymbolView closing = rules_->in_reasoning[0].symbols;
    size_t written = closing.size() - 1;
    while (!held_.ends_with(closing.substr(0, written))) --written;
    mask_.assign(words, 0);
    rules_->alphabet.allow_prefixes(closing.substr(written), mask_);
    return mask_;
  }

  // The reply must not end before the answer or the call that it owes.
  if ((fresh_answer_ || rules_->needs_call) && without_ends_.empty()) {
    without_ends_.resize(words);
    for (int32_t token = 0; token < tokenizer.size(); ++token)
      without_ends_[token / 32] |= tokenizer.ends_generation(token) ? 0 : 1U << token % 32;
  }
  return without_ends_;
}

ReplyReader::Part ReplyReader::read(int32_t token) {
  Part part;
  const Alphabet& alphabet = rules_->alphabet;
  if (has_ended_ || alphabet.tokenizer.ends_generation(token)) {
    finish(part, false);
    part.answer += alphabet.tokenizer.piece(token);
    return part;
  }
  if (phase_ == Phase::kCalls) {
    calls_->add(token);
  } else {
    read_outside_calls(token, part);
  }
  if (phase_ == Phase::kCalls) part.calls = calls_->take_calls();
  return part;
}

void ReplyReader::read_outside_calls(int32_t token, Part& part) {
  const Symbols symbols = rules_->alphabet.symbols_of(token);
  if (phase_ == Phase::kOpening && takes_gap() && kGap.starts_with(symbols)) {
    has_gap_ = true;
    return;
  }
  if (answer_ && !answer_->try_accept(token)) answer_.reset();
  held_ += symbols;

  const bool was_reasoning = phase_ == Phase::kReasoning;
  reasoning_tokens_ += was_reasoning ? 1 : 0;
  while (phase_ != Phase::kCalls && (phase_ == Phase::kOpening ? read_opening() : read_text(part))) continue;
  part.is_reasoning = was_reasoning || phase_ == Phase::kReasoning;
}

bool ReplyReader::read_opening() {
  const auto trim = [&](SymbolView symbols) { return is_strict() ? symbols : skip_blanks(symbols); };
  const SymbolView held = trim(held_);
  bool is_undecided = false;
  for (const Marker& opening : rules_->openings) {
    if (!is_open(opening)) continue;
    const SymbolView symbols = trim(opening.symbols);
    if (!held.starts_with(symbols)) {
      is_undecided |= symbols.starts_with(held);
    } else if (enter(opening, Symbols(held.substr(symbols.size())))) {
      return true;
    }
  }
  if (is_undecided || held_.empty()) return false;
  phase_ = Phase::kAnswer;
  return true;
}

bool ReplyReader::read_text(Part& part) {
  const bool is_reasoning = phase_ == Phase::kReasoning;
  if (!is_reasoning && fresh_answer_) {
    release(held_.size(), part);
    return false;
  }
  if (trims_start_) held_ = Symbols(skip_blanks(held_));
  trims_start_ = trims_start_ && held_.empty();

  const std::vector<Marker>& markers = is_reasoning ? rules_->in_reasoning : rules_->in_answer;
  const Symbols held = held_;
  size_t place = 0;
  for (bool is_undecided = false; place < held.size(); ++place) {
    const SymbolView rest = SymbolView(held).substr(place);
    for (const Marker& marker : markers) {
      if (!rest.starts_with(marker.symbols)) {
        is_undecided |= marker.symbols.starts_with(rest);
      } else if (enter(marker, Symbols(rest.substr(marker.symbols.size())))) {
        const SymbolView before = SymbolView(held).substr(0, before_blanks(held, place));
        (is_reasoning ? part.reasoning : part.answer) += rules_->alphabet.bytes_of(before);
        return true;
      }
    }
    if (is_undecided) break;
  }
  release(is_reasoning || rules_->calls ? before_blanks(held, place) : place, part);
  return false;
}

// `rest` is what the latest token has after the marker.
bool ReplyReader::enter(const Marker& marker, Symbols rest) {
  if (marker.next == Phase::kCalls) {
    CallReader calls(*rules_->calls, rules_->alphabet);
    if (!calls.start(marker.symbols + rest)) return false;
    calls_ = std::move(calls);
  }

  // No mask has seen the rest, so it is dropped where it may not fit one.
  const auto starts_header = [&](const Marker& opening) {
    return opening.next == Phase::kCalls && opening.symbols.starts_with(rest);
  };
  const bool keeps_rest = marker.next == Phase::kReasoning ||
                          (marker.next != Phase::kCalls && !is_strict()) ||
                          (marker.next == Phase::kOpening && rules_->has_headers &&
                           std::ranges::any_of(rules_->openings, starts_header));
  held_ = keeps_rest ? std::move(rest) : Symbols();
  may_reason_ = may_reason_ && phase_ != Phase::kReasoning;
  trims_start_ = true;
  has_gap_ = false;
  phase_ = marker.next;
  restart_answer();
  return true;
}

void ReplyReader::release(size_t count, Part& part) {
  (phase_ == Phase::kReasoning ? part.reasoning : part.answer) +=
      rules_->alphabet.bytes_of(SymbolView(held_).substr(0, count));
  held_.erase(0, count);
}

void ReplyReader::finish(Part& part, bool is_cut) {
  if (phase_ == Phase::kCalls && !is_cut) calls_->expect_all_taken();
  const bool may_be_markup = is_cut && (rules_->has_headers || rules_->calls);
  if (phase_ == Phase::kOpening && trims_start_ && !fresh_answer_) held_ = Symbols(skip_blanks(held_));
  if (!may_be_markup)
    release(phase_ == Phase::kReasoning ? before_blanks(held_, held_.size()) : held_.size(), part);
  held_.clear();
  phase_ = Phase::kAnswer;
  has_ended_ = true;
}

}  // namespace doppio::chat
