// Images and sound as a model's input.
#pragma once

#include "media/audio_recipe.h"
#include "media/image_choices.h"
#include "media/limits.h"

namespace doppio::media {

// What a model takes.
struct Input {
  std::string description;  // Such as: input "pixels" is float32[batch,3,224,224].
  DType dtype;
  std::optional<Shape> shape;  // -1 where a dimension is dynamic.
  MemoryLimit limit = {};
};

struct PreparedImage {
  Tensor input;
  Window window;
};

// Where an image went: the size of the input, and the whole image's edges in the input's pixels.
struct Placement {
  Extent input;
  Box image;
};

Placement placement_of(const Window& window);

PreparedImage prepare_image(const Tensor& image, const ImageRecipe& recipe, const Sizing& sizing,
                            const Input& input);

// How many channels prepare_audio() needs.
int count_audio_channels(const AudioRecipe& recipe, const Input& input);
Tensor prepare_audio(const Tensor& sound, const AudioRecipe& recipe, const Input& input);

}  // namespace doppio::media
