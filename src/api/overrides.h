// Runs that give a value to an input that has an initialiser. The passes folded it as a weight, so such runs
// get a session of their own.
#pragma once

#include "api/custom_operators.h"
#include "api/signature.h"
#include "runtime/session.h"

namespace doppio::api {

class Overrides {
 public:
  struct Variant {
    Variant(std::set<std::string> overridden, const ModelFile& file, const ModelOptions& options,
            Backends backends);

    std::set<std::string> names;
    Ports inputs;  // The model's, then those.
    Session session;
  };

  // `custom` must outlive it.
  Overrides(const ModelFile& file, ModelOptions options, ImportOptions import, const CustomOperators& custom);

  const Ports& defaults() const { return defaults_; }

  // Null unless one of `given` is among the defaults.
  std::shared_ptr<const Variant> variant_for(std::span<const doppio_input> given) const;

 private:
  Ports defaults_;
  ModelFiles files_;
  ModelOptions options_;
  ImportOptions import_;
  const CustomOperators& custom_;
  mutable Mutex mutex_;
  mutable std::vector<std::shared_ptr<const Variant>> variants_;  // The latest last.
};

}  // namespace doppio::api
