// doppio_language_model.
#pragma once

#include <doppio/language.h>

#include "api/handles.h"
#include "generate/scheduler.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

struct doppio_language_model {
  // Each fails if the model has none.
  const doppio::tokenizers::Tokenizer& require_tokenizer() const;
  doppio::generate::Scheduler& require_scheduler() const;

  std::string path;
  std::string architecture;
  doppio_language_info info = {};
  std::optional<doppio::tokenizers::Tokenizer> tokenizer;
  std::optional<doppio::chat::ChatTemplate> chat_template;
  std::exception_ptr template_failure;  // A template that cannot be read hinders only its own use.
  std::unique_ptr<doppio::generate::Decoder> decoder;
  std::unique_ptr<doppio::generate::Scheduler> scheduler;
};

namespace doppio::api {

// What errors start with.
inline const char* subject_of(const doppio_language_model* model) {
  return model != nullptr ? model->path.c_str() : nullptr;
}

// These reject a null pointer to some elements.
template <typename T>
std::span<const T> span_of(const T* first, size_t count, const char* name) {
  return {count > 0 ? &required(first, name) : nullptr, count};
}

inline std::string string_of(const doppio_string& string) {
  const std::span<const char> characters = span_of(string.data, string.size, "text");
  return {characters.begin(), characters.end()};
}

}  // namespace doppio::api
