// Speech to text.
#pragma once

#include "tensor.h"

namespace doppio::python {

void bind_transcription(py::module_& module);

}  // namespace doppio::python
