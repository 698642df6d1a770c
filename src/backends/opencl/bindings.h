// What runs on an OpenCL device: CLBlast's products, and generated kernels for the rest.
#pragma once

#include "backends/opencl/queue.h"

namespace doppio::opencl {

// MatMul, and doppio.Linear with no epilogue. Empty for anything else.
Kernel bind_product(const Binding& binding);

// Leaves the products of doppio.Linear and doppio.Conv bare, and what follows them as steps of their own.
Values uncover_product(Builder& builder, const Node& node);

std::vector<FusedStep> generate_kernels(const ClDevice& device, std::span<const StepOutline> steps,
                                        Tuning& tuning);

}  // namespace doppio::opencl
