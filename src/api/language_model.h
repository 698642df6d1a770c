// doppio_language_model.
#pragma once

#include <doppio/conversation.h>

#include "api/handles.h"
#include "tasks/chat.h"

struct doppio_language_model {
  std::string path;
  std::string architecture;
  doppio::tasks::ChatModel value;
  doppio_language_info info = {};
  std::vector<doppio_memory_use> memories = {};
};

struct doppio_prompt {
  const doppio_language_model& model;
  doppio::tasks::Prompt value;
};

namespace doppio::api {

// What errors start with.
inline const char* subject_of(const doppio_language_model* model) {
  return model != nullptr ? model->path.c_str() : nullptr;
}

inline const char* subject_of(const doppio_prompt* prompt) {
  return prompt != nullptr ? subject_of(&prompt->model) : nullptr;
}

}  // namespace doppio::api
