// Whisper. Modules have transformers' names, and activations are [rows,width].
#include "models/model_graph.h"
#include "nn/activation.h"
#include "nn/convolution.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models::whisper {
namespace {

using nn::Scope;

// Attends with one module's queries, keys and values.
using Attend = FunctionRef<Term(const Scope& module, const nn::Heads& parts)>;

// The sizes of the encoder or of the decoder.
struct Stack {
  Stack(const Config& config, std::string_view side)
      : layers(config.size(text("{}_layers", side), Config::kMostLayers)),
        heads(config.size(text("{}_attention_heads", side))),
        feed_forward_width(config.size(text("{}_ffn_dim", side))) {}

  int64_t layers;
  int64_t heads;
  int64_t feed_forward_width;
};

class Whisper {
 public:
  explicit Whisper(ModelGraph& model) : model_(model), config_(model.config()) {
    // These change only training, other tasks or the choice of tokens. transformers ignores the first two.
    for (const char* key :
         {"scale_embedding",        "num_hidden_layers",    "is_encoder_decoder",     "init_std",
          "encoder_layerdrop",      "decoder_layerdrop",    "apply_spec_augment",     "mask_time_prob",
          "mask_time_length",       "mask_time_min_masks",  "mask_feature_prob",      "mask_feature_length",
          "mask_feature_min_masks", "classifier_proj_size", "use_weighted_layer_sum", "median_filter_width",
          "forced_decoder_ids",     "suppress_tokens",      "begin_suppress_tokens",  "max_length"}) {
      config_[key];
    }
    if (width_ % encoder_.heads != 0 || width_ % decoder_.heads != 0)
      fail(Fault::kInvalidFile, "its heads do not divide a \"d_model\" of {}", width_);
  }

  Term encode() const {
    const Scope stack = model_.root() / "encoder";
    Term x = model_.input("input_features", DType::kFloat32, {"batch_size", bands_, 2 * frames_});
    x = nn::activate(nn::convolution(stack / "conv1", x, width_, {{3}, {1}, {1}}), "gelu");
    x = nn::activate(nn::convolution(stack / "conv2", x, width_, {{3}, {2}, {1}}), "gelu");
    x = rows_of(x.transpose({0, 2, 1}) + (stack / "embed_positions").parameter("weight", {frames_, width_}));
    const auto attend = [&](const Scope&, const nn::Heads& parts) {
      return rows_of(nn::attention({by_clip(parts.queries), by_clip(parts.keys), by_clip(parts.values)},
                                   encoder_.heads));
    };
    for (int64_t index = 0; index < encoder_.layers; ++index) {
      const Scope layer = stack / "layers" / index;
      x = add_feed_forward(layer, add_attention(layer / "self_attn", x, nullptr, attend), encoder_);
    }
    return norm(stack / "layer_norm", x);
  }

  Term embed(const Term& tokens, const Term& positions) const {
    return rows_of(nn::embedding(embeddings(), tokens, {vocabulary_, width_}) +
                   nn::embedding(model_.root() / "decoder.embed_positions", positions, {context_, width_}));
  }

  Term decode(Term x, const Term& sound, Attend to_text, Attend to_sound) const {
    for (int64_t index = 0; index < decoder_.layers; ++index) {
      const Scope layer = model_.root() / "decoder.layers" / index;
      x = add_attention(layer / "self_attn", x, nullptr, to_text);
      x = add_feed_forward(layer, add_attention(layer / "encoder_attn", x, sound, to_sound), decoder_);
    }
    return norm(model_.root() / "decoder.layer_norm", x);
  }

  Term logits(const Term& x) const {
    const Scope head = model_.root() / "proj_out";
    return nn::tied_linear(head, is_tied_ && !head.has() ? embeddings() : head, x, vocabulary_);
  }

  Term by_clip(const Term& rows) const { return rows.reshape({-1, frames_, width_}); }
  Term rows_of(const Term& x) const { return x->rank() == 2 ? x : x.reshape({-1, width_}); }

  int64_t width() const { return width_; }
  int64_t frames() const { return frames_; }
  int64_t text_heads() const { return decoder_.heads; }

 private:
  static Term norm(const Scope& module, const Term& x) { return nn::layer_norm(module, x, 1e-5F); }

  // A file may keep a tied matrix under either name.
  Scope embeddings() const {
    const Scope own = model_.root() / "decoder.embed_tokens";
    return own.has() || !is_tied_ ? own : model_.root() / "proj_out";
  }

  // The keys and values are of `source`, if there is one.
  Term add_attention(const Scope& module, const Term& x, Value* source, Attend attend) const {
    const Term own = norm(model_.root() / (module.path() + "_layer_norm"), x);
    const Term other = source != nullptr ? x.with(source) : own;
    const nn::Heads parts = {nn::linear(module / "q_proj", own, width_),
                             nn::linear(module / "k_proj", other, width_),
                             nn::linear(module / "v_proj", other, width_)};
    return x + nn::linear(module / "out_proj", attend(module, parts), width_);
  }

  Term add_feed_forward(const Scope& layer, const Term& x, const Stack& stack) const {
    const Term hidden =
        nn::linear(layer / "fc1", norm(layer / "final_layer_norm", x), stack.feed_forward_width);
    return x + nn::linear(layer / "fc2", nn::activate(hidden, activation_), width_);
  }

  ModelGraph& model_;
  const Config& config_;
  Stack encoder_{config_, "encoder"};
  Stack decoder_{config_, "decoder"};
  int64_t width_ = config_.size("d_model");
  int64_t bands_ = config_.size("num_mel_bins");
  int64_t frames_ = config_.size("max_source_positions");
  int64_t context_ = config_.size("max_target_positions");
  int64_t vocabulary_ = config_.size("vocab_size");
  std::string activation_ = config_.string("activation_function");
  bool is_tied_ = config_.flag("tie_word_embeddings");
};

void build_encoder(ModelGraph& model) {
  const Whisper whisper(model);
  model.weights().ignore("decoder.");
  model.weights().ignore("proj_out.");
  model.output("last_hidden_state", whisper.by_clip(whisper.encode()));
}

void build_step(ModelGraph& model, nn::Step& step) {
  const Whisper whisper(model);
  const int64_t depth = whisper.width() / whisper.text_heads();
  model.weights().ignore("encoder.");
  const Term sound = model.input("encoder_hidden_states", DType::kFloat32, {"frames", whisper.width()});
  const Term x = whisper.decode(
      whisper.embed(step.tokens(), step.positions()), sound,
      [&](const Scope& module, const nn::Heads& parts) { return step.attend(module, parts, {depth}); },
      [&](const Scope& module, const nn::Heads& parts) {
        return step.attend_across(module, parts, depth, whisper.frames());
      });
  model.output("logits", whisper.logits(step.wanted_rows(x)));
}

void build_whole(ModelGraph& model) {
  if (model.part() != Part::kWhole) fail(Fault::kUnsupported, "it is a model that transcribes speech");
  const Whisper whisper(model);
  const Term sound = whisper.encode();
  const Term ids = model.input("decoder_input_ids", DType::kInt64, {"batch_size", "sequence_length"});
  const Term shape = ids.op("Shape").concat(ids.integers({whisper.width()}), 0);
  const auto by_text = [&](const Term& rows) { return rows.op("Reshape", {shape}); };
  const Term causal = nn::causal_bias(ids);
  const Term x = whisper.decode(
      whisper.embed(ids, nn::positions_of(ids)), sound,
      [&](const Scope&, const nn::Heads& parts) {
        return whisper.rows_of(
            nn::attention({by_text(parts.queries), by_text(parts.keys), by_text(parts.values)},
                          whisper.text_heads(), causal));
      },
      [&](const Scope&, const nn::Heads& parts) {
        return whisper.rows_of(nn::attention(
            {by_text(parts.queries), whisper.by_clip(parts.keys), whisper.by_clip(parts.values)},
            whisper.text_heads()));
      });
  model.output("logits", whisper.logits(by_text(x)));
}

}  // namespace

Families families() {
  return {{.model_type = "whisper",
           .architecture = "whisper",
           .defaults = R"({"vocab_size":51865,"num_mel_bins":80,"d_model":384,"activation_function":"gelu",
                           "encoder_layers":4,"encoder_attention_heads":6,"encoder_ffn_dim":1536,
                           "decoder_layers":4,"decoder_attention_heads":6,"decoder_ffn_dim":1536,
                           "max_source_positions":1500,"max_target_positions":448,
                           "tie_word_embeddings":true})",
           .names = {.wrappers = {"model."}},
           .whole = build_whole,
           .sound_encoder = build_encoder,
           .text_step = build_step}};
}

}  // namespace doppio::models::whisper
