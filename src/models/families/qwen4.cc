// Qwen3.8-Flash-Next and Qwen4: Qwen3.5's layers on several residual streams, with sparse attention, and
// perhaps with embeddings of n-grams.
#include <cmath>

#include "core/convert.h"
#include "models/decoder_graph.h"
#include "models/families/qwen35.h"
#include "models/folder/conversion.h"
#include "models/folder/rearrangement.h"
#include "models/ngram_table.h"
#include "nn/activation.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models::qwen4 {
namespace {

// A token's streams lie side by side. A block reads a gated mean of them, and adds to each by a gate of its
// own.
class Streams {
 public:
  Streams(DecoderGraph& model, const Term& embeddings)
      : count_(model.settings().size("hyper_connection.count")),
        rank_(model.settings().size("hyper_connection.low_rank")),
        width_(model.dimensions().width),
        epsilon_(model.rms_epsilon()),
        x_(embeddings.op("Tile", {embeddings.integers({1, count_})})) {}

  // Their modules' names start with `prefix`.
  Term read(const nn::Scope& scope, const std::string& prefix) {
    const Term normalized = norm(scope / (prefix + "_norm"), x_);
    Term narrow = normalized;
    if ((scope / (prefix + "_down_inject")).has()) {
      const std::vector<Term> both =
          nn::linears(scope / (prefix + "_down_inject"), normalized, {rank_, count_});
      narrow = both[0];
      gates_ = both[1];
    } else {
      narrow = nn::linear(scope / (prefix + "_down"), normalized, rank_);
      const nn::Scope inject = scope / (prefix + "_inject");
      gates_ = inject.has() ? nn::linear(inject, normalized, count_) : x_.with(nullptr);
    }
    const Term shares =
        nn::linear(scope / (prefix + "_up"), nn::activate(narrow * share(), "silu"), count_ * width_);
    return apart(nn::activate(shares, "sigmoid") * normalized)
        .reduce("ReduceMean", {1})
        .reshape_keeping({0, width_});
  }

  void add(const Term& result) {
    if (gates_ == nullptr) fail(Fault::kInvalidFile, "a layer lacks the matrix that injects its result");
    x_ = x_ + spread(result, (nn::activate(x_.with(gates_) * share(), "sigmoid") * 2).unsqueeze({2}));
  }

  // Each stream takes the n-grams' value as far as it matches their key; and a dilated convolution of that.
  void add_ngrams(DecoderGraph& model, const nn::Scope& layer, const Term& ngrams) {
    constexpr double kLeastMatch = 1e-6;
    const Term keys = norm(layer / "ple_norm_key", nn::linear(layer / "ple_key", ngrams, count_ * width_));
    const Term match =
        apart(keys * norm(layer / "ple_norm_query", x_)).reduce("ReduceSum", {2}) / std::sqrt(width_);
    const Term gates = match.op("Abs").op("Max", {match.scalar(kLeastMatch)}).op("Sqrt") * match.op("Sign");
    const Term values =
        spread(nn::linear(layer / "ple_value", ngrams, width_), nn::activate(gates, "sigmoid"));
    x_ = x_ + values +
         model.step().convolve(layer / "ple_conv1d", norm(layer / "ple_norm_conv", values),
                               model.settings().size("ple.conv_kernel"), true,
                               model.settings().size("ple.ngram_size"));
  }

 private:
  double share() const { return 1 / static_cast<double>(count_); }
  Term apart(const Term& x) const { return x.reshape_keeping({0, count_, width_}); }
  Term spread(const Term& x, const Term& gates) const {
    return (x.unsqueeze({1}) * gates).reshape_keeping({0, count_ * width_});
  }
  Term norm(const nn::Scope& module, const Term& x) const {
    return nn::bare_norm(x, width_, epsilon_) * module.parameter("weight", {count_ * width_});
  }

  int64_t count_;
  int64_t rank_;
  int64_t width_;
  float epsilon_;
  Term x_;
  Value* gates_ = nullptr;  // From the latest reading.
};

// A group's key is the mean of its tokens', turned as its first token is.
Term select_positions(DecoderGraph& model, const Block& block, const Term& x, const nn::Rotation& rotate,
                      int64_t group_size) {
  constexpr int64_t kLargestGroup = 1024;
  const Settings& settings = model.settings();
  const nn::Scope indexer = block.scope() / "indexer";
  const int64_t depth = settings.size("attention.indexer.key_length");
  const int64_t kept = settings.size("attention.indexer.top_k");
  if (group_size > kLargestGroup || kept % group_size != 0)
    fail(Fault::kInvalidFile, "an indexer cannot keep {} tokens in groups of {}", kept, group_size);
  const auto turn = [&](const char* norm, const Term& heads, Value* cosines, Value* sines) {
    return nn::head_norm(indexer / norm, heads, depth, model.rms_epsilon())
        .op("doppio.Rotate", {cosines, sines}, Rotate{depth}.write());
  };
  const Term queries =
      nn::linear(indexer / "q_proj", x, settings.size("attention.indexer.head_count") * depth);

  const int64_t pairs = rotate.cosines()->dim(1).value();
  const int64_t width = depth + 2 * pairs;
  Term groups = nn::linear(indexer / "k_proj", x, depth)
                    .op("Concat", {rotate.cosines(), rotate.sines()}, {{"axis", 1}});
  std::vector<float> taps(group_size * width);
  for (int64_t index = 0; index < std::ssize(taps); ++index)
    taps[index] = index % width < depth ? 1 / static_cast<float>(group_size) : index < width ? 1.0F : 0.0F;
  if (group_size > 1)
    groups = model.step().convolve(indexer, groups, x.constant(Tensor::from(taps, {group_size, width})));
  return model.step().select_positions(
      indexer, turn("q_norm", queries, rotate.cosines(), rotate.sines()),
      turn("k_norm", groups.slice(1, 0, depth), groups.slice(1, depth, depth + pairs),
           groups.slice(1, depth + pairs, width)),
      {group_size, kept / group_size});
}

Term attend(DecoderGraph& model, const Block& block, const Term& x, const nn::Rotation& rotate,
            int64_t group_size) {
  const Term selected = select_positions(model, block, x, rotate, group_size);
  auto [heads, gates] = block.project_with_gates(x);
  heads.queries = rotate(block.head_norm("attn_q_norm", heads.queries));
  heads.keys = rotate(block.head_norm("attn_k_norm", heads.keys));
  return block.output(block.attend(heads, {.selected = selected}) * nn::activate(gates, "sigmoid"));
}

Head build(DecoderGraph& model) {
  const Settings& settings = model.settings();
  const nn::Rotation rotate = model.rotation({.has_three_axes = model.takes_images()});
  nn::Recurrent recurrent = model.recurrent({.is_delta = true, .is_tiled = true});
  recurrent.gate_activation = settings.string("ssm.gate_activation", "sigmoid");
  const nn::Mixture mixture = model.mixture({});
  const int64_t group_size =
      std::ranges::max(settings.layer_sizes("attention.compress_ratios", model.dimensions().layers));
  if (group_size < 1)
    fail(Fault::kInvalidFile,
         "attention.compress_ratios has only zeros: its converter did not recognise the sparse layers");
  for (const char* key : {"rope.dimension_sections", "ple.layers"}) settings.ignore(key);
  settings.count("ple.image_token_id");
  settings.count("embedding_length_per_layer_input");

  Streams streams(model, model.embed_tokens());
  for (const Block& block : model.blocks()) {
    const nn::Scope& layer = block.scope();
    if (block.has("ple_key")) {
      streams.add_ngrams(model, layer,
                         model.step().host_rows(ngram_rows(model.checkpoint(), layer.path() + ".")));
      for (const std::string& prefix : {layer.path() + ".", std::string()})
        model.ignore(prefix + "per_layer_token_embd.");
    }
    Term hidden = streams.read(layer, "hc_attn");
    streams.add(block.has("ssm_out") ? nn::gated_delta_net(model.step(), layer, hidden, recurrent)
                                     : attend(model, block, hidden, rotate, group_size));
    hidden = streams.read(layer, "hc_ffn");
    streams.add(block.has_experts() ? block.experts(hidden, mixture, block.gated_shared_expert(hidden))
                                    : block.down(block.gate(hidden, "silu")));
  }
  return {streams.read(model.scope(), "output_hc")};
}

void convert_ngrams(Conversion& conversion) {
  const Config& config = conversion.config();
  config.ignore({"ple_embed_dim", "ngram_vocab_size_base", "make_ngram_vocab_size_divisible_by", "seed",
                 "split_ngram_parts", "number_of_conv_states", "ple_conv_kernel_size", "ngram_size",
                 "heads_per_ngram"});
  Integers layers = read_token_ids(config.given(), "ple_layer_ids");
  if (layers.empty()) return;
  for (int64_t& layer : layers) layer = std::max<int64_t>(layer, 1) - 1;
  const Integers ends = read_token_ids(config.given(), "eos_token_id");
  if (ends.empty()) fail(Fault::kInvalidFile, "the n-grams need an \"eos_token_id\"");
  conversion.set_integers("ple.layers", layers);
  conversion.set_integer("ple.eos_token_id", ends[0]);
  conversion.set_integer("ple.ngram_size", config.size("ngram_size"));
  conversion.set_integer("ple.heads_per_ngram", config.size("heads_per_ngram"));
  conversion.set_integer("ple.conv_kernel", config.size("ple_conv_kernel_size"));
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  qwen35::convert35(conversion);
  config.expect_default("indexer_kv_heads");
  conversion.set_integer("hyper_connection.count", config.size("hc_count"));
  conversion.set_integer("hyper_connection.low_rank", config.size("hc_lowrank"));
  conversion.set_string("ssm.gate_activation",
                        config.has("output_gate_type") ? config.string("output_gate_type") : "silu");
  conversion.set_integer("attention.indexer.head_count", config.size("indexer_n_heads"));
  conversion.set_integer("attention.indexer.key_length", config.size("indexer_head_dim"));
  conversion.set_integer("attention.indexer.top_k", config.size("indexer_budget"));
  Integers ratios = conversion.integers("attention.recurrent_layers");
  for (int64_t& ratio : ratios) ratio = ratio != 0 ? 0 : config.size("indexer_compress_ratio");
  conversion.set_integers("attention.compress_ratios", ratios);
  convert_ngrams(conversion);
}

// GGUF has room for one table, outside the layers.
void move_table_out(CheckpointIndex& index, const std::string& layer) {
  gguf::Metadata& keys = index.header.metadata;
  const Settings settings(keys);
  for (const char* name : {"ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes"}) {
    keys.set(settings.full(name),
             doppio::convert(Tensor::from(keys.integers(settings.full(layer + name))), DType::kUint64));
    keys.erase(settings.full(layer + name));
  }
  const std::string prefix = layer + "per_layer_token_embd.";
  for (auto next = index.tensors.lower_bound(prefix);
       next != index.tensors.end() && next->first.starts_with(prefix);) {
    auto entry = index.tensors.extract(next++);
    entry.key().erase(0, layer.size());
    if (entry.key().ends_with(".weight"))
      keys.set_integer(settings.full("embedding_length_per_layer_input"), entry.mapped().shape.back());
    index.tensors.insert(std::move(entry));
  }
}

void rearrange(CheckpointIndex& index) {
  qwen35::rearrange35(index);
  const Settings settings(index.header);
  const int64_t depth = settings.size("attention.indexer.key_length");
  for (int64_t layer = 0; layer < settings.size("block_count"); ++layer) {
    const auto both = index.tensors.extract(text("blk.{}.indexer.qk_proj.weight", layer));
    if (!both) continue;
    const int64_t queries = both.mapped().shape[0] - depth;
    if (queries < 1)
      fail(Fault::kInvalidFile, "layer {}'s index_qk_proj does not have the model's sizes", layer);
    index.tensors[text("blk.{}.indexer.q_proj.weight", layer)] =
        select_rows(both.mapped(), runs(0, 1, 0, queries));
    index.tensors[text("blk.{}.indexer.k_proj.weight", layer)] =
        select_rows(both.mapped(), runs(queries, 1, 0, depth));
  }
  if (!settings.has("ple.layers")) return;
  const Integers layers = index.header.metadata.integers(settings.full("ple.layers"));
  if (layers.size() == 1) move_table_out(index, text("blk.{}.", layers[0]));
}

Family family_like(Family family, std::string_view model_type, const char* defaults) {
  family.model_type = model_type;
  family.architecture = "qwen4exp";
  family.defaults = defaults;
  family.convert = convert;
  family.rearrange = rearrange;
  family.decoder = build;
  family.names.model.insert(family.names.model.end(),
                            {{"hyper_connection_mixer.hc_norm", "output_hc_norm"},
                             {"hyper_connection_mixer.input_mix_weight_down", "output_hc_down"},
                             {"hyper_connection_mixer.input_mix_weight_up", "output_hc_up"}});
  family.names.add({{"attn_hyper_connection.hc_norm", "hc_attn_norm"},
                    {"attn_hyper_connection.input_mix_weight_down", "hc_attn_down"},
                    {"attn_hyper_connection.input_mix_weight_up", "hc_attn_up"},
                    {"attn_hyper_connection.block_inject_weight", "hc_attn_inject"},
                    {"mlp_hyper_connection.hc_norm", "hc_ffn_norm"},
                    {"mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down"},
                    {"mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up"},
                    {"mlp_hyper_connection.block_inject_weight", "hc_ffn_inject"},
                    {"self_attn.indexer.index_qk_proj", "indexer.qk_proj"},
                    {"self_attn.indexer.q_layernorm", "indexer.q_norm"},
                    {"self_attn.indexer.k_layernorm", "indexer.k_norm"},
                    {"ple.key_proj", "ple_key"},
                    {"ple.value_proj", "ple_value"},
                    {"ple.norm_key", "ple_norm_key"},
                    {"ple.norm_query", "ple_norm_query"},
                    {"ple.norm_conv", "ple_norm_conv"},
                    {"ple.conv1d", "ple_conv1d"},
                    {"ple.ple_embedding.layer_multipliers", "ple.layer_multipliers"},
                    {"ple.ple_embedding.ngram_heads_offsets", "ple.head_offsets"},
                    {"ple.ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
                    {"ple.ple_embedding.ngram_embedding", "per_layer_token_embd"},
                    {"ple.ple_embedding.ngram_embedding.shard_*", "per_layer_token_embd"},
                    {"ple.ple_embedding.ngram_embedding.weight_scale", "per_layer_token_embd.scale"}});
  return family;
}

constexpr const char* kDenseDefaults =
    R"({"max_position_embeddings":32768,"num_key_value_heads":2,"head_dim":256,
    "attention_bias":false,"full_attention_interval":4,"linear_conv_kernel_dim":4,"linear_key_head_dim":128,
    "linear_value_head_dim":128,"linear_num_key_heads":16,"linear_num_value_heads":32,"hc_count":4,"hc_lowrank":320,
    "indexer_n_heads":16,"indexer_kv_heads":1,"indexer_head_dim":256,"indexer_budget":2048,
    "indexer_compress_ratio":4})";

constexpr const char* kSparseDefaults =
    R"({"max_position_embeddings":32768,"num_key_value_heads":2,"head_dim":256,
    "attention_bias":false,"full_attention_interval":4,"linear_conv_kernel_dim":4,"linear_key_head_dim":128,
    "linear_value_head_dim":128,"linear_num_key_heads":16,"linear_num_value_heads":32,"hc_count":4,"hc_lowrank":320,
    "indexer_n_heads":4,"indexer_kv_heads":1,"indexer_head_dim":256,"indexer_budget":2048,"indexer_compress_ratio":4,
    "intermediate_size":512,"moe_intermediate_size":512,"shared_expert_intermediate_size":512,"num_experts":512,
    "num_experts_per_tok":10,"norm_topk_prob":true,"ple_conv_kernel_size":4,"ngram_size":3,"heads_per_ngram":8})";

}  // namespace

Families families() {
  const Family text_only = qwen35::dense_family();
  const Family whole = qwen35::with_images(text_only, "qwen3_5");
  return {family_like(text_only, "qwen4_exp_text", kSparseDefaults),
          family_like(whole, "qwen4_exp", kSparseDefaults),
          family_like(text_only, "qwen4_moe_text", kSparseDefaults),
          family_like(whole, "qwen4_moe", kSparseDefaults),
          family_like(text_only, "qwen4_text", kDenseDefaults),
          family_like(whole, "qwen4", kDenseDefaults)};
}

}  // namespace doppio::models::qwen4
