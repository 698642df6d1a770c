// Prompts for the text between a prefix and a suffix.
#pragma once

#include <optional>

#include "text/tokenizer/tokenizer.h"

namespace doppio {

class Infill {
 public:
  // Nothing if the model has no tokens for it.
  static std::optional<Infill> find(const gguf::Metadata& metadata, const tokenizers::Tokenizer& tokenizer);

  // Both stay text, whatever tokens they spell out.
  std::vector<int32_t> encode(std::string_view prefix, std::string_view suffix) const;

  bool is_prompt(std::span<const int32_t> tokens) const {
    return !tokens.empty() && tokens.back() == middle_;
  }

  // A model may end the middle with any special token, such as the one that starts another file.
  bool ends_middle(int32_t token) const { return token < std::ssize(controls_) && controls_[token]; }

 private:
  explicit Infill(tokenizers::Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  std::vector<int32_t> encode_quoted(std::string_view characters) const;

  tokenizers::Tokenizer tokenizer_;
  int32_t prefix_ = -1;
  int32_t suffix_ = -1;
  int32_t middle_ = -1;
  std::vector<bool> controls_;
};

}  // namespace doppio
