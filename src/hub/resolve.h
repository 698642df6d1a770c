// From a model's path or name to its files. Every loader starts here.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "hub/format.h"

namespace doppio::hub {

struct Resolved {
  std::string path;
  Format format;
  // Of Format::kOnnxParts: the encoder's file, then the merged decoder's, or else those of the decoder
  // without and with a cache. Or, of a pipeline, as hub/pipeline.h says.
  std::vector<std::string> parts = {};

  bool is_checkpoint() const { return format == Format::kGguf || format == Format::kSafetensors; }
};

struct Progress {
  std::string file;
  uint64_t done = 0;
  uint64_t total = 0;  // In bytes. Zero while the hub is asked, before a notice, and after the last file.
};

struct DownloadModule;

struct Downloads {
  const DownloadModule& (*open_module)() = nullptr;
  std::string why_no_module = "this build cannot download";
  std::function<void(const std::string&)> notice = nullptr;
  std::function<void(const Progress&)> progress = nullptr;  // It may throw.
};

// The path of a local model; `model` itself if it has a type, or is a name on the hub. It downloads nothing.
std::string find_model(const std::string& model);

// `model` is a file, FOLDER[:TYPE], one of those in the folders that docs/engines.md lists, or else
// OWNER/NAME[:TYPE], which is downloaded unless the cache has it. A local model is given even if it does not
// suit the need. Errors do not name `model`.
Resolved resolve(const std::string& model, Need need = Need::kAnyModel, const Downloads& downloads = {});

// The same, but it asks the hub for the latest commit, even of a name that reads as a mistyped path.
Resolved pull(const std::string& model, Need need, const Downloads& downloads);

}  // namespace doppio::hub
