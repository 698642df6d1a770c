// Text to token ids, and back.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {
class Json;
class MarkedText;
namespace gguf {
class Metadata;
}
}  // namespace doppio

namespace doppio::tokenizers {

// Copies are cheap, and any number of threads may use one at once.
class Tokenizer {
 public:
  static bool is_in(const gguf::Metadata& metadata);

  // `notice`, which may be empty, hears of anything that had to be assumed.
  static Tokenizer load(const gguf::Metadata& metadata,
                        const std::function<void(const std::string&)>& notice);

  // `pipeline` is a whole tokenizer.json, and `vocabulary` holds its tokens and merges. It has no BOS or EOS.
  static Tokenizer from_parts(const gguf::Metadata& vocabulary, const Json& pipeline);

  // Special tokens in the text are recognised. `add_special` adds BOS and EOS if the model wants them and
  // they are not there already. Rejects invalid UTF-8.
  std::vector<int32_t> encode(std::string_view text, bool add_special) const;

  // The same, but a special token that is spelled out stays text.
  std::vector<int32_t> encode_plain(std::string_view text, bool add_special) const;

  // The token that encode() puts before a text, or -1.
  int32_t opening() const;

  // For each token, whether it gives a conversation its structure: the special ones, and the added ones that
  // are markers in `template_text` or name a role.
  std::vector<bool> find_controls(std::string_view template_text) const;

  // Adds nothing. What would be one of `controls` is encoded as plain text if any of it is quoted.
  std::vector<int32_t> encode_chat(const MarkedText& text, const std::vector<bool>& controls) const;

  // A token's bytes, which need not be whole characters. Empty for control tokens and unknown ids.
  std::string_view piece(int32_t token) const;

  // The pieces joined, without the space that encode() put first, and with invalid UTF-8 replaced.
  std::string decode(std::span<const int32_t> tokens) const;

  // The token that is spelled so, or -1.
  int32_t find(std::string_view spelling) const;

  // Empty for an unknown id.
  std::string_view spelling(int32_t token) const;

  // Whether decode() drops a space at the start.
  bool drops_first_space() const;

  bool ends_generation(int32_t token) const;
  const std::vector<std::string>& stop_strings() const;
  int32_t size() const;

  // Spellings by transformers' names, such as "bos_token".
  const std::map<std::string, std::string>& special_tokens() const;

 private:
  struct Parts;

  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace doppio::tokenizers
