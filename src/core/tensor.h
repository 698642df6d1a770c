// A dense, row-major array.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace doppio {

class Device;
class MappedFile;
class Threads;

// What an element of a string tensor points to. It has doppio_string's layout.
struct StringView {
  const char* data;
  size_t size;
};

// What a string, and a tensor in a list, cost beside their contents.
constexpr uint64_t kBytesPerString = 64;
constexpr uint64_t kBytesPerItem = 256;

// Copies are cheap and share their elements. A default-constructed tensor is null, and must only be tested.
//
// A tensor that is mapped from a file may be unaligned. Kernels are handed aligned memory unless they ask
// otherwise; other code reads a constant with to_integers(), to_floats(), memcpy or aligned().
class Tensor {
 public:
  Tensor() = default;

  // Uninitialised numbers, or empty strings.
  static Tensor allocate(DType dtype, Shape shape);
  static Tensor zeros(DType dtype, Shape shape);

  // Memory that `owner` keeps alive or, without one, that the caller does.
  static Tensor wrap(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner = nullptr);

  // The same, in a device's memory. Only a run's inputs and outputs are; see runtime/device.h.
  static Tensor wrap_on(const Device& device, DType dtype, Shape shape, void* data,
                        std::shared_ptr<const void> owner = nullptr);

  // Part of a mapped file; fails if the file is too short.
  static Tensor map(DType dtype, Shape shape, std::shared_ptr<const MappedFile> file, uint64_t offset);

  // uint8[rows,row_bytes] that `fill` makes from `sources` when they are first read, on any thread. A reader
  // that needs them only once, as in packing a weight, takes transient() and so leaves them unmade.
  using RowFiller = std::function<void(int64_t begin, int64_t end, std::byte* target)>;
  static Tensor deferred(int64_t rows, int64_t row_bytes, std::vector<Tensor> sources, RowFiller fill);

  template <typename T>
  static Tensor from(const std::vector<T>& elements, Shape shape) {
    Tensor tensor = allocate(dtype_of<T>(), std::move(shape));
    tensor.expect_size(elements.size());
    std::copy(elements.begin(), elements.end(), tensor.data<T>());
    return tensor;
  }

  template <typename T>
  static Tensor from(const std::vector<T>& elements) {
    return from(elements, {static_cast<int64_t>(elements.size())});
  }

  static Tensor scalar(double value, DType dtype);
  static Tensor from_strings(std::vector<std::string> elements, Shape shape);
  static Tensor sequence(const std::vector<Tensor>& items);
  static Tensor none();

  // A map. Its keys are int64 or strings; the caller sees to it that none is repeated.
  static Tensor from_pairs(Tensor keys, Tensor values);

  explicit operator bool() const { return state_ != nullptr; }

  DType dtype() const { return state_->dtype; }
  const Shape& shape() const { return state_->shape; }
  int rank() const { return static_cast<int>(state_->shape.size()); }
  int64_t size() const { return state_->size; }
  size_t byte_count() const { return static_cast<size_t>(ceil_div(size() * bit_count(dtype()), 8)); }
  std::byte* bytes() const {
    if (state_->is_deferred) make_rows();
    return state_->data;
  }
  const void* address() const { return state_->data; }     // To tell tensors apart, and not to read.
  const Device* device() const { return state_->device; }  // Null for the host.

  // The elements; rejects any other dtype than T's.
  template <typename T>
  T* data() const {
    expect_dtype(dtype_of<T>());
    return reinterpret_cast<T*>(bytes());
  }

  std::string_view string(int64_t index) const;
  std::span<const Tensor> items() const;
  const Tensor& keys() const;
  const Tensor& values() const;

  // A sequence with one more item at its end. A chain of these takes linear time.
  Tensor appended(Tensor item) const;

  // The bytes that a clone takes, with its strings or its items.
  uint64_t footprint() const;

  // Copies of the elements. to_integers() rejects a tensor that is not of integers or bools.
  Integers to_integers() const;
  std::vector<float> to_floats() const;
  std::vector<double> to_doubles() const;

  // The same elements with another shape.
  Tensor reshaped(Shape shape) const;

  // The same bytes as numbers of another type.
  Tensor reinterpreted(DType dtype, Shape shape) const;

  // The same elements, from index `begin` to `end` of the first axis.
  Tensor rows(int64_t begin, int64_t end) const;

  // A deep copy, which owns its elements, strings and items.
  Tensor clone() const;

  // This tensor or, if it is deferred, its elements in memory of their own.
  Tensor transient() const;

  bool is_aligned() const;
  Tensor aligned() const { return is_aligned() ? *this : clone(); }

  // Says that the elements are not needed soon. Mapped ones leave memory, but stay readable.
  void drop_pages() const;

  bool is_mapped() const { return state_->file != nullptr && !state_->is_deferred; }

  // Null unless it is mapped, or made from one that is.
  const MappedFile* file() const { return state_->file; }

  // Fails if it is mapped from a file with checksums, and is damaged. `threads` may be null.
  void verify(const Threads* threads) const;

 private:
  struct State {
    DType dtype;
    Shape shape;
    int64_t size;
    std::byte* data;
    std::shared_ptr<const void> owner;
    const MappedFile* file;
    const Device* device = nullptr;
    bool is_deferred = false;
  };

  explicit Tensor(State state);

  void make_rows() const;
  void expect_dtype(DType wanted) const;
  void expect_size(size_t wanted) const;

  std::shared_ptr<const State> state_;
};

using Tensors = std::vector<Tensor>;

// "float32[1,3,224,224]".
std::string describe(const Tensor& tensor);

// Rejects keys for a map, if one of them is repeated.
void expect_distinct_keys(const Tensor& keys);

// Whether two tensors have the same type, shape and bits.
bool is_identical(const Tensor& left, const Tensor& right);

}  // namespace doppio
