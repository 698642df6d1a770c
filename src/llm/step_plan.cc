#include "llm/step_plan.h"

#include <algorithm>

namespace doppio::llm {
namespace {

// However many sequences are generating, one row in so many is kept for prompts.
constexpr int64_t kRowsForEachPrompt = 8;

// A group goes ahead of one that needs this many times its pages. Groups that are nearer in size keep their
// order, since taking pages from each other in turn would only repeat work.
constexpr int64_t kHeavier = 2;

// The steps, in all, that the oldest sequence waits for the pages of lighter ones.
constexpr int64_t kMostDeferrals = 64;

// A number in [0,1) that depends only on the seed and the token's place, so neither batching nor a repeated
// step changes a text. It is the SplitMix64 generator.
float draw(uint64_t seed, int64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return static_cast<float>((bits ^ bits >> 31) >> 40) * 0x1p-24F;
}

// A sequence's tokens up to `end`.
Work describe_work(const Sequence& sequence, int64_t first_row, int64_t end) {
  const Request& request = sequence.request;
  Work work{std::span(sequence.tokens).first(end), sequence.cached, sequence.pages};
  if (request.logits_from && end > first_row) {
    work.logit_rows = end - first_row;
    work.logits =
        sequence.logits.data<float>() + (first_row - *request.logits_from) * sequence.logits.shape()[1];
  } else if (end > first_row) {
    work.sample = request.sampling;
    work.sample->draw = draw(request.seed, sequence.generated());
    work.penalty_window =
        std::min(request.penalty_window, request.spares_prompt ? sequence.generated() : sequence.size());
  }
  return work;
}

class StepPlanner {
 public:
  StepPlanner(const Sequences& active, PagePool& pool, const StepLimits& limits, int64_t step)
      : active_(active), pool_(pool), room_(limits), step_(step) {}

  // Sequences that are generating go first, so a long prompt delays them by one chunk and not by its length.
  StepPlan plan() {
    const std::vector<Sequence*> decoding = rank(true);
    auto next = decoding.begin();
    const auto decode = [&](int64_t spared_rows) {
      for (; next != decoding.end() && has_room() && room_.rows > spared_rows; ++next) {
        if ((*next)->is_decoding()) add(**next);
      }
    };

    decode(room_.rows / kRowsForEachPrompt);
    for (Sequence* sequence : rank(false)) {
      if (has_room() && (!sequence->pages.empty() || admit(*sequence))) add(*sequence);
    }
    decode(0);
    return std::move(plan_);
  }

 private:
  bool has_room() const { return room_.tokens > 0 && room_.rows > 0; }
  bool is_oldest(const Sequence& sequence) const { return &sequence == active_.front().get(); }
  bool can_be_preempted(const Sequence& sequence) const {
    return !sequence.pages.empty() && !is_oldest(sequence);
  }

  // Highest response ratio next: by the steps that a sequence has waited, over the tokens that its group
  // needs before it has its next one.
  std::vector<Sequence*> rank(bool is_decoding) const {
    for (const auto& sequence : active_) sequence->group->queued_tokens = 0;
    std::vector<std::pair<double, Sequence*>> ratios;
    for (const auto& sequence : active_) {
      if (sequence->is_decoding() != is_decoding) continue;
      const int64_t queued = sequence->group->queued_tokens += sequence->size() - sequence->cached;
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
    const int64_t wanted = ceil_div(sequence.size(), kPageSize);
    const int64_t weight = sequence.group->pages + wanted;
    if (!is_oldest(sequence) && kHeavier * weight > lightest_refused_) return false;

    share_prefix(sequence);
    while (!is_oldest(sequence) && wanted - std::ssize(sequence.pages) > pool_.available()) {
      Sequence* victim = find_victim(kHeavier * weight);
      if (victim == nullptr) {
        sequence.release_pages(pool_);
        lightest_refused_ = weight;
        return false;
      }
      preempt(*victim);
    }
    if (sequence.generated() == 0) sequence.reused = sequence.cached;
    return true;
  }

  void share_prefix(Sequence& sequence) {
    for (int64_t index = 0; index < sequence.first_wanted() / kPageSize; ++index) {
      const PagePool::Page page = pool_.share(sequence.page_content(index));
      if (page == PagePool::kNone) break;
      sequence.hold(page);
    }
    sequence.cached = std::ssize(sequence.pages) * kPageSize;
  }

  // As much of a sequence as there is room for, if it gets the pages.
  void add(Sequence& sequence) {
    const int64_t first_row = std::max(sequence.first_wanted(), sequence.cached);
    const int64_t end = std::min({sequence.size(), sequence.cached + room_.tokens, first_row + room_.rows});
    if (!grow(sequence, ceil_div(end, kPageSize))) return;

    plan_.sequences.push_back(&sequence);
    const Work& work = plan_.work.emplace_back(describe_work(sequence, first_row, end));
    room_.tokens -= end - sequence.cached;
    room_.rows -= std::max<int64_t>(work.rows(), 1);
  }

  // The pool holds a whole context, so if it is empty some sequence other than the oldest has pages.
  bool grow(Sequence& sequence, int64_t page_count) {
    while (std::ssize(sequence.pages) < page_count) {
      if (pool_.available() > 0) {
        sequence.hold(pool_.take());
        continue;
      }
      Sequence& victim = *find_victim(heaviest_group() / kHeavier + 1);
      if (defers_to(sequence, victim)) return false;
      preempt(victim);
      if (&victim == &sequence) return false;
    }
    return true;
  }

  // Only the oldest sequence ever has to take pages from a much lighter group. It first gives that time to
  // end.
  static bool defers_to(Sequence& sequence, const Sequence& victim) {
    return kHeavier * victim.group->pages <= sequence.group->pages && ++sequence.deferrals <= kMostDeferrals;
  }

  int64_t heaviest_group() const {
    int64_t pages = 0;
    for (const auto& sequence : active_) {
      if (can_be_preempted(*sequence)) pages = std::max(pages, sequence->group->pages);
    }
    return pages;
  }

  // The youngest sequence of a group that has at least so many pages.
  Sequence* find_victim(int64_t least_pages) const {
    const auto found = std::find_if(active_.rbegin(), active_.rend(), [&](const auto& sequence) {
      return can_be_preempted(*sequence) && sequence->group->pages >= least_pages;
    });
    return found == active_.rend() ? nullptr : found->get();
  }

  // It is computed again later, from whichever of its pages are still there.
  void preempt(Sequence& victim) {
    const auto planned = std::find(plan_.sequences.begin(), plan_.sequences.end(), &victim);
    if (planned != plan_.sequences.end()) {
      plan_.work.erase(plan_.work.begin() + (planned - plan_.sequences.begin()));
      plan_.sequences.erase(planned);
    }
    victim.release_pages(pool_);
    victim.waiting_since = step_;
    ++plan_.preemptions;
  }

  const Sequences& active_;
  PagePool& pool_;
  StepLimits room_;
  int64_t step_;
  int64_t lightest_refused_ = INT64_MAX;
  StepPlan plan_;
};

}  // namespace

StepPlan plan_step(const Sequences& active, PagePool& pool, const StepLimits& limits, int64_t step) {
  return StepPlanner(active, pool, limits, step).plan();
}

}  // namespace doppio::llm
