// What a job reads and writes, so that no output replaces an input or another output.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/fork.h"

namespace doppio {

class FileWatch;

// Each call of the C API keeps a ledger for its thread, and the command keeps one for the process. The static
// functions work on whichever of the two exist. MappedFile adds what it opens and PendingFile checks what it
// replaces, so a job only has to claim its outputs, which finds a clash before the work.
//
// Files are told apart by their inodes, so links and other spellings of a path count. Pipes and devices are
// left out.
class FileLedger {
 public:
  enum class Scope { kThread, kProcess };

  explicit FileLedger(Scope scope);
  FileLedger(const FileLedger&) = delete;
  FileLedger& operator=(const FileLedger&) = delete;
  ~FileLedger();

  // Fails if it is an output.
  static void add_input(const std::string& path);

  // Both fail if it is an input, or another output that has been claimed. The second does not record it.
  static void claim_output(const std::string& path);
  static void check_output(const std::string& path);

  // Fails only if it is an input.
  static void expect_no_input(const std::string& path);

  // Of the thread's ledger alone.
  static void add_watch(std::shared_ptr<const FileWatch> watch);
  static void expect_inputs_unchanged();

  // While one lives, the thread's reads are not recorded: a job reads a checkpoint or a cache to replace it.
  class OwnState {
   public:
    OwnState();
    OwnState(const OwnState&) = delete;
    OwnState& operator=(const OwnState&) = delete;
    ~OwnState();
  };

 private:
  using Inode = std::pair<dev_t, ino_t>;
  struct Output;

  template <typename Visit>
  static void for_each(Visit visit);

  void expect_no_input(const Output& output) const;
  void expect_unclaimed(const Output& output) const;

  FileLedger*& current_;
  FileLedger* outer_;
  Mutex mutex_;
  std::map<Inode, std::string> inputs_;
  std::map<Inode, std::string> replaced_;       // The files that the outputs' paths hold now.
  std::map<std::string, std::string> outputs_;  // By their real paths.
  std::vector<std::shared_ptr<const FileWatch>> watches_;
};

// Where writing to `path` leads, once every link is followed. The file need not exist.
std::string real_target(const std::string& path);

}  // namespace doppio
