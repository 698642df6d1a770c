#include "models/gguf/dialect.h"

#include "models/family.h"
#include "text/tokenizer/keys.h"

namespace doppio::models {
namespace {

namespace keys = tokenizers::keys;

void rename_ollamas_keys(const Dialect& file) {
  // Beside this key, Ollama writes a count that ignores it. The whole head is rotated.
  if (file.has("attention.head_dim")) file.metadata.erase(file.full("rope.dimension_count"));
  file.rename("attention.head_dim", "attention.key_length");
  file.rename("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast");
  file.rename("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow");
}

// llama.cpp assumes that a SentencePiece vocabulary starts as Llama's does.
void assume_first_tokens(gguf::Metadata& metadata) {
  if (metadata.string(keys::kModel, "") != keys::kSentencePiece || !metadata.has(keys::kTokens)) return;
  for (const auto& [key, id] :
       {std::pair(keys::kUnknown, 0), std::pair(keys::kBos, 1), std::pair(keys::kEos, 2)}) {
    if (!metadata.has(key) && id < metadata.entries().at(keys::kTokens).size()) metadata.set_integer(key, id);
  }
}

}  // namespace

void Dialect::assume(std::string_view key, double value) const {
  if (!has(key)) metadata.set_real(full(key), value);
}

void Dialect::assume(std::string_view key, const char* value) const {
  if (!has(key)) metadata.set_string(full(key), value);
}

void Dialect::rename(std::string_view old_key, std::string_view key) const {
  if (!has(old_key)) return;
  if (!has(key)) metadata.set(full(key), metadata.entries().at(full(old_key)));
  const gguf::Metadata::Entries& entries = metadata.entries();
  const Tensor& old_value = entries.at(full(old_key));
  const Tensor& value = entries.at(full(key));
  if (old_value.dtype() != DType::kString && value.dtype() != DType::kString &&
      old_value.to_floats() == value.to_floats()) {
    metadata.erase(full(old_key));
  }
}

int64_t Dialect::token_rows() const {
  const auto embeddings = tensors.find("token_embd.weight");
  return embeddings == tensors.end() ? INT64_MAX : embeddings->second.shape[0];
}

void Dialect::drop_tokens_without_rows() const {
  const int64_t rows = token_rows();
  if (!metadata.is_array(keys::kTokens) || metadata.entries().at(keys::kTokens).size() <= rows) return;
  const std::vector<std::string_view> tokens = metadata.strings(keys::kTokens);
  metadata.set_strings(keys::kTokens, {tokens.begin(), tokens.begin() + rows});
  for (const char* key : {keys::kScores, keys::kTypes}) {
    if (!metadata.is_array(key)) continue;
    const Tensor& values = metadata.entries().at(key);
    if (values.dtype() != DType::kString && values.size() > rows) metadata.set(key, values.rows(0, rows));
  }
}

void translate_dialect(CheckpointIndex& index) {
  // `doppio quantize` wrote this one from a folder, and left nothing implied.
  if (index.header.metadata.has(keys::kPipeline)) return;

  const Dialect file(index);
  const Family* family = find_architecture(file.architecture);
  if (family != nullptr && family->translate != nullptr) family->translate(file);
  rename_ollamas_keys(file);
  assume_first_tokens(file.metadata);
  unify_i2s_blocks(index);
}

}  // namespace doppio::models
