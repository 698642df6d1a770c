// The operators that have shaders of their own. Each function may decline its node, with an empty kernel.
#pragma once

#include "backends/vulkan/shader.h"

namespace doppio::vulkan {

Kernel bind_linear(const Target& target, const Binding& binding);
Kernel bind_matmul(const Target& target, const Binding& binding);
Kernel bind_convolution(const Target& target, const Binding& binding);
Kernel bind_attention(const Target& target, const Binding& binding);

Kernel bind_block_linear(const Target& target, const Binding& binding);
Kernel bind_block_rows(const Target& target, const Binding& binding);
Kernel bind_n_bits(const Target& target, const Binding& binding);
Kernel bind_experts(const Target& target, const Binding& binding);
Kernel bind_grouped_linear(const Target& target, const Binding& binding);
Kernel bind_paged_attention(const Target& target, const Binding& binding);
Kernel bind_select_positions(const Target& target, const Binding& binding);
Kernel bind_sample(const Target& target, const Binding& binding);
Kernel bind_random(const Target& target, const Binding& binding);

Kernel bind_short_convolution(const Target& target, const Binding& binding);
Kernel bind_gated_recurrence(const Target& target, const Binding& binding);
Kernel bind_ttt_linear(const Target& target, const Binding& binding);
Kernel bind_bit_ttt(const Target& target, const Binding& binding);
Kernel bind_recurrence(const Target& target, const Binding& binding);

Kernel bind_long_concat(const Target& target, const Binding& binding);
Kernel bind_scatter_nd(const Target& target, const Binding& binding);
Kernel bind_top_k(const Target& target, const Binding& binding);

// For BlockLinear and BlockRows, and for Experts.
Footprint footprint_of_blocks(const Node& node, int64_t rows);
Footprint footprint_of_experts(const Node& node, int64_t rows);

std::vector<FusedStep> generate_kernels(const Target& target, std::span<const StepOutline> steps);

}  // namespace doppio::vulkan
