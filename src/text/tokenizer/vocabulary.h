// The tokens, and how a word becomes some of them.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/gguf/metadata.h"
#include "formats/json.h"
#include "text/tokenizer/keys.h"

namespace doppio::tokenizers {

constexpr int32_t kNoToken = -1;

class Vocabulary {
 public:
  explicit Vocabulary(const gguf::Metadata& metadata);

  int32_t size() const { return static_cast<int32_t>(spellings_.size()); }
  std::string_view spelling(int32_t id) const { return spellings_[id]; }
  TokenType type(int32_t id) const { return static_cast<TokenType>(types_[id]); }

  int32_t find(std::string_view spelling) const;  // Or kNoToken.

  // In bytes, and at least 1, among the first `count` tokens. Fails if a search of every length would be
  // slow.
  size_t longest_spelling(int64_t count) const;

  // `id`, if it is a token's; `what` names it otherwise.
  int32_t checked(int64_t id, std::string_view what) const;

 private:
  Tensor storage_;
  std::vector<std::string_view> spellings_;
  Integers types_;
  std::unordered_map<std::string_view, int32_t> ids_;
};

// What tokenizer.json calls the model.
class WordEncoder {
 public:
  virtual ~WordEncoder() = default;

  virtual void encode(std::string_view word, std::vector<int32_t>& ids) const = 0;
};

// "BPE", "WordPiece" or "Unigram"; old files leave it to be told from the model's other keys.
std::string kind_of_model(const Json& model);

// Byte-pair encoding. Pairs merge in the order of the metadata's list or, if `model` has "by_score", as in
// SentencePiece: by the score of the token that they make. The result borrows `vocabulary`.
std::unique_ptr<WordEncoder> make_byte_pair_encoder(const Vocabulary& vocabulary, const Json& model,
                                                    const gguf::Metadata& metadata);

// These two read `model`'s "vocab", and borrow `vocabulary` too.
std::unique_ptr<WordEncoder> make_word_piece_encoder(const Vocabulary& vocabulary, const Json& model);
std::unique_ptr<WordEncoder> make_unigram_encoder(const Vocabulary& vocabulary, const Json& model);

// An item of a Unigram model's "vocab".
struct UnigramEntry {
  const std::string& spelling;
  double score;
};

UnigramEntry unigram_entry(const Json& entry);

}  // namespace doppio::tokenizers
