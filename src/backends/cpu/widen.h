// Running float32 kernels on narrower floating-point types.
#pragma once

#include "runtime/kernel.h"

namespace doppio::cpu {

// Asks `bind` for a kernel as if every narrow floating-point operand were float32, and wraps it in
// conversions. Empty if there is no such operand, or no such kernel.
Kernel bind_widened(const Binding& binding, FunctionRef<Kernel(const Binding&)> bind);

// convert_elements(), on threads and with vector kernels where there are any.
void convert_in_parallel(const Threads& threads, const std::byte* source, DType from, std::byte* target,
                         DType to, int64_t count);

}  // namespace doppio::cpu
