// A GGUF file's keys and values.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"
#include "formats/harmless_keys.h"

namespace doppio::gguf {

// A value is a tensor of rank 0, or of rank 1 for an array. It keeps the type that the file gave it.
//
// A key of the wrong type is an error that names it, and so is a missing one unless there is a fallback.
// Any integer is also a real. It records which values were read, so only one thread at a time may use it.
class Metadata {
 public:
  using Entries = std::map<std::string, Tensor, std::less<>>;

  bool has(std::string_view key) const { return entries_.contains(key); }
  bool is_array(std::string_view key) const;

  int64_t integer(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t fallback) const;
  double real(std::string_view key) const;
  double real(std::string_view key, double fallback) const;
  bool flag(std::string_view key) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string string(std::string_view key) const;
  std::string string(std::string_view key, std::string_view fallback) const;

  Integers integers(std::string_view key) const;  // Of integers or flags.
  std::vector<float> reals(std::string_view key) const;
  std::vector<std::string_view> strings(std::string_view key) const;  // Valid while the key is unchanged.

  // Fails on a key that starts with `prefix`, whose value was never read, and whose rest is not among
  // `harmless`.
  void refuse_unread(std::string_view prefix, HarmlessKeys harmless) const;

  // These choose the types that llama.cpp expects: uint32, int32 in an array, and float32.
  void set_integer(std::string_view key, int64_t value);
  void set_real(std::string_view key, double value);
  void set_flag(std::string_view key, bool value);
  void set_string(std::string_view key, std::string value);
  void set_integers(std::string_view key, const Integers& values);
  void set_strings(std::string_view key, std::vector<std::string> values);

  void set(std::string_view key, Tensor value);
  void erase(std::string_view key);

  const Entries& entries() const { return entries_; }

 private:
  const Tensor& find(std::string_view key, int rank, bool (*accepts)(DType), const char* wanted) const;

  Entries entries_;
  mutable std::set<std::string, std::less<>> read_keys_;
};

}  // namespace doppio::gguf
