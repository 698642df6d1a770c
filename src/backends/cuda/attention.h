// cuDNN's kernel for attention.
#pragma once

#include "backends/cuda/bindings.h"
#include "backends/gpu/attention_operands.h"

namespace doppio::cuda {

using gpu::Attention;
using gpu::Heads;
using enum gpu::HeadAxis;

// With no mask. Empty if cuDNN has no engine for it.
Kernel bind_cudnn_attention(const Target& target, const Binding& binding, const Attention& attention);

}  // namespace doppio::cuda
