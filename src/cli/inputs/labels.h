// The names of a model's classes.
#pragma once

#include <string>
#include <vector>

namespace doppio::cli {

// One a line.
std::vector<std::string> read_labels(const std::string& path);

class Labels {
 public:
  Labels() = default;

  // Those in `file` or, if that is empty, in the model's config.json.
  static Labels find(const std::string& model_path, const std::string& file);

  size_t size() const { return names_.size(); }

  // Whether an input may be of several of the classes, or of none.
  bool are_independent() const { return are_independent_; }

  // One for each class. If they are not as many, a file's are an error, and a config's are left out: it may
  // describe another head of the model.
  std::vector<std::string> of_output(const std::string& output, size_t class_count) const;

 private:
  std::string file_;
  std::vector<std::string> names_;
  bool are_independent_ = false;
};

// The label, or "class 7" if it is empty.
std::string name_of_class(const std::string& label, size_t index);

}  // namespace doppio::cli
