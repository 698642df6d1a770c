// doppio_model.
#pragma once

#include <optional>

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
  std::optional<doppio::Session> session;  // Absent if an operator is unsupported.
};
