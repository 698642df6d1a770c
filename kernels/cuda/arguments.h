// What the host passes to the kernels: each takes one of these structs, by value. No tensor has more than
// 2^31 - 1 elements, so indices are 32 bits wide. Every tensor starts on a multiple of 256 bytes.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define DOPPIO_HOST_AND_DEVICE __host__ __device__
#else
#define DOPPIO_HOST_AND_DEVICE
#endif

namespace doppio::cuda {

constexpr int kWarpSize = 32;
constexpr int kBlockSize = 256;

// Elements that a thread moves at once in a kernel whose name ends in "x4".
constexpr int kVectorWidth = 4;

enum class Type : int { kFloat32, kFloat16, kBfloat16, kInt64, kInt32, kInt8, kUint8, kBool };

// Division by multiplication (Granlund and Montgomery), exact for dividends under 2^31.
struct Divisor {
  uint32_t value = 1;
  uint32_t multiplier = 1;
  uint32_t shift = 0;
};

constexpr int kMaxAxes = 8;

// Turns a linear index into an offset in each of several tensors. Axis 0 is the innermost.
template <int kTensors>
struct Walk {
  int rank = 0;
  Divisor sizes[kMaxAxes] = {};
  int strides[kTensors][kMaxAxes] = {};
};

// Where a kernel reports bad data; it is in host memory. The first report of a run stands.
struct Complaint {
  enum Kind : int { kNone, kIndexOutOfRange, kDivisionByZero, kBadLength };

  int kind;
  int64_t index;
  int64_t extent;
  const char* node;
};

struct Reporter {
  Complaint* complaint;
  const char* node;  // A host address, which the device only hands back.
};

// As graph/activation.h defines them.
struct ActivationArguments {
  enum Kind : int {
    kNone,
    kClip,
    kLeakyRelu,
    kHardSigmoid,
    kHardSwish,
    kSigmoid,
    kSwish,
    kTanh,
    kGelu,
    kGeluTanh
  };

  Kind kind = kNone;
  float alpha = 0;
  float beta = 0;
};

// ---- elementwise.cu ----

enum class Operation : int {
  kSum,  // Of one input, it is a cast. With floating-point numbers, the activation follows.
  kSubtract,
  kMultiply,
  kDivide,
  kMax,
  kMin,
  kPRelu,
  kNegate,
  kAbs,
  kEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kAnd,
  kOr,
  kXor,
  kNot,
  kWhere,
  // The rest are for floating-point numbers only.
  kPower,
  kSqrt,
  kReciprocal,
  kExp,
  kLog,
  kErf,
  kSin,
  kCos,
  kFloor,
  kCeil,
  kRound,
  kIsNaN,
};

constexpr int kMaxMapInputs = 3;

struct MapArguments {
  const void* inputs[kMaxMapInputs];
  void* output;
  Type input_types[kMaxMapInputs];
  Type output_type;
  int input_count;
  uint32_t count;
  Walk<kMaxMapInputs> walk;
  Operation operation;
  ActivationArguments activation;
  Reporter reporter;
};

// ---- movement.cu: counts and strides are in units of 1, 2, 4, 8 or 16 bytes, as the kernel's name says ----

struct CopyArguments {
  const void* source;
  void* target;
  uint32_t count;
  Walk<2> walk;  // Source, target.
};

// rows[outer, slice, :] = data[outer, indices[outer, slice, 0], ..., indices[outer, slice, depth - 1], :]
struct GatherArguments {
  void* data;
  const void* indices;
  void* rows;
  bool scatters;  // Whether the assignment goes the other way.
  Type index_type;
  uint32_t count;
  Walk<2> walk;  // Data (without the gathered axes), indices.
  int depth;
  int extents[kMaxAxes];
  int strides[kMaxAxes];
  Reporter reporter;
};

// ---- reduction.cu ----

enum class Reduction : int { kSum, kMean, kMax, kMin, kProduct };

// A block has kBlockSize threads, as lanes by outputs.
struct ReduceArguments {
  const void* input;
  void* output;
  Type type;
  Reduction reduction;
  uint32_t output_count;
  uint32_t length;
  Walk<1> kept;
  Walk<1> reduced;
  int lanes;            // Threads that share an output; a power of two.
  bool lanes_adjacent;  // Whether neighbouring threads share an output, or have neighbouring ones.
};

// ---- normalization.cu: a block for each row ----

struct NormArguments {
  const void* input;
  const void* scale;
  const void* bias;  // May be null.
  void* output;
  int length;
  float epsilon;
  bool centers;  // Layer norm subtracts the mean; RMS norm does not.
};

struct SoftmaxArguments {
  const void* input;
  void* output;
  int length;
  int stride;  // Between a row's elements.
  bool is_log;
};

// ---- random.cu ----

struct RandomArguments {
  unsigned long long* next_key;  // Lasts from run to run, since a recorded launch cannot get a new seed.
  unsigned long long* key;       // This run's.
  void* output;
  Type type;
  uint32_t count;
  bool is_normal;
  float offset;
  float scale;
};

// ---- recurrence.cu: one step of doppio.Recurrence, with a warp for each hidden unit ----

struct RecurrenceArguments {
  const float* projected;
  const float* weights;
  const float* biases;  // These four may be null.
  const int* lengths;
  const float* first_hidden;
  const float* first_cell;
  float* output;
  float* last_hidden;  // These two may be null.
  float* last_cell;
  float* cells;  // [directions, batch, hidden], between the steps.
  int done;      // Steps so far.
  int steps, directions, batch, hidden, gates;
  bool is_reversed;
  Reporter reporter;
};

// ---- window.cu: two spatial axes, channels last ----

struct WindowAxis {
  int input;
  Divisor output;
  int kernel;
  int stride;
  int dilation;
  int pad_begin;
  int pad_end;
};

struct PoolArguments {
  const void* input;
  void* output;
  uint32_t count;
  Divisor channels;
  WindowAxis height, width;
  bool is_max;
  bool counts_padding;
};

struct DepthwiseArguments {
  const void* input;
  const void* weight;    // [kernel height, kernel width, channels]
  const void* bias;      // May be null.
  const void* residual;  // May be null.
  void* output;
  uint32_t count;  // Of elements, or of strips.
  Divisor channels;
  WindowAxis height, width;
  ActivationArguments activation;
  Divisor quads_in_band;  // The rest is only for strips.
  Divisor bands;
  Divisor strips;  // In a row.
  int64_t pixel_bytes;
};

DOPPIO_HOST_AND_DEVICE constexpr int pixels_in_strip(int stride) { return 8 / stride; }

// Writes [pixel, group, row], where a row is [kernel height, kernel width, group's channels] and then zeros.
// Channels are counted in units, as in movement.cu.
struct UnfoldArguments {
  const void* input;
  void* output;
  uint32_t count;
  Divisor row;
  Divisor groups;
  Divisor group_channels;
  Divisor kernel_width;
  WindowAxis height, width;
};

// ---- attention.cu and half_attention.cu ----

constexpr int kAttentionThreads = 128;
constexpr int kQueriesPerFloatBlock = 16;
constexpr int kQueriesPerHalfBlock = 64;  // Twice that in a kernel whose name ends in "x2".

// The depth is contiguous, and rows start on multiples of 16 bytes.
struct HeadStrides {
  int batch;
  int head;
  int row;
};

struct AttentionArguments {
  const void* query;
  const void* key;
  const void* value;
  const void* mask;      // May be null.
  const float* summary;  // May be null. It is zero for a key whose mask is.
  void* output;
  HeadStrides query_strides, key_strides, value_strides, mask_strides, summary_strides, output_strides;
  int mask_key_stride;
  Type mask_type;
  Divisor query_blocks;  // Block b works on query block b % query_blocks, of head b / query_blocks.
  Divisor heads;
  int queries;
  int keys;
  int depth;
  int value_depth;
  float scale;
  bool zero_nan;
};

}  // namespace doppio::cuda
