// What every spelling of attention expands to. It works at load, when sizes may be symbols.
#pragma once

#include "graph/operators/term.h"

namespace doppio::operators {

// [batch,sequence,heads x depth] to [batch,heads,sequence,depth].
Term split_heads(const Term& packed, int64_t heads);

// Which keys a query may see. A query's position is its index plus `offset`; a negative reach is unbounded.
struct Visibility {
  Value* offset = nullptr;      // int64 [1] or [batch]; zero if null.
  Value* key_counts = nullptr;  // int64 [batch]; later keys are padding.
  int64_t left_reach = -1;
  int64_t right_reach = -1;
};

// Whether each key is visible to each query, as bool [batch or 1,1,queries or 1,keys]; null if all are.
Value* visible_keys(const Term& query, const Term& key, const Visibility& visibility);

// Adds `hidden` to `bias`, which may be null, wherever `is_visible` is false. If that is null, returns
// `bias`.
Value* hide_keys(const Term& like, Value* bias, Value* is_visible, double hidden);

struct AttentionOptions {
  Value* bias = nullptr;
  float scale = 0;  // Zero is 1 / sqrt(depth).
  float softcap = 0;
  bool merges_heads = false;  // Whether the result is [batch,sequence,heads x depth].
  int exposed_stage = -1;     // 0: scaled products; 1: capped; 2: with the bias; 3: probabilities.
  Value* sinks = nullptr;  // A score for each head, or for all, that shares in the softmax but has no value.
};

struct Attended {
  Value* result;
  Value* exposed;
};

// The inputs are [batch,heads,sequence,depth]. Neighbouring query heads share a key head if there are fewer.
Attended attend(Term query, Term key, Term value, const AttentionOptions& options);

}  // namespace doppio::operators
