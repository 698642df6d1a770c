// Tensors, and lists of named ones. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_TENSOR_HPP_
#define DOPPIO_TENSOR_HPP_

#include <doppio/error.hpp>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace doppio {
inline namespace v1 {

using DType = doppio_dtype;
using Shape = std::vector<std::int64_t>;
using Port = doppio_port;

// The dtype whose elements are T.
template <typename T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no dtype has elements of this type");
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DOPPIO_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DOPPIO_FLOAT32 : DOPPIO_FLOAT64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DOPPIO_INT8 : DOPPIO_UINT8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DOPPIO_INT16 : DOPPIO_UINT16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DOPPIO_INT32 : DOPPIO_UINT32;
  return std::is_signed_v<T> ? DOPPIO_INT64 : DOPPIO_UINT64;
}

// A dense, row-major array, in host memory unless it was made on a device. Copies share their elements.
class Tensor {
 public:
  // No tensor: its dtype is DOPPIO_UNDEFINED.
  Tensor() = default;

  // Takes ownership of a handle from the C API.
  explicit Tensor(doppio_tensor* handle) : handle_(handle, doppio_tensor_release) {}

  static Tensor zeros(DType dtype, const Shape& shape) {
    return make(doppio_tensor_create, dtype, shape.data(), shape.size());
  }

  // The caller's memory, which is not copied and must outlive the tensor.
  static Tensor wrap(DType dtype, void* data, const Shape& shape) {
    return make(doppio_tensor_wrap, dtype, shape.data(), shape.size(), data);
  }

  template <typename T>
  static Tensor wrap(T* data, const Shape& shape) {
    return wrap(dtype_of<T>(), const_cast<std::remove_const_t<T>*>(data), shape);
  }

  // The same in the memory of "cuda" or "cuda:N".
  static Tensor wrap_device(DType dtype, void* data, const Shape& shape, const std::string& device) {
    return make(doppio_tensor_wrap_device, dtype, shape.data(), shape.size(), data, device.c_str());
  }

  // Copies them.
  static Tensor strings(const std::vector<std::string>& elements, const Shape& shape) {
    if (zeros(DOPPIO_STRING, shape).size() != elements.size()) {
      throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, "the number of strings does not match the shape");
    }
    std::vector<doppio_string> views;
    views.reserve(elements.size());
    for (const std::string& element : elements) views.push_back({element.data(), element.size()});
    return make(doppio_tensor_create_strings, views.data(), shape.data(), shape.size());
  }

  // It shares the memory of `items`.
  static Tensor sequence(const std::vector<Tensor>& items) {
    std::vector<const doppio_tensor*> handles;
    handles.reserve(items.size());
    for (const Tensor& item : items) handles.push_back(item.handle());
    return make(doppio_tensor_create_sequence, handles.data(), handles.size());
  }

  // It shares the memory of the two vectors.
  static Tensor map(const Tensor& keys, const Tensor& values) {
    return make(doppio_tensor_create_map, keys.handle(), values.handle());
  }

  // An empty optional.
  static Tensor none() { return zeros(DOPPIO_NONE, {0}); }

  DType dtype() const { return doppio_tensor_dtype(handle()); }
  std::size_t size() const { return doppio_tensor_element_count(handle()); }  // In elements.
  std::size_t byte_count() const { return doppio_tensor_byte_count(handle()); }
  void* bytes() const { return doppio_tensor_data(handle()); }
  std::string device() const { return doppio_tensor_device(handle()); }
  doppio_tensor* handle() const { return handle_.get(); }

  Shape shape() const {
    const std::int64_t* first = doppio_tensor_shape(handle());
    return {first, first + doppio_tensor_rank(handle())};
  }

  // The elements; throws unless they are T.
  template <typename T>
  T* data() const {
    expect(dtype_of<T>());
    return static_cast<T*>(bytes());
  }

  // One element of a tensor of strings, valid as long as the tensor.
  std::string_view string(std::size_t index) const {
    expect(DOPPIO_STRING);
    if (index >= size()) throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, "the string's index is out of range");
    const doppio_string* element = static_cast<const doppio_string* const*>(bytes())[index];
    return {element->data, element->size};
  }

  // One item of a sequence.
  Tensor item(std::size_t index) const { return make(doppio_tensor_item, handle(), index); }

  // The two vectors of a map.
  Tensor keys() const {
    expect(DOPPIO_MAP);
    return item(0);
  }
  Tensor values() const {
    expect(DOPPIO_MAP);
    return item(1);
  }

  // A copy with another numeric type; throws if a value would change by more than rounding.
  Tensor convert(DType dtype) const { return make(doppio_tensor_convert, handle(), dtype); }

  // A copy in the memory of "cpu", "cuda[:N]" or "vulkan[:N]".
  Tensor copy_to(const std::string& device) const {
    return make(doppio_tensor_copy_to, handle(), device.c_str());
  }

 private:
  template <typename Function, typename... Arguments>
  static Tensor make(Function function, Arguments... arguments) {
    doppio_tensor* handle = nullptr;
    detail::check(function(arguments..., &handle));
    return Tensor(handle);
  }

  void expect(DType wanted) const {
    if (dtype() == wanted) return;
    throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, std::string("the tensor holds ") + doppio_dtype_name(dtype()) +
                                                   ", not " + doppio_dtype_name(wanted));
  }

  std::shared_ptr<doppio_tensor> handle_;
};

namespace detail {

inline Tensor read_tensor(const std::string& path, const doppio_tensor_options& options) {
  doppio_tensor* handle = nullptr;
  check(doppio_tensor_load_with(path.c_str(), &options, &handle));
  return Tensor(handle);
}

}  // namespace detail

// Reads a .npy or .pb file, or one array of a .npz file. See doppio_tensor_load().
inline Tensor load_tensor(const std::string& path, const Port* port = nullptr,
                          std::uint64_t memory_limit = 0) {
  return detail::read_tensor(path, {sizeof(doppio_tensor_options), port, memory_limit, 0});
}

// The same, but a .npy file stays on the disk. The tensor must not be written to, and may be unaligned.
inline Tensor map_tensor(const std::string& path, const Port* port = nullptr,
                         std::uint64_t memory_limit = 0) {
  return detail::read_tensor(path, {sizeof(doppio_tensor_options), port, memory_limit, 1});
}

// Those of a .npz file; none for a file of another kind.
inline std::vector<std::string> list_arrays(const std::string& path) {
  std::vector<std::string> names;
  const auto visit = [](void* user, const char* name) {
    static_cast<decltype(names)*>(user)->push_back(name);
  };
  detail::check(doppio_list_arrays(path.c_str(), visit, &names));
  return names;
}

// Writes ONNX's format if the path ends in .pb, otherwise NumPy's.
inline void save_tensor(const std::string& path, const Tensor& tensor) {
  detail::check(doppio_tensor_save(path.c_str(), tensor.handle()));
}

// Named tensors in order: a run's inputs or outputs.
class Tensors {
 public:
  struct Entry {
    std::string name;
    Tensor tensor;
  };

  Tensors() = default;
  Tensors(std::initializer_list<Entry> entries) : entries_(entries) {}

  void add(std::string name, Tensor tensor) { entries_.push_back({std::move(name), std::move(tensor)}); }

  // Null if no tensor has this name.
  const Tensor* find(std::string_view name) const {
    for (const Entry& entry : entries_) {
      if (entry.name == name) return &entry.tensor;
    }
    return nullptr;
  }

  const Tensor& operator[](std::string_view name) const {
    if (const Tensor* tensor = find(name)) return *tensor;
    std::string message = "no tensor is named \"" + std::string(name) + "\"; the names are:";
    for (const Entry& entry : entries_) message += " \"" + entry.name + '"';
    throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, message);
  }

  const Tensor& operator[](std::size_t index) const {
    if (index >= size()) throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, "the tensor's index is out of range");
    return entries_[index].tensor;
  }

  std::size_t size() const { return entries_.size(); }
  std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  std::vector<Entry>::const_iterator end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_TENSOR_HPP_
