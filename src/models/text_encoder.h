// What the families of text encoders share. Modules have GGUF's names.
#pragma once

#include "models/model_graph.h"
#include "nn/attention.h"

namespace doppio::models {

// What a head gives a score for.
enum class Scores { kNothing, kText, kTokens, kAnswerSpan };

class TextEncoder {
 public:
  // Adds input_ids and attention_mask.
  explicit TextEncoder(ModelGraph& model);

  const Settings& settings() const { return settings_; }
  const Dimensions& dimensions() const { return dimensions_; }
  const Term& ids() const { return ids_; }
  const Term& mask() const { return mask_; }

  // Another input of the same shape.
  Term input(const char* name) const;

  Term embed_tokens() const;
  Term norm(const nn::Scope& module, const Term& x) const;
  nn::Heads project(const nn::Scope& block, const Term& x) const;

  // kNothing if there is no head, or only hidden states are wanted.
  Scores scores() const;

  // Gives `x` as the hidden states, or its product with the head's last matrix as the scores.
  void finish(const Term& x) const;

 private:
  ModelGraph& model_;
  Settings settings_;
  Dimensions dimensions_;
  Term ids_;
  Term mask_;
};

}  // namespace doppio::models
