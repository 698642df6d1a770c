// What a causal language model's family builds its graph with. Modules have GGUF's names.
#pragma once

#include "models/adapters/adapter.h"
#include "models/family.h"
#include "nn/experts.h"
#include "nn/recurrent.h"

namespace doppio::models {

using nn::Term;

class Block;

// What a family's function returns.
struct Head {
  Term rows;           // Each token's last hidden state.
  float soft_cap = 0;  // These two are for the logits.
  float scale = 1;

  // One of its layers, if it may have a draft head, which is another such.
  std::function<Term(const Block&, Term)> layer = nullptr;
};

struct AttentionStyle {
  float scale = 0;  // Unless the checkpoint has its own. By default, one over the root of the head's depth.
  int64_t window = 0;
  float soft_cap = 0;
  Value* sinks = nullptr;
  bool sees_whole_images = false;
  Value* selected = nullptr;
};

struct RotationStyle {
  bool is_interleaved = false;
  std::optional<float> base = {};  // In place of the checkpoint's.
  bool has_three_axes = false;     // For images. The checkpoint says how many pairs each axis has, in turn.
};

// One layer, with its own sizes.
class Block {
 public:
  Block(DecoderGraph& model, int64_t index);

  int64_t index() const { return index_; }
  const nn::Scope& scope() const { return scope_; }
  const LayerSizes& sizes() const { return sizes_; }
  bool has(std::string_view module) const { return (scope_ / module).has(); }
  bool has_experts() const { return has("ffn_gate_inp"); }
  int64_t rows_of(std::string_view module) const;

  Term rms_norm(std::string_view name, const Term& x) const;
  Term layer_norm(std::string_view name, const Term& x) const;
  Term head_norm(std::string_view name, const Term& x) const;

  // Attention, in three steps.
  nn::Heads project(const Term& x) const;
  std::pair<nn::Heads, Term> project_with_gates(const Term& x) const;  // Each follows its query.
  Term attend(const nn::Heads& heads, const AttentionStyle& style) const;
  Term output(const Term& x) const;

  // The feed-forward network: one of the first two, then the third.
  Term up(const Term& x, std::string_view activation) const;
  Term gate(const Term& x, std::string_view activation) const;
  Term down(const Term& x) const;

  // The chosen experts' results plus `addend`, where the router reads `routed` if that is given; and the
  // network that every token passes through.
  Term experts(const Term& x, const nn::Mixture& mixture, Value* addend, Value* routed = nullptr) const;
  Term shared_expert(const Term& x, std::string_view activation) const;
  Term gated_shared_expert(const Term& x) const;

 private:
  int64_t checked(int64_t size, const char* what) const;

  DecoderGraph& model_;
  int64_t index_;
  nn::Scope scope_;
  LayerSizes sizes_;
};

struct BuiltDecoder {
  std::shared_ptr<Graph> graph;
  std::vector<nn::LayerState> states;
  int64_t row_width;
  std::vector<nn::StepInput> inputs;
  std::vector<nn::HostRows> host_rows;
};

class DecoderGraph {
 public:
  // One step. Its inputs are nn::StepInput. It gives the exposed rows, and then if they are logits a token
  // for each wanted row, and then any draft head's for each guessed row. Without `fuses`, the layers stay as
  // the family wrote them.
  static BuiltDecoder build(const Checkpoint& checkpoint, const Adapter& adapter, const nn::CacheShape& cache,
                            Part part, bool fuses);

  // From whole sequences to their logits.
  static std::shared_ptr<Graph> build(const Checkpoint& checkpoint, nn::StoredWeights& weights,
                                      nn::WholeSequences sequences);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Settings& settings() const { return settings_; }
  const Dimensions& dimensions() const { return dimensions_; }
  nn::Step& step() { return step_; }
  const nn::Scope& scope() const { return root_; }
  std::vector<Block> blocks();
  bool takes_images() const { return checkpoint_.projector != nullptr && step_.has_cache(); }
  int64_t rows_of(std::string_view module) const {
    return weights_.rows_of((root_ / module / "weight").path());
  }
  float rms_epsilon() const { return settings_.real("attention.layer_norm_rms_epsilon"); }

  // For tensors that some files have, and the model does not use.
  void ignore(std::string_view prefix) { weights_.ignore(prefix); }

  Term embed_tokens(float scale = 1);  // Images' rows are not scaled.
  Term embed_positions();

  // The embeddings, each of the layers, and the last norm.
  Head stack(std::function<Term(const Block&, Term)> layer);

  Term rms_norm(std::string_view name, const Term& x) const;
  Term layer_norm(std::string_view name, const Term& x) const;

  // With the checkpoint's scaling, or without.
  nn::Rotation rotation(const RotationStyle& style = {});
  nn::Rotation unscaled_rotation(float base) {
    return unscaled_rotation(base, dimensions_.head_depth, rotated_count());
  }
  nn::Rotation unscaled_rotation(float base, int64_t depth, int64_t count);

  // Each layer's sliding window, or 0. Unless the checkpoint lists the layers that slide, all but every
  // `period`th do; with a period of 0, all. `usual` is the window if the checkpoint does not say.
  Integers windows(int64_t period = 0, int64_t usual = 0) const;

  // The checkpoint's experts, with `usual` for what it does not say. Their count is zero if there are none.
  nn::Mixture mixture(Routing usual, std::string_view activation = "silu") const;

  // Its recurrent layers, which are of this kind.
  nn::Recurrent recurrent(const GatedRecurrence& kind) const;

  // The one that the checkpoint names, or else `usual`.
  std::string activation(std::string_view usual) const;

 private:
  friend class Block;

  template <typename Tokens>
  DecoderGraph(const Checkpoint& checkpoint, nn::StoredWeights& weights, const Tokens& tokens);

  Term look_up(const Term& tokens, float scale) const;
  Term apply_head(const Head& head, Part part);
  Term guess_further(const Head& head, const Term& sampled);
  Term without_suppressed(const Term& logits) const;
  void finish();
  int64_t rotated_count() const;
  Integers axes_of_pairs(int64_t pairs) const;

  const Checkpoint& checkpoint_;
  const Family& family_;
  Settings settings_;
  Dimensions dimensions_;
  nn::StoredWeights& weights_;
  std::shared_ptr<Graph> graph_;
  Folding no_folding_;
  Builder builder_{*graph_, graph_->nodes().end(), no_folding_, "step"};
  nn::Scope root_{builder_, weights_};
  nn::Step step_;
};

// Fails unless the checkpoint is of a known family of causal language models.
const Family& decoder_family_of(const Checkpoint& checkpoint);

}  // namespace doppio::models
