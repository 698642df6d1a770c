#include "nn/scope.h"

#include <cmath>

namespace doppio::nn {

Start Start::for_product(int64_t fan_in) { return {.spread = 1 / std::sqrt(static_cast<float>(fan_in))}; }

Builder& Scope::enter() const {
  builder_->rename(path_);
  return *builder_;
}

std::string Scope::name_of(std::string_view part) const {
  return path_.empty() ? std::string(part) : text("{}.{}", path_, part);
}

Term Scope::stored(std::string_view part, const Shape& shape, Start start) const {
  return {enter(), weights_->floats(*builder_, name_of(part), shape, start)};
}

Term Scope::parameter(std::string_view part, const Shape& shape, Start start) const {
  return stored(part, shape, start).widened();
}

Term Scope::bias(int64_t size, Start start) const {
  return has("bias") ? parameter("bias", {size}, start) : Term(enter(), nullptr);
}

}  // namespace doppio::nn
