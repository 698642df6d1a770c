// Embedding a request's texts.
#pragma once

#include "serve/tasks/text_task.h"

namespace doppio::serve {

// Gives float32[inputs,dimensions]. A text that is too long is refused before any work. A list of tokens is
// cut at its end.
Tensor embed_inputs(const Call& call, const std::vector<Field>& inputs, const Embedder& embedder,
                    TextTask& task);

}  // namespace doppio::serve
