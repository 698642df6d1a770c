// A causal model's tokens, and the state that its layers keep between steps. Activations are [tokens,width],
// with the tokens of all sequences on the one axis.
#pragma once

#include "graph/operators/language.h"
#include "graph/operators/slots.h"
#include "nn/attention.h"

namespace doppio::nn {

// A step's inputs, for T tokens of S sequences, of which R are wanted.
enum StepInput : size_t {
  kTokens,     // int32[T]
  kPositions,  // The next four are PagedAttention's.
  kSequences,
  kStarts,
  kBlockTable,
  kWantedRows,  // int32[R], among the T.
  kSampling,    // The next two are Sample's.
  kHistory,
  kExposedRows,  // int32[E], among the R.
  kStepInputCount,
  kSlots = kStepInputCount,  // A SlotOperator's. Only a model that has such a layer has this input.
};

struct CacheShape {
  int64_t context;
  int64_t pages;
  DType dtype;
  int64_t slots = 0;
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

  Term input(StepInput index) const { return {builder_, graph_.inputs()[index]}; }

  // Each query attends to the keys of its sequence so far. Heads may share keys and values.
  Term attend(const Scope& layer, const Heads& parts, const CausalAttention& style);

  // Each query attends to all of an encoder's `length` rows, in a step of one sequence. The keys and values
  // have those rows, or none to keep the last step's.
  Term attend_across(const Scope& layer, const Heads& parts, int64_t depth, int64_t length);

  // Each channel's causal convolution, with the module's "weight" [channels,taps] and any bias.
  Term convolve(const Scope& module, const Term& x, int64_t taps, bool has_silu);

  Term recur(const Scope& layer, const Term& x, const GatedRecurrence& sizes, const RecurrenceTerms& terms);

  // The wanted rows of `x`, which is the latest result. What follows the last layer that keeps state works
  // row by row, so it is computed for those rows alone.
  Term wanted_rows(const Term& x);

 private:
  PagedAttention describe(const Heads& parts, const CausalAttention& style) const;
  Term with_slot(const Scope& module, std::string_view op, const Term& x, int64_t state_size,
                 const Values& own, Attributes attributes);

  Graph& graph_;
  Builder& builder_;
  int64_t context_;
  std::optional<CacheShape> cache_;
  Value* tokens_ = nullptr;
  Value* positions_ = nullptr;
  std::vector<LayerState> states_;
  const Node* last_with_state_ = nullptr;
};

}  // namespace doppio::nn
