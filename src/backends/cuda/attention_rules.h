// Rules that give doppio.Attention operands as its kernels want them.
#pragma once

#include "graph/builder.h"

namespace doppio::cuda {

// Where the queries, keys and values are picked from one projection, it reads them there.
Values read_heads_in_place(Builder& builder, const Node& node);

// Pads heads with zeros to whole units of 16 bytes.
Values pad_heads(Builder& builder, const Node& node);

// Most of a padding mask is zeros, and every head of every layer would read them.
Values summarize_mask(Builder& builder, const Node& node);

}  // namespace doppio::cuda
