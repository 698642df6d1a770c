// Telling a run's images, sounds and videos from its tensor files.
#pragma once

#include <doppio/doppio.hpp>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace doppio::cli {

enum class Medium { kTensor, kImage, kImages, kVideo, kSound };

struct MediaInput {
  const Port* port;
  Medium medium;
  std::vector<std::string> paths;  // One, but for kImages.
};

struct SortedOperands {
  std::vector<MediaInput> media;
  std::vector<std::string> tensors;  // For read_inputs().
};

// A damaged image is still one, so that it is reported as such.
bool is_meant_as_image(const std::string& path);

// Sorted. It tells of any other files, and throws if there is no image.
std::vector<std::string> list_images(const std::string& folder);

// Operands are [NAME=]FILE. Those without a name go in order to the inputs that `given` lacks, but images
// that follow one another share an input if the next takes none.
SortedOperands sort_operands(const Model& model, Operands operands, const Tensors& given);

// Gives all ones to a "pixel_mask" or an "attention_mask" that goes with `input`, unless `inputs` has it.
void add_mask(const Model& model, std::string_view name, const Tensor& input, Tensors& inputs);

}  // namespace doppio::cli
