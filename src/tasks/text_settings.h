// How sentence-transformers' files say that a text is prepared.
#pragma once

#include "tasks/model_source.h"

namespace doppio::tasks {

struct TextSettings {
  static TextSettings read(const ModelSource& files);

  // The prompt of that name, or without a name the default one. An unknown name is an error that lists the
  // others.
  std::string prompt(const std::optional<std::string>& name) const;

  int64_t max_tokens = 0;  // These two are 0 if nothing says.
  int64_t dimensions = 0;
  bool lowers = false;
  std::map<std::string, std::string> prompts = {{"document", ""}, {"query", ""}};
  std::string default_prompt = {};
  std::string activation = {};  // A cross-encoder's, by PyTorch's name.
};

// One of PyTorch's classes, such as "torch.nn.modules.activation.Tanh".
float (*find_activation(const std::string& torch_class))(float);

}  // namespace doppio::tasks
