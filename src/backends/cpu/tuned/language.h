// The tuned kernels for language models and other block-quantised products.
#pragma once

#include "runtime/host_panels.h"
#include "runtime/kernel.h"
#include "runtime/options.h"

namespace doppio::cpu::tuned {

// So few rows may be a draft. The weights then stream from memory, and each row is summed in the same order
// as if it were alone, so verifying a draft changes no bit.
constexpr int64_t kStreamedRows = 8;

Kernel bind_block_linear(const Binding& binding, Precision precision);

// `rounds` allows 8-bit activations; MatMulNBits must also ask for them itself.
Kernel bind_experts(const Binding& binding, bool rounds);
Kernel bind_grouped_linear(const Binding& binding, bool rounds);
Kernel bind_grouped_n_bits(const Binding& binding, bool rounds);
Kernel bind_n_bits(const Binding& binding, bool rounds);

// The weights that the first two multiply by. Empty if they would decline.
std::vector<HostPanels> share_block_linear(const Binding& binding);
std::vector<HostPanels> share_experts(const Binding& binding);

Kernel bind_block_rows(const Binding& binding);
Kernel bind_paged_attention(const Binding& binding);
Kernel bind_short_convolution(const Binding& binding);
Kernel bind_gated_recurrence(const Binding& binding);
Kernel bind_ttt_linear(const Binding& binding);
Kernel bind_bit_ttt(const Binding& binding);
Kernel bind_causal_conv(const Binding& binding);
Kernel bind_linear_recurrence(const Binding& binding);
Kernel bind_sample(const Binding& binding);

}  // namespace doppio::cpu::tuned
