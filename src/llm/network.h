// The parts that an architecture builds its graph from. Tensors have GGUF's names, without "blk.N." and
// ".weight"; a product takes its ".bias" and ".scale" if the checkpoint has them.
#pragma once

#include <set>

#include "core/function_ref.h"
#include "graph/operators/language.h"
#include "graph/operators/term.h"
#include "llm/adapter.h"
#include "llm/rotary.h"

namespace doppio::llm {

using operators::Term;

// The graph's inputs, for T tokens of S sequences. Its outputs are a token for each of R wanted rows, and
// the logits of E of those.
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
  kStepInputCount
};

struct CacheShape {
  int64_t context;
  int64_t pages;
  DType dtype;
};

// In place of a cache, for training. The graph takes int32[batch,length] tokens and gives their logits, and
// every operator in it has a gradient.
struct WholeSequences {
  int64_t length;
};

// Null tables mean no rotation.
struct Rotation {
  Value* cosines = nullptr;
  Value* sines = nullptr;
  bool is_interleaved = false;
};

struct AttentionStyle {
  Rotation rotation = {};
  int64_t window = 0;
  float scale = 0;  // Unless the checkpoint has its own. By default, one over the root of the head's depth.
  float soft_cap = 0;
  bool normalizes_heads = false;  // With attn_q_norm and attn_k_norm.
};

// What surrounds a product.
struct Around {
  std::string_view norm = {};  // An RMS norm of the input.
  Activation activation = {};
  bool is_squared = false;
  Value* residual = nullptr;
};

class Network {
 public:
  Network(const Checkpoint& checkpoint, const Dimensions& dimensions, const Adapter& adapter,
          const CacheShape& cache);
  Network(const Checkpoint& checkpoint, const Dimensions& dimensions, const Adapter& adapter,
          WholeSequences sequences);

  const Settings& settings() const { return settings_; }
  const Dimensions& dimensions() const { return dimensions_; }

  // Calls `layer` for each, and names tensors within it meanwhile.
  void for_each_layer(FunctionRef<void(int64_t layer)> layer);

  Term embed_tokens(float scale = 1);
  Term embed_positions();

  // The checkpoint's own frequencies, perhaps from another base; or unscaled ones.
  Rotation rotation(bool is_interleaved = false, std::optional<float> base = {});
  Rotation rotation_with_base(float base);

  // Each layer's sliding window, or 0. Unless the checkpoint lists the layers that slide, all but every
  // `period`th do; with a period of 0, all. `usual` is the window if the checkpoint does not say.
  Integers windows(int64_t period = 0, int64_t usual = 0) const;

  Term rms_norm(const Term& x, std::string_view name);
  Term layer_norm(const Term& x, std::string_view name);

  // From `source` to queries, keys and values, and through the cache. In the last layer, attention's result
  // and `x` itself are cut down to the wanted rows: nothing needs the others.
  Term attention(Term& x, const Term& source, std::string_view norm, const AttentionStyle& style);

  Term attention_output(const Term& x, const Around& around);
  Term feed_forward_up(const Term& x, const Around& around);
  Term feed_forward_gated(const Term& x, const Around& around);
  Term feed_forward_down(const Term& x, const Around& around);
  Term logits(const Term& x, std::string_view norm);

  // Adds the outputs. Fails if the checkpoint has a tensor or a setting that nothing used.
  std::shared_ptr<Graph> finish(const Term& logits);

 private:
  struct Matrix {
    std::string name;
    EncodedTensor weight;
    std::vector<float> bias = {};
    Value* down = nullptr;  // Of its Update, if it has one.
    Value* up = nullptr;
  };

  Network(const Checkpoint& checkpoint, const Dimensions& dimensions, const Adapter& adapter,
          int64_t context);

  std::string full(std::string_view name, std::string_view suffix = ".weight") const;
  bool has(const std::string& name) const { return checkpoint_.tensors.contains(name); }
  const EncodedTensor& take(const std::string& name, const Shape& shape);
  Value* vector(const std::string& name, int64_t size);
  Matrix matrix(std::string_view name, int64_t rows, int64_t columns);
  Matrix projection(std::string_view name, int64_t rows, int64_t columns);  // With its bias.
  std::vector<float> bias(std::string_view name, int64_t size);

  Term term(Value* value) { return {builder_, value}; }
  Term input(StepInput index) { return term(graph_->inputs()[index]); }
  Term op(const std::string& name, std::string_view op, Values inputs, Attributes attributes);
  Term rows_of(const Matrix& matrix, Value* rows, float scale);
  Term product(const Term& x, const std::vector<Matrix>& matrices, const Around& around,
               bool is_gated = false);
  Term multiply(const Term& x, const Matrix& matrix, Value* bytes);
  Rotation tabulate(const Frequencies& frequencies, bool is_interleaved);
  Term without_suppressed(const Term& logits);
  int64_t rotated_count() const;
  const LayerSizes& layer_sizes() const { return dimensions_.by_layer[layer_.value_or(0)]; }
  float epsilon() const { return settings_.real("attention.layer_norm_rms_epsilon"); }

  const Checkpoint& checkpoint_;
  Settings settings_;
  Dimensions dimensions_;
  const Adapter& adapter_;
  int64_t context_;
  std::optional<CacheShape> cache_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Folding folding_;
  Builder builder_;
  Value* tokens_ = nullptr;  // This and the next are int32[T].
  Value* positions_ = nullptr;
  std::optional<int64_t> layer_;
  std::set<std::string> used_;
};

}  // namespace doppio::llm
