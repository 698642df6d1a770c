// Phi-3 and Phi-4.
#include "models/families/llama.h"
#include "models/folder/conversion.h"
#include "models/gguf/dialect.h"
#include "text/tokenizer/keys.h"

namespace doppio::models::phi3 {
namespace {

Head build(DecoderGraph& model) { return llama::build_with(model, model.rotation()); }

void convert(Conversion& conversion) {
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  // Where the key is missing, llama.cpp assumes a window.
  if (!conversion.convert_windows(conversion.usual_window(), [](int64_t) { return true; }))
    conversion.set_integer("attention.sliding_window", 0);
  convert_rotary(conversion, {.has_longrope = true, .may_be_partial = true});
}

// GGUF cannot say that a token swallows white space, as those of Phi-3's turns do.
void translate(const Dialect& file) {
  namespace keys = tokenizers::keys;
  if (file.metadata.string(keys::kModel, "") != keys::kSentencePiece || !file.metadata.has(keys::kTokens))
    return;
  const std::vector<std::string_view> tokens = file.metadata.strings(keys::kTokens);
  Integers stripping;
  for (int64_t id = 0; id < std::ssize(tokens); ++id) {
    if (tokens[id] == "</s>" || (tokens[id].starts_with("<|") && tokens[id] != "<|endoftext|>"))
      stripping.push_back(id);
  }
  if (!stripping.empty()) file.metadata.set_integers(keys::kStripping, stripping);
}

}  // namespace

Families families() {
  return {{.model_type = "phi3",
           .architecture = "phi3",
           .defaults = R"({"max_position_embeddings":4096,"original_max_position_embeddings":4096,
               "rms_norm_eps":1e-5,"sliding_window":null})",
           .tokenizer_class = {.is_forced = true},
           .names = Names::of_decoders(),
           .convert = convert,
           .translate = translate,
           .decoder = build}};
}

}  // namespace doppio::models::phi3
