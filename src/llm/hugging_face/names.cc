#include "llm/hugging_face/names.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "core/error.h"

namespace doppio::llm::hugging_face {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr std::string_view kWrappers[] = {"model.", "language_model.", "model.", "transformer."};

constexpr Renaming kModelModules[] = {{"embed_tokens", "token_embd"}, {"wte", "token_embd"},
                                      {"wpe", "position_embd"},       {"norm", "output_norm"},
                                      {"ln_f", "output_norm"},        {"lm_head", "output"}};

constexpr Renaming kLayerModules[] = {
    {"input_layernorm", "attn_norm"},    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},      {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},  {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"}, {"self_attn.attn_sub_norm", "attn_sub_norm"},
    {"self_attn.o_proj", "attn_output"}, {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},       {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},      {"mlp.ffn_sub_norm", "ffn_sub_norm"},
    {"mlp.down_proj", "ffn_down"},
};

constexpr Renaming kGpt2Modules[] = {
    {"ln_1", "attn_norm"}, {"attn.c_attn", "attn_qkv"}, {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},  {"mlp.c_fc", "ffn_up"},      {"mlp.c_proj", "ffn_down"},
};

// Gemma also has a norm after each block, so one of the usual names means something else.
constexpr Renaming kGemmaModules[] = {{"post_attention_layernorm", "post_attention_norm"},
                                      {"pre_feedforward_layernorm", "ffn_norm"},
                                      {"post_feedforward_layernorm", "post_ffw_norm"}};

bool remove_prefix(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

std::string_view look_up(std::span<const Renaming> table, std::string_view module) {
  const auto found = std::ranges::find(table, module, &Renaming::first);
  return found == table.end() ? std::string_view() : found->second;
}

}  // namespace

std::optional<std::string> rename(std::string_view name, std::string_view architecture, int64_t layers) {
  for (const std::string_view wrapper : kWrappers) remove_prefix(name, wrapper);
  if (name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
      name.ends_with(".attn.masked_bias") || name.starts_with("vision_tower.") ||
      name.starts_with("multi_modal_projector.")) {
    return std::nullopt;
  }
  const size_t dot = std::min(name.rfind('.'), name.size());
  const std::string_view ending = name.substr(dot);
  std::string_view module = name.substr(0, dot);

  std::string prefix;
  std::string_view renamed = look_up(kModelModules, module);
  if (remove_prefix(module, "layers.") || remove_prefix(module, "h.")) {
    int64_t layer = -1;
    module.remove_prefix(std::from_chars(module.data(), module.data() + module.size(), layer).ptr -
                         module.data());
    if (layer < 0 || layer >= layers || !remove_prefix(module, ".")) {
      fail(Fault::kInvalidFile, "the model has only {} layers", layers);
    }
    prefix = text("blk.{}.", layer);
    if (architecture.starts_with("gemma")) renamed = look_up(kGemmaModules, module);
    if (architecture == "gpt2") renamed = look_up(kGpt2Modules, module);
    if (renamed.empty()) renamed = look_up(kLayerModules, module);
  }
  if (renamed.empty() || (ending != ".weight" && ending != ".bias")) {
    fail(Fault::kUnsupported, "the {} architecture has no place for it", architecture);
  }
  return text("{}{}{}", prefix, renamed, ending);
}

std::vector<Projection> list_projections(const Checkpoint& checkpoint, int64_t layers) {
  const bool is_gpt2 = checkpoint.metadata.string("general.architecture") == "gpt2";
  const bool has_gate = checkpoint.tensors.contains("blk.0.ffn_gate.weight");
  const std::string_view stack = is_gpt2                               ? "transformer.h"
                                 : checkpoint.has_unused_image_encoder ? "model.language_model.layers"
                                                                       : "model.layers";
  std::span<const Renaming> modules = kLayerModules;
  if (is_gpt2) modules = kGpt2Modules;

  std::vector<Projection> projections;
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const auto& [module, renamed] : modules) {
      if (module == (has_gate ? "mlp.gate_up_proj" : "mlp.up_proj")) continue;
      const std::string name = text("blk.{}.{}", layer, renamed);
      const auto tensor = checkpoint.tensors.find(name + ".weight");
      if (tensor == checkpoint.tensors.end() || tensor->second.shape.size() != 2) continue;
      projections.push_back({name, text("{}.{}.{}", stack, layer, module), tensor->second.shape});
    }
  }
  return projections;
}

bool has_interleaved_rows(const std::string& name, std::string_view architecture) {
  return architecture == "llama" &&
         (name.find(".attn_q.") != std::string::npos || name.find(".attn_k.") != std::string::npos);
}

int64_t source_of_row(int64_t row, int64_t head_size) {
  const int64_t within = row % head_size;
  return row - within + within / 2 + within % 2 * (head_size / 2);
}

}  // namespace doppio::llm::hugging_face
