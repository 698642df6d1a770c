// The operators that a program brings with a model.
#pragma once

#include <deque>

#include "api/handles.h"
#include "runtime/backend.h"

namespace doppio::api {

// The model's nodes point into it, so it must outlive them.
class CustomOperators {
 public:
  struct Operator : Schema {
    std::string own_name;
    doppio_operator definition;
  };

  explicit CustomOperators(const doppio_model_options& options);

  std::vector<const Schema*> schemas() const;

  // The CPU back end, with these operators added.
  std::unique_ptr<Backend> add_to(std::unique_ptr<Backend> cpu) const;

 private:
  std::deque<Operator> operators_;
};

}  // namespace doppio::api
