// A language model's graph, ready to run one step for a batch of sequences.
#pragma once

#include <set>

#include "generate/pages.h"
#include "generate/placer.h"
#include "generate/score.h"
#include "generate/slots.h"
#include "models/adapters/adapter.h"
#include "runtime/session.h"

namespace doppio::generate {

// Some of a prompt's tokens, whose embeddings are an image's.
struct PromptImage {
  int64_t first;
  Tensor rows;      // float32[tokens,width]
  int64_t columns;  // Of its grid.
  std::string digest;

  int64_t end() const { return first + rows.shape()[0]; }
};

struct Bias {
  int32_t token;
  float value;
};

// The most tokens in a step with drafts. The CPU's kernels give each of so many what they would give it
// alone.
constexpr int64_t kMostDraftRows = 8;

// One sequence's part in a step.
struct Work {
  std::span<const int32_t> tokens;  // From the start of the sequence to the end of this step.
  int64_t cached;                   // How many of them are in the cache already.
  std::span<const PagePool::Page> pages;
  SlotPool::Slot source_slot = SlotPool::kNone;
  SlotPool::Slot target_slot = SlotPool::kNone;
  std::span<const SlotPool::Slot> window_pages = {};
  std::span<const PromptImage> images = {};  // In order.

  // The logits of so many last tokens are copied to `logits` or, if that is null, score the tokens after
  // them.
  int64_t logit_rows = 0;
  float* logits = nullptr;
  int64_t top_count = 0;
  int32_t following = -1;  // The token after these, unless it is sampled.

  // For each of the last tokens. All but the first of those are a draft.
  std::vector<Sample> samples = {};
  Sample sample_after = {};  // For the token after theirs.
  int64_t penalty_window = 0;
  int64_t first_penalized = 0;
  std::span<const Bias> biases = {};
  std::span<const uint32_t> allowed = {};  // For the first sample; see TokenConstraint.
  bool is_decoding = false;  // Then each token attends by itself, as if it were the step's only one.

  // The results, up to the first sample that is not the draft's. It is -1 if no logit was finite, or one was
  // NaN.
  std::vector<int32_t> sampled = {};
  std::vector<Score> scores = {};
  std::vector<int32_t> guesses = {};  // A draft head's, at the token after each of `sampled`; or none.

  int64_t rows() const { return std::max(logit_rows, std::ssize(samples)); }
};

// Looks inside each step. The layers then stay as the family wrote them, and no token is padding.
struct Probe {
  std::function<void(Graph&)> attach;           // It may add outputs.
  std::function<void(const Tensors&)> receive;  // A step's outputs.
};

class Decoder {
 public:
  Decoder(const models::Checkpoint& checkpoint, const CacheOptions& cache, ModelOptions options,
          Backends backends, const models::Adapter& adapter = {}, models::Part part = models::Part::kWhole,
          const Probe* probe = nullptr);

  const models::Dimensions& dimensions() const { return dimensions_; }
  int64_t row_width() const { return row_width_; }  // Of the logits, or of what `part` has in their place.
  const Session& session() const { return *session_; }
  const Budget& budget() const { return budget_; }
  const StepLimits& limits() const { return limits_; }
  const Division& division() const { return division_; }
  bool is_on_device() const { return is_on_device_; }
  bool multiplies_on_host() const {
    return !is_on_device_ || division_.host_weights + division_.host_experts > 0;
  }
  bool has_pages() const { return std::ranges::any_of(states_, &nn::LayerState::page_bytes); }
  bool has_draft_head() const { return takes(nn::kFollowing); }

  // The bytes that a step reads for one token after so many. Beside a GPU, the host's count several times.
  struct Traffic {
    double weights;
    double experts;
    double cache;

    double total() const { return weights + experts + cache; }
  };
  Traffic traffic(int64_t tokens) const;

  // One at a time. A step that fails or is cancelled can be repeated.
  void step(std::span<Work> batch, const RunOptions& options) const;

 private:
  // Tokens that attend as one sequence.
  struct Run {
    const Work& work;
    int64_t begin;
    int64_t end;
  };

  bool takes(nn::StepInput input) const { return std::ranges::count(inputs_, input) != 0; }
  int64_t padded(int64_t count) const;
  void describe_tokens(std::span<const Run> runs, Tensors& inputs) const;
  void describe_slots(std::span<const Work> batch, Tensors& inputs) const;
  void describe_windows(std::span<const Run> runs, Tensors& inputs) const;
  void describe_images(std::span<const Work> batch, Tensors& inputs) const;
  void make_host_rows(std::span<const Work> batch, Tensors& inputs) const;
  void describe_rows(std::span<const Work> batch, Tensors& inputs) const;
  void describe_sampling(std::span<const Work> batch, Tensors& inputs) const;
  void describe_guesses(std::span<const Work> batch, Tensors& inputs) const;
  void score(Work& work, const float* logits) const;

  const Probe* probe_;
  bool is_on_device_;
  models::Dimensions dimensions_ = {};
  int64_t row_width_ = 0;
  StepLimits limits_;
  Budget budget_ = {};
  Division division_;
  std::vector<nn::LayerState> states_;
  std::vector<nn::StepInput> inputs_;
  std::vector<nn::HostRows> host_rows_;
  std::set<std::shared_ptr<const FileWatch>> host_watches_;
  std::unique_ptr<Session> session_;
};

}  // namespace doppio::generate
