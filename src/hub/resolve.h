// From a model's path or name to its files. Every loader starts here.
#pragma once

#include <string>
#include <vector>

#include "hub/format.h"

namespace doppio::hub {

struct Resolved {
  std::string path;
  Format format;
  // Of Format::kOnnxParts: the encoder's file, then the merged decoder's, or else those of the decoder
  // without and with a cache.
  std::vector<std::string> parts = {};

  bool is_checkpoint() const { return format == Format::kGguf || format == Format::kSafetensors; }
};

// `model` is a file, FOLDER[:TYPE], or one of those in the folders that docs/engines.md lists. A local model
// is given even if it does not suit the need. Errors do not name `model`.
Resolved resolve(const std::string& model, Need need = Need::kAnyModel);

}  // namespace doppio::hub
