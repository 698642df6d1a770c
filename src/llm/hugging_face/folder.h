// Presenting a Hugging Face folder as GGUF.
#pragma once

#include <unistd.h>

#include "core/error.h"
#include "core/function_ref.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "llm/checkpoint_index.h"

namespace doppio::llm::hugging_face {

// Puts a file's name before the errors of `work`.
inline void in_file(std::string_view name, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    error.rethrow_in(name);
  }
}

// Remembers which files were read, and names them in errors.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}

  bool has(std::string_view name) const { return access(text("{}/{}", path_, name).c_str(), F_OK) == 0; }

  void use(std::string_view name, FunctionRef<void(const std::string& path)> read) {
    in_file(name, [&] { read(files_.emplace_back(text("{}/{}", path_, name))); });
  }

  void use_json(std::string_view name, FunctionRef<void(Json)> read) {
    use(name, [&](const std::string& path) { read(Json::read(path)); });
  }

  safetensors::Entries weights() { return safetensors::read_folder(path_, files_); }

  const std::vector<std::string>& files() const { return files_; }

 private:
  std::string path_;
  std::vector<std::string> files_;
};

// How BitNet's matrices are stored.
enum class Ternary {
  kNo,
  kToRound,     // As they were trained, to be rounded on loading.
  kTimesScale,  // Packed, with a weight_scale that multiplies.
  kOverScale,   // Packed, with one that divides.
};

// Which of transformers' classes reads a model's tokeniser.
struct TokenizerClass {
  std::string_view usual = "TokenizersBackend";  // Where tokenizer_config.json names none.
  bool is_forced = false;                        // Even where it does.
};

// What config.json says about the other files.
struct Layout {
  std::string architecture;
  int64_t layers = 0;
  int64_t head_size = 0;
  bool is_tied = false;
  std::vector<std::string> biases;  // Patterns of the GGUF names that may have one.
  TokenizerClass tokenizer_class;
  std::string stated_tokenizer_class;  // It takes the place of the usual one.
  Ternary ternary = Ternary::kNo;
  int64_t token_rows = 0;  // Of the embedding matrix, which is often longer than the vocabulary.
  Integers bos_tokens;
  Integers end_tokens;
};

// "bos_token_id" and the like hold nothing, an id or a list.
Integers read_token_ids(const Json& config, std::string_view key);

// transformers ignores a key that it does not know, so such a key is harmless. That cannot be said of a file
// from a later version than the one that doppio follows.
bool is_from_later_transformers(const Json& root);

// Fails if `settings` gives one of `keys` a value other than null, or than one of `neutral`.
void refuse_set(const Json& settings, std::initializer_list<std::string_view> keys,
                HarmlessKeys neutral = {});

// Writes the architecture's keys, and the tensors that hold rotary scaling.
Layout convert_config(Folder& folder, CheckpointIndex& index);

// Also sets `layout.token_rows`.
void convert_weights(Folder& folder, Layout& layout, CheckpointIndex& index);

// Reads generation_config.json, or else the same keys in config.json. It may replace `layout.end_tokens`.
void convert_generation_config(Folder& folder, Layout& layout, gguf::Metadata& metadata);

// Only the tokens and merges of a tokenizer.json, whatever its kind.
gguf::Metadata convert_vocabulary(const Json& root);

// Does nothing if the folder has no tokenizer.json.
void convert_tokenizer(Folder& folder, const Layout& layout, gguf::Metadata& metadata);

// Of a vector or a matrix that has elements.
EncodedTensor view_of(const safetensors::Entry& entry);

EncodedTensor encode_floats(const std::vector<float>& numbers, Shape shape);

// A byte holds one code from each quarter of the rows, the first in its low bits.
EncodedTensor unpack_ternary(const safetensors::Entry& packed, float scale);

// BitNet's rounding: to the nearest of -1, 0 and 1 times the mean magnitude.
EncodedTensor round_to_ternary(const EncodedTensor& source);

}  // namespace doppio::llm::hugging_face
