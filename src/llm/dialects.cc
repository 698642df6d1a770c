#include "llm/dialects.h"

#include <algorithm>

#include "llm/tokenizer/keys.h"

namespace doppio::llm {
namespace {

// Edits the keys of one checkpoint. Those of its architecture are named without that prefix.
class Translation {
 public:
  explicit Translation(CheckpointIndex& index)
      : metadata(index.header.metadata),
        tensors(index.tensors),
        architecture(metadata.string("general.architecture", "")) {}

  std::string full(std::string_view key) const { return architecture + '.' + std::string(key); }
  bool has(std::string_view key) const { return metadata.has(full(key)); }

  void assume(std::string_view key, double value) const {
    if (!has(key)) metadata.set_real(full(key), value);
  }

  void assume(std::string_view key, const char* value) const {
    if (!has(key)) metadata.set_string(full(key), value);
  }

  // If both keys are there and disagree, the old one stays, and is refused as unknown.
  void rename(std::string_view old_key, std::string_view key) const {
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

  int64_t token_rows() const {
    const auto embeddings = tensors.find("token_embd.weight");
    return embeddings == tensors.end() ? INT64_MAX : embeddings->second.shape[0];
  }

  gguf::Metadata& metadata;
  std::map<std::string, PendingTensor>& tensors;
  std::string architecture;
};

void rename_ollamas_keys(const Translation& file) {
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

void drop_tokens_without_rows(const Translation& file) {
  const int64_t rows = file.token_rows();
  if (!file.metadata.is_array(keys::kTokens) || file.metadata.entries().at(keys::kTokens).size() <= rows)
    return;
  const std::vector<std::string_view> tokens = file.metadata.strings(keys::kTokens);
  file.metadata.set_strings(keys::kTokens, {tokens.begin(), tokens.begin() + rows});
  for (const char* key : {keys::kScores, keys::kTypes}) {
    if (!file.metadata.is_array(key)) continue;
    const Tensor& values = file.metadata.entries().at(key);
    if (values.dtype() != DType::kString && values.size() > rows)
      file.metadata.set(key, values.rows(0, rows));
  }
}

void translate_gemma2(const Translation& file) {
  if (!file.metadata.has(keys::kAddsSpace)) file.metadata.set_flag(keys::kAddsSpace, false);
}

bool is_image_tensor(const std::pair<const std::string, PendingTensor>& entry) {
  return entry.first.starts_with("v.") || entry.first.starts_with("mm.");
}

// Ollama keeps its template in another file. Gemma has no system role, so that text starts the first turn.
constexpr const char* kGemmaTemplate = R"({{ bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- for turn in messages[1 if has_system else 0:] %}
{{- '<start_of_turn>' ~ ('model' if turn.role == 'assistant' else turn.role) ~ '\n' }}
{{- messages[0].content ~ '\n\n' if has_system and loop.first }}
{{- turn.content | trim ~ '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt }})";

// Ollama's files leave out what Google's config.json leaves out, and hold the image encoder too.
void translate_gemma3(const Translation& file) {
  translate_gemma2(file);
  const bool is_ollamas =
      std::erase_if(file.tensors, is_image_tensor) > 0 || file.has("mm.tokens_per_image") ||
      file.has("rope.global.freq_base") || file.has("rope.local.freq_base") ||
      file.metadata.has("tokenizer.ggml.add_padding_token") ||
      file.metadata.has("tokenizer.ggml.add_unknown_token") || !file.has("attention.layer_norm_rms_epsilon");
  if (!is_ollamas) return;

  constexpr int64_t kScaledContext = 131072;  // Of every size but the smallest ones, which are not scaled.
  file.assume("attention.layer_norm_rms_epsilon", 1e-6);
  file.rename("rope.global.freq_base", "rope.freq_base");
  file.rename("rope.local.freq_base", "rope.freq_base_swa");
  file.assume("rope.freq_base", 1e6);
  if (file.metadata.integer(file.full("context_length"), 0) >= kScaledContext) {
    file.assume("rope.scaling.type", "linear");
    file.assume("rope.scaling.factor", 8);
  }
  drop_tokens_without_rows(file);
  if (!file.metadata.has(keys::kChatTemplate) && file.metadata.has(keys::kTokens) &&
      std::ranges::count(file.metadata.strings(keys::kTokens), "<start_of_turn>") != 0) {
    file.metadata.set_string(keys::kChatTemplate, kGemmaTemplate);
  }
}

// Each converter gives every BitNet the one name that it knows, so the vocabulary has to tell Microsoft's
// model from the earlier reproductions.
void translate_bitnet(const Translation& file) {
  constexpr int64_t kMicrosoftsTokens = 128256;
  constexpr int64_t kReproductionsTokens = 32002;
  if (file.token_rows() == kMicrosoftsTokens) file.assume("hidden_activation", "relu2");
  if (file.token_rows() == kReproductionsTokens) file.assume("hidden_activation", "silu");
}

constexpr std::pair<std::string_view, void (*)(const Translation&)> kTranslations[] = {
    {"bitnet", translate_bitnet},
    {"bitnet-b1.58", translate_bitnet},
    {"gemma2", translate_gemma2},
    {"gemma3", translate_gemma3}};

}  // namespace

void translate_dialect(CheckpointIndex& index) {
  // `doppio quantize` wrote this one from a folder, and left nothing implied.
  if (index.header.metadata.has(keys::kPipeline)) return;

  const Translation file(index);
  for (const auto& [architecture, translate] : kTranslations) {
    if (architecture == file.architecture) translate(file);
  }
  rename_ollamas_keys(file);
  assume_first_tokens(file.metadata);
  unify_i2s_blocks(index);
}

}  // namespace doppio::llm
