// The kernels of backends/generator, compiled by NVRTC.
#pragma once

#include "backends/cuda/gpu.h"

namespace doppio::cuda {

std::vector<FusedStep> generate_kernels(const Gpu& gpu, std::span<const StepOutline> steps,
                                        const Threads& threads, Tuning& tuning);

// "NVRTC 13.0".
std::string describe_compiler();

}  // namespace doppio::cuda
