// A causal model's tokens, and the state that its layers keep between steps. Activations are [tokens,width],
// with the tokens of all sequences on the one axis.
#pragma once

#include <map>

#include "graph/operators/language.h"
#include "nn/ttt_sequences.h"

namespace doppio::nn {

// A step's inputs, for T tokens of S sequences, of which R are wanted.
enum StepInput : size_t {
  kTokens,     // int32[T]
  kPositions,  // The next four are PagedAttention's.
  kSequences,
  kStarts,
  kBlockTable,
  kWantedRows,  // int32[R], among the T.
  kSampling,    // The next five are Sample's.
  kHistory,
  kAllowed,
  kBiased,
  kBiases,
  kExposedRows,  // int32[E], among the R.
  kStepInputCount,

  // A model has those of these that it needs, after the others.
  kSlots = kStepInputCount,  // These three are a SlotOperator's. Attention may cut its sequences into more.
  kSlotSequences,
  kSlotStarts,
  kWindowTable,    // The block table of the layers whose pages are freed behind their window.
  kImageRows,      // float32[I,width]
  kRowOfToken,     // int32[T], among the I; -1 for text.
  kLastSeen,       // PagedAttention's.
  kPlaces,         // int32[T,3]: positions in time, down and across, in which an image is a grid.
  kHostRows,       // float32[T,width], of all the HostRows side by side.
  kFollowing,      // int32[T]: the token after each, or -1 - r if that is sampled from wanted row r.
  kGuessedRows,    // int32[G], among the T, for a draft head.
  kGuessSampling,  // float32[G,8]
  kEveryStepInput,
};

struct CacheShape {
  int64_t context;
  int64_t pages;
  DType dtype;
  int64_t slots = 0;

  // Unless these are zero, the layers with a window have pages of their own. It is the longest of theirs.
  int64_t window_pages = 0;
  int64_t window = 0;
};

// In place of a cache, for training. The graph takes int32[batch,length] tokens, and every operator in it has
// a gradient.
struct WholeSequences {
  int64_t length;
};

// What one layer keeps of a sequence: pages, which grow with it, or a slot.
struct LayerState {
  int64_t page_bytes = 0;
  int64_t slot_bytes = 0;
  int64_t window = 0;
};

// doppio.GatedRecurrence's inputs.
struct RecurrenceTerms {
  Value* gates;
  Value* rates;
  Value* step_bias;
  Value* skip = nullptr;
};

struct CausalAttention {
  int64_t depth;
  float scale = 0;  // By default, one over the root of the depth.
  int64_t window = 0;
  float soft_cap = 0;
  Value* sinks = nullptr;
  bool sees_whole_images = false;  // Whether an image's tokens see its later ones too.
  Value* selected = nullptr;
};

// A row for each token that the host makes, from the sequence up to that token.
struct HostRows {
  int64_t width;
  std::function<void(std::span<const int32_t> tokens, float* row)> make;
  Tensors sources;
};

class Step {
 public:
  // These add the inputs to `graph`, which `builder` appends to.
  Step(Graph& graph, Builder& builder, const CacheShape& cache);
  Step(Graph& graph, Builder& builder, WholeSequences sequences);

  bool has_cache() const { return cache_.has_value(); }
  int64_t context() const { return context_; }
  const std::vector<LayerState>& states() const { return states_; }

  // Both are int32[T]. Padding has the position -1.
  Term tokens() const { return {builder_, tokens_}; }
  Term positions() const { return {builder_, positions_}; }

  Term input(StepInput index);
  const std::vector<StepInput>& inputs() const { return inputs_; }  // In the graph's order.

  // For a model that takes images: bool[T], and `embeddings` with the images' rows in their tokens' places.
  Term is_text();
  Term with_images(const Term& embeddings);

  // int32[T], given the tokens that were sampled from the wanted rows.
  Term following_tokens(const Term& sampled);

  Term host_rows(HostRows rows);
  const std::vector<HostRows>& all_host_rows() const { return host_rows_; }

  // For sparse attention.
  Term select_positions(const Scope& module, const Term& queries, const Term& keys,
                        const SelectPositions& sizes);

  // Each query attends to the keys of its sequence so far. Heads may share keys and values. Without values,
  // the keys are those too.
  Term attend(const Scope& layer, const Heads& parts, const CausalAttention& style);

  // The same with an earlier layer's keys, values and style.
  Term attend_again(const Scope& layer, const Term& queries, const Scope& owner);

  // Each query attends to all of an encoder's `length` rows, in a step of one sequence. The keys and values
  // have those rows, or none to keep the last step's.
  Term attend_across(const Scope& layer, const Heads& parts, int64_t depth, int64_t length);

  // Each channel's causal convolution, with the module's "weight" [channels,taps] and any bias.
  Term convolve(const Scope& module, const Term& x, int64_t taps, bool has_silu, int64_t dilation = 1);

  // The same with given weights, [taps,channels].
  Term convolve(const Scope& module, const Term& x, const Term& weights, bool has_silu = false);

  Term recur(const Scope& layer, const Term& x, const GatedRecurrence& sizes, const RecurrenceTerms& terms);

  // Test-time training.
  Term learn(const Scope& layer, const TttLinear& rule, const TttLinearTerms& terms);
  Term learn(const Scope& layer, const BitTtt& rule, const Term& x);

  // The wanted rows of `x`, which is the latest result. What follows the last layer that keeps state works
  // row by row, so it is computed for those rows alone.
  Term wanted_rows(const Term& x, StepInput rows = kWantedRows);

 private:
  struct Attended {
    Heads parts;
    CausalAttention style;
    Value* pages;
  };

  Term attend_to(const Attended& cached, const Term& projections, PagedAttention::Role role);
  bool frees_pages(const CausalAttention& style) const {
    return style.window > 0 && cache_->window_pages > 0;
  }
  PagedAttention describe(const Heads& parts, const CausalAttention& style) const;
  Term with_slot(const Scope& module, std::string_view op, const Term& x, int64_t state_size,
                 const Values& own, Attributes attributes);

  Graph& graph_;
  Builder& builder_;
  int64_t context_;
  std::optional<CacheShape> cache_;
  Value* tokens_ = nullptr;
  Value* positions_ = nullptr;
  Dim guesses_ = Dim::unknown();
  std::vector<StepInput> inputs_;
  std::vector<LayerState> states_;
  std::vector<HostRows> host_rows_;
  std::map<std::string, Attended> attended_;
  const Node* last_with_state_ = nullptr;
};

}  // namespace doppio::nn
