// BERT's WordPiece: the longest token that fits, from left to right.
#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/vocabulary.h"

namespace doppio::tokenizers {
namespace {

class WordPieceEncoder : public WordEncoder {
 public:
  WordPieceEncoder(const Vocabulary& vocabulary, const Json& model)
      : vocabulary_(vocabulary),
        own_tokens_(std::ssize(model.members("vocab"))),
        longest_token_(vocabulary.longest_spelling(own_tokens_)),
        prefix_(model.string("continuing_subword_prefix", "##")),
        longest_word_(model.integer("max_input_chars_per_word", kUsualLongestWord)),
        unknown_(vocabulary.find(model.string("unk_token"))) {
    if (unknown_ == kNoToken) {
      fail(Fault::kInvalidFile, "the unknown token \"{}\" is not in the vocabulary",
           model.string("unk_token"));
    }
  }

  void encode(std::string_view word, std::vector<int32_t>& ids) const override {
    const size_t before = ids.size();
    if (!is_too_long(word) && append_pieces(word, ids)) return;
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  static constexpr int64_t kUsualLongestWord = 100;

  bool is_too_long(std::string_view word) const {
    int64_t count = 0;
    for (; !word.empty(); ++count) word.remove_prefix(first_character(word).size);
    return count > longest_word_;
  }

  // A token is whole characters, so a candidate that ends inside one finds nothing.
  bool append_pieces(std::string_view word, std::vector<int32_t>& ids) const {
    for (std::string_view prefix; !word.empty(); prefix = prefix_) {
      std::string candidate = std::string(prefix).append(word.substr(0, longest_token_));
      while (candidate.size() > prefix.size() && !is_own(vocabulary_.find(candidate))) candidate.pop_back();
      if (candidate.size() == prefix.size()) return false;
      ids.push_back(vocabulary_.find(candidate));
      word.remove_prefix(candidate.size() - prefix.size());
    }
    return true;
  }

  // Added tokens follow the model's own, and are not parts of words.
  bool is_own(int32_t id) const { return id != kNoToken && id < own_tokens_; }

  const Vocabulary& vocabulary_;
  int64_t own_tokens_;
  size_t longest_token_;
  std::string prefix_;
  int64_t longest_word_;  // In characters.
  int32_t unknown_;
};

}  // namespace

std::unique_ptr<WordEncoder> make_word_piece_encoder(const Vocabulary& vocabulary, const Json& model) {
  return std::make_unique<WordPieceEncoder>(vocabulary, model);
}

}  // namespace doppio::tokenizers
