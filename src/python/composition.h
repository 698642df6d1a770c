// Music and sounds from a description.
#pragma once

#include "tensor.h"

namespace doppio::python {

void bind_composition(py::module_& module);

}  // namespace doppio::python
