// Language models, their prompts and their generations.
#pragma once

#include "tensor.h"

namespace doppio::python {

void bind_language(py::module_& module);

}  // namespace doppio::python
