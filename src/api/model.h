// doppio_model.
#pragma once

#include <optional>

#include "api/custom_operators.h"
#include "api/signature.h"
#include "runtime/session.h"

struct doppio_model {
  doppio_model(std::string model_path, const doppio::ModelFile& file)
      : path(std::move(model_path)), inputs(file.inputs), outputs(file.outputs), operators(file.operators) {}

  // Fails, listing every unsupported operator, if there is any.
  void check_supported() const;

  std::string path;
  doppio::api::Ports inputs;
  doppio::api::Ports outputs;
  std::vector<doppio::OperatorUse> operators;
  std::vector<doppio_operator_use> operator_views;
  int threads = 1;
  std::unique_ptr<doppio::api::CustomOperators> custom_operators;
  std::optional<doppio::Session> session;  // Absent if an operator is unsupported.
};

namespace doppio::api {

// Its session gives the values that `extra_outputs` names after the model's own outputs.
std::unique_ptr<doppio_model> load_model(const std::string& path, const doppio_model_options& given,
                                         const std::vector<std::string>& extra_outputs = {});

}  // namespace doppio::api
