// The operators of language models. Their tokens are packed on one axis; positions and block tables are data,
// so one plan serves every step that has as many tokens and sequences. All numbers are float32.
#pragma once

#include "core/encoding.h"
#include "graph/activation.h"

namespace doppio {

// doppio.BlockLinear(x [T,K], norm [K]?, bias [N]?, residual [T,N]?, weight uint8[N_i,row_bytes]...) -> [T,N]
//
//   y = rms_norm(x) norm . weights^T + bias    The norm is optional. One to three weights are stacked.
//   y = activation(y)                          Or, if gated, activation(y_0) y_1, from two of one size.
//   y + residual
//
// Unless the precision is fp32, a kernel may round its normalised x to 8-bit blocks or to float16.
struct BlockLinear {
  enum Input : size_t { kX, kNorm, kBias, kResidual, kFirstWeight };
  static constexpr size_t kMostWeights = 3;

  std::vector<Encoding> encodings;
  std::vector<float> scales;  // Each multiplies one weight.
  float epsilon = 0;
  Activation activation = {};
  bool is_squared = false;  // Whether the activation's result is.
  bool is_gated = false;

  static BlockLinear read(const Attributes& attributes);
  Attributes write() const;

  // Whether it is one weight's product, and nothing else.
  bool is_bare(const Values& inputs) const;
};

// doppio.BlockRows(weight uint8[N,row_bytes], rows int32[T]?) -> [T,K], or all N rows, decoded and multiplied
// by "scale". "encoding" is the Encoding's number. A row out of range is an error.
struct BlockRows {
  enum Input : size_t { kWeight, kRows };

  Encoding encoding = Encoding::kF32;
  float scale = 1;
  bool is_only_table = false;  // Whether no product reads the weight, so that nothing need pack it.

  static BlockRows read(const Attributes& attributes);
  Attributes write() const;
};

// doppio.BlockLinearGradient(gradient [T,N], weight uint8[N,row_bytes]) -> gradient . weight, which is [T,K]
//
// It has BlockRows' attributes. Its expansion is made while planning, so one weight is decoded at a time.

// In these two, a token's heads lie side by side on the last axis.
//
// doppio.HeadNorm(x [...,heads depth], weight [depth]) is each head's RMSNormalization, with its "epsilon".
// doppio.Rotate(x [...,T,heads depth], cosines [T,R/2], sines [T,R/2]) turns each head's first R numbers.
struct Rotate {
  int64_t depth = 0;
  bool is_interleaved = false;  // Whether it pairs neighbours, and not i with i + R/2.

  static Rotate read(const Attributes& attributes);
  Attributes write() const;

  bool operator==(const Rotate&) const = default;
};

// doppio.PagedAttention(projections [T,(heads + 2 kv_heads) depth], cache uint8[pages,page_bytes],
//                       positions int32[T], sequences int32[T], starts int32[S+1], block_table int32[S,P],
//                       cosines [T,R/2]?, sines [T,R/2]?, query_norm [depth]?, key_norm [depth]?,
//                       value_norm [depth]?, sinks [heads]?, last_seen int32[T]?, selected int32[T,P]?)
//   -> [T,heads depth]
//
// A token's projections are its queries, keys and values. Each is RMS-normalised, and each query and key has
// its first R numbers rotated, if those inputs are there. Keys and values are written to the cache; then each
// query attends to its sequence's positions up to its own, or to the last `window` of them. A head's sink is
// one more score in its softmax, with no value. An image's tokens may see later ones of the same step, up to
// `last_seen`, which does not fall along a sequence. With `selected`, a token sees only the positions whose
// bits are set there, in a word for each page; at least one must be.
//
// In latent attention the keys are the values too, so the projections and the cache have only keys.
//
// Sequence s has tokens [starts[s], starts[s+1]), whose positions are consecutive, and sequences[t] is s for
// each. Position p is in page block_table[s][p / kPageSize]. Tokens from starts[S] on are padding: their
// position is -1, they write nothing, and their result is zero. A sequence may have no tokens. One
// may go on where the one before it ends, in the same pages.
//
// Nodes may share a cache. With the role kWrite, the projections are only keys and values, and the result is
// [T] and means nothing. With kRead, they are only queries; to attend to an encoder's result, all of a
// sequence's tokens may then have one position.
//
// The cache is a state tensor. Its layout within a page is the kernel's own, so whether a back end takes the
// node may depend only on the attributes. A page holds zeros or the finite leavings of an earlier sequence.
struct PagedAttention {
  enum Input : size_t {
    kProjections,
    kCache,
    kPositions,
    kSequences,
    kStarts,
    kBlockTable,
    kCosines,
    kSines,
    kQueryNorm,
    kKeyNorm,
    kValueNorm,
    kSinks,
    kLastSeen,
    kSelected,
    kInputCount
  };
  enum Role { kBoth, kWrite, kRead };
  static constexpr int64_t kPageSize = 32;

  int64_t heads = 1;
  int64_t kv_heads = 1;
  int64_t depth = 0;
  float scale = 1;
  int64_t window = 0;           // Zero for none.
  float soft_cap = 0;           // Unless it is zero, score = soft_cap tanh(score / soft_cap).
  bool is_interleaved = false;  // Whether a rotation pairs neighbours, and not i with i + R/2.
  float epsilon = 0;

  // float32, float16 (which saturates), or int8 with a float32 scale, max |x| / 127, for each key and value.
  DType cache_dtype = DType::kFloat16;
  Role role = kBoth;
  bool is_latent = false;

  // Among one token's projections.
  int64_t query_count() const { return role == kWrite ? 0 : heads; }
  int64_t vector_count() const { return query_count() + (role == kRead ? 0 : cached_count()); }
  int64_t cached_count() const { return is_latent ? kv_heads : 2 * kv_heads; }

  int64_t vector_bytes() const;  // Of one key or value, with its scale.
  int64_t page_bytes() const { return kPageSize * cached_count() * vector_bytes(); }

  static PagedAttention read(const Attributes& attributes);
  Attributes write() const;
};

// doppio.SelectPositions(queries [T,heads depth], keys [T,depth], cache [pages,keys_in_page depth],
//                        positions int32[T], sequences int32[T], block_table int32[S,P]) -> int32[T,P]
//
// It makes PagedAttention's `selected`. A sequence's positions are in groups, and the key of a group's last
// token is kept as the group's. A token scores each whole group so far by the sum over its heads of max(query
// . key, 0). It sees the best `kept_groups`, the first among equals, and the positions after the last whole
// group.
struct SelectPositions {
  enum Input : size_t { kQueries, kKeys, kCache, kPositions, kSequences, kBlockTable };

  int64_t group_size;
  int64_t kept_groups;

  int64_t keys_in_page() const { return ceil_div(PagedAttention::kPageSize, group_size); }

  static SelectPositions read(const Attributes& attributes) {
    return {attributes.integer("group_size"), attributes.integer("kept_groups")};
  }
  Attributes write() const { return {{"group_size", group_size}, {"kept_groups", kept_groups}}; }
};

// doppio.Sample(logits [S,V], settings [S,8], history int32[S,W], allowed int32[S,M], biased int32[S,B],
// biases [S,B]) -> int32[S]
//
// Each row of the settings is one of these. The steps, in order:
//   0. Unless M is 0, it is V / 32 rounded up, and minus infinity is added to the logit of each token t whose
//   bit
//      t % 32 of word t / 32 is clear. The biases are added to their tokens', which differ or are -1 for
//      none.
//   1. A token that occurs n > 0 times in the history, where -1 is none, has its logit divided (if negative,
//      multiplied) by repeat_penalty, then lowered by presence_penalty + n frequency_penalty.
//   2. With no temperature, the result is the first largest logit. Otherwise logits are divided by it.
//   3. Tokens below the top_k-th largest go, unless top_k is 0. Then a token goes if the ones above it have
//      top_p of the remaining probability or more, or if it has under min_p of the largest's. The largest
//      stay.
//   4. The result is the first token at which the probabilities that are left add up to over `draw` of their
//   sum.
// It is -1 if a logit is NaN, or the largest is not finite.
struct Sample {
  enum Input : size_t { kLogits, kSettings, kHistory, kAllowed, kBiased, kBiases, kInputCount };
  static constexpr int64_t kTokensInWord = 32;
  static constexpr int64_t kSettingCount = 8;

  float temperature = 0;
  float top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float draw = 0;  // In [0,1).
};

}  // namespace doppio
