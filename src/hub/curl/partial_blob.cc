#include "hub/curl/partial_blob.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <vector>

#include "core/error.h"

namespace doppio::hub {
namespace {

[[noreturn]] void fail_on(const std::string& path) {
  fail(Fault::kIo, "cannot write {}: {}", path, std::generic_category().message(errno));
}

void check_openssl(int result) {
  if (result != 1) fail(Fault::kUnsupported, "OpenSSL cannot compute the file's hash");
}

}  // namespace

OpenFile::OpenFile(const std::string& path)
    : number_(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666)) {
  if (number_ < 0) fail_on(path);
}

// The child of a fork may still have the descriptor, so closing it would not let go of a lock.
OpenFile::~OpenFile() {
  flock(number_, LOCK_UN);
  close(number_);
}

BlobLock::BlobLock(const std::string& path, FunctionRef<void()> wait) {
  while (true) {
    file_ = std::make_unique<OpenFile>(path);
    fchmod(file_->number(), 0664);  // A group may share the cache.
    if (flock(file_->number(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) return;
      wait();
      continue;
    }
    // Python's filelock removes the file as it lets go, and a lock on that one would keep nobody out.
    struct stat status {};
    is_held_ = fstat(file_->number(), &status) != 0 || status.st_nlink > 0;
    if (is_held_) return;
  }
}

PartialBlob::PartialBlob(std::string path, const ListedFile& expected, FunctionRef<void()> poll)
    : path_(std::move(path)), expected_(expected), file_(path_), hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!hash_) throw std::bad_alloc();
  start_hash();
  std::vector<char> buffer(size_t{1} << 20);
  for (ssize_t count = 0; (count = read(file_.number(), buffer.data(), buffer.size())) != 0; poll()) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on(path_);
    check_openssl(EVP_DigestUpdate(hash_.get(), buffer.data(), count));
    size_ += count;
  }
  if (size_ > expected_.size) clear();
}

PartialBlob::~PartialBlob() {
  if (size_ == 0) unlink(path_.c_str());
}

// Git hashes a header before the contents.
void PartialBlob::start_hash() {
  const bool is_git = expected_.sha256.empty();
  check_openssl(EVP_DigestInit_ex(hash_.get(), is_git ? EVP_sha1() : EVP_sha256(), nullptr));
  const std::string header = text("blob {}", expected_.size);
  if (is_git) check_openssl(EVP_DigestUpdate(hash_.get(), header.c_str(), header.size() + 1));
}

void PartialBlob::clear() {
  if (ftruncate(file_.number(), 0) != 0) fail_on(path_);
  size_ = 0;
  start_hash();
}

// A file system that does not know its size says that it has no blocks.
void PartialBlob::expect_room() const {
  struct statvfs disk {};
  if (fstatvfs(file_.number(), &disk) != 0 || disk.f_blocks == 0) return;
  const double free = static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize);
  const auto needed = static_cast<double>(expected_.size - size_);
  if (needed <= free) return;
  fail(Fault::kIo,
       "it needs {:.1f} MB, but the cache's disk has {:.1f} MB free; $HF_HUB_CACHE can name another",
       needed / 1e6, free / 1e6);
}

void PartialBlob::write(uint64_t offset, std::string_view piece) {
  if (offset != size_) clear();
  if (piece.size() > expected_.size - size_) {
    clear();
    fail(Fault::kIo, "the hub sent more than the {} bytes that it listed", expected_.size);
  }
  while (!piece.empty()) {
    const ssize_t count = ::write(file_.number(), piece.data(), piece.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on(path_);
    check_openssl(EVP_DigestUpdate(hash_.get(), piece.data(), count));
    size_ += count;
    piece.remove_prefix(count);
  }
}

bool PartialBlob::finish(const std::string& blob) {
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  check_openssl(EVP_DigestFinal_ex(hash_.get(), digest, &size));
  std::string digits;
  for (unsigned index = 0; index < size; ++index) digits += text("{:02x}", digest[index]);
  if (digits != expected_.hash()) {
    clear();
    return false;
  }
  if (fsync(file_.number()) != 0 || std::rename(path_.c_str(), blob.c_str()) != 0) fail_on(blob);
  return true;
}

}  // namespace doppio::hub
