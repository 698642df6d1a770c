// BitNet b1.58: Microsoft's model, and the earlier reproductions of its paper.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "models/gguf/dialect.h"

namespace doppio::models::bitnet {
namespace {

// A norm comes before every ternary product.
Head build_with(DecoderGraph& model, const std::string& activation) {
  const nn::Rotation rotate = model.rotation();
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    const auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    x = x + block.output(
                block.rms_norm("attn_sub_norm", block.attend({rotate(queries), rotate(keys), values}, {})));
    x = x + block.down(block.rms_norm("ffn_sub_norm", block.gate(block.rms_norm("ffn_norm", x), activation)));
  }
  return {model.rms_norm("output_norm", x)};
}

Head build(DecoderGraph& model) { return build_with(model, model.activation("relu2")); }
Head build_reproduction(DecoderGraph& model) { return build_with(model, model.activation("silu")); }

void convert(Conversion& conversion) {
  conversion.expect_activation("hidden_act", "relu2");
  conversion.convert_decoder_sizes();
  convert_rotary(conversion);
}

// Each converter gives every BitNet the one name that it knows, so the vocabulary has to tell Microsoft's
// model from the earlier reproductions.
void translate(const Dialect& file) {
  constexpr int64_t kMicrosoftsTokens = 128256;
  constexpr int64_t kReproductionsTokens = 32002;
  if (file.token_rows() == kMicrosoftsTokens) file.assume("hidden_activation", "relu2");
  if (file.token_rows() == kReproductionsTokens) file.assume("hidden_activation", "silu");
}

}  // namespace

Families families() {
  Names names = Names::of_decoders();
  names.layer.insert(names.layer.end(),
                     {{"self_attn.attn_sub_norm", "attn_sub_norm"}, {"mlp.ffn_sub_norm", "ffn_sub_norm"}});
  return {{.model_type = "bitnet",
           .architecture = "bitnet-b1.58",
           .defaults = R"({"max_position_embeddings":2048,"num_key_value_heads":5,"rms_norm_eps":1e-5,
               "rope_theta":500000,"attention_bias":false})",
           .names = names,
           .new_modules = {"ffn_gate"},
           .convert = convert,
           .translate = translate,
           .decoder = build},
          {.architecture = "bitnet-25", .names = names, .decoder = build},
          {.architecture = "bitnet", .names = names, .translate = translate, .decoder = build_reproduction}};
}

}  // namespace doppio::models::bitnet
