// ModernBERT.
#include "models/folder/conversion.h"
#include "models/rotary.h"
#include "models/text_encoder.h"
#include "nn/activation.h"
#include "nn/linear.h"

namespace doppio::models::modernbert {
namespace {

// GGUF's numbers.
constexpr int64_t kMeanPooling = 1;
constexpr int64_t kFirstPooling = 2;

// Unless they are listed, all layers have a window but the first of each period.
std::vector<bool> find_windowed(const Settings& settings, int64_t layers) {
  if (settings.real("attention.sliding_window", 0) == 0) return std::vector<bool>(layers);
  if (settings.has("attention.sliding_layers"))
    return settings.layer_pattern("attention.sliding_layers", layers, 0);
  std::vector<bool> windowed = settings.layer_pattern("attention.sliding_window_pattern", layers, 3);
  if (settings.is_list("attention.sliding_window_pattern")) return windowed;
  windowed.insert(windowed.begin(), false);
  return windowed;
}

Term apply_head(const ModelGraph& model, const TextEncoder& encoder, Term x) {
  const Settings& settings = encoder.settings();
  if (encoder.scores() == Scores::kText) {
    const Term shares = encoder.mask().cast(DType::kFloat32).unsqueeze({1});
    x = settings.size("classifier.pooling_type", kMeanPooling) == kFirstPooling
            ? x.gather(x.integer(0), 1)
            : (shares / shares.reduce("ReduceSum", {2})).op("MatMul", {x}).gather(x.integer(0), 1);
  }
  x = nn::linear(model.root() / "cls", x, encoder.dimensions().width);
  return encoder.norm(model.root() / "cls.norm",
                      nn::activate(x, settings.string("classifier.activation", "gelu")));
}

void build(ModelGraph& model) {
  const TextEncoder encoder(model);
  const Settings& settings = encoder.settings();
  const Dimensions& sizes = encoder.dimensions();
  const std::string activation = settings.string("hidden_activation", "gelu");
  const std::vector<bool> windowed = find_windowed(settings, sizes.layers);
  const auto rotation = [&](float base) {
    const int64_t count = settings.size("rope.dimension_count", sizes.head_depth);
    return nn::Rotation(nn::positions_of(encoder.ids()), scaled_frequencies(settings, base, count, {}),
                        sizes.head_depth);
  };
  const nn::Rotation global = rotation(settings.real("rope.freq_base", 160000));
  const nn::Rotation local = rotation(settings.real("rope.freq_base_swa", 10000));
  const auto reach = static_cast<int64_t>(settings.real("attention.sliding_window", 0)) / 2;
  const Term padding = nn::padding_bias(encoder.mask());
  const Term window = padding + nn::window_bias(encoder.ids(), reach);

  Term x = encoder.norm(model.root() / "token_embd_norm", encoder.embed_tokens());
  for (int64_t index = 0; index < sizes.layers; ++index) {
    const nn::Scope block = model.root() / "blk" / index;
    const LayerSizes& layer = sizes.by_layer[index];
    const nn::Rotation& rotate = windowed[index] ? local : global;
    const auto [queries, keys, values] =
        encoder.project(block, index > 0 ? encoder.norm(block / "attn_norm", x) : x);
    const Term attended = nn::attention({rotate(queries), rotate(keys), values}, layer.heads,
                                        windowed[index] ? window : padding);
    x = x + nn::linear(block / "attn_output", attended, sizes.width);
    const std::vector<Term> halves = nn::linears(block / "ffn_up", encoder.norm(block / "ffn_norm", x),
                                                 {layer.feed_forward_width, layer.feed_forward_width});
    x = x + nn::linear(block / "ffn_down", nn::activate(halves[0], activation) * halves[1], sizes.width);
  }
  x = encoder.norm(model.root() / "output_norm", x);
  encoder.finish(encoder.scores() != Scores::kNothing ? apply_head(model, encoder, x) : x);
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  conversion.set_sizes(conversion.usual_sizes());
  conversion.allow_biases("cls.output.bias");
  if (config.flag("norm_bias")) conversion.allow_biases("*norm.bias");
  if (config.flag("classifier_bias")) conversion.allow_biases("cls.bias");
  conversion.set_real("attention.layer_norm_epsilon", config.positive("norm_eps"));
  conversion.set_string("hidden_activation", config.string("hidden_activation"));
  conversion.convert_windows(config.size("local_attention"), [&](int64_t layer) {
    return layer % config.size("global_attn_every_n_layers") != 0;
  });
  if (!config.given().members("rope_scaling").empty()) config.refuse("rope_scaling");
  if (config.given()["rope_parameters"]["full_attention"].string("rope_type", "default") != "default")
    config.refuse("rope_parameters");
  convert_rotary(conversion, {.base_key = "global_rope_theta", .local_base_key = "local_rope_theta"});

  const std::string& pooling = config.string("classifier_pooling");
  if (pooling != "cls" && pooling != "mean") config.refuse("classifier_pooling");
  conversion.set_integer("classifier.pooling_type", pooling == "cls" ? kFirstPooling : kMeanPooling);
  conversion.set_string("classifier.activation", config.string("classifier_activation"));
}

}  // namespace

Families families() {
  const Names names = {.wrappers = {"model."},
                       .ignored = {"decoder.*"},
                       .model = {{"embeddings.tok_embeddings", "token_embd"},
                                 {"embeddings.norm", "token_embd_norm"},
                                 {"final_norm", "output_norm"},
                                 {"head.dense", "cls"},
                                 {"head.norm", "cls.norm"},
                                 {"classifier", "cls.output"}},
                       .stack = "layers",
                       .layer = {{"attn_norm", "attn_norm"},
                                 {"attn.Wqkv", "attn_qkv"},
                                 {"attn.Wo", "attn_output"},
                                 {"mlp_norm", "ffn_norm"},
                                 {"mlp.Wi", "ffn_up"},
                                 {"mlp.Wo", "ffn_down"}}};
  return {{.model_type = "modernbert",
           .architecture = "modern-bert",
           .defaults = R"({"max_position_embeddings":8192,"norm_eps":1e-5,"hidden_activation":"gelu",
               "local_attention":128,"global_attn_every_n_layers":3,"layer_types":null,"global_rope_theta":160000,
               "local_rope_theta":10000,"attention_bias":false,"mlp_bias":false,"classifier_pooling":"cls",
               "classifier_activation":"gelu"})",
           .names = names,
           .convert = convert,
           .whole = build}};
}

}  // namespace doppio::models::modernbert
