#include "arrays.h"

#include <cstring>

namespace doppio::python {
namespace {

// From a buffer's format, in the machine's own byte order.
doppio_dtype dtype_of_buffer(const Py_buffer& buffer) {
  const std::string_view format = buffer.format;
  if (format == "f") return DOPPIO_FLOAT32;
  if (format == "d") return DOPPIO_FLOAT64;
  if (format == "i") return DOPPIO_INT32;
  if (format == "B") return DOPPIO_UINT8;
  return (format == "l" || format == "q") && buffer.itemsize == sizeof(int64_t) ? DOPPIO_INT64
                                                                                : DOPPIO_UNDEFINED;
}

// Null unless it is a str that C can take as it is.
const char* plain_name(py::handle name) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_Check(name.ptr()) ? PyUnicode_AsUTF8AndSize(name.ptr(), &size) : nullptr;
  if (bytes == nullptr) PyErr_Clear();
  return bytes != nullptr && std::strlen(bytes) == static_cast<size_t>(size) ? bytes : nullptr;
}

}  // namespace

Arrays::Arrays()
    : array_type_(import_from("numpy", "ndarray")),
      from_native_(import_from("doppio.tensor", "from_native")) {
  const py::object to_numpy = import_from("doppio._dtypes", "to_numpy");
  for (int number = DOPPIO_UNDEFINED; number <= DOPPIO_COMPLEX128; ++number)
    dtypes_.push_back(number == DOPPIO_UNDEFINED || number == DOPPIO_STRING ? py::object()
                                                                            : call_python(to_numpy, number));
}

Arrays::Inputs::Inputs(const Arrays& arrays, const py::dict& values, py::handle convert) {
  list_.reserve(values.size());
  // The caller's dict may change while the run has let the GIL go.
  kept_.push_back(own_result(PyDict_Copy(values.ptr())));
  for (const auto [name, value] : py::reinterpret_borrow<py::dict>(kept_.front())) {
    const char* bytes = plain_name(name);
    if (bytes != nullptr && py::type::handle_of(value).is(arrays.array_type_) && add_array(bytes, value))
      continue;
    const auto converted =
        py::reinterpret_borrow<py::tuple>(kept_.emplace_back(call_python(convert, name, value)));
    list_.push_back({text_of(converted[0]), converted[1].cast<const Tensor&>().get()});
  }
}

bool Arrays::Inputs::add_array(const char* name, py::handle array) {
  auto view = py::reinterpret_steal<py::object>(PyMemoryView_FromObject(array.ptr()));
  if (!view) {
    PyErr_Clear();
    return false;
  }
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  const doppio_dtype dtype = dtype_of_buffer(buffer);
  if (dtype == DOPPIO_UNDEFINED || PyBuffer_IsContiguous(&buffer, 'C') == 0) return false;

  const std::vector<int64_t> shape(buffer.shape, buffer.shape + buffer.ndim);
  Tensor& tensor =
      wrapped_.emplace_back(Tensor::make(doppio_tensor_wrap, dtype, shape.data(), shape.size(), buffer.buf));
  tensor.keep(std::move(view));
  list_.push_back({name, tensor.get()});
  return true;
}

py::object Arrays::to_python(Tensor tensor) const {
  const auto dtype = static_cast<size_t>(doppio_tensor_dtype(tensor.get()));
  if (dtype < dtypes_.size() && dtypes_[dtype]) {
    const py::tuple shape = shape_of(tensor);
    return call_python(array_type_, shape, dtypes_[dtype], py::cast(std::move(tensor)));
  }
  if (py::object dicts = dtype == DOPPIO_SEQUENCE ? to_dicts(tensor) : py::object()) return dicts;
  return call_python(from_native_, py::cast(std::move(tensor)), false);
}

// For a classifier's maps, which have float32 values and share their keys. Null for any other sequence.
py::object Arrays::to_dicts(const Tensor& sequence) const {
  const auto item_of = [](const Tensor& whole, size_t index) {
    return Tensor::make(doppio_tensor_item, whole.get(), index);
  };
  const size_t count = doppio_tensor_element_count(sequence.get());
  py::list dicts(count);
  py::list labels;
  const void* labelled = nullptr;
  for (size_t row = 0; row < count; ++row) {
    const Tensor map = item_of(sequence, row);
    if (doppio_tensor_dtype(map.get()) != DOPPIO_MAP) return {};
    Tensor keys = item_of(map, 0);
    const Tensor values = item_of(map, 1);
    if (doppio_tensor_dtype(values.get()) != DOPPIO_FLOAT32) return {};
    const size_t size = doppio_tensor_element_count(keys.get());
    if (doppio_tensor_data(keys.get()) != labelled || labels.size() != size) {
      labelled = doppio_tensor_data(keys.get());
      labels = call_python(attribute_of(to_python(std::move(keys)), "tolist"));
    }

    const py::dict pairs;
    const auto* numbers = static_cast<const float*>(doppio_tensor_data(values.get()));
    for (size_t index = 0; index < size; ++index) pairs[labels[index]] = numbers[index];
    dicts[row] = pairs;
  }
  return py::reinterpret_steal<py::object>(dicts.release());
}

}  // namespace doppio::python
