// Writing a file so that it appears whole or not at all. Errors name its path.
#pragma once

#include <initializer_list>
#include <string>

#include "core/file.h"

namespace doppio {

// Until commit() the file has no name, so even a killed process leaves nothing behind. On a file system that
// cannot do that, it has a temporary name, which the destructor removes.
//
// A symbolic link is followed. A file that is replaced passes on its permissions, and may not be one of the
// FileLedger's inputs.
class PendingFile {
 public:
  // A private file is for its owner alone, whatever the one that it replaces allowed.
  enum class Access { kUsual, kPrivate };

  explicit PendingFile(std::string path, Access readers = Access::kUsual);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void append(Bytes bytes);

  // For a header that is known only at the end. Nothing may be appended after it.
  void overwrite_start(Bytes bytes);

  // Replaces whatever the path held.
  void commit();

 private:
  std::string proc_path() const;
  bool link_as(const std::string& name) const;
  void inherit_permissions() const;

  std::string path_;
  std::string target_;
  std::string temporary_;
  Access access_;
  bool has_temporary_name_ = false;
  int descriptor_ = -1;
};

// Writes `parts` as one file. A pipe or a device is written to, never replaced.
void write_file(const std::string& path, std::initializer_list<Bytes> parts);

}  // namespace doppio
