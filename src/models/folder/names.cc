#include "models/folder/names.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <span>

#include "core/error.h"
#include "models/family.h"

namespace doppio::models {
namespace {

bool remove_prefix(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

std::string_view look_up(std::span<const Renaming> table, std::string_view module) {
  const auto found = std::ranges::find(table, module, &Renaming::first);
  return found == table.end() ? std::string_view() : found->second;
}

std::string rename_module(std::string_view module, const Names& names, int64_t layers) {
  if (!remove_prefix(module, text("{}.", names.stack))) return std::string(look_up(names.model, module));
  int64_t layer = -1;
  module.remove_prefix(std::from_chars(module.data(), module.data() + module.size(), layer).ptr -
                       module.data());
  if (layer < 0 || layer >= layers || !remove_prefix(module, "."))
    fail(Fault::kInvalidFile, "the model has only {} layers", layers);
  const std::string_view renamed = look_up(names.layer, module);
  return renamed.empty() ? "" : text("blk.{}.{}", layer, renamed);
}

}  // namespace

Names Names::of_decoders() {
  return {.wrappers = {"model.", "language_model.", "model."},
          .ignored = {"*rotary_emb.inv_freq", "vision_tower.*", "multi_modal_projector.*"},
          .model = {{"embed_tokens", "token_embd"},
                    {"norm", "output_norm"},
                    {"lm_head", "output"},
                    {"score", "cls.output"}},
          .stack = "layers",
          .layer = {{"input_layernorm", "attn_norm"},
                    {"self_attn.q_proj", "attn_q"},
                    {"self_attn.k_proj", "attn_k"},
                    {"self_attn.v_proj", "attn_v"},
                    {"self_attn.qkv_proj", "attn_qkv"},
                    {"self_attn.q_norm", "attn_q_norm"},
                    {"self_attn.k_norm", "attn_k_norm"},
                    {"self_attn.o_proj", "attn_output"},
                    {"post_attention_layernorm", "ffn_norm"},
                    {"mlp.gate_proj", "ffn_gate"},
                    {"mlp.up_proj", "ffn_up"},
                    {"mlp.gate_up_proj", "ffn_up"},
                    {"mlp.down_proj", "ffn_down"}}};
}

std::optional<std::string> rename(std::string_view name, const Family& family, int64_t layers) {
  const Names& names = family.names;
  for (const std::string_view wrapper : names.wrappers) remove_prefix(name, wrapper);
  const std::string bare(name);
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, bare.c_str(), 0) == 0; };
  if (std::ranges::any_of(names.ignored, matches)) return std::nullopt;
  if (names.stack.empty()) return bare;

  // Checkpoints that came from TensorFlow have the last two.
  constexpr Renaming kEndings[] = {
      {".weight", ".weight"}, {".bias", ".bias"}, {".gamma", ".weight"}, {".beta", ".bias"}};
  const size_t dot = std::min(name.rfind('.'), name.size());
  const std::string module = rename_module(name.substr(0, dot), names, layers);
  const std::string_view ending = look_up(kEndings, name.substr(dot));
  if (module.empty() || ending.empty())
    fail(Fault::kUnsupported, "the {} architecture has no place for it", family.architecture);
  return text("{}{}", module, ending);
}

std::vector<Projection> list_projections(const Checkpoint& checkpoint, int64_t layers) {
  const Names& names = family_of(checkpoint).names;
  const bool has_gate = checkpoint.tensors.contains("blk.0.ffn_gate.weight");
  const std::string stack = text("{}{}{}", names.wrappers[0],
                                 checkpoint.has_unused_image_encoder ? "language_model." : "", names.stack);

  std::vector<Projection> projections;
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const auto& [module, renamed] : names.layer) {
      if (module == (has_gate ? "mlp.gate_up_proj" : "mlp.up_proj")) continue;
      const std::string name = text("blk.{}.{}", layer, renamed);
      const auto tensor = checkpoint.tensors.find(name + ".weight");
      if (tensor == checkpoint.tensors.end() || tensor->second.shape.size() != 2) continue;
      projections.push_back({name, text("{}.{}.{}", stack, layer, module), tensor->second.shape});
    }
  }
  return projections;
}

bool has_interleaved_rows(const std::string& name, const Family& family) {
  return family.storage.has_interleaved_heads &&
         (name.find(".attn_q.") != std::string::npos || name.find(".attn_k.") != std::string::npos);
}

int64_t source_of_row(int64_t row, int64_t head_size) {
  const int64_t within = row % head_size;
  return row - within + within / 2 + within % 2 * (head_size / 2);
}

}  // namespace doppio::models
