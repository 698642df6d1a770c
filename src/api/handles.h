// What the C API's opaque types are, and how its functions turn exceptions into statuses.
#pragma once

#include <doppio/doppio.h>

#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/function_ref.h"
#include "core/tensor.h"

struct doppio_tensor {
  doppio::Tensor value;
  std::string origin = {};  // The file that it was read from, for errors.
};

namespace doppio::api {

// Runs `body`. If it throws, records the message, after `subject` if there is one, and returns its status.
doppio_status guard(FunctionRef<void()> body, const char* subject = nullptr) noexcept;

// Makes the file that a tensor came from, if any, an input of this call. `tensor` may be null.
void add_to_ledger(const doppio_tensor* tensor);

// Rejects a null argument.
template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject("the {} is null", name);
  return *pointer;
}

// These reject a null pointer to some elements.
template <typename T>
std::span<const T> span_of(const T* first, size_t count, const char* name) {
  return {count > 0 ? &required(first, name) : nullptr, count};
}

inline std::string string_of(const doppio_string& string) {
  const std::span<const char> characters = span_of(string.data, string.size, "text");
  return {characters.begin(), characters.end()};
}

// The result points into `strings`.
inline std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

// A caller's options, which may be from an older release (shorter) or a newer one (longer).
template <typename Options>
Options read_options(const Options* given) {
  Options options{};
  options.struct_size = sizeof options;
  if (given == nullptr) return options;
  if (given->struct_size < sizeof given->struct_size) reject("the options' struct_size is not set");

  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t offset = sizeof options; offset < given->struct_size; ++offset) {
    if (bytes[offset] != 0) fail(Fault::kUnsupported, "an option is set that is newer than this release");
  }
  std::memcpy(&options, given, std::min(sizeof options, given->struct_size));
  return options;
}

}  // namespace doppio::api
