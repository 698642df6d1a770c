// A language model's image encoder: from an image's patches to rows that stand for tokens. Each kind has a
// file beside this one. Tensors have the names and layouts of llama.cpp's projector (mmproj) files.
#pragma once

#include <array>

#include "models/checkpoint_index.h"
#include "models/config.h"
#include "models/folder/names.h"
#include "nn/attention.h"

namespace doppio::models {

using nn::Term;

struct ImageSize {
  int64_t height;
  int64_t width;
};

// Pillow's numbers.
enum class Resampling { kNearest, kLanczos, kBilinear, kBicubic };

struct ProjectorSettings {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t patch = 0;  // Its side, in pixels.
  int64_t merge = 1;  // A token stands for a square of patches with this side.
  float epsilon = 1e-6F;
  float rotary_base = 0;
  std::string activation = "gelu_pytorch_tanh";

  int64_t side = 0;          // Of the square that the encoder takes, if that is fixed.
  int64_t longest_side = 0;  // Of an image that is cut into such squares.
  bool splits = true;
  int64_t fewest_pixels = 0;  // For an encoder that takes any size.
  int64_t most_pixels = 0;

  Resampling resampling = Resampling::kBicubic;
  double rescale = 1.0 / 255;
  std::array<float, 3> mean = {0.5, 0.5, 0.5};
  std::array<float, 3> deviation = {0.5, 0.5, 0.5};

  int64_t token_side() const { return patch * merge; }
};

// What one run of the encoder sees.
struct ImageView {
  size_t resizing;  // It is a part of this one's result.
  ImageSize size;
  int64_t top = 0;
  int64_t left = 0;
};

struct ImageLayout {
  std::vector<ImageSize> resizings;  // Each starts from the result of the one before.
  std::vector<ImageView> views;
  std::string text;  // What replaces the template's placeholder. It has one of those for each view.
};

// The patches come token by token, and row by row within a token.
struct ProjectorGraph {
  const ProjectorSettings& settings;
  int64_t output_width;
  const nn::StoredTensors& tensors;
  nn::StoredWeights& weights;
  nn::Scope root;
  Term patches;  // float32[1,count,3 patch patch], a colour at a time.
  Term places;   // int64[count,2]: each one's row and column.

  nn::Scope block(int64_t index) const { return root / "v.blk" / index; }
  int64_t rows_of(const nn::Scope& module) const { return weights.rows_of(module.path() + ".weight"); }
  const Shape& shape_of(const std::string& name, size_t rank) const;

  // The first half of a head's pairs turn with one axis of `places`, and the others with the other.
  nn::Rotation rotation(int64_t depth, int64_t first_axis) const;

  Term patch_weight(std::string_view part = "weight") const;
  Term embed_patches(const Term& pixels, const Term& weight) const;

  // Two products, with the activation between them.
  Term feed_forward(const nn::Scope& up, const nn::Scope& down, const Term& x) const;

  // From [1,count,width] to [1,tokens,merge merge width], and to each token's mean.
  Term join_patches(const Term& x) const;
  Term average_patches(const Term& x) const;
};

// What a projector's `convert` works with.
struct ProjectorFolder {
  const Json& root;  // config.json
  const Config& vision;
  const Config& processor;
  ProjectorSettings& settings;
  std::map<std::string, PendingTensor>& tensors;

  const PendingTensor& tensor(const std::string& name) const;
  void convert_rotary_base() const;

  // From the patches' weight, which must have this shape, to a matrix; and from a matrix to GGUF's shape.
  PendingTensor patch_matrix(const Shape& shape) const;
  void set_patch_weight(std::string_view part, const PendingTensor& matrix) const;
};

struct ProjectorKind {
  std::string_view type;                        // llama.cpp's name for it.
  std::vector<std::string_view> architectures;  // Of the models that it can serve.
  std::vector<std::string_view> model_types;    // Of the folders that hold one.

  std::string_view placeholder;  // The token that chat templates write for an image.
  std::string_view filler = {};  // If a view's tokens follow the placeholder, and do not repeat it.

  // For what a projector file does not say. The pair has the fewest and the most tokens, if the size varies.
  ProjectorSettings usual;
  std::pair<int64_t, int64_t> usual_tokens = {};

  // What transformers assumes in "vision_config" and in the image processor's settings, as JSON.
  const char* vision_defaults;
  const char* processor_defaults;

  // How a folder's tensors start, after "model.". The first that matches counts. Those of `stacks` go on with
  // a layer's number and one of `layer`.
  std::vector<Renaming> names;
  std::vector<std::string_view> stacks;
  std::vector<Renaming> layer;

  void (*convert)(const ProjectorFolder&);
  ImageLayout (*lay_out)(const ProjectorSettings&, ImageSize);
  Term (*encode)(const ProjectorGraph&);  // Gives [1,tokens,output_width].
};

std::span<const ProjectorKind> projector_kinds();

struct Projector {
  const ProjectorKind* kind;
  ProjectorSettings settings;
  int64_t output_width;
  std::shared_ptr<const Checkpoint> checkpoint;

  // Fails on sizes that cannot be.
  void check() const;

  // Its inputs are ProjectorGraph's, and its output is float32[tokens,output_width].
  std::shared_ptr<Graph> build() const;
};

}  // namespace doppio::models
