// Telling whether a model's files are still the ones that an engine was built from.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/container.h"

namespace doppio::engine {

// The section that holds one of a model's files. `location` is as in ModelFiles.
std::string section_of(const std::string& location);

// The location of the file in a section; absent if it holds none.
std::optional<std::string> location_of(const std::string& section);

// Equal stamps mean one file, unchanged, so it need not be read. They are by location.
using Stamps = std::map<std::string, std::string>;

// A file that changed a moment ago gets no stamp: the clock might not show its next change.
std::string stamp_of(const std::string& model_path, const std::string& location);

// Compares one model with any number of engines, reading each of its files once at most.
class SourceMatcher {
 public:
  explicit SourceMatcher(std::string model_path) : model_path_(std::move(model_path)) {}

  bool matches(const Container& engine, const Stamps& stamps);

 private:
  std::string model_path_;
  std::map<std::string, uint64_t> checksums_;
};

}  // namespace doppio::engine
