// Files, mapped for reading.
#pragma once

#include <cstddef>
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

  // A file that is stored inside another, at `range` of its bytes.
  static std::shared_ptr<const MappedFile> within(std::shared_ptr<const MappedFile> whole, Bytes range);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  Bytes bytes() const { return bytes_; }

  // Gives back the resident pages around `range`. They stay readable: a later read maps them again.
  void drop_pages(Bytes range) const;

 private:
  MappedFile(Bytes bytes, std::shared_ptr<const MappedFile> whole)
      : bytes_(bytes), whole_(std::move(whole)) {}

  Bytes bytes_;
  std::shared_ptr<const MappedFile> whole_;  // Null if the mapping is its own.
};

}  // namespace doppio
