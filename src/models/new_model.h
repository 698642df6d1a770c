// A language model that has only a config so far.
#pragma once

#include "models/folder/conversion.h"

namespace doppio::models {

// What a checkpoint's tensors would say, and how they start.
struct NewLayers {
  Layout layout;
  float deviation;  // Of the matrices' first weights.
};

// Whether `path` names a config, and not a checkpoint.
bool is_config(const std::string& path);

// `path` has the keys of a config.json. The tokeniser is the one in its folder, or else one of bytes. A model
// with no chat template gets ChatML if it is to learn conversations, and otherwise one that joins the
// messages. The checkpoint has only the tensors that are not trained.
std::pair<Checkpoint, NewLayers> open_new_model(const std::string& path, bool learns_conversations);

}  // namespace doppio::models
