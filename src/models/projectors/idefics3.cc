// SmolVLM and Idefics 3. An image is cut into squares, and a small copy of the whole follows them.
#include "models/projectors/kinds.h"
#include "nn/linear.h"

namespace doppio::models {
namespace idefics3 {
namespace {

// With the longer side as given, and the other rounded down.
ImageSize with_longer_side(ImageSize size, int64_t side) {
  const double ratio = static_cast<double>(size.width) / static_cast<double>(size.height);
  const auto length = static_cast<double>(side);
  if (size.width >= size.height) return {static_cast<int64_t>(length / ratio), side};
  return {side, static_cast<int64_t>(length * ratio)};
}

ImageSize first_size(ImageSize image, int64_t longest_side) {
  constexpr int64_t kLongestSide = 4096;
  ImageSize size = with_longer_side(image, longest_side);
  int64_t& shorter = image.width >= image.height ? size.height : size.width;
  shorter = std::max<int64_t>(round_up(shorter, 2), 1);
  if (std::max(size.height, size.width) > kLongestSide) size = with_longer_side(size, kLongestSide);
  return {std::max<int64_t>(size.height, 1), std::max<int64_t>(size.width, 1)};
}

ImageLayout lay_out(const ProjectorSettings& settings, ImageSize image) {
  constexpr int64_t kMostSquares = 1024;
  const int64_t side = settings.side;
  const ImageSize square = {side, side};
  const ImageSize first = first_size(image, settings.longest_side);
  const ImageSize whole = with_longer_side(first, round_up(std::max(first.height, first.width), side));
  const int64_t rows = std::max<int64_t>(ceil_div(whole.height, side), 1);
  const int64_t columns = std::max<int64_t>(ceil_div(whole.width, side), 1);

  ImageLayout layout = {{first}, {}, {}};
  if (settings.splits && rows * columns > 1) {
    if (rows * columns > kMostSquares)
      fail(Fault::kLimit, "it would be cut into {} squares, but the limit is {}", rows * columns,
           kMostSquares);
    layout.resizings.push_back({rows * side, columns * side});
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        layout.views.push_back({1, square, row * side, column * side});
        layout.text += text("<fake_token_around_image><row_{}_col_{}><image>", row + 1, column + 1);
      }
      layout.text += '\n';
    }
    layout.text += '\n';
  }
  layout.views.push_back({layout.resizings.size(), square});
  layout.resizings.push_back(square);
  layout.text += "<fake_token_around_image><global-img><image><fake_token_around_image>";
  return layout;
}

Term encode(const ProjectorGraph& model) {
  return nn::linear(model.root / "mm.model.fc", model.join_patches(encode_siglip(model)), model.output_width);
}

void convert(const ProjectorFolder& folder) {
  convert_siglip(folder);
  ProjectorSettings& settings = folder.settings;
  settings.merge = folder.root.integer("scale_factor", 2);
  settings.splits = folder.processor.flag("do_image_splitting");
  settings.longest_side = as_size(folder.processor["size"]["longest_edge"], "longest_edge");
  if (folder.processor["max_image_size"].integer("longest_edge") != settings.side)
    folder.processor.refuse("max_image_size");
}

}  // namespace
}  // namespace idefics3

ProjectorKind idefics3_projector() {
  return {.type = "idefics3",
          .architectures = {"llama"},
          .model_types = {"idefics3", "smolvlm"},
          .placeholder = "<image>",
          .usual = {.merge = 2, .resampling = Resampling::kLanczos},
          .vision_defaults = R"({"hidden_size":1152,"num_hidden_layers":12,"num_attention_heads":16,
              "image_size":224,"patch_size":32,"hidden_act":"gelu_pytorch_tanh","layer_norm_eps":1e-6})",
          .processor_defaults = R"({"size":{"longest_edge":1456},"max_image_size":{"longest_edge":364},
              "do_image_splitting":true,"do_normalize":true})",
          .names = {{"vision_model.embeddings.patch_embedding", "v.patch_embd"},
                    {"vision_model.embeddings.position_embedding", "v.position_embd"},
                    {"vision_model.post_layernorm", "v.post_ln"},
                    {"connector.modality_projection.proj", "mm.model.fc"}},
          .stacks = {"vision_model.encoder.layers."},
          .layer = siglip_layer_names(),
          .convert = idefics3::convert,
          .lay_out = idefics3::lay_out,
          .encode = idefics3::encode};
}

}  // namespace doppio::models
