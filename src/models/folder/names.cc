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

// Removes a number and the dot after it, or gives -1.
int64_t remove_number(std::string_view& name) {
  int64_t number = -1;
  name.remove_prefix(std::from_chars(name.data(), name.data() + name.size(), number).ptr - name.data());
  return remove_prefix(name, ".") ? number : -1;
}

std::string rename_module(std::string_view module, std::span<const Renaming> table) {
  for (const std::string_view list : {"experts.", "shard_"}) {
    const size_t start = module.find(list);
    if (start == std::string_view::npos) continue;
    const char* first = module.data() + start + list.size();
    uint32_t number = 0;
    const std::string_view rest =
        module.substr(std::from_chars(first, module.data() + module.size(), number).ptr - module.data());
    if (rest.data() == first) continue;
    const std::string_view renamed = look_up(table, text("{}{}*{}", module.substr(0, start), list, rest));
    return renamed.empty() ? "" : text("{}.{}", renamed, number);
  }
  return std::string(look_up(table, module));
}

// Empty if the table has no place for it.
std::string rename_tensor(std::string_view name, std::span<const Renaming> table) {
  // Checkpoints that came from TensorFlow have the last two.
  constexpr Renaming kEndings[] = {
      {".weight", ".weight"}, {".bias", ".bias"}, {".gamma", ".weight"}, {".beta", ".bias"}};
  const size_t dot = std::min(name.rfind('.'), name.size());
  const std::string_view ending = look_up(kEndings, name.substr(dot));
  if (ending.empty()) {
    const std::string_view renamed = look_up(table, name);
    return text("{}{}", renamed, renamed.ends_with("_exps") ? ".weight" : "");
  }
  const std::string module = rename_module(name.substr(0, dot), table);
  return module.empty() ? "" : text("{}{}", module, ending);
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

Names Names::of_mixtures() {
  Names names = of_decoders();
  names.add({{"mlp.gate", "ffn_gate_inp"},
             {"mlp.experts.*.gate_proj", "ffn_gate_exps"},
             {"mlp.experts.*.up_proj", "ffn_up_exps"},
             {"mlp.experts.*.down_proj", "ffn_down_exps"},
             {"mlp.experts.gate_up_proj", "ffn_gate_up_exps"},
             {"mlp.experts.down_proj", "ffn_down_exps"}});
  return names;
}

Names Names::of_twice_normed_decoders() {
  Names names = of_decoders();
  names.add({{"post_attention_layernorm", "post_attention_norm"},
             {"pre_feedforward_layernorm", "ffn_norm"},
             {"post_feedforward_layernorm", "post_ffw_norm"}});
  return names;
}

Names Names::of_shared_mixtures() {
  Names names = of_mixtures();
  names.add({{"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
             {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
             {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
             {"mlp.shared_experts.down_proj", "ffn_down_shexp"}});
  names.draft_head = {{"eh_proj", "nextn.eh_proj"},
                      {"enorm", "nextn.enorm"},
                      {"hnorm", "nextn.hnorm"},
                      {"shared_head.norm", "nextn.shared_head_norm"}};
  return names;
}

std::optional<std::string> rename(std::string_view name, const Family& family, int64_t layers,
                                  int64_t skipped_layers) {
  const Names& names = family.names;
  for (const std::string_view wrapper : names.wrappers) remove_prefix(name, wrapper);
  const std::string bare(name);
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, bare.c_str(), 0) == 0; };
  if (std::ranges::any_of(names.ignored, matches)) return std::nullopt;
  if (names.stack.empty()) return bare;

  const bool is_in_layer = remove_prefix(name, text("{}.", names.stack));
  const int64_t layer = is_in_layer ? remove_number(name) : 0;
  if (is_in_layer && layer >= layers && layer - layers < skipped_layers) return std::nullopt;
  if (is_in_layer && (layer < 0 || layer >= layers))
    fail(Fault::kInvalidFile, "the model has only {} layers", layers);
  const std::string renamed = rename_tensor(name, is_in_layer ? names.layer : names.model);
  if (renamed.empty())
    fail(Fault::kUnsupported, "the {} architecture has no place for it", family.architecture);
  return is_in_layer ? text("blk.{}.{}", layer, renamed) : renamed;
}

std::optional<std::string> rename_in_draft_head(std::string_view name, const Family& family, int64_t layers) {
  const Names& names = family.names;
  for (const std::string_view wrapper : names.wrappers) remove_prefix(name, wrapper);
  const bool is_apart = !names.draft_layer.empty();
  const bool is_in_layer =
      remove_prefix(name, is_apart ? std::string(names.draft_layer) : text("{}.{}.", names.stack, layers));
  if (names.draft_head.empty() || (!is_in_layer && !is_apart)) return std::nullopt;
  std::string renamed = rename_tensor(name, names.draft_head);
  if (renamed.empty() && is_in_layer) renamed = rename_tensor(name, names.layer);
  return renamed.empty() ? std::nullopt : std::optional(text("blk.{}.{}", layers, renamed));
}

std::vector<Projection> list_projections(const Checkpoint& checkpoint, int64_t layers) {
  const Names& names = family_of(checkpoint).names;
  const bool has_gate = checkpoint.tensors.contains("blk.0.ffn_gate.weight");
  const std::string stack =
      text("{}{}{}", names.wrappers[0], checkpoint.has_image_encoder ? "language_model." : "", names.stack);

  std::vector<Projection> projections;
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const auto& [module, renamed] : names.layer) {
      if (module == (has_gate ? "mlp.gate_up_proj" : "mlp.up_proj")) continue;
      const std::string name = text("blk.{}.{}", layer, renamed);
      const bool is_listed = std::ranges::count(projections, name, &Projection::name) > 0;
      if (is_listed || (!names.rearranged.empty() && module.starts_with(names.rearranged))) continue;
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
