// One repository in Hugging Face's cache:
//
//   models--OWNER--NAME/blobs/HASH               the contents, once they are whole and checked
//                       snapshots/COMMIT/FILE    links to those
//                       refs/main                the commit in use
//                       trees/COMMIT.json        all that the commit has, downloaded or not
//   .locks/models--OWNER--NAME/HASH.lock
#pragma once

#include <filesystem>
#include <optional>

#include "hub/listing.h"
#include "hub/name.h"

namespace doppio::hub {

class Cache {
 public:
  // It touches no file.
  explicit Cache(const ModelName& name);

  static bool has(const ModelName& name);

  std::string root() const { return root_; }
  std::string snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::string blob(const ListedFile& file) const { return folder_ / "blobs" / file.hash(); }
  std::string lock(const ListedFile& file) const { return locks() / (file.hash() + ".lock"); }

  // Empty if the repository is not in the cache.
  std::string commit() const;
  void set_commit(const std::string& commit) const;

  // Other programs do not always record one.
  std::optional<Listing> listing(const std::string& commit) const;
  void record_listing(const std::string& commit, const Listing& listing) const;

  FileNames files_in_snapshot(const std::string& commit) const;
  bool has_blob(const ListedFile& file) const;
  bool has_file(const std::string& commit, const std::string& name, const ListedFile& file) const;

  // Makes the folders of blob() and lock().
  void prepare() const;

  // Puts a blob in a snapshot.
  void link(const std::string& commit, const std::string& name, const ListedFile& file) const;

 private:
  std::filesystem::path locks() const { return root_ / ".locks" / folder_.filename(); }

  std::filesystem::path root_;
  std::filesystem::path folder_;
};

}  // namespace doppio::hub
