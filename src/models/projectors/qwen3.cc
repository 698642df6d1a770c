// Qwen3.5 and later. An image keeps about its own size.
#include <cmath>

#include "models/folder/rearrangement.h"
#include "models/projectors/kinds.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models {
namespace qwen3_images {
namespace {

ImageLayout lay_out(const ProjectorSettings& settings, ImageSize image) {
  constexpr int64_t kMostElongated = 200;
  if (std::max(image.height, image.width) > kMostElongated * std::min(image.height, image.width))
    reject("it is {}x{}, but one side can be at most {} times the other", image.height, image.width,
           kMostElongated);
  const auto unit = static_cast<double>(settings.token_side());
  const auto pixels = static_cast<double>(image.height * image.width);
  const auto resized = [&](auto count_tokens) {
    const auto side = [&](int64_t length) {
      return static_cast<int64_t>(count_tokens(static_cast<double>(length)) * unit);
    };
    return ImageSize{side(image.height), side(image.width)};
  };

  ImageSize size = resized([&](double length) { return std::nearbyint(length / unit); });
  if (size.height * size.width > settings.most_pixels) {
    const double excess = std::sqrt(pixels / static_cast<double>(settings.most_pixels));
    size = resized([&](double length) { return std::max(std::floor(length / excess / unit), 1.0); });
  } else if (const int64_t fewest = std::max<int64_t>(settings.fewest_pixels, 1);
             size.height * size.width < fewest) {
    const double lack = std::sqrt(static_cast<double>(fewest) / pixels);
    size = resized([&](double length) { return std::ceil(length * lack / unit); });
  }
  return whole_image(size, "<|image_pad|>");
}

// The table is a square, which is stretched bilinearly so that its corners are the image's.
Term embed_places(const ProjectorGraph& model) {
  const nn::Scope table = model.root / "v.position_embd";
  const int64_t count = model.rows_of(table);
  const double side = std::floor(std::sqrt(count));
  const Term places = model.places.cast(DType::kFloat32);
  const Term source = places * (side - 1) / places.reduce("ReduceMax", {0}).op("Max", {places.scalar(1)});
  const Term low = source.op("Floor");
  const Term high = (low + 1).op("Min", {low.scalar(side - 1)});
  const auto axis = [](const Term& pair, int64_t index) { return pair.slice(1, index, index + 1); };
  const auto corner = [&](const Term& row, const Term& column) {
    const Term ids = (axis(row, 0) * side + axis(column, 1)).cast(DType::kInt64).reshape({1, -1});
    return nn::embedding(table, ids, {count, model.settings.width});
  };
  const auto blend = [&](const Term& first, const Term& second, int64_t index) {
    return first + (second - first) * axis(source - low, index);
  };
  return blend(blend(corner(low, low), corner(low, high), 1), blend(corner(high, low), corner(high, high), 1),
               0);
}

Term encode(const ProjectorGraph& model) {
  const ProjectorSettings& settings = model.settings;
  const int64_t width = settings.width;
  const nn::Rotation rotate = model.rotation(width / settings.heads, 0);

  // The encoder takes two frames at once, and an image is both.
  Term x = model.embed_patches(model.patches, model.patch_weight() + model.patch_weight("weight.1")) +
           embed_places(model);
  for (int64_t index = 0; index < settings.layers; ++index) {
    const nn::Scope block = model.block(index);
    const std::vector<Term> parts = nn::linears(
        block / "attn_qkv", nn::layer_norm(block / "ln1", x, settings.epsilon), {width, width, width});
    const Term mixed = nn::attention({rotate(parts[0]), rotate(parts[1]), parts[2]}, settings.heads);
    x = x + nn::linear(block / "attn_out", mixed, width);
    x = x + model.feed_forward(block / "ffn_up", block / "ffn_down",
                               nn::layer_norm(block / "ln2", x, settings.epsilon));
  }
  x = model.join_patches(nn::layer_norm(model.root / "v.post_ln", x, settings.epsilon));
  x = nn::activate(nn::linear(model.root / "mm.0", x, x->dim(2).value()), "gelu");
  return nn::linear(model.root / "mm.2", x, model.output_width);
}

void convert(const ProjectorFolder& folder) {
  constexpr int64_t kFrames = 2;
  const auto& [root, vision, processor, settings, tensors] = folder;
  settings.layers = vision.size("depth", Config::kMostLayers);
  settings.heads = vision.size("num_heads");
  settings.merge = vision.size("spatial_merge_size");
  settings.activation = vision.string("hidden_act");
  vision.ignore({"in_channels", "out_hidden_size", "num_position_embeddings"});
  if (!vision["deepstack_visual_indexes"].as_items("deepstack_visual_indexes").empty())
    vision.refuse("deepstack_visual_indexes");
  folder.convert_rotary_base();
  for (const Config* config : {&vision, &processor}) config->expect_default("temporal_patch_size");
  if (processor.size("patch_size") != settings.patch) processor.refuse("patch_size");
  if (processor.size("merge_size") != settings.merge) processor.refuse("merge_size");
  const Json& size = processor["size"];
  settings.fewest_pixels =
      processor.has("min_pixels") ? processor.integer("min_pixels") : size.integer("shortest_edge");
  settings.most_pixels = as_size(processor.has("max_pixels") ? processor["max_pixels"] : size["longest_edge"],
                                 "the most pixels");

  const int64_t area = settings.patch * settings.patch;
  const PendingTensor frames =
      folder.patch_matrix({settings.width, 3, kFrames, settings.patch, settings.patch});
  folder.set_patch_weight("weight", select_columns(frames, runs(0, 3, kFrames * area, area)));
  folder.set_patch_weight("weight.1", select_columns(frames, runs(area, 3, kFrames * area, area)));
}

}  // namespace
}  // namespace qwen3_images

ProjectorKind qwen3_projector() {
  return {.type = "qwen3vl_merger",
          .architectures = {"qwen35", "qwen35moe", "qwen4exp"},
          .model_types = {"qwen3_5", "qwen3_5_moe", "qwen4_exp", "qwen4_moe", "qwen4"},
          .placeholder = "<|image_pad|>",
          .usual = {.merge = 2, .rotary_base = 10000},
          .usual_tokens = {64, 4096},
          .vision_defaults = R"({"hidden_size":1152,"depth":27,"num_heads":16,"patch_size":16,
              "spatial_merge_size":2,"temporal_patch_size":2,"hidden_act":"gelu_pytorch_tanh"})",
          .processor_defaults = R"({"size":{"shortest_edge":3136,"longest_edge":1003520},"patch_size":14,
              "temporal_patch_size":2,"merge_size":2,"do_normalize":true,
              "image_mean":[0.48145466,0.4578275,0.40821073],"image_std":[0.26862954,0.26130258,0.27577711]})",
          .names = {{"visual.patch_embed.proj", "v.patch_embd"},
                    {"visual.pos_embed", "v.position_embd"},
                    {"visual.merger.norm", "v.post_ln"},
                    {"visual.merger.linear_fc1", "mm.0"},
                    {"visual.merger.linear_fc2", "mm.2"}},
          .stacks = {"visual.blocks."},
          .layer = {{"norm1", "ln1"},
                    {"norm2", "ln2"},
                    {"attn.qkv", "attn_qkv"},
                    {"attn.proj", "attn_out"},
                    {"mlp.linear_fc1", "ffn_up"},
                    {"mlp.linear_fc2", "ffn_down"}},
          .convert = qwen3_images::convert,
          .lay_out = qwen3_images::lay_out,
          .encode = qwen3_images::encode};
}

}  // namespace doppio::models
