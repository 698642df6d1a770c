// The plain kernels: one straightforward implementation of each operator, for every dtype. They are the
// specification that the tuned kernels are held to, and they run whatever no tuned kernel takes.
#pragma once

#include "runtime/kernel.h"

namespace doppio::cpu {

// Empty if there is none for this operator and these dtypes. The back end then widens floating-point types
// narrower than float32 to float32 and asks again, so a kernel need not handle them.
Kernel bind_plain(const Binding& binding);

// The kernel of a kDynamic operator, or null.
DynamicKernel find_dynamic_kernel(std::string_view op);

}  // namespace doppio::cpu
