// doppio_model.
#pragma once

#include <optional>

#include "api/custom_operators.h"
#include "api/metadata.h"
#include "api/overrides.h"

struct doppio_model {
  doppio_model(std::string model_path, const doppio::ModelFile& file)
      : path(std::move(model_path)),
        inputs(file.inputs),
        outputs(file.outputs),
        metadata(file.metadata),
        operators(file.operators) {}

  // Fails, listing every unsupported operator, if there is any.
  void check_supported() const;

  std::string path;
  doppio::api::Ports inputs;
  doppio::api::Ports outputs;
  doppio::api::MetadataView metadata;
  std::vector<doppio::OperatorUse> operators;
  std::vector<doppio_operator_use> operator_views;
  int threads = 1;
  std::string device;
  std::string engine;  // Empty unless it runs an engine's plan.
  std::unique_ptr<doppio::api::CustomOperators> custom_operators;
  std::optional<doppio::api::Overrides> overrides;
  std::optional<doppio::Session> session;  // Absent if an operator is unsupported.
};

// What its errors start with. Null for a model from memory.
inline const char* subject_of(const doppio_model* model) {
  return model != nullptr && !model->path.empty() ? model->path.c_str() : nullptr;
}

namespace doppio::api {

// What a model is loaded with.
struct Loader {
  explicit Loader(const doppio_model_options& given);

  const Backend& backend() const { return preferred ? *preferred : *cpu; }

  // It gives its back ends to the model, so it can do this once.
  std::unique_ptr<doppio_model> finish(const std::string& path, const ModelFile& file,
                                       bool is_optimized = false);

  ModelOptions options;
  bool allows_unsupported;
  std::unique_ptr<CustomOperators> custom;
  std::unique_ptr<Backend> cpu;
  std::unique_ptr<Backend> preferred;
  ImportOptions import;
};

// From an ONNX file, never an engine. Its session gives the values that `extra_outputs` names after the
// model's own outputs.
std::unique_ptr<doppio_model> load_model(const std::string& path, const doppio_model_options& given,
                                         const std::vector<std::string>& extra_outputs = {});

}  // namespace doppio::api
