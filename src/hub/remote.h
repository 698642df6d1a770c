// What the curl module offers: one repository on the hub.
#pragma once

#include <functional>
#include <memory>

#include "core/function_ref.h"
#include "hub/listing.h"

namespace doppio::hub {

// One file to download.
struct Transfer {
  std::string commit;
  std::string name;
  ListedFile file;
  std::string blob;  // It appears here only when it is whole, and has its hash.
  std::string lock;
};

class Remote {
 public:
  virtual ~Remote() = default;

  virtual std::string latest_commit() = 0;
  virtual Listing list(const std::string& commit) = 0;

  // It goes on from what an earlier try left, and waits for any other process that has the lock. `advance` is
  // told how many of the file's bytes are here.
  virtual void fetch(const Transfer& transfer, FunctionRef<void(uint64_t)> advance) = 0;
};

struct RemoteOptions {
  std::string repository;
  bool is_optional;  // The cache will do without an answer, so there is one short try.
  std::function<void(const std::string&)> notice;
  std::function<void()> poll;  // Called during any wait. It may throw.
};

struct DownloadModule {
  const char* build_id;
  std::unique_ptr<Remote> (*connect)(const RemoteOptions& options);
};

}  // namespace doppio::hub
