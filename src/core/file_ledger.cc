#include "core/file_ledger.h"

#include <filesystem>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/file_watch.h"

namespace doppio {
namespace {

thread_local FileLedger* thread_ledger = nullptr;
thread_local int own_state_depth = 0;
FileLedger* process_ledger = nullptr;

[[noreturn]] void refuse_clash(const std::string& output, const char* role, const std::string& other) {
  if (output == other) reject("{} is {}; write elsewhere", output, role);
  reject("{} is the same file as {}, which is {}; write elsewhere", output, other, role);
}

}  // namespace

struct FileLedger::Output {
  explicit Output(const std::string& given) : path(given) {
    struct stat status {};
    const bool exists = stat(path.c_str(), &status) == 0;
    if (exists && S_ISREG(status.st_mode)) inode = {status.st_dev, status.st_ino};
    if (!exists || inode) target = real_target(path);
  }

  std::string path;
  std::optional<Inode> inode;
  std::string target;  // Empty for a pipe or a device.
};

FileLedger::FileLedger(Scope scope)
    : current_(scope == Scope::kThread ? thread_ledger : process_ledger),
      outer_(std::exchange(current_, this)) {}

FileLedger::~FileLedger() { current_ = outer_; }

FileLedger::OwnState::OwnState() { ++own_state_depth; }

FileLedger::OwnState::~OwnState() { --own_state_depth; }

template <typename Visit>
void FileLedger::for_each(Visit visit) {
  for (FileLedger* ledger : {thread_ledger, process_ledger}) {
    if (ledger == nullptr) continue;
    const std::lock_guard lock(ledger->mutex_);
    visit(*ledger);
  }
}

void FileLedger::add_input(const std::string& path) {
  struct stat status {};
  if (own_state_depth > 0 || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const Inode inode = {status.st_dev, status.st_ino};
  for_each([&](FileLedger& ledger) {
    if (const auto output = ledger.replaced_.find(inode); output != ledger.replaced_.end())
      refuse_clash(output->second, "an input", path);
    ledger.inputs_.emplace(inode, path);
  });
}

void FileLedger::expect_no_input(const Output& output) const {
  if (output.inode && inputs_.contains(*output.inode))
    refuse_clash(output.path, "an input", inputs_.at(*output.inode));
}

void FileLedger::expect_unclaimed(const Output& output) const {
  expect_no_input(output);
  if (outputs_.contains(output.target))
    refuse_clash(output.path, "another output too", outputs_.at(output.target));
  if (output.inode && replaced_.contains(*output.inode))
    refuse_clash(output.path, "another output too", replaced_.at(*output.inode));
}

void FileLedger::expect_no_input(const std::string& path) {
  const Output output(path);
  for_each([&](const FileLedger& ledger) { ledger.expect_no_input(output); });
}

void FileLedger::check_output(const std::string& path) {
  const Output output(path);
  for_each([&](const FileLedger& ledger) { ledger.expect_unclaimed(output); });
}

void FileLedger::claim_output(const std::string& path) {
  const Output output(path);
  if (output.target.empty()) return;
  for_each([&](FileLedger& ledger) {
    ledger.expect_unclaimed(output);
    ledger.outputs_.emplace(output.target, path);
    if (output.inode) ledger.replaced_.emplace(*output.inode, path);
  });
}

void FileLedger::add_watch(std::shared_ptr<const FileWatch> watch) {
  if (thread_ledger != nullptr && watch) thread_ledger->watches_.push_back(std::move(watch));
}

void FileLedger::expect_inputs_unchanged() {
  if (thread_ledger == nullptr) return;
  for (const auto& watch : thread_ledger->watches_) watch->expect_unchanged();
}

std::string real_target(const std::string& path) {
  namespace fs = std::filesystem;
  constexpr int kMostLinks = 40;  // As in Linux.
  std::error_code failure;
  fs::path target = fs::absolute(path, failure);
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, failure); ++links)
    target = target.parent_path() / fs::read_symlink(target, failure);
  const fs::path real = fs::weakly_canonical(target, failure);
  return failure ? target : real;
}

}  // namespace doppio
