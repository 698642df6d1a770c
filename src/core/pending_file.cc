#include "core/pending_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "core/error.h"
#include "core/file_ledger.h"

namespace doppio {
namespace {

[[noreturn]] void fail_to_write(const std::string& path) {
  fail(Fault::kIo, "cannot write {}: {}", path, std::generic_category().message(errno));
}

void write_all(int descriptor, Bytes bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path);
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
}

bool is_special(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

PendingFile::PendingFile(std::string path, Access readers)
    : path_(std::move(path)), target_(real_target(path_)), access_(readers) {
  if (is_special(path_)) fail(Fault::kIo, "cannot write {}: it is not a regular file", path_);
  // This also fails for a link that Linux refuses to follow, such as another user's in /tmp.
  const bool replaces = access(path_.c_str(), F_OK) == 0;
  if (!replaces && errno != ENOENT) fail_to_write(path_);
  FileLedger::expect_no_input(path_);
  const mode_t mode = replaces || access_ == Access::kPrivate ? 0600 : 0666;
  static std::atomic<unsigned> serial{0};
  temporary_ = text("{}.{}-{}.part", target_, getpid(), serial++);

  const std::string folder = target_.substr(0, target_.rfind('/') + 1) + ".";
  descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ >= 0 && access(proc_path().c_str(), F_OK) == 0) return;

  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail_to_write(path_);
  has_temporary_name_ = true;
}

PendingFile::~PendingFile() {
  close(descriptor_);
  if (has_temporary_name_) unlink(temporary_.c_str());
}

std::string PendingFile::proc_path() const { return text("/proc/self/fd/{}", descriptor_); }

bool PendingFile::link_as(const std::string& name) const {
  return linkat(AT_FDCWD, proc_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void PendingFile::append(Bytes bytes) { write_all(descriptor_, bytes, path_); }

void PendingFile::overwrite_start(Bytes bytes) {
  lseek(descriptor_, 0, SEEK_SET);  // It is a regular file, so this cannot fail.
  append(bytes);
}

// Each step may fail: only root gives a file away, and some file systems have no permissions.
void PendingFile::inherit_permissions() const {
  struct stat old {};
  if (stat(target_.c_str(), &old) != 0) return;
  const bool keeps_group = fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                           fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
#ifdef __linux__
  // With an access control list, the group's bits are its mask, and alone they would give the group more.
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(std::max<ssize_t>(getxattr(target_.c_str(), kAccessList, nullptr, 0), 0), '\0');
  if (list.empty()) {
    fremovexattr(descriptor_, kAccessList);
  } else if (getxattr(target_.c_str(), kAccessList, list.data(), list.size()) > 0) {
    fsetxattr(descriptor_, kAccessList, list.data(), list.size(), 0);
  }
#endif
  // Another group gets no more than everyone had.
  const mode_t group = old.st_mode & S_IRWXG & (keeps_group ? S_IRWXG : old.st_mode << 3);
  fchmod(descriptor_, (old.st_mode & (S_IRWXU | S_IRWXO)) | group);
}

void PendingFile::commit() {
  FileLedger::expect_inputs_unchanged();
  FileLedger::expect_no_input(path_);
  if (access_ == Access::kUsual) inherit_permissions();
  if (fsync(descriptor_) != 0) fail_to_write(path_);
  if (!has_temporary_name_) {
    // A link cannot replace a file; only a rename can.
    if (link_as(target_)) return;
    if (errno != EEXIST || !link_as(temporary_)) fail_to_write(path_);
    has_temporary_name_ = true;
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to_write(path_);
  has_temporary_name_ = false;
}

void write_file(const std::string& path, std::initializer_list<Bytes> parts) {
  if (is_special(path)) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> special(std::fopen(path.c_str(), "we"),
                                                                  std::fclose);
    if (!special) fail_to_write(path);
    for (const Bytes part : parts) write_all(fileno(special.get()), part, path);
    return;
  }
  PendingFile file(path);
  for (const Bytes part : parts) file.append(part);
  file.commit();
}

}  // namespace doppio
