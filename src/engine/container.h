// An engine's file: named sections, each with a checksum. docs/engines.md specifies it.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/file.h"

namespace doppio::engine {

uint64_t checksum_of(Bytes bytes);

// Where a section's parts start, in the file and in the section.
constexpr size_t kPartAlignment = 64;

using Sections = std::map<std::string, std::vector<Bytes>>;

// Replaces the file atomically. The sections in `mapped` are those for Container::map_with_checksums().
void write_container(const std::string& path, Sections sections, const Sections& mapped);

// Errors do not name the path.
class Container {
 public:
  // False also if it cannot be read.
  static bool recognizes(const std::string& path);

  // Checks the header and the index.
  explicit Container(const std::string& path);

  std::vector<std::string> names() const;
  uint64_t checksum(const std::string& name) const { return find(name).checksum; }

  // Unread, and so unchecked.
  std::shared_ptr<const MappedFile> map(const std::string& name) const;

  // Its tensors are checked as they are used: see Tensor::verify().
  std::shared_ptr<const MappedFile> map_with_checksums(const std::string& name) const;

  // Fails if it does not match its checksum.
  std::string_view read(const std::string& name) const;

 private:
  struct Section {
    Bytes bytes;
    uint64_t checksum;
  };

  const Section& find(const std::string& name) const;

  std::string path_;
  std::shared_ptr<const MappedFile> file_;
  std::map<std::string, Section> sections_;
};

}  // namespace doppio::engine
