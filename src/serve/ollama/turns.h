// What /api/chat and /api/generate have in common.
#pragma once

#include "serve/ollama/line_writer.h"
#include "serve/tasks/chat.h"

namespace doppio::serve {

// A prompt that is too long is refused, whatever `truncate` and `shift` say.
constexpr Member kTurnParameters[] = {{"cache_salt"}, {"format"},       {"keep_alive"}, {"logprobs"},
                                      {"model"},      {"options"},      {"shift"},      {"stream"},
                                      {"think"},      {"top_logprobs"}, {"truncate"}};

// The images come first, as in Ollama.
inline void read_images_and_text(const Field& images, const Field& text, Chat& chat) {
  for (const Field& image : images.items(kMostMessages)) {
    chat.expect_images(images);
    chat.add_image_base64(image);
  }
  chat.add_text(text.string(""));
}

inline void read_think(const Field& think, Chat& chat) {
  if (think.is_string()) return chat.read_effort(think);
  if (think) chat.options().reasoning = think.boolean(true) ? DOPPIO_REASONING_ON : DOPPIO_REASONING_OFF;
}

}  // namespace doppio::serve
