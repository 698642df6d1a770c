// A tensor of the C API, with whatever keeps its memory alive.
#pragma once

#include <memory>

#include "options.h"

namespace doppio::python {

struct Tensor {
  explicit Tensor(doppio_tensor* handle) : pointer(handle, doppio_tensor_release) {}

  // Calls a function of the C API whose last parameter receives a new tensor.
  template <typename Function, typename... Arguments>
  static Tensor make(Function function, Arguments... arguments) {
    doppio_tensor* handle = nullptr;
    check(function(arguments..., &handle));
    return Tensor(handle);
  }

  doppio_tensor* get() const { return pointer.get(); }
  void keep(py::object memory_owner) { owner.reset(memory_owner.release().ptr()); }

  std::unique_ptr<PyObject, void (*)(PyObject*)> owner = {nullptr, release_reference};
  std::unique_ptr<doppio_tensor, void (*)(doppio_tensor*)> pointer;
};

// The bytes objects of a list, which must outlive the result.
std::vector<doppio_string> view_strings(const py::list& strings);

// `tensors` has bytes for keys, and must outlive the result.
template <typename Entry>
std::vector<Entry> view_named(const py::dict& tensors) {
  std::vector<Entry> views;
  views.reserve(tensors.size());
  for (const auto [name, tensor] : tensors)
    views.push_back({text_of(name), tensor.template cast<const Tensor&>().get()});
  return views;
}

py::tuple shape_of(const Tensor& tensor);

// The fields of a doppio.Port.
py::object describe_port(const doppio_port& port);

void bind_tensor(py::module_& module);

}  // namespace doppio::python
