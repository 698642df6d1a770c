// The caller's options, for a task to load its model with.
#pragma once

#include <doppio/media.h>

#include "api/model.h"
#include "tasks/runner.h"

namespace doppio::api {

Backends create_backends(const ModelOptions& options);

class TaskLoader : public tasks::Loader {
 public:
  // open() gives `loaded`, if there is one.
  explicit TaskLoader(const doppio_model_options* given, const doppio_preprocessor_options* images = nullptr,
                      const doppio_model* loaded = nullptr);

  // Errors do not name `model`.
  hub::Resolved locate(const std::string& model, hub::Need need = hub::Need::kAnyModel) const;

  const ModelOptions& options() const override { return options_; }
  tasks::Runner open(const hub::Resolved& model, models::Part part) const override;
  std::shared_ptr<const media::Preprocessor> load_preprocessor(const std::string& model_path) const override;
  Backends create_backends() const override;

 private:
  doppio_model_options given_;
  ModelOptions options_;
  const doppio_preprocessor_options* images_;
  const doppio_model* loaded_;
};

}  // namespace doppio::api
