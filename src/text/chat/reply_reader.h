// Takes one reply apart into reasoning, an answer and calls, and says which tokens may come next.
#pragma once

#include "text/chat/call_reader.h"
#include "text/chat/reply_rules.h"

namespace doppio::chat {

// Its state follows from the tokens alone. So one copy can hold the sampler, while another reads behind it.
class ReplyReader final : public TokenConstraint {
 public:
  // What a token adds. The bytes need not be whole characters.
  struct Part {
    std::string reasoning;
    std::string answer;
    std::vector<Call> calls;  // Without ids.
    bool is_reasoning = false;
  };

  // `constraint` holds the answer. Fails if an answer that is continued cannot come to meet it.
  ReplyReader(std::shared_ptr<const ReplyRules> rules, const std::optional<grammar::Grammar>& constraint);

  // Whether allowed() may ever be anything but empty.
  bool has_masks() const;

  std::span<const uint32_t> allowed() override;
  void accept(int32_t token) override { read(token); }

  Part read(int32_t token);

  // After the last token, gives what was held back. If the reply was cut, that may have begun a call.
  void finish(Part& part, bool is_cut);

  Phase phase() const { return phase_; }

 private:
  bool is_strict() const;
  bool is_open(const Marker& opening) const;
  bool takes_gap() const;
  void restart_answer();

  std::span<const uint32_t> allow_openings();
  std::span<const uint32_t> allow_reasoning();

  void read_outside_calls(int32_t token, Part& part);

  // These two give whether the phase changed.
  bool read_opening();
  bool read_text(Part& part);
  bool enter(const Marker& marker, Symbols rest);
  void release(size_t count, Part& part);

  std::shared_ptr<const ReplyRules> rules_;
  std::optional<grammar::Matcher> fresh_answer_;
  std::optional<grammar::Matcher> answer_;  // Absent where the text cannot be a constrained answer.
  std::optional<CallReader> calls_;
  Phase phase_;
  Symbols held_;  // What may yet be a marker, and the white space before it.
  bool may_reason_;
  bool trims_start_;
  bool has_gap_ = false;
  bool has_ended_ = false;
  uint32_t reasoning_tokens_ = 0;
  std::vector<uint32_t> mask_;
  std::vector<uint32_t> without_ends_;
};

}  // namespace doppio::chat
