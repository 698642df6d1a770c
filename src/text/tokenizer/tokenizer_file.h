// A tokenizer.json by itself, as encoders use it: for one text or a pair, with type ids.
#pragma once

#include <optional>

#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_config.h"

namespace doppio::tokenizers {

class TokenizerFile {
 public:
  struct Encoded {
    std::vector<int32_t> tokens;
    std::vector<int32_t> types;
    size_t whole_length = 0;  // Before it was cut.
  };

  // `path` is as hub::Companions::of_tokenizer() takes it. A folder may have BERT's vocab.txt in place of
  // tokenizer.json. `lowers` puts every text in lower case first.
  static TokenizerFile load(const std::string& path, bool lowers = false);

  // A GGUF file's.
  static TokenizerFile load(const gguf::Metadata& metadata,
                            const std::function<void(const std::string&)>& notice);

  // Past `limit` tokens in all, the longer text is cut first, as transformers cuts it.
  Encoded encode(std::string_view first, std::optional<std::string_view> second,
                 size_t limit = SIZE_MAX) const;
  std::string decode(std::span<const int32_t> tokens) const;

  // Whether transformers gives the model the types, and not zeros.
  bool has_types() const { return has_types_; }
  bool is_special(int32_t token) const { return tokenizer_.piece(token).empty(); }
  int32_t size() const { return tokenizer_.size(); }
  int32_t pad_token() const { return pad_token_; }     // Or -1.
  uint32_t max_tokens() const { return max_tokens_; }  // Or 0.

 private:
  static constexpr int32_t kFirstText = -1;
  static constexpr int32_t kSecondText = -2;

  // A place in a result: a special token, or one of the texts.
  struct Slot {
    int32_t token;
    int32_t type;
  };

  explicit TokenizerFile(const Json& root);
  explicit TokenizerFile(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  void read_post_processor(const Json& step);
  std::vector<Slot> read_template(const Json& step, const char* key) const;
  int32_t token_from(const Json& id) const;
  void read_settings(const Json& settings);
  void surround(int32_t start, int32_t end, bool has_one_separator);
  void read_limit(double limit);

  Tokenizer tokenizer_;
  std::vector<Slot> single_ = {{kFirstText, 0}};
  std::vector<Slot> pair_ = {{kFirstText, 0}, {kSecondText, 1}};
  std::optional<std::string> subword_prefix_;  // WordPiece's; other kinds spell their own spaces.
  std::string word_suffix_;
  bool tidies_spaces_ = false;
  bool has_types_ = true;
  bool cuts_start_ = false;
  int32_t pad_token_ = -1;
  uint32_t max_tokens_ = 0;
};

}  // namespace doppio::tokenizers
