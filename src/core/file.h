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

class FileWatch;
class Threads;

// Checks parts of a file against checksums, as they come into use.
class RangeCheck {
 public:
  virtual ~RangeCheck() = default;

  // Fails if any of `range` is damaged. `threads` may be null.
  virtual void verify(Bytes range, const Threads* threads) const = 0;
};

// A small file is read instead. A large one can change under its mapping: see FileWatch.
class MappedFile {
 public:
  // Its errors do not name the path: the caller knows best how to. The file joins the FileLedger's inputs.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  // A file that is only a copy of `contents`.
  static std::shared_ptr<const MappedFile> copy_of(Bytes contents);

  // A file that is stored inside another, at `range` of its bytes.
  static std::shared_ptr<const MappedFile> within(const MappedFile& whole, Bytes range,
                                                  std::shared_ptr<const RangeCheck> check = nullptr);

  Bytes bytes() const { return bytes_; }

  // Null if the file was read.
  const std::shared_ptr<const FileWatch>& watch() const { return watch_; }

  // Null if it has no checksums.
  const RangeCheck* check() const { return check_.get(); }

  // Gives back the resident pages around `range`. They stay readable: a later read maps them again.
  void drop_pages(Bytes range) const;

 private:
  MappedFile() = default;

  std::shared_ptr<const FileWatch> watch_;  // Before the memory, which refers to it.
  std::shared_ptr<const void> memory_;
  Bytes whole_;
  Bytes bytes_;
  std::shared_ptr<const RangeCheck> check_;
};

}  // namespace doppio
