// Embedding, classifying and reranking, and the tokenisers and media that they stand on.
#pragma once

#include <doppio/media.h>

#include "tensor.h"

namespace doppio::python {

void bind_tasks(py::module_& module);
void bind_media(py::module_& module);

// Of a _native.Preprocessor.
const doppio_preprocessor* preprocessor_of(py::handle object);

}  // namespace doppio::python
