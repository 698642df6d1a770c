#include "graph/activation.h"

#include <limits>

namespace doppio {
namespace {

using Kind = Activation::Kind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Spelling {
  Kind kind;
  std::string_view op;
  float alpha = 0;  // The defaults of the operator's attributes.
  float beta = 0;
};

constexpr Spelling kSpellings[] = {
    {Kind::kLeakyRelu, "LeakyRelu", 0.01F}, {Kind::kHardSigmoid, "HardSigmoid", 0.2F, 0.5F},
    {Kind::kHardSwish, "HardSwish"},        {Kind::kSigmoid, "Sigmoid"},
    {Kind::kSwish, "Swish", 1.0F},          {Kind::kTanh, "Tanh"},
};

std::optional<Activation> of_clip(const Node& node) {
  const auto bound = [&](size_t index, double fallback) {
    return node.input(index) != nullptr ? node.input(index)->scalar() : fallback;
  };
  const std::optional<double> low = bound(1, -kInfinity);
  const std::optional<double> high = bound(2, kInfinity);
  if (!low || !high || !(*low <= *high)) return std::nullopt;
  return Activation{Kind::kClip, static_cast<float>(*low), static_cast<float>(*high)};
}

}  // namespace

std::optional<Activation> Activation::of(const Node& node) {
  if (node.is("Relu")) return Activation{Kind::kClip, 0, kInfinity};
  if (node.is("Clip")) return of_clip(node);
  if (node.is("Gelu")) {
    return Activation{node.attributes.choice("approximate", {"none", "tanh"}) == 0 ? Kind::kGelu
                                                                                   : Kind::kGeluTanh};
  }
  for (const Spelling& spelling : kSpellings) {
    if (!node.is(spelling.op)) continue;
    return Activation{spelling.kind, node.attributes.real("alpha", spelling.alpha),
                      node.attributes.real("beta", spelling.beta)};
  }
  return std::nullopt;
}

Activation Activation::read(const Attributes& attributes) {
  return {static_cast<Kind>(attributes.integer("activation", 0)), attributes.real("activation_alpha", 0),
          attributes.real("activation_beta", 0)};
}

void Activation::write(Attributes& attributes) const {
  attributes.set({"activation", static_cast<int>(kind)});
  attributes.set({"activation_alpha", alpha});
  attributes.set({"activation_beta", beta});
}

Value* Activation::apply(Builder& builder, Value* input) const {
  if (kind == Kind::kClip) {
    return builder.op("Clip",
                      {input, builder.scalar(alpha, input->dtype), builder.scalar(beta, input->dtype)});
  }
  if (kind == Kind::kGelu || kind == Kind::kGeluTanh) {
    return builder.op("Gelu", {input}, {{"approximate", kind == Kind::kGelu ? "none" : "tanh"}});
  }
  for (const Spelling& spelling : kSpellings) {
    if (spelling.kind == kind) return builder.op(spelling.op, {input}, {{"alpha", alpha}, {"beta", beta}});
  }
  return input;
}

}  // namespace doppio
