// What happens to text before the vocabulary sees it: normalisers, then pre-tokenisers.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/marked_text.h"

namespace doppio::tokenizers {

// SentencePiece writes a space as U+2581.
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

// GPT-2's pattern, which the ByteLevel step applies.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Byte-level vocabularies spell each byte as a printable character.
char32_t character_of_byte(unsigned char byte);
std::optional<char> byte_of_character(char32_t code);

std::string replace_all(std::string_view subject, std::string_view old_part, std::string_view new_part);

// The steps of a "normalizer", "pre_tokenizer", "post_processor" or "decoder", with each Sequence opened.
std::vector<const Json*> flatten_steps(const Json& description);

class Steps {
 public:
  using Words = std::vector<std::string>;

  // Reads "normalizer" and "pre_tokenizer" from a tokenizer.json, and fails on a step that it does not know.
  explicit Steps(const Json& pipeline);

  std::string normalize(std::string_view subject) const;
  MarkedText normalize_marked(const MarkedText& subject) const;

  // No token spans two words. `is_start` says that nothing precedes `subject`.
  Words split(std::string_view subject, bool is_start) const;

  bool adds_space_prefix() const { return adds_space_prefix_; }
  bool drops_first_space() const { return drops_first_space_; }  // When it decodes.
  bool is_byte_level() const { return is_byte_level_; }

 private:
  void add_normalizer(const Json& step);
  void add_splitter(const Json& step);
  void add_byte_level(const Json& step);
  void add_metaspace(const Json& step);

  std::vector<std::function<std::string(std::string_view)>> normalizers_;
  std::vector<std::function<void(std::string_view word, bool is_start, Words& parts)>> splitters_;
  bool adds_space_prefix_ = false;
  bool drops_first_space_ = false;
  bool is_byte_level_ = false;
};

}  // namespace doppio::tokenizers
