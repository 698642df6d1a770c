// Qwen3.5 and Qwen3-Next, dense or with experts. Most of their layers are gated delta nets.
#include "models/families/qwen35.h"

#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "models/folder/rearrangement.h"
#include "nn/activation.h"

namespace doppio::models::qwen35 {
namespace {

Term attend(const Block& block, const Term& x, const nn::Rotation& rotate) {
  auto [heads, gates] = block.project_with_gates(x);
  heads.queries = rotate(block.head_norm("attn_q_norm", heads.queries));
  heads.keys = rotate(block.head_norm("attn_k_norm", heads.keys));
  return block.output(block.attend(heads, {}) * nn::activate(gates, "sigmoid"));
}

Head build(DecoderGraph& model, bool is_tiled) {
  const nn::Rotation rotate = model.rotation({.has_three_axes = model.takes_images()});
  model.settings().ignore("rope.dimension_sections");
  const nn::Recurrent recurrent = model.recurrent({.is_delta = true, .is_tiled = is_tiled});
  const nn::Mixture mixture = model.mixture({});
  return model.stack([=, &model](const Block& block, Term x) {
    Term hidden = block.rms_norm("attn_norm", x);
    x = x + (block.has("ssm_out") ? nn::gated_delta_net(model.step(), block.scope(), hidden, recurrent)
                                  : attend(block, hidden, rotate));
    hidden = block.rms_norm("post_attention_norm", x);
    return block.has_experts() ? block.experts(hidden, mixture, x + block.gated_shared_expert(hidden))
                               : x + block.down(block.gate(hidden, "silu"));
  });
}

Head build35(DecoderGraph& model) { return build(model, true); }
Head build_next(DecoderGraph& model) { return build(model, false); }

void convert_next(Conversion& conversion) {
  constexpr int64_t kLargest = 1 << 12;
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  convert_rotary(conversion, {.may_be_partial = true});

  const int64_t heads = config.size("linear_num_value_heads", kLargest);
  conversion.set_integer("ssm.conv_kernel", config.size("linear_conv_kernel_dim"));
  conversion.set_integer("ssm.state_size", config.size("linear_key_head_dim"));
  conversion.set_integer("ssm.group_count", config.size("linear_num_key_heads"));
  conversion.set_integer("ssm.time_step_rank", heads);
  conversion.set_integer("ssm.inner_size", heads * config.size("linear_value_head_dim", kLargest));
  conversion.allow_biases("blk.*.ssm_dt.bias");
  const int64_t period = config.size("full_attention_interval");
  const std::span<const Json> types = conversion.layer_list("layer_types");
  conversion.set_integer("full_attention_interval", period);
  conversion.set_layer_flags("attention.recurrent_layers", [&](int64_t layer) {
    return types.empty() ? (layer + 1) % period != 0
                         : types[layer].as_string("layer_types") == "linear_attention";
  });

  if (!config.expects("num_experts")) return;
  conversion.convert_experts("num_experts");
  conversion.set_integer("expert_shared_feed_forward_length", config.size("shared_expert_intermediate_size"));
}

void add_runs(Integers& order, int64_t first, int64_t count, int64_t stride, int64_t length) {
  std::ranges::copy(runs(first, count, stride, length), std::back_inserter(order));
}

// One matrix has each group's query, key, values and gates in turn.
void rearrange_next(CheckpointIndex& index) {
  const GatedRecurrence sizes = read_recurrence(Settings(index.header), {.is_delta = true});
  const int64_t values = sizes.heads / sizes.groups * sizes.value_depth;
  const int64_t stride = 2 * sizes.key_depth + 2 * values;
  change_in_layers(index, "ssm_a", negated_exponential);
  for (int64_t layer = 0; layer < Settings(index.header).size("block_count"); ++layer) {
    const auto joined = index.tensors.extract(text("blk.{}.ssm_in.weight", layer));
    if (!joined) continue;
    if (joined.mapped().shape[0] != sizes.groups * stride)
      fail(Fault::kInvalidFile, "layer {}'s in_proj_qkvz does not have the model's sizes", layer);
    Integers mixed;
    Integers gates;
    for (const int64_t first : {int64_t{0}, sizes.key_depth})
      add_runs(mixed, first, sizes.groups, stride, sizes.key_depth);
    add_runs(mixed, 2 * sizes.key_depth, sizes.groups, stride, values);
    add_runs(gates, 2 * sizes.key_depth + values, sizes.groups, stride, values);
    index.tensors[text("blk.{}.attn_qkv.weight", layer)] = select_rows(joined.mapped(), mixed);
    index.tensors[text("blk.{}.attn_gate.weight", layer)] = select_rows(joined.mapped(), gates);
  }
}

Names hybrid_names() {
  Names names = Names::of_mixtures();
  names.ignored.insert(names.ignored.end(), {"visual.*", "mtp.*"});
  names.add({{"post_attention_layernorm", "post_attention_norm"},
             {"linear_attn.in_proj_qkv", "attn_qkv"},
             {"linear_attn.in_proj_z", "attn_gate"},
             {"linear_attn.in_proj_qkvz", "ssm_in"},
             {"linear_attn.in_proj_a", "ssm_alpha"},
             {"linear_attn.in_proj_b", "ssm_beta"},
             {"linear_attn.in_proj_ba", "ssm_ba"},
             {"linear_attn.conv1d", "ssm_conv1d"},
             {"linear_attn.dt_bias", "ssm_dt.bias"},
             {"linear_attn.A_log", "ssm_a"},
             {"linear_attn.norm", "ssm_norm"},
             {"linear_attn.out_proj", "ssm_out"},
             {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
             {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
             {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
             {"mlp.shared_expert.down_proj", "ffn_down_shexp"}});
  names.rearranged = "linear_attn.";
  names.draft_layer = "mtp.layers.0.";
  names.draft_head = {{"mtp.fc", "nextn.eh_proj"},
                      {"mtp.pre_fc_norm_embedding", "nextn.enorm"},
                      {"mtp.pre_fc_norm_hidden", "nextn.hnorm"},
                      {"mtp.norm", "nextn.shared_head_norm"}};
  return names;
}

}  // namespace

void convert35(Conversion& conversion) {
  constexpr size_t kSections = 4;
  convert_next(conversion);
  Integers sections;
  for (const Json& item : conversion.config()["rope_parameters"].items("mrope_section"))
    sections.push_back(item.as_integer("mrope_section"));
  if (sections.empty()) sections = {11, 11, 10};
  sections.resize(kSections);
  conversion.set_integers("rope.dimension_sections", sections);
}

// transformers keeps the heads of one group together. GGUF has each group's first head, then each one's
// second.
void rearrange35(CheckpointIndex& index) {
  const GatedRecurrence sizes = read_recurrence(Settings(index.header), {.is_delta = true});
  const int64_t members = sizes.heads / sizes.groups;
  change_in_layers(index, "ssm_a", negated_exponential);
  const auto tile = [&](const char* name, int64_t first, int64_t depth, auto select) {
    change_in_layers(index, name, [&](const PendingTensor& tensor) {
      const int64_t size = select == select_rows ? tensor.shape[0] : tensor.shape.back();
      if (size != first + sizes.heads * depth)
        fail(Fault::kInvalidFile, "it does not have the model's sizes");
      Integers order;
      add_runs(order, 0, 1, 0, first);
      for (int64_t member = 0; member < members; ++member)
        add_runs(order, first + member * depth, sizes.groups, members * depth, depth);
      return members > 1 ? select(tensor, order) : tensor;
    });
  };
  for (const char* name : {"attn_qkv.weight", "ssm_conv1d.weight"})
    tile(name, sizes.first_value(), sizes.value_depth, select_rows);
  for (const char* name : {"ssm_alpha.weight", "ssm_beta.weight", "ssm_a", "ssm_dt.bias"})
    tile(name, 0, 1, select_rows);
  tile("attn_gate.weight", 0, sizes.value_depth, select_rows);
  tile("ssm_out.weight", 0, sizes.value_depth, select_columns);
}

Family with_images(Family family, std::string_view model_type) {
  family.model_type = model_type;
  family.config_part = "text_config";
  return family;
}

Family dense_family() {
  return {.model_type = "qwen3_5_text",
          .architecture = "qwen35",
          .defaults = R"({"max_position_embeddings":32768,"num_key_value_heads":4,"head_dim":256,
          "attention_bias":false,"partial_rotary_factor":0.25,"full_attention_interval":4,"linear_conv_kernel_dim":4,
          "linear_key_head_dim":128,"linear_value_head_dim":128,"linear_num_key_heads":16,
          "linear_num_value_heads":32})",
          .names = hybrid_names(),
          .storage = {.norms_omit_one = true},
          .convert = convert35,
          .rearrange = rearrange35,
          .decoder = build35};
}

Families families() {
  const Family dense = dense_family();
  Family sparse = dense;
  sparse.model_type = "qwen3_5_moe_text";
  sparse.architecture = "qwen35moe";
  sparse.defaults = R"({"max_position_embeddings":32768,"num_key_value_heads":2,"head_dim":256,
      "attention_bias":false,"partial_rotary_factor":0.25,"full_attention_interval":4,"linear_conv_kernel_dim":4,
      "linear_key_head_dim":128,"linear_value_head_dim":128,"linear_num_key_heads":16,"linear_num_value_heads":32,
      "intermediate_size":512,"moe_intermediate_size":512,"shared_expert_intermediate_size":512,"num_experts":256,
      "num_experts_per_tok":8})";

  Family next = sparse;
  next.model_type = "qwen3_next";
  next.architecture = "qwen3next";
  next.defaults = R"({"max_position_embeddings":32768,"num_key_value_heads":2,"head_dim":256,
      "attention_bias":false,"partial_rotary_factor":0.25,"full_attention_interval":4,"linear_conv_kernel_dim":4,
      "linear_key_head_dim":128,"linear_value_head_dim":128,"linear_num_key_heads":16,"linear_num_value_heads":32,
      "intermediate_size":5632,"moe_intermediate_size":512,"shared_expert_intermediate_size":512,"num_experts":512,
      "num_experts_per_tok":10,"norm_topk_prob":true})";
  next.tokenizer_class = {"Qwen2Tokenizer"};
  next.convert = convert_next;
  next.rearrange = rearrange_next;
  next.decoder = build_next;
  return {dense, with_images(dense, "qwen3_5"), sparse, with_images(sparse, "qwen3_5_moe"), next};
}

}  // namespace doppio::models::qwen35
