// Gemma 4. An image keeps its proportions, and is scaled to fill a number of tokens.
#include <cmath>

#include "models/folder/rearrangement.h"
#include "models/projectors/kinds.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models {
namespace gemma4_images {
namespace {

ImageLayout lay_out(const ProjectorSettings& settings, ImageSize image) {
  const int64_t unit = settings.token_side();
  const int64_t most = settings.most_pixels / (unit * unit);
  const double scale =
      std::sqrt(static_cast<double>(settings.most_pixels) / static_cast<double>(image.height * image.width));
  const auto count_tokens = [&](int64_t length) {
    return static_cast<int64_t>(scale * static_cast<double>(length) / static_cast<double>(unit));
  };
  ImageSize grid = {count_tokens(image.height), count_tokens(image.width)};
  if (grid.height == 0) grid = {1, std::clamp<int64_t>(image.width / image.height, 1, most)};
  if (grid.width == 0) grid = {std::clamp<int64_t>(image.height / image.width, 1, most), 1};
  return whole_image({grid.height * unit, grid.width * unit}, "<|image><|image|><image|>");
}

// Training for few bits may have left bounds on a product's input and output.
Term clipped_linear(const ProjectorGraph& model, const nn::Scope& module, const Term& x, int64_t features) {
  const auto clip = [&](const Term& y, const char* side) {
    if (!module.has(text("{}_max", side))) return y;
    const auto bound = [&](const char* end) {
      return y.scalar(model.weights.numbers(text("{}.{}_{}", module.path(), side, end), {1})[0]);
    };
    return y.op("Clip", {bound("min"), bound("max")});
  };
  return clip(nn::linear(module, clip(x, "input"), features), "output");
}

// The first half of a head turns with the column and the second with the row, each in pairs from its own
// halves. Swapping the middle quarters, in queries and keys alike, makes that one rotation.
Term attend(const ProjectorGraph& model, const nn::Scope& block, const Term& x, const nn::Rotation& rotate,
            int64_t depth) {
  const ProjectorSettings& settings = model.settings;
  const int64_t width = settings.heads * depth;
  const int64_t key_heads = model.rows_of(block / "attn_k") / depth;
  if (key_heads < 1 || settings.heads % key_heads != 0)
    fail(Fault::kInvalidFile, "{} heads cannot share {} key heads", settings.heads, key_heads);

  const auto project_shared = [&](const char* name) {
    const Term heads = clipped_linear(model, block / name, x, key_heads * depth);
    if (key_heads == settings.heads) return heads;
    return heads.reshape({-1, 1, depth}).expand({1, settings.heads / key_heads, 1}).reshape({1, -1, width});
  };
  const auto turn = [&](const char* norm, const Term& heads) {
    const Term quarters =
        nn::head_norm(block / norm, heads, depth, settings.epsilon).reshape({-1, 2, 2, depth / 4});
    return rotate(quarters.transpose({0, 2, 1, 3}).reshape({1, -1, width}));
  };
  // The scores are not scaled.
  const nn::Heads heads = {
      turn("attn_q_norm", clipped_linear(model, block / "attn_q", x, width)) * std::sqrt(depth),
      turn("attn_k_norm", project_shared("attn_k")),
      nn::bare_norm(project_shared("attn_v"), depth, settings.epsilon)};
  return clipped_linear(model, block / "attn_out", nn::attention(heads, settings.heads), settings.width);
}

Term gate(const ProjectorGraph& model, const nn::Scope& block, const Term& x) {
  const int64_t width = model.rows_of(block / "ffn_up");
  const Term gates =
      nn::activate(clipped_linear(model, block / "ffn_gate", x, width), model.settings.activation);
  return clipped_linear(model, block / "ffn_down", gates * clipped_linear(model, block / "ffn_up", x, width),
                        model.settings.width);
}

// There is a table for columns, and then one for rows.
Term embed_places(const ProjectorGraph& model) {
  const int64_t width = model.settings.width;
  const int64_t count = model.shape_of("v.position_embd.weight", 3)[1];
  const Term tables = model.root.stored("v.position_embd.weight", {2, count, width});
  const auto look_up = [&](int64_t table, int64_t axis) {
    const Term ids = model.places.slice(1, axis, axis + 1).reshape({1, -1});
    return tables.constant(tables->constant.rows(table, table + 1).reshaped({count, width}))
        .gather(ids, 0)
        .widened();
  };
  return look_up(0, 1) + look_up(1, 0);
}

Term encode(const ProjectorGraph& model) {
  const ProjectorSettings& settings = model.settings;
  const int64_t depth = model.rows_of(model.block(0) / "attn_q_norm");
  const nn::Rotation rotate = model.rotation(depth, 1);
  Term x = model.embed_patches(model.patches * 2 - 1, model.patch_weight()) + embed_places(model);
  for (int64_t index = 0; index < settings.layers; ++index) {
    const nn::Scope block = model.block(index);
    const auto norm = [&](const char* name, const Term& y) {
      return nn::rms_norm(block / name, y, settings.epsilon);
    };
    x = x + norm("attn_post_norm", attend(model, block, norm("ln1", x), rotate, depth));
    x = x + norm("ffn_post_norm", gate(model, block, norm("ln2", x)));
  }
  x = model.average_patches(x) * std::sqrt(settings.width);
  if (model.root.has("v.std_bias")) {
    x = (x - model.root.parameter("v.std_bias", {settings.width})) *
        model.root.parameter("v.std_scale", {settings.width});
  }
  return nn::linear(model.root / "mm.input_projection", nn::bare_norm(x, settings.width, settings.epsilon),
                    model.output_width);
}

void convert(const ProjectorFolder& folder) {
  constexpr int64_t kLargest = 1 << 12;
  const auto& [root, vision, processor, settings, tensors] = folder;
  settings.layers = vision.size("num_hidden_layers", Config::kMostLayers);
  settings.heads = vision.size("num_attention_heads");
  settings.merge = vision.size("pooling_kernel_size", kLargest);
  settings.epsilon = static_cast<float>(vision.positive("rms_norm_eps"));
  settings.activation = vision.string("hidden_activation");
  // The tensors say the same.
  vision.ignore(
      {"num_key_value_heads", "head_dim", "position_embedding_size", "use_clipped_linears", "standardize"});
  folder.convert_rotary_base();
  if (processor.size("patch_size") != settings.patch) processor.refuse("patch_size");
  if (processor.size("pooling_kernel_size") != settings.merge) processor.refuse("pooling_kernel_size");
  settings.most_pixels =
      processor.size("max_soft_tokens", kLargest) * settings.token_side() * settings.token_side();

  // Here a pixel's colours lie together.
  const int64_t area = settings.patch * settings.patch;
  const PendingTensor matrix = folder.patch_matrix({settings.width, 3 * area});
  Integers order(3 * area);
  for (int64_t index = 0; index < 3 * area; ++index) order[index] = index % area * 3 + index / area;
  folder.set_patch_weight("weight", select_columns(matrix, order));
}

}  // namespace
}  // namespace gemma4_images

ProjectorKind gemma4_projector() {
  return {.type = "gemma4v",
          .architectures = {"gemma4"},
          .model_types = {"gemma4"},
          .placeholder = "<|image|>",
          .usual = {.merge = 3, .rotary_base = 100, .mean = {0, 0, 0}, .deviation = {1, 1, 1}},
          .usual_tokens = {0, 280},
          .vision_defaults =
              R"({"hidden_size":768,"num_hidden_layers":16,"num_attention_heads":12,"patch_size":16,
              "pooling_kernel_size":3,"rms_norm_eps":1e-6,"hidden_activation":"gelu_pytorch_tanh"})",
          .processor_defaults = R"({"patch_size":16,"pooling_kernel_size":3,"max_soft_tokens":280})",
          .names = {{"vision_tower.patch_embedder.input_proj", "v.patch_embd"},
                    {"vision_tower.patch_embedder.position_embedding_table", "v.position_embd.weight"},
                    {"vision_tower.std_", "v.std_"},
                    {"embed_vision.embedding_projection", "mm.input_projection"}},
          .stacks = {"vision_tower.encoder.layers."},
          .layer = {{"input_layernorm", "ln1"},
                    {"post_attention_layernorm", "attn_post_norm"},
                    {"pre_feedforward_layernorm", "ln2"},
                    {"post_feedforward_layernorm", "ffn_post_norm"},
                    {"self_attn.q_proj", "attn_q"},
                    {"self_attn.k_proj", "attn_k"},
                    {"self_attn.v_proj", "attn_v"},
                    {"self_attn.o_proj", "attn_out"},
                    {"self_attn.q_norm", "attn_q_norm"},
                    {"self_attn.k_norm", "attn_k_norm"},
                    {"mlp.gate_proj", "ffn_gate"},
                    {"mlp.up_proj", "ffn_up"},
                    {"mlp.down_proj", "ffn_down"}},
          .convert = gemma4_images::convert,
          .lay_out = gemma4_images::lay_out,
          .encode = gemma4_images::encode};
}

}  // namespace doppio::models
