#include "tasks/model_source.h"

namespace doppio::tasks {

ModelSource::ModelSource(hub::Resolved model) : model_(std::move(model)) {
  if (model_.is_checkpoint()) {
    checkpoint_ = models::open_checkpoint(model_.path, models::Part::kHiddenStates);
    family_ = &models::family_of(*checkpoint_);
  }
  if (is_gguf()) return;
  companions_.emplace(model_.path);
  companions_->read("config.json", [&](Json root) {
    config_ = std::move(root);
    if (family_ == nullptr) family_ = models::find_model_type(config_.string("model_type", ""));
  });
}

}  // namespace doppio::tasks
