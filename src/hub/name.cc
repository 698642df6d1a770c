#include "hub/name.h"

#include <strings.h>

#include <algorithm>
#include <span>

namespace doppio::hub {
namespace {

constexpr const char* kFileExtensions[] = {".bin", ".ckpt", ".engine", ".gguf",   ".h5",         ".json",
                                           ".npy", ".npz",  ".onnx",   ".ort",    ".pb",         ".pt",
                                           ".pth", ".txt",  ".zip",    ".tflite", ".safetensors"};

// Someone who types one of these is in the wrong folder.
constexpr const char* kUsualFolders[] = {"adapters", "build",  "checkpoints", "data", "model", "models",
                                         "out",      "output", "outputs",     "runs", "tmp",   "weights"};

bool is_valid_part(std::string_view part) {
  constexpr size_t kLongest = 96;
  constexpr std::string_view kAllowed = "-._0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  const auto is_mark = [](char character) { return character == '-' || character == '.'; };
  return !part.empty() && part.size() <= kLongest && part.find_first_not_of(kAllowed) == part.npos &&
         !is_mark(part.front()) && !is_mark(part.back()) && part.find("--") == part.npos &&
         part.find("..") == part.npos;
}

bool is_among(const char* word, std::span<const char* const> words) {
  return std::ranges::any_of(words, [&](const char* known) { return strcasecmp(word, known) == 0; });
}

}  // namespace

std::optional<ModelName> ModelName::parse(std::string_view model) {
  const size_t colon = std::min(model.find(':'), model.size());
  const size_t slash = model.find('/');
  if (slash >= colon || colon + 1 == model.size()) return std::nullopt;
  ModelName parsed = {std::string(model.substr(0, slash)),
                      std::string(model.substr(slash + 1, colon - slash - 1)),
                      std::string(model.substr(std::min(colon + 1, model.size())))};
  return is_valid_part(parsed.owner) && is_valid_part(parsed.name) ? std::optional(parsed) : std::nullopt;
}

bool ModelName::resembles_path() const {
  const size_t dot = name.rfind('.');
  return is_among(owner.c_str(), kUsualFolders) ||
         (dot != std::string::npos && is_among(name.c_str() + dot, kFileExtensions));
}

}  // namespace doppio::hub
