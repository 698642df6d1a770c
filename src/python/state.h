// A conversation that was saved.
#pragma once

#include <doppio/state.h>

#include "tensor.h"

namespace doppio::python {

// The arguments of state.py's describe_state().
py::tuple read_state(const doppio_language_model* model, const std::string& path,
                     const std::string& cache_key);

}  // namespace doppio::python
