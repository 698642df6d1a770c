#include "models/text_encoder.h"

#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models {

TextEncoder::TextEncoder(ModelGraph& model)
    : model_(model),
      settings_(model.checkpoint()),
      dimensions_(Dimensions::read(model.checkpoint())),
      ids_(input("input_ids")),
      mask_(input("attention_mask")) {
  if (settings_.flag("attention.causal", false))
    fail(Fault::kUnsupported, "a causal {} model is not supported", settings_.architecture());
}

Term TextEncoder::input(const char* name) const {
  return model_.input(name, DType::kInt64, {"batch_size", "sequence_length"});
}

Term TextEncoder::embed_tokens() const {
  return nn::embedding(model_.root() / "token_embd", ids_, {dimensions_.vocabulary, dimensions_.width});
}

Term TextEncoder::norm(const nn::Scope& module, const Term& x) const {
  return nn::layer_norm(module, x, settings_.real("attention.layer_norm_epsilon"));
}

nn::Heads TextEncoder::project(const nn::Scope& block, const Term& x) const {
  const int64_t width = dimensions_.width;
  if (!(block / "attn_qkv").has()) {
    return {nn::linear(block / "attn_q", x, width), nn::linear(block / "attn_k", x, width),
            nn::linear(block / "attn_v", x, width)};
  }
  const std::vector<Term> parts = nn::linears(block / "attn_qkv", x, {width, width, width});
  return {parts[0], parts[1], parts[2]};
}

Scores TextEncoder::scores() const {
  const bool has_head = model_.weights().has("cls.output.weight");
  if (model_.part() == Part::kScores && !has_head) fail(Fault::kUnsupported, "it has no classification head");
  if (model_.part() == Part::kHiddenStates || !has_head) return Scores::kNothing;
  const Json* config = model_.checkpoint().config.get();
  if (config != nullptr && has_class(*config, "ForTokenClassification")) return Scores::kTokens;
  return config != nullptr && has_class(*config, "ForQuestionAnswering") ? Scores::kAnswerSpan
                                                                         : Scores::kText;
}

void TextEncoder::finish(const Term& x) const {
  model_.weights().ignore("cls.");
  if (scores() == Scores::kNothing) return model_.output("last_hidden_state", x);
  const Term logits =
      nn::linear(model_.root() / "cls.output", x, model_.weights().rows_of("cls.output.weight"));
  if (scores() != Scores::kAnswerSpan) return model_.output("logits", logits);
  model_.output("start_logits", logits.gather(x.integer(0), 2));
  model_.output("end_logits", logits.gather(x.integer(1), 2));
}

}  // namespace doppio::models
