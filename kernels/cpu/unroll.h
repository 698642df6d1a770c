#pragma once

// Arrays of accumulators stay in registers only if their loops are unrolled, which -O2 does not do unasked.
#define DOPPIO_UNROLL _Pragma("GCC unroll 16")
