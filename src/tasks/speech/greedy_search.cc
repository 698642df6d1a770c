#include "tasks/speech/greedy_search.h"

#include <cmath>

namespace doppio::tasks::speech {
namespace {

// One step's logits, from which tokens are struck out.
class Scores {
 public:
  Scores(Tensor logits, int64_t vocabulary)
      : logits_(std::move(logits)), scores_(logits_.data<float>(), logits_.size()) {
    if (logits_.size() != vocabulary)
      fail(Fault::kInvalidFile, "it scores {} tokens, but its \"vocab_size\" is {}", logits_.size(),
           vocabulary);
    int flaws = 0;
    for (const float score : scores_) flaws += score < INFINITY ? 0 : 1;
    if (flaws > 0) fail(Fault::kInternal, "the model's logits are not finite");
  }

  float operator[](int64_t token) const { return scores_[token]; }

  void forbid(int64_t begin, int64_t end = INT64_MAX) { std::ranges::fill(range(begin, end), -INFINITY); }
  void forbid_each(const Tokens& tokens) {
    for (const int32_t token : tokens) scores_[token] = -INFINITY;
  }

  int32_t best(int64_t begin = 0, int64_t end = INT64_MAX) const {
    float top = -INFINITY;
    const float* found = scores_.data();
    for (const float& score : range(begin, end)) {
      if (score <= top) continue;
      top = score;
      found = &score;
    }
    return static_cast<int32_t>(found - scores_.data());
  }

  // Whether the tokens from `begin` on are together likelier than `token` is.
  bool outweigh(int64_t begin, int32_t token) const {
    double odds = 0;
    for (const float score : range(begin, INT64_MAX)) odds += std::exp(score - scores_[token]);
    return odds > 1;
  }

 private:
  std::span<float> range(int64_t begin, int64_t end) const {
    end = std::min(end, std::ssize(scores_));
    return begin < end ? scores_.subspan(begin, end - begin) : std::span<float>();
  }

  Tensor logits_;
  std::span<float> scores_;
};

// A window starts with a timestamp. After that they come in pairs, which end one segment and start the next,
// and never go back.
int32_t choose_with_timestamps(Scores& scores, std::span<const int32_t> made,
                               const GenerationConfig& config) {
  const int32_t first = config.first_timestamp();
  const auto is_timestamp = [&](int32_t token) { return token >= first; };
  if (made.empty()) return scores.best(first, first + config.latest_first_timestamp + 1);

  scores.forbid(config.no_timestamps, first);
  const bool ends_segment =
      made.size() > 1 && is_timestamp(made.back()) && !is_timestamp(made[made.size() - 2]);
  if (ends_segment) {
    scores.forbid(0, config.end);
  } else if (is_timestamp(made.back())) {
    scores.forbid(first);
  }
  const auto latest = std::find_if(made.rbegin(), made.rend(), is_timestamp);
  if (latest != made.rend()) scores.forbid(first, *latest + (ends_segment ? 0 : 1));

  const int32_t word = scores.best(0, first);
  return scores[word] == -INFINITY || scores.outweigh(first, word) ? scores.best(first) : word;
}

}  // namespace

int32_t detect_language(Decoding& decoding, const GenerationConfig& config) {
  const Scores scores(decoding.logits({&config.start, 1}, false), config.vocabulary);
  return std::ranges::max_element(config.languages, {},
                                  [&](const auto& entry) { return scores[entry.second]; })
      ->second;
}

Tokens search(Decoding& decoding, const GenerationConfig& config, Tokens prompt, int64_t max_length,
              bool has_timestamps) {
  Tokens made;
  while (std::ssize(prompt) < max_length) {
    Scores scores(decoding.logits(prompt, !made.empty()), config.vocabulary);
    scores.forbid_each(config.suppressed);
    if (made.empty()) scores.forbid_each(config.suppressed_first);
    const int32_t token = has_timestamps ? choose_with_timestamps(scores, made, config) : scores.best();
    if (token == config.end) break;
    made.push_back(token);
    prompt.push_back(token);
  }
  return made;
}

Cut cut_at_timestamps(std::span<const int32_t> tokens, int32_t first_timestamp) {
  const auto is_timestamp = [&](int32_t token) { return token >= first_timestamp; };
  Cut cut;
  size_t begin = 0;
  const auto add = [&](size_t end) {
    cut.stretches.push_back({tokens.subspan(begin, end - begin), std::max(tokens[begin] - first_timestamp, 0),
                             tokens[end - 1] - first_timestamp});
    begin = end;
  };
  for (size_t index = 1; index < tokens.size(); ++index) {
    if (is_timestamp(tokens[index - 1]) && is_timestamp(tokens[index])) add(index);
  }

  if (cut.stretches.empty()) {
    const auto last = std::find_if(tokens.rbegin(), tokens.rend(), is_timestamp);
    const bool has_end = last != tokens.rend() && *last != first_timestamp;
    cut.stretches.push_back(
        {tokens, 0, has_end ? std::optional<int64_t>(*last - first_timestamp) : std::nullopt});
  } else if (is_timestamp(tokens.back()) && !is_timestamp(tokens[tokens.size() - 2])) {
    add(tokens.size());
  } else {
    // What follows the last pair is unfinished, so the next window hears it again.
    cut.resumption = cut.stretches.back().end;
  }
  return cut;
}

}  // namespace doppio::tasks::speech
