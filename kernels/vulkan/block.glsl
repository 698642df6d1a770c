// Reductions over a block. Every thread must call them, and each gets the result.

shared uint warp_results[WARPS];

#define BLOCK_REDUCTION(type, name, reduce, combine, identity, to_word, from_word)                  \
  type name(type x) {                                                                               \
    x = reduce(x);                                                                                  \
    if (WARPS == 1) return x;                                                                       \
    barrier();                                                                                      \
    if (LANE == 0) warp_results[WARP] = to_word(x);                                                 \
    barrier();                                                                                      \
    x = identity;                                                                                   \
    UNROLL for (uint first = 0; first < WARPS; first += SUBGROUP) {                                 \
      if (first + LANE < WARPS) x = combine(x, from_word(warp_results[first + LANE]));              \
    }                                                                                               \
    return reduce(x);                                                                               \
  }
#define ADD(x, y) ((x) + (y))

BLOCK_REDUCTION(float, block_sum, subgroupAdd, ADD, 0, floatBitsToUint, uintBitsToFloat)
BLOCK_REDUCTION(uint, block_sum, subgroupAdd, ADD, 0, uint, uint)
BLOCK_REDUCTION(uint, block_max, subgroupMax, max, 0, uint, uint)

uint block_min(uint x) { return ~block_max(~x); }

// Of magnitudes.
float block_max(float x) { return uintBitsToFloat(block_max(floatBitsToUint(x))); }

// After it, the block's threads see each other's writes to a Coherent array.
void share_writes() {
  memoryBarrierBuffer();
  barrier();
}
