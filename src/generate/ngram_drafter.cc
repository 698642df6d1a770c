#include "generate/ngram_drafter.h"

#include <algorithm>
#include <bit>

namespace doppio::generate {

// For matches of 2, 4, 8, 16 and 32 tokens or more. They start low, so that a text earns its drafts.
NgramDrafter::NgramDrafter() : hit_rates_{{{0.2F}, {0.45F}, {0.7F}, {0.85F}, {0.9F}}} {}

HitRate& NgramDrafter::hit_rate(int64_t match_length) {
  return hit_rates_[std::bit_width(
                        static_cast<uint64_t>(std::min(match_length, kLongestMatch) / kShortestMatch)) -
                    1];
}

void NgramDrafter::learn(std::span<const int32_t> tokens) {
  for (int64_t index = 0; length_ >= kShortestMatch && known_ + index < std::ssize(tokens); ++index) {
    const bool is_hit = tokens[source_ + index] == tokens[known_ + index];
    hit_rate(length_ + index).learn(is_hit);
    if (!is_hit) return;
  }
}

// The longest, and of those the latest.
void NgramDrafter::find_match(std::span<const int32_t> tokens, int64_t reach) {
  known_ = std::ssize(tokens);
  length_ = 0;
  for (int64_t end = known_ - 1; end > std::max(length_, known_ - reach) && length_ < kLongestMatch; --end) {
    if (tokens[end - 1] != tokens.back()) continue;
    int64_t length = 1;
    while (length < std::min(end, kLongestMatch) && tokens[end - 1 - length] == tokens[known_ - 1 - length])
      ++length;
    if (length <= length_) continue;
    length_ = length;
    source_ = end;
  }
}

std::vector<DraftToken> NgramDrafter::propose(std::span<const int32_t> tokens, int64_t count, int64_t reach) {
  if (known_ != std::ssize(tokens)) {
    learn(tokens);
    find_match(tokens, reach);
  }
  std::vector<DraftToken> draft;
  for (int64_t index = 0; length_ >= kShortestMatch && index < count; ++index)
    draft.push_back({tokens[source_ + index % (known_ - source_)], hit_rate(length_ + index).value});
  return draft;
}

}  // namespace doppio::generate
