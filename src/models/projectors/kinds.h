// The kinds of projectors, and what several of them share.
#pragma once

#include "models/projectors/projector.h"

namespace doppio::models {

ProjectorKind idefics3_projector();
ProjectorKind gemma3_projector();
ProjectorKind gemma4_projector();
ProjectorKind qwen3_projector();

// SigLIP's encoder, without its head: its layers' names, its settings and its graph.
std::vector<Renaming> siglip_layer_names();
void convert_siglip(const ProjectorFolder& folder);
Term encode_siglip(const ProjectorGraph& model);

// One view of the whole image.
inline ImageLayout whole_image(ImageSize size, std::string text) {
  return {{size}, {{0, size}}, std::move(text)};
}

}  // namespace doppio::models
