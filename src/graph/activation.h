// The activation that a fused operator applies last.
#pragma once

#include <optional>

#include "graph/builder.h"

namespace doppio {

struct Activation {
  enum class Kind {
    kNone,
    kClip,         // min(max(x, alpha), beta), which includes Relu.
    kLeakyRelu,    // x < 0 ? alpha x : x
    kHardSigmoid,  // clip(alpha x + beta, 0, 1)
    kHardSwish,
    kSigmoid,
    kSwish,  // x sigmoid(alpha x)
    kTanh,
    kGelu,
    kGeluTanh,
  };

  Kind kind = Kind::kNone;
  float alpha = 0;
  float beta = 0;

  // The activation that `node` applies to its first input, if it is one.
  static std::optional<Activation> of(const Node& node);

  // As a fused operator's attributes hold it.
  static Activation read(const Attributes& attributes);
  void write(Attributes& attributes) const;

  // Applies it with ONNX's own operators.
  Value* apply(Builder& builder, Value* input) const;
};

}  // namespace doppio
