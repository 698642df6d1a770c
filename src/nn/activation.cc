#include "nn/activation.h"

#include <cmath>

namespace doppio::nn {
namespace {

constexpr Activation kRectifier = {Activation::Kind::kClip, 0, INFINITY};
constexpr Activation kSilu = {Activation::Kind::kSwish, 1};

constexpr NamedActivation kActivations[] = {
    {"gelu", {Activation::Kind::kGelu}},
    {"gelu_fast", {Activation::Kind::kGeluTanh}},
    {"gelu_new", {Activation::Kind::kGeluTanh}},
    {"gelu_python", {Activation::Kind::kGelu}},
    {"gelu_pytorch_tanh", {Activation::Kind::kGeluTanh}},
    {"linear", {}},
    {"quick_gelu", {Activation::Kind::kSwish, 1.702F}},
    {"relu", kRectifier},
    {"relu2", kRectifier, true},
    {"sigmoid", {Activation::Kind::kSigmoid}},
    {"silu", kSilu},
    {"swiglu", kSilu},
    {"swish", kSilu},
    {"tanh", {Activation::Kind::kTanh}},
};

}  // namespace

bool is_activation(std::string_view name) {
  return std::ranges::count(kActivations, name, &NamedActivation::name) > 0;
}

const NamedActivation& find_activation(std::string_view name) {
  const auto* found = std::ranges::find(kActivations, name, &NamedActivation::name);
  if (found == std::end(kActivations))
    fail(Fault::kUnsupported, "the activation \"{:.40}\" is not supported", name);
  return *found;
}

Term activate(const Term& x, std::string_view name) {
  const NamedActivation& found = find_activation(name);
  const Term result = x.with(found.activation.apply(x.builder(), x));
  return found.is_squared ? result * result : result;
}

}  // namespace doppio::nn
