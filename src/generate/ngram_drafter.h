// Guesses that a text goes on as it did the last time that it ended in the same tokens.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace doppio::generate {

struct DraftToken {
  int32_t token;
  float chance;  // That it is right, if those before it are.
};

// How often a kind of guess was right, of late.
struct HitRate {
  static constexpr float kWeightOfLatest = 0.08F;

  float value;

  void learn(bool was_right) { value += kWeightOfLatest * ((was_right ? 1.0F : 0.0F) - value); }
};

// For one text.
class NgramDrafter {
 public:
  NgramDrafter();

  // At most `count`; none if the text's end has not occurred before, within `reach` tokens.
  std::vector<DraftToken> propose(std::span<const int32_t> tokens, int64_t count, int64_t reach = INT64_MAX);

 private:
  static constexpr int64_t kShortestMatch = 2;
  static constexpr int64_t kLongestMatch = 32;
  static constexpr size_t kLengthClasses = 5;

  HitRate& hit_rate(int64_t match_length);
  void learn(std::span<const int32_t> tokens);
  void find_match(std::span<const int32_t> tokens, int64_t reach);

  // A guess is judged against what came even if no step verified it, so the rates are known at no cost.
  std::array<HitRate, kLengthClasses> hit_rates_;
  int64_t known_ = 0;   // The text's size at the latest match,
  int64_t source_ = 0;  // what followed that match,
  int64_t length_ = 0;  // and its length.
};

}  // namespace doppio::generate
