// One text that the scheduler works on.
#pragma once

#include <exception>
#include <list>

#include "generate/decoder.h"
#include "generate/ngram_drafter.h"
#include "text/token_constraint.h"

namespace doppio::generate {

// The numbers are doppio_finish's.
enum class Finish { kNot, kEndToken, kStopString, kMaxTokens, kContextFull };

struct Request {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 0;  // Zero for as many as fit.
  Sample sampling = {};    // But for its draw.
  int64_t penalty_window = 0;
  uint64_t seed = 0;
  bool spares_prompt = false;  // From the penalties.
  std::function<bool(int32_t)> is_end = nullptr;

  // If given, nothing is generated, and the result is the logits of the prompt's tokens from this one on.
  std::optional<int64_t> logits_from = {};

  uint64_t group = 0;          // Zero for one of its own.
  std::string cache_key = {};  // It shares pages only with requests that have the same.
  bool is_remembered = true;   // Whether its pages stay for others to share, and so take memory.
  std::vector<PromptImage> images = {};

  std::vector<Bias> biases = {};  // A token's add up.

  // Only the thread that runs a step uses it. It is given each token but one that ends the text.
  std::shared_ptr<TokenConstraint> constraint = nullptr;

  bool scores_tokens = false;
  bool scores_prompt = false;
  int64_t top_count = 0;  // In each score.
};

// Sequences that get one share of the steps and of the cache between them.
// The figures are working memory for planning a step, in tokens.
struct Group {
  int64_t weight = 0;  // What its sequences have, and have asked for.
  int64_t queued = 0;  // Not yet read.
};

// Every kind of state that layers keep.
struct Pools {
  PagePool pages;
  SlotPool slots;
  SlotPool windows;
  int64_t window;

  // The first of the pages that the token at this position sees through the window.
  int64_t first_in_window(int64_t position) const {
    return std::max<int64_t>(position + 1 - window, 0) / kPageSize;
  }
};

Pools pools_for(const Decoder& decoder);

struct DraftCounts {
  int64_t drafted = 0;
  int64_t accepted = 0;
};

struct Sequence {
  Request request;
  std::vector<int32_t> tokens;  // The prompt, and what was generated.
  std::shared_ptr<Group> group = std::make_shared<Group>();
  std::vector<PagePool::Page> pages = {};
  std::vector<SlotPool::Slot> window_pages = {};  // If there are such, as many; kNone behind the window.
  SlotPool::Slot slot =
      SlotPool::kNone;  // The state after the cached tokens. It has slots only while it has pages.
  SlotPool::Slot next_slot = SlotPool::kNone;
  uint64_t passing_snapshot = 0;  // Its latest, if the next one supersedes that.
  int64_t cached = 0;
  int64_t reused = 0;
  int64_t waiting_since = 0;  // The first step after its arrival, its latest token or its pre-emption.
  int64_t pages_ahead = 0;    // What older sequences still need for the tokens that they have.
  int64_t deferrals = 0;
  Tensor logits = {};
  std::vector<Score> prompt_scores = {};  // From its second token on.
  std::vector<Score> scores = {};         // Of the generated tokens.
  uint64_t number = 0;                    // No other of its scheduler's has it.
  NgramDrafter drafter = {};
  std::optional<int32_t> head_guess = {};  // At its next token.
  HitRate head_rate = {0.7F};
  std::vector<int32_t> guessed = {};  // The tokens and a draft, for one step.
  DraftCounts drafts = {};
  bool was_masked = false;  // Its latest sample.
  Finish finish = Finish::kNot;
  bool is_over = false;
  std::exception_ptr failure = nullptr;

  int64_t size() const { return std::ssize(tokens); }
  int64_t generated() const { return size() - std::ssize(request.prompt); }

  // After a wrong draft, a recurrent layer's state is a few tokens behind.
  bool is_decoding() const {
    return !pages.empty() && cached >= std::max(std::ssize(request.prompt), size() - kMostDraftRows);
  }

  // For the generated token with this number.
  Sample sample_for(int64_t index) const;

  // The first token whose logits are wanted, and which so cannot come from the cache.
  int64_t first_wanted() const {
    if (request.scores_prompt && generated() == 0) return std::ssize(prompt_scores);
    return request.logits_from.value_or(size() - 1);
  }

  PagePool::Content page_content(int64_t page) const;

  // Where the prompt's state is kept for the next turn of a chat. That may rewrite the tokens that start a
  // reply.
  int64_t snapshot_place() const {
    constexpr int64_t kReplyHeader = 8;
    return std::max<int64_t>(std::ssize(request.prompt) - kReplyHeader, 0) / kPageSize * kPageSize;
  }

  // Takes the longest start that others have left: whole pages and, for the layers that need them, a window
  // of pages at their end and a snapshot after them.
  void share_prefix(Pools& pools);

  // After a step that has read its tokens up to `end`.
  void keep(int64_t end, Pools& pools);

  void release(Pools& pools);

 private:
  bool share_states(Pools& pools);
  void release_states(Pools& pools);
  void move_window(int64_t end, Pools& pools);
};

// The oldest first.
using Sequences = std::list<std::shared_ptr<Sequence>>;

}  // namespace doppio::generate
