// Text to token ids, and back.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {
class Json;
namespace gguf {
class Metadata;
}
}  // namespace doppio

namespace doppio::llm {

struct Checkpoint;

// Copies are cheap, and any number of threads may use one at once.
class Tokenizer {
 public:
  static bool is_in(const Checkpoint& checkpoint);

  // `notice`, which may be empty, hears of anything that had to be assumed.
  static Tokenizer load(const Checkpoint& checkpoint, const std::function<void(const std::string&)>& notice);

  // `pipeline` is a whole tokenizer.json, and `vocabulary` holds its tokens and merges. It has no BOS or EOS.
  static Tokenizer from_parts(const gguf::Metadata& vocabulary, const Json& pipeline);

  // Special tokens in the text are recognised. `add_special` adds BOS and EOS if the model wants them and
  // they are not there already. Rejects invalid UTF-8.
  std::vector<int32_t> encode(std::string_view text, bool add_special) const;

  // A token's bytes, which need not be whole characters. Empty for control tokens and unknown ids.
  std::string_view piece(int32_t token) const;

  // The pieces joined, without the space that encode() put first, and with invalid UTF-8 replaced.
  std::string decode(std::span<const int32_t> tokens) const;

  // The token that is spelled so, or -1.
  int32_t find(std::string_view spelling) const;

  // Whether encode() puts a space before the text.
  bool adds_space_prefix() const;

  bool ends_generation(int32_t token) const;
  int32_t size() const;

  // Empty if the model has no such token.
  std::string_view bos_text() const;
  std::string_view eos_text() const;

 private:
  struct Parts;

  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace doppio::llm
