// The prelude of the kernels that src/backends/generator builds.
#include "math.glsl"

#define u32 uint
#define i64 int64_t
#define u64 uint64_t
#define BARRIER barrier()
#define NUMBER(index) given.number##index
#define REPORT report
#define SHUFFLE shuffle

// For literals. Mesa's LLVM back end takes a product with a known zero for zero, even if it is precise.
#define from_bits(bits) uintBitsToFloat((bits) == 0u ? hidden_zero : (bits))

float shuffle(float x, uint distance) { return subgroupShuffleXor(x, distance); }
int shuffle(int x, uint distance) { return subgroupShuffleXor(x, distance); }
i64 shuffle(i64 x, uint distance) { return packInt2x32(subgroupShuffleXor(unpackInt2x32(x), distance)); }

// NVIDIA's driver drops a conversion of its own that is undone at once.
float round_f16(float x) { return widen(to_half(x), F16).x; }
float round_bf16(float x) { return widen(to_bfloat(x), BF16).x; }
