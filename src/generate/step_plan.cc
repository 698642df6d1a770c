#include "generate/step_plan.h"

#include <algorithm>

namespace doppio::generate {
namespace {

// However many sequences are generating, one row in so many is kept for prompts.
constexpr int64_t kRowsForEachPrompt = 8;

// Pages go to sequences in their order of arrival, which repeats the least work. Only a group that is so many
// times lighter than another goes ahead.
constexpr int64_t kMuchLighter = 12;

// A request weighs no more for allowing a longer reply, since few replies are as long as is allowed.
constexpr int64_t kLongReply = 1024;

// The steps, in all, that a sequence waits for light ones to end before it takes their pages.
constexpr int64_t kMostDeferrals = 64;

// A sequence's tokens up to `end`.
Work describe_work(const Sequence& sequence, int64_t first_row, int64_t end) {
  const Request& request = sequence.request;
  Work work{std::span(sequence.tokens).first(end),
            sequence.cached,
            sequence.pages,
            sequence.slot,
            sequence.next_slot,
            sequence.window_pages,
            request.images};
  work.is_decoding = sequence.is_decoding();
  if (end < sequence.size()) work.following = sequence.tokens[end];
  if (request.logits_from && end > first_row) {
    work.logit_rows = end - first_row;
    work.logits =
        sequence.logits.data<float>() + (first_row - *request.logits_from) * sequence.logits.shape()[1];
  }
  if (request.logits_from || end <= first_row) return work;

  // Only the prompt's scores can want more than the last row.
  const bool samples = end == sequence.size();
  if (!samples || end - first_row > 1 || request.scores_tokens) work.logit_rows = end - first_row;
  work.top_count = request.top_count;
  if (!samples) return work;
  work.samples = {sequence.sample_for(sequence.generated())};
  work.sample_after = sequence.sample_for(sequence.generated() + 1);
  work.penalty_window = request.penalty_window;
  work.first_penalized = request.spares_prompt ? std::ssize(request.prompt) : 0;
  work.biases = request.biases;
  return work;
}

int64_t missing_pages(const Sequence& sequence) {
  return ceil_div(sequence.size(), kPageSize) - std::ssize(sequence.pages);
}

class StepPlanner {
 public:
  StepPlanner(const Sequences& active, Pools& pools, const StepLimits& limits, int64_t step)
      : active_(active), pools_(pools), limits_(limits), room_(limits), step_(step) {}

  // Sequences that are generating go first, so a long prompt delays them by one chunk and not by its length.
  StepPlan plan() {
    weigh();
    const std::vector<Sequence*> decoding = rank(true);
    auto next = decoding.begin();
    const auto decode = [&](int64_t spared_rows) {
      for (; next != decoding.end() && has_room() && room_.rows > spared_rows; ++next) {
        if ((*next)->is_decoding()) add(**next);
      }
    };

    decode(room_.rows / kRowsForEachPrompt);
    resume();
    line_up();
    for (Sequence* sequence : rank(false)) {
      if (!has_room() || (sequence->pages.empty() && !admit(*sequence))) continue;
      add(*sequence);
      line_up();
    }
    decode(0);
    return std::move(plan_);
  }

 private:
  bool has_room() const { return room_.tokens > 0 && room_.rows > 0; }
  bool is_oldest(const Sequence& sequence) const { return &sequence == active_.front().get(); }

  void weigh() {
    for (const auto& sequence : active_) sequence->group->weight = 0;
    for (const auto& sequence : active_) {
      const int64_t allowed = sequence->request.max_tokens - sequence->generated();
      sequence->group->weight += sequence->size() + std::clamp<int64_t>(allowed, 0, kLongReply);
      heaviest_ = std::max(heaviest_, sequence->group->weight);
      has_unlimited_ |= sequence->request.max_tokens == 0;
    }
  }

  // A reply without a limit weighs only what it has so far, but to a request with a limit it counts as long.
  bool is_light(const Sequence& sequence) const {
    const bool is_beside_unlimited = has_unlimited_ && sequence.request.max_tokens != 0;
    return kMuchLighter * sequence.group->weight <= std::max(heaviest_, is_beside_unlimited ? kLongReply : 0);
  }

  // Pre-empted sequences take back what is left of their pages before a newcomer can overwrite it.
  void resume() {
    int64_t ahead = 0;
    for (const auto& sequence : active_) {
      const bool was_preempted = sequence->pages.empty() && sequence->generated() > 0;
      if (was_preempted && lacks_states(*sequence)) return;
      if (was_preempted) sequence->share_prefix(pools_);
      ahead += missing_pages(*sequence);
      if (ahead <= pools_.pages.available()) continue;
      if (was_preempted) sequence->release(pools_);
      return;
    }
  }

  void line_up() {
    int64_t pages = 0;
    for (const auto& sequence : active_) {
      sequence->pages_ahead = pages;
      pages += missing_pages(*sequence);
    }
  }

  // Highest response ratio next: by the steps that a sequence has waited, over the tokens that its group
  // needs before it has its next one.
  std::vector<Sequence*> rank(bool is_decoding) const {
    for (const auto& sequence : active_) sequence->group->queued = 0;
    std::vector<std::pair<double, Sequence*>> ratios;
    for (const auto& sequence : active_) {
      if (sequence->is_decoding() != is_decoding) continue;
      const int64_t queued = sequence->group->queued += sequence->size() - sequence->cached;
      const int64_t waited = step_ - sequence->waiting_since + 1;
      ratios.emplace_back(static_cast<double>(waited) / static_cast<double>(queued), sequence.get());
    }
    std::stable_sort(ratios.begin(), ratios.end(),
                     [](const auto& left, const auto& right) { return left.first > right.first; });

    std::vector<Sequence*> ranked;
    ranked.reserve(ratios.size());
    for (const auto& [ratio, sequence] : ratios) ranked.push_back(sequence);
    return ranked;
  }

  // Gives a sequence the cached pages of its start, if there are then pages for the rest of it. Those it
  // takes chunk by chunk, so a long prompt does not shut others out while it is read.
  bool admit(Sequence& sequence) {
    const int64_t weight = sequence.group->weight;
    const bool goes_ahead = is_light(sequence);
    const int64_t reserved = goes_ahead ? 0 : sequence.pages_ahead;
    const bool is_hopeless = goes_ahead ? weight >= lightest_refused_ : reserved > pools_.pages.available();
    if (is_hopeless && !is_oldest(sequence)) return false;

    if (lacks_states(sequence)) {
      Sequence* victim = is_oldest(sequence) ? find_victim(0)
                         : goes_ahead        ? find_victim(2 * weight)
                                             : nullptr;
      if (victim == nullptr) return false;
      preempt(*victim);
    }
    sequence.share_prefix(pools_);
    while (!is_oldest(sequence) && reserved + missing_pages(sequence) > pools_.pages.available()) {
      Sequence* victim = goes_ahead ? find_victim(2 * weight) : nullptr;
      if (victim == nullptr) {
        sequence.release(pools_);
        if (goes_ahead) lightest_refused_ = weight;
        return false;
      }
      preempt(*victim);
    }
    if (sequence.generated() == 0) sequence.reused = sequence.cached;
    return true;
  }

  // Whether the running sequences leave a newcomer no slots, or no window.
  bool lacks_states(const Sequence& newcomer) const {
    if (!pools_.slots.is_needed() && !pools_.windows.is_needed()) return false;
    int64_t sequences = 0;
    int64_t window_pages = pages_in_step(limits_);
    for (const auto& sequence : active_) {
      if (sequence->pages.empty() && sequence.get() != &newcomer) continue;
      ++sequences;
      window_pages += std::min(ceil_div(sequence->size(), kPageSize), pages_in_window(pools_.window));
    }
    return (pools_.slots.is_needed() && sequences > pools_.slots.most_sequences()) ||
           (pools_.windows.is_needed() && window_pages > pools_.windows.capacity());
  }

  // A chunk stops before an image that it would cut, or else goes on to that image's end.
  int64_t outside_images(const Sequence& sequence, int64_t end) const {
    for (const PromptImage& image : sequence.request.images) {
      if (limits_.reads_whole_images && image.first < end && end < image.end())
        return image.first > sequence.cached ? image.first : image.end();
    }
    return end;
  }

  // As much of a sequence as there is room for, if it gets the pages.
  void add(Sequence& sequence) {
    const int64_t first_row = std::max(sequence.first_wanted(), sequence.cached);
    int64_t end = std::min({sequence.size(), sequence.cached + room_.tokens, first_row + room_.rows});
    const bool has_slots = pools_.slots.is_needed();
    if (has_slots && sequence.request.is_remembered && sequence.cached < sequence.snapshot_place())
      end = std::min(end, sequence.snapshot_place());
    end = outside_images(sequence, end);
    if (!grow(sequence, ceil_div(end, kPageSize))) return;
    if (has_slots && sequence.next_slot == SlotPool::kNone) sequence.next_slot = pools_.slots.take();

    plan_.sequences.push_back(&sequence);
    const Work& work = plan_.work.emplace_back(describe_work(sequence, first_row, end));
    room_.tokens -= end - sequence.cached;
    room_.rows -= std::max<int64_t>(work.rows(), 1);
  }

  // The pools hold a whole context and a whole window, so if one is empty some sequence other than the oldest
  // has pages.
  bool grow(Sequence& sequence, int64_t page_count) {
    while (std::ssize(sequence.pages) < page_count) {
      const bool has_windows = pools_.windows.is_needed();
      if (pools_.pages.available() > 0 && (!has_windows || pools_.windows.available() > 0)) {
        sequence.pages.push_back(pools_.pages.take());
        if (has_windows) sequence.window_pages.push_back(pools_.windows.take());
        continue;
      }
      Sequence& victim = *find_victim(0);
      const bool defers = is_light(victim) && !is_light(sequence) && ++sequence.deferrals <= kMostDeferrals;
      if (defers) return false;
      preempt(victim);
      if (&victim == &sequence) return false;
    }
    return true;
  }

  // Of the sequences whose groups weigh at least so much, the youngest that is not light, or else the
  // youngest.
  Sequence* find_victim(int64_t least_weight) const {
    Sequence* youngest = nullptr;
    for (auto next = active_.rbegin(); next != active_.rend(); ++next) {
      Sequence& sequence = **next;
      if (sequence.pages.empty() || is_oldest(sequence) || sequence.group->weight < least_weight) continue;
      if (!is_light(sequence)) return &sequence;
      if (youngest == nullptr) youngest = &sequence;
    }
    return youngest;
  }

  // It is computed again later, from whichever of its pages are still there.
  void preempt(Sequence& victim) {
    const auto planned = std::find(plan_.sequences.begin(), plan_.sequences.end(), &victim);
    if (planned != plan_.sequences.end()) {
      plan_.work.erase(plan_.work.begin() + (planned - plan_.sequences.begin()));
      plan_.sequences.erase(planned);
    }
    victim.release(pools_);
    victim.waiting_since = step_;
    ++plan_.preemptions;
  }

  const Sequences& active_;
  Pools& pools_;
  StepLimits limits_;
  StepLimits room_;
  int64_t step_;
  int64_t heaviest_ = 0;
  bool has_unlimited_ = false;
  int64_t lightest_refused_ = INT64_MAX;
  StepPlan plan_;
};

}  // namespace

StepPlan plan_step(const Sequences& active, Pools& pools, const StepLimits& limits, int64_t step) {
  return StepPlanner(active, pools, limits, step).plan();
}

}  // namespace doppio::generate
