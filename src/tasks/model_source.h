// What a model's files say beside its graph, whichever form they have.
#pragma once

#include "hub/companions.h"
#include "hub/resolve.h"
#include "models/family.h"

namespace doppio::tasks {

class ModelSource {
 public:
  explicit ModelSource(hub::Resolved model);

  const hub::Resolved& model() const { return model_; }
  bool is_gguf() const { return model_.format == hub::Format::kGguf; }

  // Null for an ONNX file or an engine.
  const models::Checkpoint* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }

  // Null if doppio has none for an ONNX model's type.
  const models::Family* family() const { return family_; }
  models::Usage usage() const { return family_ != nullptr ? family_->usage : models::Usage(); }
  bool is_causal() const { return checkpoint_ && family_->decoder != nullptr; }

  // Whether it is a folder with a tower for text and one for images.
  bool has_towers() const {
    return checkpoint_ && !is_causal() && config_.has("text_config") && config_.has("vision_config");
  }

  // config.json, or null.
  const Json& config() const { return config_; }

  // A GGUF file's key, without its architecture.
  std::string key(std::string_view name) const { return text("{}.{}", family_->architecture, name); }

  // As hub::Companions has them. A GGUF file has none: those beside it may be another model's.
  bool read(std::string_view name, FunctionRef<void(Json)> use) const {
    return companions_ && companions_->read(name, use);
  }
  std::string path_of(std::string_view name) const { return companions_ ? companions_->origin_of(name) : ""; }

 private:
  hub::Resolved model_;
  std::optional<hub::Companions> companions_;
  std::optional<models::Checkpoint> checkpoint_;
  const models::Family* family_ = nullptr;
  Json config_;
};

}  // namespace doppio::tasks
