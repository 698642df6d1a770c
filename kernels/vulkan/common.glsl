// What every shader starts with. Before it, the back end defines the device's features, the shader's
// constants in capitals, and `Arguments`. Each pointer `name` among those has a HAS_NAME.

layout(local_size_x = THREADS) in;

#if SPILLS_ARGUMENTS
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Spilled { Arguments at; };
layout(push_constant) uniform Pushed { uint first_block; uint hidden_zero; Spilled spilled; };
#define given spilled.at
#else
layout(push_constant) uniform Pushed { uint first_block; uint hidden_zero; Arguments given; };
#endif

// A long launch is cut into several dispatches.
#define BLOCK (gl_WorkGroupID.x + first_block)

// Vulkan does not say which of a block's threads share a subgroup, so they are numbered by their subgroup.
#define WARP gl_SubgroupID
#define LANE gl_SubgroupInvocationID
#define WARPS (THREADS / SUBGROUP)
#if THREADS % SUBGROUP == 0
#define THREAD (WARP * SUBGROUP + LANE)
#else
#define THREAD gl_LocalInvocationIndex
#endif
#define GLOBAL_THREAD (BLOCK * THREADS + THREAD)

// Without this mode, a driver may assume that there are no NaNs and no infinities.
#if KEEPS_NANS
spirv_execution_mode(capabilities = [4466], 4461, 32);
#endif

#define UNROLL [[unroll]]

// For a loop that need not be unrolled. A software renderer would take seconds to compile it so.
#if IS_SOFTWARE
#define UNROLL_ON_GPU [[dont_unroll]]
#else
#define UNROLL_ON_GPU UNROLL
#endif

#define NONE 0xffffffffu
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define LARGEST_HALF 65504.0

// ONNX's numbers for the types.
#define F32 1
#define I8 3
#define F16 10
#define BF16 16

#define ARRAY(Name, type, bytes) \
  layout(buffer_reference, std430, buffer_reference_align = bytes) buffer Name { type at[]; }
ARRAY(Bytes, uint8_t, 1);
ARRAY(Shorts, uint16_t, 2);
ARRAY(Ints, int, 4);
ARRAY(Words, uint, 4);
ARRAY(Words2, uvec2, 8);
ARRAY(Words4, uvec4, 16);
ARRAY(Floats, float, 4);
ARRAY(Floats4, vec4, 16);
ARRAY(Longs, int64_t, 8);

// For what one thread writes and another of its block reads.
layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer Coherent { uint at[]; };

bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }
bool is_finite(float x) { return (floatBitsToUint(x) & 0x7fffffffu) < 0x7f800000u; }

// These have the order of their floats. Both zeros are one, and a NaN is the largest.
uint ordered(float x) {
  const uint bits = floatBitsToUint(x);
  return is_nan(x) ? NONE : bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}
float unordered(uint key) { return uintBitsToFloat(key >= 0x80000000u ? key & 0x7fffffffu : ~key); }

uint multiply_high(uint x, uint y) {
  uint high, low;
  umulExtended(x, y, high, low);
  return high;
}

// Returns the remainder, and leaves the quotient in x, which is under 2^31.
uint take(inout uint x, Divisor by) {
  const uint whole = x;
  x = (multiply_high(whole, by.multiplier) + whole) >> by.shift;
  return whole - x * by.value;
}

// Lavapipe takes ties away from zero when its vectors are wider than the CPU's. Half of a tie is no tie.
float full_rint(float x) {
  return IS_SOFTWARE != 0 && abs(x - trunc(x)) == 0.5 ? 2 * roundEven(0.5 * x) : roundEven(x);
}

uint to_half(float x) {
  const uint size = floatBitsToUint(x) & 0x7fffffffu;
  const uint normal = min((size - 0x38000000u + 0xfffu + (size >> 13 & 1)) >> 13, 0x7c00u);
  const uint bits = is_nan(x) ? 0x7e00u : size < 0x38800000u ? uint(full_rint(abs(x) * 16777216.0)) : normal;
  return floatBitsToUint(x) >> 16 & 0x8000u | bits;
}

// To the nearest. packHalf2x16() may round towards zero.
#if HAS_FLOAT16
uint to_halves(vec2 x) { return packFloat2x16(f16vec2(x)); }
#else
uint to_halves(vec2 x) { return to_half(x.x) | to_half(x.y) << 16; }
#endif

uint to_bfloat(float x) {
  const uint bits = floatBitsToUint(x);
  return is_nan(x) ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}

// Two numbers of a narrow type in a word.
uint narrow(vec2 x, const int type) { return type == F16 ? to_halves(x) : to_bfloat(x.x) | to_bfloat(x.y) << 16; }
vec2 widen(uint x, const int type) {
  return type == F16 ? unpackHalf2x16(x) : uintBitsToFloat(uvec2(x << 16, x & 0xffff0000u));
}

vec4 signed_bytes(uint x) { return vec4(ivec4(x << 24, x << 16, x << 8, x) >> 24); }

float load(uint64_t tensor, uint index, const int type) {
  if (type == F32) return Floats(tensor).at[index];
  if (type == I8) return signed_bytes(uint(Bytes(tensor).at[index])).x;
  return widen(uint(Shorts(tensor).at[index]), type).x;
}

void store(uint64_t tensor, uint index, const int type, float x) {
  if (type == F32) {
    Floats(tensor).at[index] = x;
  } else {
    Shorts(tensor).at[index] = uint16_t(narrow(vec2(x, 0), type));
  }
}

// Four neighbours, from an index that is a multiple of 4.
vec4 load4(uint64_t tensor, uint index, const int type) {
  if (type == F32) return Floats4(tensor).at[index / 4];
  if (type == I8) return signed_bytes(Words(tensor).at[index / 4]);
  const uvec2 words = Words2(tensor).at[index / 4];
  return vec4(widen(words.x, type), widen(words.y, type));
}

void store4(uint64_t tensor, uint index, const int type, vec4 x) {
  if (type == F32) {
    Floats4(tensor).at[index / 4] = x;
  } else {
    Words2(tensor).at[index / 4] = uvec2(narrow(x.xy, type), narrow(x.zw, type));
  }
}

// Four from `column` of a row that starts at `first`, with zeros past its length. `unit` is 4 if every row
// is aligned for load4().
vec4 load_in_row(uint64_t tensor, uint first, uint column, uint length, const int type, const int unit) {
  if (unit == 4) return column < length ? load4(tensor, first + column, type) : vec4(0);
  vec4 x;
  UNROLL for (uint at = 0; at < 4; ++at) x[at] = column + at < length ? load(tensor, first + column + at, type) : 0;
  return x;
}

float largest_of(vec4 x) { return max(max(x.x, x.y), max(x.z, x.w)); }
float sum_of(vec4 x) { return (x.x + x.y) + (x.z + x.w); }

// Over each aligned group of so many lanes, which is at most a subgroup.
float sum_lanes(float x, const uint lanes) {
  UNROLL for (uint distance = 1; distance < lanes; distance *= 2) x += subgroupShuffleXor(x, distance);
  return x;
}
float max_lanes(float x, const uint lanes) {
  UNROLL for (uint distance = 1; distance < lanes; distance *= 2) x = max(x, subgroupShuffleXor(x, distance));
  return x;
}

// As generator::Report and DataError.
#define INDEX_OUT_OF_RANGE 1
#define BAD_LENGTH 3
#ifdef HAS_REPORT
void report(int error, int64_t index, int64_t extent, uint name) {
  if (atomicCompSwap(Ints(given.report).at[0], 0, error) != 0) return;
  Longs(given.report).at[1] = index;
  Longs(given.report).at[2] = extent;
  Longs(given.report).at[3] = int64_t(given.names + name);
}
#endif
