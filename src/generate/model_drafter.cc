#include "generate/model_drafter.h"

#include <cmath>

namespace doppio::generate {

void ModelDrafter::learn(std::span<const int32_t> came) {
  for (size_t index = 0; index < std::min(came.size(), latest_.size()); ++index) {
    const bool was_right = came[index] == latest_[index].token;
    rates_[latest_[index].confidence].learn(was_right);
    overall_.learn(was_right);
    if (!was_right) break;
  }
}

void ModelDrafter::follow(const Sequence& target) {
  const bool goes_on =
      !own_.empty() && own_.front()->number == target.number && own_.front()->cached < target.size();
  if (!goes_on) {
    if (!own_.empty()) own_.front()->release(pools_);
    const Request& asked = target.request;
    const Request request = {.prompt = asked.prompt,
                             .sampling = asked.sampling,
                             .penalty_window = asked.penalty_window,
                             .seed = asked.seed,
                             .spares_prompt = asked.spares_prompt,
                             .cache_key = asked.cache_key,
                             .is_remembered = asked.is_remembered};
    own_ = {std::make_shared<Sequence>(Sequence{.request = request, .tokens = {}, .number = target.number})};
  }

  // Models of one vocabulary may differ in the rows that pad it.
  std::vector<int32_t>& tokens = own_.front()->tokens;
  const std::span<const int32_t> came = std::span(target.tokens).subspan(tokens.size());
  if (goes_on) learn(came);
  latest_.clear();
  for (const int32_t token : came) tokens.push_back(token < decoder_.dimensions().vocabulary ? token : 0);
}

// The work of its last step, which has sampled.
Work ModelDrafter::catch_up(const RunOptions& options) {
  for (;;) {
    StepPlan plan = plan_step(own_, pools_, decoder_.limits(), 0);
    Work& work = plan.work.at(0);
    work.logit_rows = std::ssize(work.samples);
    work.logits = logits_.data();
    decoder_.step(plan.work, options);
    own_.front()->keep(std::ssize(work.tokens), pools_);
    if (!work.samples.empty()) return std::move(work);
  }
}

ModelDrafter::Guess ModelDrafter::guess_of(const Work& work) const {
  constexpr float kBounds[] = {0.35F, 0.65F, 0.9F};
  constexpr float kNegligible = -7;
  const int32_t token = work.sampled.back();
  if (token < 0) return {token, 0};
  const float temperature = work.samples.back().temperature;
  const float sharpness = temperature > 0 ? 1 / temperature : 1;
  float total = 0;
  for (const float own = logits_[token]; const float logit : logits_) {
    if ((logit - own) * sharpness > kNegligible) total += std::exp((logit - own) * sharpness);
  }
  const float probability = 1 / total;
  return {token, static_cast<size_t>(
                     std::ranges::count_if(kBounds, [&](float bound) { return probability >= bound; }))};
}

// The guesses are never kept: the next step overwrites their places in the page. A recurrent layer reads them
// all in each step, from the state before the first.
std::vector<DraftToken> ModelDrafter::propose(const Sequence& target, const RunOptions& options,
                                              FunctionRef<bool(std::span<const DraftToken>)> wants_more) {
  const int64_t end = std::min(round_up(target.size(), kPageSize), decoder_.budget().cache.context);
  if (target.size() > end) return {};
  follow(target);
  Sequence& own = *own_.front();
  Work work = catch_up(options);
  if (pools_.slots.is_needed() && own.next_slot == SlotPool::kNone) own.next_slot = pools_.slots.take();
  own.guessed = own.tokens;

  std::vector<DraftToken> draft;
  for (Guess guess = guess_of(work); guess.token >= 0; guess = guess_of(work)) {
    latest_.push_back(guess);
    draft.push_back({guess.token, rates_[guess.confidence].value});
    own.guessed.push_back(guess.token);
    if (std::ssize(own.guessed) > end || !wants_more(draft)) break;

    work.tokens = own.guessed;
    work.cached = pools_.slots.is_needed() ? own.cached : std::ssize(own.guessed) - 1;
    work.source_slot = own.slot;
    work.target_slot = own.next_slot;
    work.samples = {own.sample_for(own.generated() + std::ssize(draft))};
    work.is_decoding = true;
    work.sampled.clear();
    decoder_.step(std::span(&work, 1), options);
  }
  return draft;
}

}  // namespace doppio::generate
