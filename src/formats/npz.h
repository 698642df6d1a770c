// NumPy's .npz files: a zip archive of .npy files.
#pragma once

#include <map>

#include "core/tensor.h"
#include "formats/zip/archive.h"

namespace doppio {

bool is_zip(Bytes bytes);

class Npz {
 public:
  // The file must outlive it.
  Npz(Bytes file, const ZipModule& zip);

  // In the file's order, without ".npy". There is at least one.
  const std::vector<std::string>& names() const { return names_; }

  bool has(std::string_view name) const;

  // As "a, b", for a message.
  std::string list_names() const;

  // A copy, as read_npy() gives. `memory_limit` is checked before anything is inflated.
  Tensor read(const std::string& name, uint64_t memory_limit) const;

 private:
  struct Place {
    size_t index;
    uint64_t size;
  };

  Tensor read_entry(const Place& place, uint64_t memory_limit) const;

  std::unique_ptr<ZipArchive> archive_;
  std::vector<std::string> names_;
  std::map<std::string, Place, std::less<>> places_;
};

}  // namespace doppio
