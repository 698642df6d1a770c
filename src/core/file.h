// Files: mapped for reading, replaced atomically for writing.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace doppio {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view characters) { return std::as_bytes(std::span(characters)); }

inline std::string_view characters_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class MappedFile {
 public:
  // Its errors do not name the path: the caller knows best how to.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  Bytes bytes() const { return bytes_; }

  // Gives back the resident pages around `range`. They stay readable: a later read maps them again.
  void drop_pages(Bytes range) const;

 private:
  explicit MappedFile(Bytes bytes) : bytes_(bytes) {}

  Bytes bytes_;
};

// Writes `parts` so that `path` holds either all of them or what it held before.
void write_file(const std::string& path, std::initializer_list<Bytes> parts);

}  // namespace doppio
