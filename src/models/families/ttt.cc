// Models that learn as they read. TTT-Linear's are as in test-time-training/ttt-lm-pytorch, and "layer_types"
// mixes its layers with Bit-TTT's and with attention.
#include "nn/ttt.h"

#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::ttt {
namespace {

// A file stores their numbers.
enum LayerKind : int64_t { kLinear, kBit, kAttention };
constexpr std::string_view kKindNames[] = {"ttt_linear", "bit_ttt", "full_attention"};

Term learn_linearly(DecoderGraph& model, const Block& block, const Term& x) {
  const Settings& settings = model.settings();
  return nn::ttt_linear(model.step(), block.scope(), x,
                        {.heads = block.sizes().heads,
                         .batch = settings.size("ttt.mini_batch_size"),
                         .rate = settings.real(kTttRates[0]),
                         .rotary_base = settings.real("rope.freq_base"),
                         .is_gated = settings.flag("ttt.gated", false),
                         .taps = settings.count("ttt.query_key_conv_kernel")});
}

Head build(DecoderGraph& model) {
  const Settings& settings = model.settings();
  const Integers kinds = settings.layer_sizes("ttt.layer_kinds", model.dimensions().layers);
  const int64_t first_taps = settings.count("ttt.pre_conv_kernel");
  const nn::Rotation rotate = model.rotation();
  const auto mix = [&](const Block& block, const Term& x) {
    const int64_t kind = kinds[block.index()];
    if (kind == kLinear) return learn_linearly(model, block, x);
    if (kind == kBit)
      return nn::bit_ttt(model.step(), block.scope(), x,
                         {settings.size("ttt.bit_state_size"), settings.real(kTttRates[1])});
    if (kind != kAttention)
      fail(Fault::kUnsupported, "layer {} is of an unknown kind, {}", block.index(), kind);
    const auto [queries, keys, values] = block.project(x);
    return block.output(block.attend({rotate(queries), rotate(keys), values}, {}));
  };

  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    if (first_taps > 0)
      x = x + model.step().convolve(block.scope() / "pre_conv1d", block.rms_norm("pre_conv_norm", x),
                                    first_taps, false);
    x = x + mix(block, block.rms_norm("attn_norm", x));
    x = x + block.down(block.gate(block.rms_norm("ffn_norm", x), "silu"));
  }
  return {model.rms_norm("output_norm", x)};
}

Integers read_kinds(const Conversion& conversion) {
  conversion.config().expect_default("ttt_layer_type");
  Integers kinds(conversion.layout().layers, kLinear);
  auto next = kinds.begin();
  for (const Json& type : conversion.layer_list("layer_types")) {
    const auto* found = std::ranges::find(kKindNames, type.as_string("layer_types"));
    if (found == std::end(kKindNames)) {
      fail(Fault::kUnsupported, R"(a layer's type must be "{}", "{}" or "{}", not "{:.40}")",
           kKindNames[kLinear], kKindNames[kBit], kKindNames[kAttention], type.as_string("layer_types"));
    }
    *next++ = found - kKindNames;
  }
  return kinds;
}

void convert(Conversion& conversion) {
  constexpr int64_t kMostTaps = 16;
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  convert_rotary(conversion);
  conversion.allow_biases("blk.*.ttt_post_norm.bias");
  conversion.allow_biases("blk.*_conv1d.bias");
  // The first saves memory in training, and the others are read below if there are layers of their kind.
  config.ignore({"scan_checkpoint_group_size", "mini_batch_size", "ttt_base_lr", "use_gate", "share_qk",
                 "bit_ttt_size", "bit_ttt_lr"});

  const Integers kinds = read_kinds(conversion);
  const int64_t taps = config.size("conv_kernel", kMostTaps);
  conversion.set_integers("ttt.layer_kinds", kinds);
  conversion.set_integer("ttt.pre_conv_kernel", config.flag("pre_conv") ? taps : 0);
  if (std::ranges::count(kinds, kLinear) > 0) {
    conversion.set_integer("ttt.mini_batch_size", config.size("mini_batch_size"));
    conversion.set_real(kTttRates[0], config.positive("ttt_base_lr"));
    conversion.set_flag("ttt.gated", config.flag("use_gate"));
    conversion.set_integer("ttt.query_key_conv_kernel", config.flag("share_qk") ? taps : 0);
  }
  if (std::ranges::count(kinds, kBit) > 0) {
    const int64_t usual_size = std::max<int64_t>(config.size("hidden_size") / 4, 1);
    conversion.set_integer("ttt.bit_state_size",
                           config.has("bit_ttt_size") ? config.size("bit_ttt_size") : usual_size);
    conversion.set_real(kTttRates[1], config.positive("bit_ttt_lr"));
  }
}

}  // namespace

Families families() {
  Names names = Names::of_decoders();
  names.add({{"seq_norm", "attn_norm"},
             {"ffn_norm", "ffn_norm"},
             {"conv.norm", "pre_conv_norm"},
             {"conv.conv", "pre_conv1d"},
             {"seq_modeling_block.q_proj", "attn_q"},
             {"seq_modeling_block.k_proj", "attn_k"},
             {"seq_modeling_block.v_proj", "attn_v"},
             {"seq_modeling_block.o_proj", "attn_output"},
             {"seq_modeling_block.g_proj", "attn_gate"},
             {"seq_modeling_block.down_proj", "ttt_down"},
             {"seq_modeling_block.up_proj", "ttt_up"},
             {"seq_modeling_block.conv_q", "ttt_q_conv1d"},
             {"seq_modeling_block.conv_k", "ttt_k_conv1d"},
             {"seq_modeling_block.post_norm", "ttt_post_norm"},
             {"seq_modeling_block.W1", "ttt_w"},
             {"seq_modeling_block.b1", "ttt_b"},
             {"seq_modeling_block.ttt_norm_weight", "ttt_gain"},
             {"seq_modeling_block.ttt_norm_bias", "ttt_shift"},
             {"seq_modeling_block.learnable_ttt_lr_weight", "ttt_rate_w"},
             {"seq_modeling_block.learnable_ttt_lr_bias", "ttt_rate_b"},
             {"seq_modeling_block.learnable_token_idx", "ttt_steps"}});
  return {
      {.model_type = "ttt",
       .architecture = "ttt",
       .defaults = R"({"max_position_embeddings":2048,"tie_word_embeddings":true,"ttt_layer_type":"linear",
               "ttt_base_lr":1,"mini_batch_size":16,"conv_kernel":4,"bit_ttt_lr":0.1})",
       .names = names,
       .storage = {.has_matrices_by_head = true},
       .new_modules = {"ffn_gate"},
       .convert = convert,
       .decoder = build}};
}

}  // namespace doppio::models::ttt
