// What tells one language model from another: the contents of its files, wherever they are, and its adapter.
#pragma once

#include "core/file.h"
#include "core/fork.h"
#include "models/adapters/adapter.h"

namespace doppio::tasks::state {

// Any number of threads may use one at once.
class ModelIdentity {
 public:
  // It keeps the files open, since others may take their names before the digest is wanted.
  ModelIdentity(const models::Checkpoint& checkpoint, const models::Adapter& adapter);

  // The first call reads every file. `cancelled` may be null.
  std::string digest(const std::function<bool()>& cancelled) const;

  // Empty without one.
  const std::string& adapter_digest() const { return adapter_digest_; }

  // Of the numbers that the graph was built with, which a caller's options may have changed.
  const std::string& settings_digest() const { return settings_digest_; }

  // So that nothing is saved over them.
  void add_to_ledger() const;

 private:
  std::vector<std::string> paths_;
  std::vector<std::shared_ptr<const MappedFile>> files_;
  std::string adapter_digest_;
  std::string settings_digest_;
  mutable Mutex mutex_;
  mutable std::string digest_;
};

// For an image encoder.
std::string digest_of_weights(const models::Checkpoint& checkpoint);

}  // namespace doppio::tasks::state
