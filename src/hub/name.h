// OWNER/NAME[:TYPE].
#pragma once

#include <optional>
#include <string>

namespace doppio::hub {

struct ModelName {
  // Absent if the hub allows no such name.
  static std::optional<ModelName> parse(std::string_view model);

  std::string repository() const { return owner + '/' + name; }

  // Whether it reads as a file's path, as "models/llama" and "zoo/resnet.onnx" do.
  bool resembles_path() const;

  std::string owner;
  std::string name;
  std::string type;
};

}  // namespace doppio::hub
