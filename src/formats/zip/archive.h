// What the zip module offers.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/file.h"

namespace doppio {

class ZipArchive {
 public:
  struct Entry {
    std::string name;
    uint64_t size;  // Once it is inflated.
  };

  virtual ~ZipArchive() = default;

  virtual std::vector<Entry> entries() const = 0;

  // Starts to read one of entries().
  virtual void open(size_t index) = 0;

  // Its next bytes. Fails if there are fewer.
  virtual void read(std::span<std::byte> target) = 0;

  // Fails unless that was all of it, with the right checksum.
  virtual void expect_end() = 0;
};

struct ZipModule {
  const char* build_id;
  std::unique_ptr<ZipArchive> (*open)(Bytes file);  // The file must outlive the result.
};

}  // namespace doppio
