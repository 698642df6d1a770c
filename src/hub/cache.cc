#include "hub/cache.h"

#include "core/error.h"
#include "core/file_ledger.h"
#include "core/pending_file.h"
#include "hub/variables.h"

namespace doppio::hub {
namespace {

namespace fs = std::filesystem;

// Once huggingface_hub finds a record under its own name, it refuses an offline snapshot that lacks any file.
constexpr const char* kOwnRecord = ".doppio.json";

// Empty if the user has no home.
std::string find_cache_root() {
  const std::string root = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return root.empty() && !hub_home().empty() ? hub_home() + "/hub" : root;
}

std::string read_own_state(const fs::path& path) {
  const FileLedger::OwnState cache;
  return std::string(characters_of(MappedFile::open(path)->bytes()));
}

void make_folders(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) fail(Fault::kIo, "cannot create {}: {}", folder.string(), failure.message());
}

// A small file may be one that its user has edited, so only a large one's size counts.
bool holds(const fs::path& path, const ListedFile& file) {
  std::error_code failure;
  const uintmax_t size = fs::file_size(path, failure);
  return !failure && (file.sha256.empty() || size == file.size);
}

}  // namespace

Cache::Cache(const ModelName& name) : root_(find_cache_root()) {
  if (root_.empty()) fail(Fault::kIo, "there is no folder for the hub's models: set $HF_HOME");
  std::error_code failure;
  root_ = fs::absolute(root_, failure);
  folder_ = root_ / text("models--{}--{}", name.owner, name.name);
}

bool Cache::has(const ModelName& name) { return !find_cache_root().empty() && !Cache(name).commit().empty(); }

std::string Cache::commit() const {
  try {
    std::string commit = read_own_state(folder_ / "refs/main");
    commit.erase(commit.find_last_not_of("\r\n") + 1);
    return is_commit(commit) ? commit : "";
  } catch (const Error&) {
    return {};
  }
}

void Cache::set_commit(const std::string& commit) const {
  if (commit == this->commit()) return;
  make_folders(folder_ / "refs");
  write_file(folder_ / "refs/main", {bytes_of(commit)});
}

std::optional<Listing> Cache::listing(const std::string& commit) const {
  for (const char* ending : {kOwnRecord, ".json"}) {
    try {
      return parse_tree_record(read_own_state(folder_ / "trees" / (commit + ending)));
    } catch (const Error&) {
      // The hub can be asked again.
    }
  }
  return std::nullopt;
}

void Cache::record_listing(const std::string& commit, const Listing& listing) const {
  make_folders(folder_ / "trees");
  write_file(folder_ / "trees" / (commit + kOwnRecord), {bytes_of(serialize_tree_record(listing))});
}

FileNames Cache::files_in_snapshot(const std::string& commit) const {
  const fs::path folder = snapshot(commit);
  FileNames names;
  std::error_code failure;
  fs::recursive_directory_iterator entry(folder, failure);
  for (; !failure && entry != fs::recursive_directory_iterator(); entry.increment(failure)) {
    std::error_code dangling;
    if (entry->is_regular_file(dangling)) names.insert(entry->path().lexically_relative(folder));
  }
  return names;
}

bool Cache::has_blob(const ListedFile& file) const { return holds(blob(file), file); }

bool Cache::has_file(const std::string& commit, const std::string& name, const ListedFile& file) const {
  return holds(fs::path(snapshot(commit)) / name, file);
}

void Cache::prepare() const {
  for (const fs::path& folder : {folder_ / "blobs", folder_ / "snapshots", locks()}) make_folders(folder);
  std::error_code failure;
  if (const fs::path tag = root_ / "CACHEDIR.TAG"; !fs::exists(tag, failure))
    write_file(tag, {bytes_of("Signature: 8a477f597d28d172789f06886806bc55\n")});  // Backups skip the folder.
}

void Cache::link(const std::string& commit, const std::string& name, const ListedFile& file) const {
  if (has_file(commit, name, file)) return;
  const fs::path path = fs::path(snapshot(commit)) / name;
  make_folders(path.parent_path());

  std::error_code failure;
  const fs::path target = fs::path(blob(file)).lexically_relative(path.parent_path());
  fs::create_symlink(target, path, failure);
  // Another process may have made the same link.
  if (failure == std::errc::file_exists && !has_file(commit, name, file) && fs::remove(path, failure))
    fs::create_symlink(target, path, failure);
  // As on FAT, which has no links.
  if (failure == std::errc::operation_not_permitted || failure == std::errc::not_supported)
    fs::rename(blob(file), path, failure);
  if (!has_file(commit, name, file))
    fail(Fault::kIo, "cannot create {}: {}", path.string(), failure.message());
}

}  // namespace doppio::hub
