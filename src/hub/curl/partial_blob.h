// A file on its way into the cache. Unlike a PendingFile, what it has so far outlives the process, as
// HASH.incomplete.
#pragma once

#include <openssl/evp.h>

#include <memory>

#include "hub/remote.h"

namespace doppio::hub {

class OpenFile {
 public:
  // It creates the file if need be.
  explicit OpenFile(const std::string& path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  int number() const { return number_; }

 private:
  int number_;
};

// The lock that huggingface_hub takes too.
class BlobLock {
 public:
  // Calls `wait` while another process has it.
  BlobLock(const std::string& path, FunctionRef<void()> wait);

  // False if the file system has no locks.
  bool is_held() const { return is_held_; }

 private:
  std::unique_ptr<OpenFile> file_;
  bool is_held_ = false;
};

class PartialBlob {
 public:
  // Reads what is there already, and calls `poll` meanwhile.
  PartialBlob(std::string path, const ListedFile& expected, FunctionRef<void()> poll);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  uint64_t size() const { return size_; }
  bool is_whole() const { return size_ == expected_.size; }

  // Fails if the disk cannot hold the rest.
  void expect_room() const;

  // `offset` is size(), or 0 to start again.
  void write(uint64_t offset, std::string_view piece);

  // Gives it this name if it has its hash. Otherwise it is emptied.
  bool finish(const std::string& blob);

 private:
  void start_hash();
  void clear();

  std::string path_;
  const ListedFile& expected_;
  OpenFile file_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_;
  uint64_t size_ = 0;
};

}  // namespace doppio::hub
