// The caller's options, for a task to load its model with.
#pragma once

#include "api/model.h"
#include "tasks/runner.h"

namespace doppio::api {

class TaskLoader : public tasks::Loader {
 public:
  explicit TaskLoader(const doppio_model_options* given);

  // Errors do not name `model`.
  hub::Resolved locate(const std::string& model, hub::Need need = hub::Need::kAnyModel) const;

  const ModelOptions& options() const override { return options_; }
  tasks::Runner open(const hub::Resolved& model, models::Part part) const override;
  tasks::Backends create_backends() const override;

 private:
  doppio_model_options given_;
  ModelOptions options_;
};

// It keeps `model` alive.
tasks::Runner runner_of(const std::shared_ptr<const doppio_model>& model);

}  // namespace doppio::api
