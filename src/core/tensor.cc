#include "core/tensor.h"

#include <atomic>
#include <cstring>
#include <unordered_set>

#include "core/convert.h"
#include "core/error.h"
#include "core/file.h"
#include "core/fork.h"
#include "core/memory.h"

namespace doppio {
namespace {

constexpr StringView kEmptyString{"", 0};

struct StringStorage {
  std::vector<std::string> strings;
  std::vector<StringView> views;
  std::vector<const StringView*> elements;
};

// Each sequence that shares this is a start of it. The first to append to the longest takes the next slot.
struct SequenceStorage {
  explicit SequenceStorage(size_t room) : slots(room), footprints(room + 1) {}

  void put(size_t index, Tensor item) {
    footprints[index + 1] = footprints[index] + kBytesPerItem + item.footprint();
    slots[index] = std::move(item);
  }

  Tensors slots;
  std::vector<uint64_t> footprints;  // Of each start.
  std::atomic<size_t> used = 0;
};

struct MapStorage {
  Tensor keys;
  Tensor values;
};

struct DeferredStorage {
  int64_t rows;
  int64_t row_bytes;
  Tensors sources;
  Tensor::RowFiller fill;
  std::shared_ptr<std::byte> memory;  // It takes no room until the rows are made.
  mutable Mutex mutex = {};
  mutable std::atomic<bool> is_made = false;
};

const DeferredStorage& deferred_storage(const std::shared_ptr<const void>& owner) {
  return *static_cast<const DeferredStorage*>(owner.get());
}

std::shared_ptr<SequenceStorage> store_items(std::span<const Tensor> items, size_t room) {
  auto storage = std::make_shared<SequenceStorage>(room);
  for (const Tensor& item : items) storage->put(storage->used++, item);
  return storage;
}

template <typename T>
std::vector<T> to_vector(const Tensor& tensor) {
  tensor.verify(nullptr);
  std::vector<T> elements(tensor.size());
  convert_elements(tensor.bytes(), tensor.dtype(), elements.data(), dtype_of<T>(), tensor.size());
  return elements;
}

}  // namespace

Tensor::Tensor(State state) : state_(std::make_shared<const State>(std::move(state))) {}

Tensor Tensor::allocate(DType dtype, Shape shape) {
  if (bit_count(dtype) == 0) reject("a tensor cannot have elements of type {}", name_of(dtype));
  const size_t size = doppio::byte_count(dtype, shape);
  std::shared_ptr<std::byte> memory = allocate_bytes(size);
  std::byte* data = memory.get();
  if (dtype == DType::kString) {
    std::fill_n(reinterpret_cast<const StringView**>(data), size / sizeof(void*), &kEmptyString);
  }
  return wrap(dtype, std::move(shape), data, std::move(memory));
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = allocate(dtype, std::move(shape));
  if (dtype != DType::kString) std::memset(tensor.bytes(), 0, tensor.byte_count());
  return tensor;
}

Tensor Tensor::wrap(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner) {
  const int64_t size = element_count(shape);
  return Tensor({dtype, std::move(shape), size, static_cast<std::byte*>(data), std::move(owner), nullptr});
}

Tensor Tensor::wrap_on(const Device& device, DType dtype, Shape shape, void* data,
                       std::shared_ptr<const void> owner) {
  if (is_boxed(dtype)) reject("a tensor of {} cannot be on a device", name_of(dtype));
  const int64_t size = element_count(shape);
  return Tensor(
      {dtype, std::move(shape), size, static_cast<std::byte*>(data), std::move(owner), nullptr, &device});
}

Tensor Tensor::map(DType dtype, Shape shape, std::shared_ptr<const MappedFile> file, uint64_t offset) {
  if (is_boxed(dtype)) fail(Fault::kInvalidFile, "{} cannot be stored as raw bytes", name_of(dtype));
  const Bytes bytes = file->bytes();
  const size_t needed = doppio::byte_count(dtype, shape);
  if (offset > bytes.size() || needed > bytes.size() - offset) {
    fail(Fault::kInvalidFile, "the file is truncated: {} needs {} bytes at offset {}, but the file has {}",
         describe(dtype, shape), needed, offset, bytes.size());
  }
  if (needed == 0) return allocate(dtype, std::move(shape));

  const int64_t size = element_count(shape);
  const MappedFile* mapping = file.get();
  auto* data = const_cast<std::byte*>(bytes.data()) + offset;
  return Tensor({dtype, std::move(shape), size, data, std::move(file), mapping});
}

Tensor Tensor::deferred(int64_t rows, int64_t row_bytes, Tensors sources, RowFiller fill) {
  const int64_t size = checked_multiply(rows, row_bytes);
  if (size == 0) return allocate(DType::kUint8, {rows, row_bytes});
  const MappedFile* file = sources.front().file();
  std::shared_ptr<const DeferredStorage> storage(
      new DeferredStorage{rows, row_bytes, std::move(sources), std::move(fill), allocate_zeros(size)});
  std::byte* data = storage->memory.get();
  return Tensor({DType::kUint8, {rows, row_bytes}, size, data, std::move(storage), file, nullptr, true});
}

void Tensor::make_rows() const {
  const DeferredStorage& storage = deferred_storage(state_->owner);
  if (storage.is_made) return;
  const std::lock_guard lock(storage.mutex);
  if (!storage.is_made) storage.fill(0, storage.rows, storage.memory.get());
  storage.is_made = true;
  drop_pages();
}

Tensor Tensor::transient() const {
  if (!state_->is_deferred || deferred_storage(state_->owner).is_made) return *this;
  const DeferredStorage& storage = deferred_storage(state_->owner);
  const int64_t offset = state_->data - storage.memory.get();
  const int64_t begin = offset / storage.row_bytes;
  const int64_t end = ceil_div(offset + static_cast<int64_t>(byte_count()), storage.row_bytes);
  const std::shared_ptr<std::byte> memory = allocate_bytes((end - begin) * storage.row_bytes);
  if (begin < end) storage.fill(begin, end, memory.get());
  return wrap(dtype(), shape(), memory.get() + offset % storage.row_bytes, memory);
}

Tensor Tensor::scalar(double value, DType dtype) {
  Tensor tensor = allocate(dtype, {});
  convert_elements(&value, DType::kFloat64, tensor.bytes(), dtype, 1);
  return tensor;
}

Tensor Tensor::from_strings(std::vector<std::string> elements, Shape shape) {
  auto storage = std::make_shared<StringStorage>();
  storage->strings = std::move(elements);
  for (const std::string& string : storage->strings) storage->views.push_back({string.data(), string.size()});
  storage->elements.reserve(storage->views.size() + 1);
  for (const StringView& view : storage->views) storage->elements.push_back(&view);

  Tensor tensor = wrap(DType::kString, std::move(shape), storage->elements.data(), storage);
  tensor.expect_size(storage->strings.size());
  return tensor;
}

Tensor Tensor::sequence(const std::vector<Tensor>& items) {
  return wrap(DType::kSequence, {std::ssize(items)}, nullptr, store_items(items, items.size()));
}

Tensor Tensor::none() { return wrap(DType::kNone, {0}, nullptr); }

Tensor Tensor::from_pairs(Tensor keys, Tensor values) {
  const bool has_keys = keys.dtype() == DType::kInt64 || keys.dtype() == DType::kString;
  if (!has_keys || bit_count(values.dtype()) < 8 || keys.rank() != 1 || values.shape() != keys.shape()) {
    reject("a map needs a vector of int64 or string keys and as many values, not {} and {}", describe(keys),
           describe(values));
  }
  Shape shape = keys.shape();
  return wrap(DType::kMap, std::move(shape), nullptr,
              std::make_shared<MapStorage>(MapStorage{std::move(keys), std::move(values)}));
}

const Tensor& Tensor::keys() const {
  expect_dtype(DType::kMap);
  return static_cast<const MapStorage*>(state_->owner.get())->keys;
}

const Tensor& Tensor::values() const {
  expect_dtype(DType::kMap);
  return static_cast<const MapStorage*>(state_->owner.get())->values;
}

std::string_view Tensor::string(int64_t index) const {
  expect_dtype(DType::kString);
  const StringView* view = reinterpret_cast<const StringView* const*>(bytes())[index];
  return {view->data, view->size};
}

std::span<const Tensor> Tensor::items() const {
  expect_dtype(DType::kSequence);
  return std::span(static_cast<const SequenceStorage*>(state_->owner.get())->slots).first(size());
}

Tensor Tensor::appended(Tensor item) const {
  const size_t length = items().size();
  auto storage = std::static_pointer_cast<SequenceStorage>(std::const_pointer_cast<void>(state_->owner));
  if (size_t used = length;
      length == storage->slots.size() || !storage->used.compare_exchange_strong(used, length + 1)) {
    storage = store_items(items(), 2 * length + 1);
    ++storage->used;
  }
  storage->put(length, std::move(item));
  return wrap(DType::kSequence, {size() + 1}, nullptr, std::move(storage));
}

uint64_t Tensor::footprint() const {
  if (dtype() == DType::kSequence)
    return static_cast<const SequenceStorage*>(state_->owner.get())->footprints[size()];
  if (dtype() == DType::kMap) return keys().footprint() + values().footprint();
  if (dtype() != DType::kString) return byte_count();
  uint64_t bytes = 0;
  for (int64_t index = 0; index < size(); ++index) bytes += kBytesPerString + string(index).size();
  return bytes;
}

Integers Tensor::to_integers() const {
  if (!is_integer(dtype()) && dtype() != DType::kBool) reject("expected integers, found {}", describe(*this));
  return to_vector<int64_t>(*this);
}

std::vector<float> Tensor::to_floats() const { return to_vector<float>(*this); }

std::vector<double> Tensor::to_doubles() const { return to_vector<double>(*this); }

Tensor Tensor::reshaped(Shape shape) const {
  if (bit_count(dtype()) == 0) return *this;
  expect_size(static_cast<size_t>(element_count(shape)));
  State state = *state_;
  state.shape = std::move(shape);
  return Tensor(std::move(state));
}

Tensor Tensor::reinterpreted(DType dtype, Shape shape) const {
  if (is_boxed(dtype) || is_boxed(this->dtype()) || doppio::byte_count(dtype, shape) != byte_count())
    reject("{} cannot be read as {}", describe(*this), describe(dtype, shape));
  State state = *state_;
  state.dtype = dtype;
  state.size = element_count(shape);
  state.shape = std::move(shape);
  return Tensor(std::move(state));
}

Tensor Tensor::clone() const {
  if (dtype() == DType::kNone) return *this;
  if (dtype() == DType::kMap) return from_pairs(keys().clone(), values().clone());
  if (dtype() == DType::kSequence) {
    Tensors copies;
    for (const Tensor& item : items()) copies.push_back(item.clone());
    return sequence(copies);
  }
  if (dtype() == DType::kString) {
    std::vector<std::string> copies;
    for (int64_t index = 0; index < size(); ++index) copies.emplace_back(string(index));
    return from_strings(std::move(copies), shape());
  }
  Tensor copy = allocate(dtype(), shape());
  if (size() > 0) std::memcpy(copy.bytes(), bytes(), byte_count());
  return copy;
}

bool Tensor::is_aligned() const {
  const auto alignment = static_cast<uintptr_t>(std::clamp(bit_count(dtype()) / 8, 1, 8));
  return device() != nullptr || reinterpret_cast<uintptr_t>(address()) % alignment == 0;
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  if (rank() == 0 || begin < 0 || begin > end || end > shape()[0]) {
    reject("{} has no rows {} to {}", describe(*this), begin, end);
  }
  const int64_t row_size = element_count(shape(), 1, rank());
  State state = *state_;
  state.shape[0] = end - begin;
  state.size = (end - begin) * row_size;
  state.data += begin * row_size * element_size(dtype());
  return Tensor(std::move(state));
}

void Tensor::drop_pages() const {
  if (state_->is_deferred) {
    for (const Tensor& source : deferred_storage(state_->owner).sources) source.drop_pages();
  } else if (state_->file != nullptr) {
    state_->file->drop_pages({bytes(), byte_count()});
  }
}

void Tensor::verify(const Threads* threads) const {
  if (file() != nullptr && file()->check() != nullptr)
    file()->check()->verify({bytes(), byte_count()}, threads);
}

void Tensor::expect_dtype(DType wanted) const {
  if (dtype() != wanted) reject("expected {}, found {}", name_of(wanted), describe(*this));
}

void Tensor::expect_size(size_t wanted) const {
  if (static_cast<size_t>(size()) != wanted) reject("{} cannot hold {} elements", describe(*this), wanted);
}

std::string describe(const Tensor& tensor) {
  if (!tensor || tensor.dtype() == DType::kNone) return "none";
  return describe(tensor.dtype(), tensor.shape());
}

void expect_distinct_keys(const Tensor& keys) {
  std::unordered_set<std::string> seen;
  for (int64_t index = 0; index < keys.size(); ++index) {
    const std::string key = keys.dtype() == DType::kString ? text("\"{}\"", keys.string(index))
                                                           : std::to_string(keys.data<int64_t>()[index]);
    if (!seen.insert(key).second) reject("the key {:.100} is given twice", key);
  }
}

bool is_identical(const Tensor& left, const Tensor& right) {
  if (left.dtype() != right.dtype() || left.shape() != right.shape()) return false;
  if (left.dtype() == DType::kSequence) {
    return std::equal(left.items().begin(), left.items().end(), right.items().begin(), is_identical);
  }
  if (left.dtype() == DType::kMap)
    return is_identical(left.keys(), right.keys()) && is_identical(left.values(), right.values());
  if (left.dtype() == DType::kString) {
    for (int64_t index = 0; index < left.size(); ++index) {
      if (left.string(index) != right.string(index)) return false;
    }
    return true;
  }
  return left.size() == 0 || std::memcmp(left.bytes(), right.bytes(), left.byte_count()) == 0;
}

}  // namespace doppio
