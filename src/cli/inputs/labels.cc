#include "cli/inputs/labels.h"

#include <fmt/format.h>

#include <doppio/doppio.hpp>

#include "cli/inputs/text.h"

namespace doppio::cli {

std::vector<std::string> read_labels(const std::string& path) {
  std::string text = read_text(path);
  std::erase(text, '\r');
  text.erase(text.find_last_not_of('\n') + 1);
  if (text.empty()) throw std::runtime_error(path + " has no labels");
  return split(text, '\n');
}

Labels Labels::find(const std::string& model_path, const std::string& file) {
  Labels labels;
  labels.file_ = file;
  const Preprocessor files = Preprocessor::load(model_path);
  labels.are_independent_ = files.info().scores_are_independent != 0;
  if (!file.empty()) {
    labels.names_ = read_labels(file);
    return labels;
  }

  labels.names_.assign(files.info().labels, files.info().labels + files.info().label_count);
  return labels;
}

std::vector<std::string> Labels::of_output(const std::string& output, size_t class_count) const {
  if (names_.size() == class_count) return names_;
  if (file_.empty()) return std::vector<std::string>(class_count);
  throw std::runtime_error(fmt::format("{} has {} labels, but output \"{}\" has {} classes", file_,
                                       names_.size(), output, class_count));
}

std::string name_of_class(const std::string& label, size_t index) {
  return label.empty() ? fmt::format("class {}", index) : label;
}

}  // namespace doppio::cli
