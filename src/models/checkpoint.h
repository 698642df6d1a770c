// A model's GGUF file or hub folder, in one convention.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/gguf/metadata.h"
#include "formats/json.h"
#include "models/part.h"
#include "nn/stored_weights.h"

namespace doppio::models {

// Keys, tensor names and layouts are GGUF's. A Hugging Face folder is presented as the GGUF file that it
// converts to; docs/model-files.md lists what that changes. A family that GGUF does not have keeps its own
// names.
struct Checkpoint {
  gguf::Metadata metadata;
  nn::StoredTensors tensors;
  std::shared_ptr<const Json> config = {};  // A folder's config.json.
  std::vector<std::string> files = {};      // Every file that was read.
  bool has_image_encoder = false;

  // That encoder, in the convention of llama.cpp's projector files. Null unless the model is to take images.
  std::shared_ptr<const Checkpoint> projector = {};
};

// Opens a GGUF file (the first, if it is split) or a Hugging Face folder. Its errors do not name `path`.
Checkpoint open_checkpoint(const std::string& path, Part part = Part::kWhole);

// False only for a model of a known family that does not generate text. It reads no more than it must.
bool is_language_model(const std::string& path);

}  // namespace doppio::models
