// Sharing tensors with Python, through the buffer protocol and DLPack.
#include "tensor.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <string_view>

#include "dlpack.h"

namespace doppio::python {
namespace {

using Shape = std::vector<int64_t>;

constexpr std::string_view kCudaPrefix = "cuda:";

[[noreturn]] void refuse_exchange(const std::string& message) { throw py::buffer_error(message); }

bool is_on_host(const Tensor& tensor) {
  return doppio_tensor_device(tensor.get()) == std::string_view("cpu");
}

Tensor wrap_address(const std::string& device, int dtype, const Shape& shape, uintptr_t address,
                    py::object owner) {
  const auto type = static_cast<doppio_dtype>(dtype);
  void* data = reinterpret_cast<void*>(address);
  Tensor tensor = device == "cpu" ? Tensor::make(doppio_tensor_wrap, type, shape.data(), shape.size(), data)
                                  : Tensor::make(doppio_tensor_wrap_device, type, shape.data(), shape.size(),
                                                 data, device.c_str());
  tensor.keep(std::move(owner));
  return tensor;
}

// The view holds the buffer, so the array can be neither freed nor resized while the tensor lives.
Tensor wrap_buffer(const py::buffer& buffer, int dtype, const Shape& shape) {
  const py::memoryview view(buffer);
  const Py_buffer* bytes = PyMemoryView_GET_BUFFER(view.ptr());
  if (PyBuffer_IsContiguous(bytes, 'C') == 0) refuse_exchange("the buffer is not contiguous");
  Tensor tensor = wrap_address("cpu", dtype, shape, reinterpret_cast<uintptr_t>(bytes->buf), view);
  if (doppio_tensor_byte_count(tensor.get()) != static_cast<size_t>(bytes->len)) {
    refuse_exchange("the buffer's size does not match the shape");
  }
  return tensor;
}

Tensor create_strings(const py::list& strings, const Shape& shape) {
  const Tensor empty = Tensor::make(doppio_tensor_create, DOPPIO_STRING, shape.data(), shape.size());
  if (doppio_tensor_element_count(empty.get()) != strings.size()) {
    throw py::value_error("the number of strings does not match the shape");
  }
  return Tensor::make(doppio_tensor_create_strings, view_strings(strings).data(), shape.data(), shape.size());
}

Tensor create_sequence(const py::tuple& items) {
  std::vector<const doppio_tensor*> handles;
  for (const py::handle item : items) handles.push_back(item.cast<const Tensor&>().get());
  Tensor sequence = Tensor::make(doppio_tensor_create_sequence, handles.data(), handles.size());
  sequence.keep(items);
  return sequence;
}

Tensor create_map(const py::object& keys, const py::object& values) {
  Tensor map = Tensor::make(doppio_tensor_create_map, keys.cast<const Tensor&>().get(),
                            values.cast<const Tensor&>().get());
  map.keep(py::make_tuple(keys, values));
  return map;
}

py::list read_strings(const Tensor& tensor) {
  if (doppio_tensor_dtype(tensor.get()) != DOPPIO_STRING) throw py::type_error("the tensor holds no strings");
  const auto* elements = static_cast<const doppio_string* const*>(doppio_tensor_data(tensor.get()));
  py::list strings;
  for (size_t index = 0; index < doppio_tensor_element_count(tensor.get()); ++index) {
    strings.append(to_str(elements[index]->data, elements[index]->size));
  }
  return strings;
}

// It cannot fail, since pybind11 2.10 lets no exception out of a buffer's export: a device's has no bytes.
py::buffer_info describe_bytes(const Tensor& tensor) {
  const size_t size = is_on_host(tensor) ? doppio_tensor_byte_count(tensor.get()) : 0;
  return {static_cast<uint8_t*>(doppio_tensor_data(tensor.get())), static_cast<py::ssize_t>(size)};
}

// ---- DLPack ----

bool is_row_major(const dlpack::Array& array) {
  if (array.strides == nullptr || std::count(array.shape, array.shape + array.rank, 0) != 0) return true;
  int64_t expected = 1;
  for (int axis = array.rank - 1; axis >= 0; --axis) {
    if (array.shape[axis] != 1 && array.strides[axis] != expected) return false;
    expected *= array.shape[axis];
  }
  return true;
}

std::string device_of(const dlpack::Array& array) {
  if (array.device_type == dlpack::kCpu || array.device_type == dlpack::kPinnedHost) return "cpu";
  if (array.device_type != dlpack::kCuda && array.device_type != dlpack::kCudaManaged) {
    refuse_exchange("the tensor is neither in the host's memory nor on a CUDA device");
  }
  return std::string(kCudaPrefix) + std::to_string(array.device_index);
}

template <typename Managed>
std::optional<Tensor> consume(const py::capsule& capsule, bool is_written) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  if (managed == nullptr) throw py::error_already_set();
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    if (managed->major != Managed::kMajor) refuse_exchange("the tensor has another version of DLPack than 1");
    if (is_written && (managed->flags & Managed::kReadOnly) != 0) refuse_exchange("the tensor is read-only");
  }
  const dlpack::Array& array = managed->array;
  const auto* known = std::ranges::find(dlpack::kTypes, array.type, &dlpack::Correspondence::type);
  if (known == std::end(dlpack::kTypes)) refuse_exchange("no ONNX type has the tensor's elements");
  if (!is_row_major(array)) return std::nullopt;

  const py::capsule owner(managed, [](void* held) {
    auto* borrowed = static_cast<Managed*>(held);
    if (borrowed->release != nullptr) borrowed->release(borrowed);
  });
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return wrap_address(device_of(array), known->dtype, {array.shape, array.shape + array.rank},
                      reinterpret_cast<uintptr_t>(array.data) + array.byte_offset, owner);
}

// None if its elements are not dense and in row-major order.
std::optional<Tensor> from_dlpack(const py::capsule& capsule, bool is_written) {
  return PyCapsule_IsValid(capsule.ptr(), dlpack::Versioned::kName) != 0
             ? consume<dlpack::Versioned>(capsule, is_written)
             : consume<dlpack::Unversioned>(capsule, is_written);
}

std::pair<int, int> dlpack_device(const Tensor& tensor) {
  if (is_on_host(tensor)) return {dlpack::kCpu, 0};
  const std::string device = doppio_tensor_device(tensor.get());
  if (!device.starts_with(kCudaPrefix)) refuse_exchange("a tensor on " + device + " cannot be shared");
  return {dlpack::kCuda, std::stoi(device.substr(kCudaPrefix.size()))};
}

dlpack::Array describe_array(const Tensor& tensor) {
  const doppio_dtype dtype = doppio_tensor_dtype(tensor.get());
  const auto* known = std::ranges::find(dlpack::kTypes, dtype, &dlpack::Correspondence::dtype);
  if (known == std::end(dlpack::kTypes))
    refuse_exchange(std::string("DLPack has no ") + doppio_dtype_name(dtype));
  const auto [device_type, device_index] = dlpack_device(tensor);
  return {.data = doppio_tensor_data(tensor.get()),
          .device_type = device_type,
          .device_index = device_index,
          .rank = static_cast<int32_t>(doppio_tensor_rank(tensor.get())),
          .type = known->type,
          .shape = doppio_tensor_shape(tensor.get()),
          .strides = nullptr,
          .byte_offset = 0};
}

// A consumer may call this on any thread, and even after Python has ended.
template <typename Managed>
void release_export(Managed* managed) {
  if (Py_IsInitialized() != 0) {
    const HeldGil gil;
    release_reference(static_cast<PyObject*>(managed->owner));
  }
  delete[] managed->array.strides;
  delete managed;
}

template <typename Managed>
py::object produce(const py::object& tensor) {
  dlpack::Array array = describe_array(tensor.cast<const Tensor&>());
  // The newer versions of DLPack require strides.
  auto strides = std::make_unique<int64_t[]>(array.rank);
  int64_t stride = 1;
  for (int axis = array.rank - 1; axis >= 0; stride *= array.shape[axis--]) strides[axis] = stride;

  auto* managed = new Managed{};
  managed->array = array;
  managed->array.strides = strides.release();
  managed->owner = tensor.inc_ref().ptr();
  managed->release = release_export<Managed>;
  const auto release_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return;
    release_export(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName)));
  };
  PyObject* capsule = PyCapsule_New(managed, Managed::kName, release_if_unused);
  if (capsule == nullptr) {
    release_export(managed);
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(capsule);
}

py::object to_dlpack(const py::object& tensor, bool is_versioned) {
  return is_versioned ? produce<dlpack::Versioned>(tensor) : produce<dlpack::Unversioned>(tensor);
}

Tensor copy_to(const Tensor& tensor, const std::string& device) {
  doppio_tensor* copy = nullptr;
  Call()([&] { return doppio_tensor_copy_to(tensor.get(), device.c_str(), &copy); });
  return Tensor(copy);
}

}  // namespace

py::tuple shape_of(const Tensor& tensor) {
  py::tuple shape(doppio_tensor_rank(tensor.get()));
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = doppio_tensor_shape(tensor.get())[axis];
  return shape;
}

std::vector<doppio_string> view_strings(const py::list& strings) {
  std::vector<doppio_string> views;
  for (const py::handle string : strings) {
    const std::string_view view = string.cast<py::bytes>();
    views.push_back({view.data(), view.size()});
  }
  return views;
}

py::object describe_port(const doppio_port& port) {
  py::list shape;
  for (int64_t axis = 0; axis < port.rank; ++axis) {
    if (port.shape[axis] >= 0) {
      shape.append(port.shape[axis]);
    } else {
      shape.append(*port.dim_names[axis] != '\0' ? py::object(to_str(port.dim_names[axis])) : py::none());
    }
  }
  return py::make_tuple(to_str(port.name), static_cast<int>(port.dtype),
                        port.rank >= 0 ? py::object(py::tuple(shape)) : py::none(), port.is_optional != 0,
                        to_str(port.description), static_cast<int>(port.item_dtype),
                        static_cast<int>(port.key_dtype), static_cast<int>(port.value_dtype));
}

void bind_tensor(py::module_& module) {
  py::class_<Tensor>(module, "Tensor", py::buffer_protocol(), py::module_local())
      .def_buffer(describe_bytes)
      .def("dtype", [](const Tensor& self) { return static_cast<int>(doppio_tensor_dtype(self.get())); })
      .def("shape", shape_of)
      .def("device", [](const Tensor& self) { return doppio_tensor_device(self.get()); })
      .def("address",
           [](const Tensor& self) { return reinterpret_cast<uintptr_t>(doppio_tensor_data(self.get())); })
      .def("item", [](const Tensor& self,
                      size_t index) { return Tensor::make(doppio_tensor_item, self.get(), index); })
      .def("strings", read_strings)
      .def("copy_to", copy_to)
      .def("dlpack_device", dlpack_device)
      .def("to_dlpack", to_dlpack);
  module.def("wrap_buffer", wrap_buffer)
      .def("wrap_address", wrap_address)
      .def("from_dlpack", from_dlpack)
      .def("create_strings", create_strings)
      .def("create_sequence", create_sequence)
      .def("create_map", create_map)
      .def("create_none", [] { return Tensor::make(doppio_tensor_create, DOPPIO_NONE, nullptr, size_t{0}); });
}

}  // namespace doppio::python
