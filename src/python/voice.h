// Text to speech.
#pragma once

#include "tensor.h"

namespace doppio::python {

void bind_voice(py::module_& module);

}  // namespace doppio::python
