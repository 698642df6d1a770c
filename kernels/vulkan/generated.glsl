// The prelude of the kernels that src/backends/generator builds.
#include "math.glsl"

#define u32 uint
#define i64 int64_t
#define u64 uint64_t
#define BARRIER barrier()
#define NUMBER(index) given.number##index
#define REPORT report
#define SHUFFLE shuffle
#define from_bits uintBitsToFloat

float shuffle(float x, uint distance) { return subgroupShuffleXor(x, distance); }
int shuffle(int x, uint distance) { return subgroupShuffleXor(x, distance); }
i64 shuffle(i64 x, uint distance) { return packInt2x32(subgroupShuffleXor(unpackInt2x32(x), distance)); }

// A driver may drop a conversion that is undone at once, but not one whose bits are used.
float round_f16(float x) { return widen(narrow(vec2(0, x), F16) >> 16, F16).x; }
float round_bf16(float x) { return widen(to_bfloat(x), BF16).x; }
