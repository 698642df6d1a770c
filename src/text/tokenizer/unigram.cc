// SentencePiece's Unigram: the tokens whose scores have the highest sum, by Viterbi's algorithm.
#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/vocabulary.h"

namespace doppio::tokenizers {
namespace {

// An unknown character scores this far below the rarest token.
constexpr double kUnknownPenalty = 10;

// The best way to spell a word up to some byte, and its last token.
struct Path {
  double score = 0;
  size_t start = SIZE_MAX;
  int32_t id = kNoToken;

  void consider(const Path& other) {
    if (start == SIZE_MAX || other.score > score) *this = other;
  }
};

class UnigramEncoder : public WordEncoder {
 public:
  UnigramEncoder(const Vocabulary& vocabulary, const Json& model)
      : vocabulary_(vocabulary), has_bytes_(model.flag("byte_fallback", false)) {
    for (const Json& entry : model.items("vocab")) scores_.push_back(unigram_entry(entry).score);
    if (scores_.empty()) fail(Fault::kInvalidFile, "the Unigram model has no scores");
    longest_token_ = vocabulary.longest_spelling(std::ssize(scores_));
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (model.has("unk_id")) unknown_ = vocabulary.checked(model.integer("unk_id"), "unk_id");
  }

  void encode(std::string_view word, std::vector<int32_t>& ids) const override {
    const std::vector<Path> paths = best_paths(word);
    const size_t before = ids.size();
    for (size_t end = word.size(); end > 0;) {
      size_t start = paths[end].start;
      if (paths[end].id == unknown_) {
        while (start > 0 && paths[start].id == unknown_) start = paths[start].start;
        append_unknown_backwards(word.substr(start, end - start), ids);
      } else {
        ids.push_back(paths[end].id);
      }
      end = start;
    }
    std::reverse(ids.begin() + static_cast<ptrdiff_t>(before), ids.end());
  }

 private:
  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> paths(word.size() + 1);
    for (size_t start = 0; start < word.size(); start += first_character(word.substr(start)).size) {
      const std::string_view rest = word.substr(start);
      const size_t first_size = first_character(rest).size;
      for (size_t size = 0; size < std::min(rest.size(), longest_token_);) {
        size += first_character(rest.substr(size)).size;
        const int32_t id = vocabulary_.find(rest.substr(0, size));
        if (id != kNoToken && id < std::ssize(scores_)) {
          paths[start + size].consider({paths[start].score + scores_[id], start, id});
        } else if (size == first_size) {
          paths[start + size].consider({paths[start].score + unknown_score_, start, unknown_});
        }
      }
    }
    return paths;
  }

  void append_unknown_backwards(std::string_view run, std::vector<int32_t>& ids) const {
    const size_t before = ids.size();
    for (auto byte = run.rbegin(); has_bytes_ && byte != run.rend(); ++byte) {
      ids.push_back(vocabulary_.find(text("<0x{:02X}>", *byte & 0xFF)));
    }
    if (has_bytes_ && std::count(ids.begin() + static_cast<ptrdiff_t>(before), ids.end(), kNoToken) == 0)
      return;

    if (unknown_ == kNoToken) reject("the tokeniser cannot spell \"{}\", and has no unknown token", run);
    ids.resize(before);
    ids.push_back(unknown_);
  }

  const Vocabulary& vocabulary_;
  bool has_bytes_;
  std::vector<double> scores_;  // Of the model's own tokens, which added ones follow.
  size_t longest_token_ = 0;
  double unknown_score_ = 0;
  int32_t unknown_ = kNoToken;
};

}  // namespace

UnigramEntry unigram_entry(const Json& entry) {
  const std::span<const Json> pair = entry.as_items("a token");
  if (pair.size() != 2) fail(Fault::kInvalidFile, "a Unigram token must have a spelling and a score");
  return {pair[0].as_string("a token"), pair[1].as_real("a score")};
}

std::unique_ptr<WordEncoder> make_unigram_encoder(const Vocabulary& vocabulary, const Json& model) {
  return std::make_unique<UnigramEncoder>(vocabulary, model);
}

}  // namespace doppio::tokenizers
