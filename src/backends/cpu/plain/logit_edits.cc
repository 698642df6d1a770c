#include "backends/cpu/plain/logit_edits.h"

#include <algorithm>
#include <cmath>

namespace doppio::cpu::plain {
namespace {

void drop_disallowed(std::span<const uint32_t> allowed, std::span<float> logits) {
  for (int64_t word = 0; word < std::ssize(allowed); ++word) {
    if (allowed[word] == UINT32_MAX) continue;
    const int64_t first = word * Sample::kTokensInWord;
    const int64_t count = std::min(Sample::kTokensInWord, std::ssize(logits) - first);
    for (int64_t bit = 0; bit < count; ++bit)
      logits[first + bit] += (allowed[word] >> bit & 1) != 0 ? 0 : -INFINITY;
  }
}

// It sorts the history.
void penalize(const Sample& settings, std::span<int32_t> history, std::span<float> logits) {
  std::sort(history.begin(), history.end());
  for (auto first = history.begin(); first != history.end();) {
    const auto end = std::upper_bound(first, history.end(), *first);
    if (*first >= 0 && *first < std::ssize(logits)) {
      float& logit = logits[*first];
      logit = logit < 0 ? logit * settings.repeat_penalty : logit / settings.repeat_penalty;
      logit -= settings.presence_penalty + static_cast<float>(end - first) * settings.frequency_penalty;
    }
    first = end;
  }
}

}  // namespace

LogitEdits::LogitEdits(const Binding& binding)
    : vocabulary_(binding.input(Sample::kLogits).shape[1]),
      remembered_(binding.input(Sample::kHistory).shape[1]),
      words_(binding.input(Sample::kAllowed).shape[1]),
      biased_(binding.input(Sample::kBiased).shape[1]) {}

const float* LogitEdits::apply(const Frame& frame, int64_t row, float* scratch) const {
  const float* logits = frame.input<float>(Sample::kLogits) + row * vocabulary_;
  const int32_t* history = frame.input<int32_t>(Sample::kHistory) + row * remembered_;
  const bool has_history =
      std::any_of(history, history + remembered_, [](int32_t token) { return token >= 0; });
  if (!has_history && words_ == 0 && biased_ == 0) return logits;

  auto* sorted = reinterpret_cast<int32_t*>(std::copy_n(logits, vocabulary_, scratch));
  const std::span<float> edited(scratch, vocabulary_);
  drop_disallowed(std::span(frame.input<uint32_t>(Sample::kAllowed) + row * words_, words_), edited);
  for (int64_t index = row * biased_; index < (row + 1) * biased_; ++index) {
    const int32_t token = frame.input<int32_t>(Sample::kBiased)[index];
    if (token >= 0 && token < vocabulary_) edited[token] += frame.input<float>(Sample::kBiases)[index];
  }
  penalize(frame.input<Sample>(Sample::kSettings)[row], {sorted, std::copy_n(history, remembered_, sorted)},
           edited);
  return scratch;
}

}  // namespace doppio::cpu::plain
