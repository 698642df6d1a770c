// Telling whether a mapped file has been written to since it was opened.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

#include "core/guarded_mapping.h"

namespace doppio {

// Renaming or removing the file, or renaming another over it, is no change: its mapping stays as it was.
class FileWatch {
 public:
  // `status` is the descriptor's, which stays the caller's.
  FileWatch(const std::string& path, int descriptor, const struct stat& status);
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  // Costs one system call.
  void expect_unchanged() const;

  // For the file's GuardedMapping.
  std::atomic<bool>& lost_flag() const { return has_changed_; }

 private:
  bool differs() const;

  std::string path_;
  struct stat status_;
  mutable std::atomic<bool> has_changed_ = false;
  GuardedMapping canary_;
  uint64_t mark_;
  int descriptor_ = -1;  // Without one, the file is found by its path.
};

}  // namespace doppio
