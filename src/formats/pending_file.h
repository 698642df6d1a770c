// A large file, written piece by piece, that appears whole or not at all.
#pragma once

#include <string>

#include "core/file.h"

namespace doppio {

// Until commit() the file has no name, so even a killed process leaves nothing behind. On a file system that
// cannot do that, it has a temporary name, which the destructor removes.
class PendingFile {
 public:
  explicit PendingFile(std::string path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void append(Bytes bytes);

  // Replaces whatever the path held.
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;
  std::string proc_path() const;
  bool link_as(const std::string& name) const;

  std::string path_;
  std::string temporary_;
  bool has_temporary_name_ = false;
  int descriptor_ = -1;
};

}  // namespace doppio
