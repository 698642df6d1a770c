// The usual values of a run, converted with no Python code: a small model takes less time than that would.
#pragma once

#include "tensor.h"

namespace doppio::python {

class Arrays {
 public:
  Arrays();

  // The inputs of one run. It keeps their memory alive.
  class Inputs {
   public:
    // `convert(name, value)` gives the bytes of a name and a Tensor, for what is no plain NumPy array.
    Inputs(const Arrays& arrays, const py::dict& values, py::handle convert);

    const std::vector<doppio_input>& list() const { return list_; }

   private:
    bool add_array(const char* name, py::handle array);

    std::vector<doppio_input> list_;
    std::vector<Tensor> wrapped_;
    std::vector<py::object> kept_;
  };

  // A NumPy array, a dict, a list of those, or None.
  py::object to_python(Tensor tensor) const;

 private:
  py::object to_dicts(const Tensor& sequence) const;

  py::object array_type_;
  py::object from_native_;
  std::vector<py::object> dtypes_;  // By doppio_dtype, as far as NumPy has them.
};

}  // namespace doppio::python
