// The tuned kernels: float32 operators bound to the vector kernels of this CPU. Each declines what it is not
// fast at, and the plain kernel or the operator's expansion runs that.
#pragma once

#include "backends/cpu/processor.h"
#include "graph/activation.h"
#include "kernels/cpu/table.h"
#include "runtime/kernel.h"
#include "runtime/options.h"

namespace doppio::cpu {

Kernel bind_tuned(const Binding& binding, Precision precision);

namespace tuned {

inline const kernels::Table& table() { return *processor().kernels; }

kernels::Activation to_kernel(const Activation& activation);

// These get only nodes whose operands are all float32 and have elements, except for a reduction's axes.
Kernel bind_activation(const Binding& binding);
Kernel bind_attention(const Binding& binding);
Kernel bind_binary(const Binding& binding);
Kernel bind_conv(const Binding& binding);
Kernel bind_gated_halves(const Binding& binding);
Kernel bind_group_norm(const Binding& binding);
Kernel bind_linear(const Binding& binding);
Kernel bind_matmul(const Binding& binding);
Kernel bind_norm(const Binding& binding);
Kernel bind_pointwise_conv(const Binding& binding);
Kernel bind_pool(const Binding& binding);
Kernel bind_power(const Binding& binding);
Kernel bind_recurrence(const Binding& binding);
Kernel bind_reduction(const Binding& binding);
Kernel bind_softmax(const Binding& binding);
Kernel bind_transpose(const Binding& binding);
Kernel bind_unary(const Binding& binding);

// These check their operands' types themselves.
Kernel bind_forest(const Binding& binding);
Kernel bind_group_query(const Binding& binding);
Kernel bind_last_axis_gather(const Binding& binding);
Kernel bind_resample(const Binding& binding);

}  // namespace tuned
}  // namespace doppio::cpu
