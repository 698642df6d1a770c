#pragma once

#include "kernels/cpu/bfloat16_table.h"

namespace doppio::kernels::DOPPIO_ISA {

void gemm_bfloat16(const Bfloat16Gemm& given);

}  // namespace doppio::kernels::DOPPIO_ISA
