// What a fuzzer demands of the library's results.
#pragma once

#include <doppio/doppio.h>

#include <cstdio>
#include <cstdlib>

// Bad input is never an internal error, and every failure has a message.
inline bool succeeded(doppio_status status) {
  if (status == DOPPIO_OK) return true;
  if (status != DOPPIO_ERROR_INTERNAL && doppio_last_error()[0] != '\0') return false;
  std::fprintf(stderr, "unexplained failure: %s\n", doppio_last_error());
  std::abort();
}

// Touches both ends of every block of memory that a tensor has, for the sanitizer to check, and releases it.
inline void read_and_release(doppio_tensor* tensor) {
  const auto touch = [](const void* data, size_t size) {
    const auto* bytes = static_cast<const volatile char*>(data);
    if (size > 0) static_cast<void>(bytes[0] + bytes[size - 1]);
  };
  const doppio_dtype dtype = doppio_tensor_dtype(tensor);
  const bool owns_objects = dtype == DOPPIO_SEQUENCE || dtype == DOPPIO_STRING || dtype == DOPPIO_MAP;
  const size_t count = dtype == DOPPIO_MAP ? 2 : doppio_tensor_element_count(tensor);
  for (size_t index = 0; owns_objects && index < count; ++index) {
    if (dtype == DOPPIO_STRING) {
      const doppio_string* string =
          static_cast<const doppio_string* const*>(doppio_tensor_data(tensor))[index];
      touch(string->data, string->size);
    } else if (doppio_tensor* item = nullptr; succeeded(doppio_tensor_item(tensor, index, &item))) {
      read_and_release(item);
    }
  }
  touch(doppio_tensor_data(tensor), doppio_tensor_byte_count(tensor));
  doppio_tensor_release(tensor);
}
