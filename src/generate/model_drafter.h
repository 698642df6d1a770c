// Guesses a text's next tokens with a smaller model of the same vocabulary.
#pragma once

#include "generate/step_plan.h"

namespace doppio::generate {

// It follows one sequence at a time, and keeps the pages of earlier ones as a scheduler does.
class ModelDrafter {
 public:
  explicit ModelDrafter(const Decoder& decoder)
      : decoder_(decoder), pools_(pools_for(decoder)), logits_(decoder.row_width()) {}

  const Decoder& decoder() const { return decoder_; }
  float usual_chance() const { return overall_.value; }

  // For when the text has moved on since it last guessed.
  void doubt_usual_chance() { overall_.value = (2 * overall_.value + kFirstChance) / 3; }

  // At least one token, if the model's context has room. It goes on within the page for as long as
  // `wants_more` says. It samples with the sequence's own draws, so that the two models often agree.
  std::vector<DraftToken> propose(const Sequence& target, const RunOptions& options,
                                  FunctionRef<bool(std::span<const DraftToken>)> wants_more);

 private:
  static constexpr float kFirstChance = 0.7F;

  struct Guess {
    int32_t token;
    size_t confidence;
  };

  void follow(const Sequence& target);
  void learn(std::span<const int32_t> came);
  Work catch_up(const RunOptions& options);
  Guess guess_of(const Work& work) const;

  const Decoder& decoder_;
  Pools pools_;
  std::vector<float> logits_;
  Sequences own_;  // None, or the one.

  // By the probability that the model gave its token.
  std::array<HitRate, 4> rates_ = {{{0.3F}, {0.55F}, {0.8F}, {0.95F}}};
  HitRate overall_ = {kFirstChance};
  std::vector<Guess> latest_;  // They follow the tokens that it has.
};

}  // namespace doppio::generate
