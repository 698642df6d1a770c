// Where engines are kept.
#pragma once

#include <string>
#include <vector>

#include "core/function_ref.h"
#include "runtime/options.h"

namespace doppio::engine {

// The engines of one architecture that may be a model's. All have the file name that its own would.
class Shelf {
 public:
  // With an empty `folder`, it is the user's.
  Shelf(const std::string& folder, std::string architecture, std::string model_path, Precision precision);

  // The user's come first, then the system's.
  std::vector<std::string> candidates() const;

  // Where a new engine goes: beside none that belongs to another model. It creates the folders.
  std::string claim(FunctionRef<bool(const std::string& path)> is_another_models) const;

 private:
  std::string folder_;
  std::string architecture_;
  std::string model_path_;
  std::string file_name_;
};

}  // namespace doppio::engine
