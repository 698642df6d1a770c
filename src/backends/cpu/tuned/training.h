// The kernels of a training step. Their results do not depend on the number of threads.
#pragma once

#include "backends/cpu/tuned/tuned.h"
#include "kernels/cpu/training_table.h"

namespace doppio::cpu::tuned {

inline const kernels::TrainingTable& training_table() { return *processor().training_kernels; }

Kernel bind_accumulate(const Binding& binding);
Kernel bind_optimizer(const Binding& binding);

Kernel bind_activation_gradient(const Binding& binding);
Kernel bind_softmax_gradient(const Binding& binding);
Kernel bind_norm_gradient(const Binding& binding);
Kernel bind_cross_entropy(const Binding& binding);
Kernel bind_cross_entropy_gradient(const Binding& binding);

Kernel bind_moments(const Binding& binding);
Kernel bind_batch_norm(const Binding& binding);
Kernel bind_batch_norm_gradient(const Binding& binding);

Kernel bind_unfold(const Binding& binding);
Kernel bind_conv_weight_gradient(const Binding& binding);
Kernel bind_max_pool_gradient(const Binding& binding);

}  // namespace doppio::cpu::tuned
