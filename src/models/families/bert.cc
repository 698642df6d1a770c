// BERT, and those that have its layers: RoBERTa, XLM-R, CamemBERT, DistilBERT and MPNet.
#include <cmath>

#include "models/folder/conversion.h"
#include "models/text_encoder.h"
#include "nn/activation.h"
#include "nn/linear.h"

namespace doppio::models::bert {
namespace {

// Ours. Positions count on from this token's id, and skip that token.
constexpr const char* kPaddingKey = "position_padding_id";

Term embed_positions(const ModelGraph& model, const TextEncoder& encoder) {
  const Term& ids = encoder.ids();
  const Dimensions& sizes = encoder.dimensions();
  const nn::Scope table = model.root() / "position_embd";
  if (!encoder.settings().has(kPaddingKey))
    return nn::embedding(table, nn::positions_of(ids), {sizes.trained_context, sizes.width});
  const auto padding = static_cast<int64_t>(encoder.settings().real(kPaddingKey));
  const Term counts = ids.op("Equal", {ids.integer(padding)}).op("Not").cast(DType::kInt64);
  const Term positions = counts.op("CumSum", {ids.integer(1)}) * counts + ids.integer(padding);
  return nn::embedding(table, positions, {sizes.trained_context + padding + 1, sizes.width});
}

Term embed(ModelGraph& model, const TextEncoder& encoder) {
  Term x = encoder.embed_tokens();
  if (const nn::Scope types = model.root() / "token_types"; types.has()) {
    const int64_t count = model.weights().rows_of("token_types.weight");
    const Term kinds = count > 1 ? encoder.input("token_type_ids") : x.integers({0});
    x = x + nn::embedding(types, kinds, {count, encoder.dimensions().width});
  }
  return encoder.norm(model.root() / "token_embd_norm", x + embed_positions(model, encoder));
}

// MPNet's: a bias for each head and each distance, where the long distances share buckets as in T5.
Term distance_bias(const ModelGraph& model, const TextEncoder& encoder) {
  constexpr int64_t kBuckets = 32;
  constexpr int64_t kExact = kBuckets / 4;
  constexpr int64_t kFarthest = 128;
  Integers buckets;
  for (int64_t distance = -kFarthest; distance <= kFarthest; ++distance) {
    const int64_t length = std::abs(distance);
    const auto beyond = [&] {
      return std::log2(static_cast<double>(length) / kExact) / std::log2(kFarthest / kExact);
    };
    const int64_t bucket = length < kExact ? length : kExact + static_cast<int64_t>(beyond() * kExact);
    buckets.push_back(std::min(bucket, kBuckets / 2 - 1) + (distance > 0 ? kBuckets / 2 : 0));
  }
  const Term places = nn::positions_of(encoder.ids());
  const Term distances =
      (places - places.unsqueeze({1})).op("Clip", {places.integer(-kFarthest), places.integer(kFarthest)});
  const Term table = nn::embedding(model.root() / "attn_rel_b", places.integers(buckets),
                                   {kBuckets, encoder.dimensions().heads});
  return table.transpose({1, 0}).gather(distances + places.integer(kFarthest), 1);
}

Term pool(ModelGraph& model, const TextEncoder& encoder, const Term& x) {
  const nn::Scope pooler = model.root() / "cls";
  if (!pooler.has()) {
    fail(Fault::kUnsupported,
         "its classifier needs the pooler, which it lacks; llama.cpp's converter leaves that out, so use the "
         "hub folder");
  }
  // DistilBERT's GGUF files do not name its activation, but it alone has no token types.
  const char* usual = (model.root() / "token_types").has() ? "tanh" : "relu";
  return nn::activate(nn::linear(pooler, x.gather(x.integer(0), 1), encoder.dimensions().width),
                      encoder.settings().string("classifier.activation", usual));
}

void build(ModelGraph& model) {
  const TextEncoder encoder(model);
  const std::string activation = encoder.settings().string("hidden_activation", "gelu");
  const int64_t width = encoder.dimensions().width;
  Term x = embed(model, encoder);
  Term bias = nn::padding_bias(encoder.mask());
  if ((model.root() / "attn_rel_b").has()) bias = bias + distance_bias(model, encoder);

  int64_t index = 0;
  for (const LayerSizes& sizes : encoder.dimensions().by_layer) {
    const nn::Scope block = model.root() / "blk" / index++;
    const Term attended = nn::attention(encoder.project(block, x), sizes.heads, bias);
    x = encoder.norm(block / "attn_output_norm", nn::linear(block / "attn_output", attended, width) + x);
    const Term hidden = nn::activate(nn::linear(block / "ffn_up", x, sizes.feed_forward_width), activation);
    x = encoder.norm(block / "layer_output_norm", nn::linear(block / "ffn_down", hidden, width) + x);
  }
  encoder.finish(encoder.scores() == Scores::kText ? pool(model, encoder, x) : x);
}

void convert_with(Conversion& conversion, Sizes sizes, std::optional<int64_t> padding) {
  const Config& config = conversion.config();
  if (config.given().string("position_embedding_type", "absolute") != "absolute")
    config.refuse("position_embedding_type");
  if (padding) {
    sizes.context -= *padding + 1;
    conversion.set_integer(kPaddingKey, *padding);
  }
  conversion.set_sizes(sizes);
  conversion.allow_biases("*");
  conversion.set_real("attention.layer_norm_epsilon", config.positive("layer_norm_eps"));
  conversion.set_string("hidden_activation", config.string("hidden_act"));
  conversion.set_string("classifier.activation", "tanh");
}

void convert_bert(Conversion& conversion) { convert_with(conversion, conversion.usual_sizes(), {}); }

void convert_roberta(Conversion& conversion) {
  convert_with(conversion, conversion.usual_sizes(), conversion.config().integer("pad_token_id"));
}

// Its class takes 1 for the padding, whatever the file says.
void convert_mpnet(Conversion& conversion) {
  conversion.config().expect_default("relative_attention_num_buckets");
  convert_with(conversion, conversion.usual_sizes(), 1);
}

// Sinusoidal positions are stored as learnt ones are.
void convert_distilbert(Conversion& conversion) {
  const Config& config = conversion.config();
  config.flag("sinusoidal_pos_embds");
  conversion.set_sizes({config.size("n_layers", Config::kMostLayers), config.size("max_position_embeddings"),
                        config.size("dim"), config.size("hidden_dim"), config.size("n_heads")});
  conversion.allow_biases("*");
  conversion.set_real("attention.layer_norm_epsilon", 1e-12);
  conversion.set_string("hidden_activation", config.string("activation"));
}

Names bert_names(std::string_view wrapper) {
  return {.wrappers = {wrapper},
          .ignored = {"embeddings.*_ids", "cls.*", "lm_head.*", "vocab_*"},
          .model = {{"embeddings.word_embeddings", "token_embd"},
                    {"embeddings.position_embeddings", "position_embd"},
                    {"embeddings.token_type_embeddings", "token_types"},
                    {"embeddings.LayerNorm", "token_embd_norm"},
                    {"encoder.relative_attention_bias", "attn_rel_b"},
                    {"pooler.dense", "cls"},
                    {"pre_classifier", "cls"},
                    {"classifier.dense", "cls"},
                    {"classifier", "cls.output"},
                    {"classifier.out_proj", "cls.output"},
                    {"qa_outputs", "cls.output"}},
          .stack = "encoder.layer",
          .layer = {{"attention.self.query", "attn_q"},
                    {"attention.self.key", "attn_k"},
                    {"attention.self.value", "attn_v"},
                    {"attention.output.dense", "attn_output"},
                    {"attention.output.LayerNorm", "attn_output_norm"},
                    {"intermediate.dense", "ffn_up"},
                    {"output.dense", "ffn_down"},
                    {"output.LayerNorm", "layer_output_norm"}}};
}

// Their classifiers have a pooler of their own.
Family like_roberta(Family family, std::string_view type, std::string_view wrapper) {
  family.model_type = type;
  family.names = bert_names(wrapper);
  family.names.ignored.push_back("pooler.*");
  family.convert = convert_roberta;
  return family;
}

}  // namespace

Families families() {
  const Family bert = {
      .model_type = "bert",
      .architecture = "bert",
      .defaults = R"({"max_position_embeddings":512,"layer_norm_eps":1e-12,"hidden_act":"gelu",
                           "pad_token_id":1,"relative_attention_num_buckets":32})",
      .names = bert_names("bert."),
      .convert = convert_bert,
      .whole = build};

  Family mpnet = like_roberta(bert, "mpnet", "mpnet.");
  mpnet.convert = convert_mpnet;
  mpnet.names.layer.insert(mpnet.names.layer.end(), {{"attention.attn.q", "attn_q"},
                                                     {"attention.attn.k", "attn_k"},
                                                     {"attention.attn.v", "attn_v"},
                                                     {"attention.attn.o", "attn_output"},
                                                     {"attention.LayerNorm", "attn_output_norm"}});

  Family distilbert = bert;
  distilbert.model_type = "distilbert";
  distilbert.defaults = R"({"max_position_embeddings":512,"activation":"gelu"})";
  distilbert.convert = convert_distilbert;
  distilbert.names.wrappers = {"distilbert."};
  distilbert.names.stack = "transformer.layer";
  distilbert.names.layer = {{"attention.q_lin", "attn_q"},
                            {"attention.k_lin", "attn_k"},
                            {"attention.v_lin", "attn_v"},
                            {"attention.out_lin", "attn_output"},
                            {"sa_layer_norm", "attn_output_norm"},
                            {"ffn.lin1", "ffn_up"},
                            {"ffn.lin2", "ffn_down"},
                            {"output_layer_norm", "layer_output_norm"}};

  return {bert,
          like_roberta(bert, "roberta", "roberta."),
          like_roberta(bert, "xlm-roberta", "roberta."),
          like_roberta(bert, "camembert", "roberta."),
          mpnet,
          distilbert};
}

}  // namespace doppio::models::bert
