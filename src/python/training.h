// Defining networks, and training.
#pragma once

#include "tensor.h"

namespace doppio::python {

void bind_training(py::module_& module);

}  // namespace doppio::python
