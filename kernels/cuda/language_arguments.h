// What the host passes to the kernels of language models, and the layouts that both sides must agree on.
#pragma once

#include "arguments.h"

#ifdef __CUDA_ARCH__
#define DOPPIO_UNROLLED _Pragma("unroll")
#else
#define DOPPIO_UNROLLED
#endif

namespace doppio::cuda {

// ---- Packed weights ----
//
// A matrix is cut into tiles of 16 rows by 128 columns, stored [row tile, depth tile, plane]. A warp reads a
// tile. Lane 4 g + c has a run of 32 weights, from column 32 c, in each of rows g and g + 8: the rows that a
// matrix instruction wants from that lane. A tile holds, in this order:
//
//   low bits     A run is 16 pairs of codes. The first of a pair is in the low half of a word and the second
//                in the high half, and later pairs are at higher bits. A lane's words are row g's and then
//                row g + 8's, stored [word / 4, lane, word % 4] so that a warp reads 512 adjacent bytes.
//   high bits    Of codes of 3, 5 or 6 bits, likewise, but stored [lane, word].
//   sub-scales   A word for each lane, with row g in its low half. See SubScales.
//   scales       Two float16, for the two rows, then two minimums if there are any. Neighbouring lanes whose
//                runs are in one block share them.
//
// Each row's scales are multiplied by a power of two that brings the largest to about 2^15. A code's bits,
// read as a subnormal float16, are code 2^-24, so one fused multiply-add turns a pair of codes into weights
// that are neither too large nor too small for float16. The row's factor undoes both powers.
//
// Ternary weights with one scale for a tile's row have the trait kSigns: a code is a sign over a magnitude.
// At the top of a float16 those two bits are -2, 0 or 2, so the scale can wait until after the product.
//
// With kFloatCodes, a code's bits become a float16 by moving. Those of four bits have only sub-scales.
//
// With kGrid, a tile has the words that core/grid.h's chunks have use for, then their extra bytes, then the
// scales. IQ1 has kShifts: its points' levels are stored plus kShiftBias, and move up or down by one.

constexpr int kTileRows = 16;
constexpr int kTileDepth = 128;
constexpr int kRunLength = 32;
constexpr int kRunsPerRow = kTileDepth / kRunLength;
constexpr int kHalfBits = 16;

constexpr float kCodeUnit = 0x1p-24F;
constexpr float kMinimumUnit = 0x1p-12F;    // Half of that power: minimums are stored with the other half.
constexpr float kFloat8CodeUnit = 0x1p-8F;  // What an E4M3 code of one becomes.
constexpr int kShiftBias = 8;
constexpr int kByteBias = 128;  // Signed bytes are stored plus this.

// What one row's half of a sub-scale word holds.
enum class SubScales {
  kNone,
  kSignedBytes,  // A sub-scale for each 16 weights.
  kBytePair,     // A sub-scale and a sub-minimum for the run.
  kHalfTops,     // For each 16 weights, the eight bits of a float16 that follow its sign.
  kNibblePairs,  // A sub-scale and a sub-minimum for each 16 weights.
};

struct TileFormat {
  enum Trait : int {
    kBitsMask = 63,
    kLevels = 64,
    kMinimum = 128,
    kSubScales = 256,
    kSigns = 512,
    kFloatCodes = 1024,
    kGrid = 2048,
    kNarrowPoints = 4096,
    kShifts = 8192
  };

  int code;  // The bits of a weight, plus traits. 16 and 32 bits are floating-point numbers, with no scales.

  DOPPIO_HOST_AND_DEVICE constexpr bool has(Trait trait) const { return (code & trait) != 0; }
  DOPPIO_HOST_AND_DEVICE constexpr int bits() const { return code & kBitsMask; }
  DOPPIO_HOST_AND_DEVICE constexpr bool is_float() const { return bits() >= kHalfBits; }
  DOPPIO_HOST_AND_DEVICE constexpr bool is_integer() const {
    return !is_float() && !has(kFloatCodes) && !has(kGrid);
  }
  DOPPIO_HOST_AND_DEVICE constexpr int high_bits() const { return bits() < 4 ? bits() % 2 : bits() % 4; }
  DOPPIO_HOST_AND_DEVICE constexpr int low_bits() const { return bits() - high_bits(); }
  DOPPIO_HOST_AND_DEVICE constexpr int high_shift() const { return bits() == 1 ? 1 : low_bits(); }
  DOPPIO_HOST_AND_DEVICE constexpr bool has_scales() const {
    return !is_float() && sub_scales() != SubScales::kHalfTops;
  }

  DOPPIO_HOST_AND_DEVICE constexpr SubScales sub_scales() const {
    if (!has(kSubScales)) return SubScales::kNone;
    if (has(kFloatCodes)) return SubScales::kHalfTops;
    if (!has(kMinimum)) return SubScales::kSignedBytes;
    return bits() == 2 ? SubScales::kNibblePairs : SubScales::kBytePair;
  }

  // These count words from the start of a tile. A run has as many words in a part as a code has bits there.
  DOPPIO_HOST_AND_DEVICE static constexpr int low_word(int lane, int word) {
    return (word / 4 * kWarpSize + lane) * 4 + word % 4;
  }
  DOPPIO_HOST_AND_DEVICE constexpr int high_word(int lane, int word) const {
    return 2 * (low_bits() * kWarpSize + high_bits() * lane) + word;
  }
  DOPPIO_HOST_AND_DEVICE constexpr int sub_scale_word(int lane) const {
    return 2 * bits() * kWarpSize + lane;
  }
  DOPPIO_HOST_AND_DEVICE constexpr int scale_word(int slot) const {
    return sub_scale_word(has(kSubScales) ? kWarpSize : 0) + (has(kMinimum) ? 2 * slot : slot);
  }
};

struct GridLayout {
  const uint32_t* points;
  uint8_t words;  // Of a chunk.
  uint8_t extra_bytes;
  uint8_t high_bits;
  uint8_t first_sign_bit;
  uint8_t first_sub_scale_bit;
  uint8_t second_sub_scale_bit;
  uint8_t sub_scale_mask;
  bool has_even_signs;
  bool has_sign_per_point;

  DOPPIO_HOST_AND_DEVICE static constexpr int word_place(int lane, int side, int word) {
    return (2 * word + side) * kWarpSize + lane;
  }
  // In bytes.
  DOPPIO_HOST_AND_DEVICE constexpr int extra_place(int lane, int side, int byte) const {
    return 4 * word_place(0, 0, words) + word_place(lane, side, byte);
  }
  DOPPIO_HOST_AND_DEVICE constexpr int scale_word(int lane) const {
    return extra_place(0, 0, extra_bytes) / 4 + lane / kRunsPerRow;
  }
};

struct PackedMatrix {
  const uint32_t* tiles;
  const float* row_factors;  // For whole tiles of rows.
  TileFormat format;
  int tile_words;
  int planes;
  int sharing;  // A lane's scales are in slot lane >> sharing.
  int rows;
  int depth;
  int depth_tiles;
  float offset;        // What is subtracted from a code, or from its level.
  uint32_t levels[4];  // Sixteen bytes.
  float scale;         // Multiplies every weight.
  GridLayout grid;

  // Where float16 cannot hold a format's terms and none may be rounded: for each row and block, its scale and
  // its minimum, over the row's factor. Otherwise null.
  const float* exact_terms;
  int block_size;
};

// ---- matmul_4bit.cu and fused_ops.cu ----

constexpr int kMostMatrices = 3;

// The row tiles of several matrices, numbered one matrix after another. Those of a gated pair alternate.
struct Stack {
  PackedMatrix matrices[kMostMatrices];
  int tile_count;
  bool is_gated;
};

// Activations, and the norm that they pass through.
struct InputRows {
  const void* x;
  const float* norm;  // May be null.
  Type type;
  int tokens;
  int depth;
  int padded_depth;
  float epsilon;
};

// Activations in float16, each token's multiplied by a power of two that its factor undoes. They are stored
// [token / group, chunk, token % group, 32]. Chunk 4 t + j has the jth eight columns of each of depth tile
// t's four runs, so that a lane reads what it multiplies at once. With groups of one, it is a row-major
// matrix.
struct RoundedRows {
  uint16_t* halves;
  float* factors;
  int group;
};

constexpr int kChunkLength = 32;

// What follows a product.
struct Ending {
  const void* bias;      // May be null.
  const void* residual;  // May be null.
  void* output;
  Type type;
  int columns;
  ActivationArguments activation;
  bool is_squared;
};

struct RoundArguments {
  InputRows input;
  RoundedRows rounded;
};

constexpr int kProductWarps = 16;
constexpr int kProductThreads = kProductWarps * kWarpSize;
constexpr int kLongestShortToken = 16384;  // A block holds it in its registers.
constexpr int kFewTokens = 8;
constexpr int kManyTokens = 32;

constexpr int kMostStages = 5;

// From sm_90, how a warp's weights pass through shared memory. A stage is whole tiles.
struct Ring {
  int stages;
  int stage_words;
};

// A stack's matrices have every expert's rows, one expert after another.
struct ExpertGroups {
  const int* experts;      // For each group of tokens; -1 if it is empty.
  const int* sizes;        // Likewise, if they are sorted.
  const float* scales[2];  // For each of the stack's matrices, as doppio.Experts has them; or null.
  const float* biases[2];
  float limit;
  int expert_rows;   // With the padding to whole tiles.
  int sharing;       // With groups of one token, so many in a row read one row of the input.
  int first_expert;  // Only these experts' groups are multiplied.
  int end_expert;

  DOPPIO_HOST_AND_DEVICE constexpr bool takes(int expert) const {
    return expert >= first_expert && expert < end_expert;
  }
};

// Shared memory is the warps' sums, [warp, group, 16] floats; for one token, its halves; then the rings.
struct ProductArguments {
  Stack stack;
  InputRows input;
  RoundedRows rounded;  // One token has none: each block rounds it for itself.
  Ending ending;
  Divisor token_groups;
  Divisor block_tiles;  // Row tiles in a block.
  Divisor splits;       // Warps that share a row tile.
  int width_bits;       // A block has at most 2 to this many columns of the result.
  Ring rings[kMostMatrices];
  int ring_words;  // Of each warp.
  bool is_early;   // Whether it is likely to start well before the kernel before it ends.
  ExpertGroups groups;
};

// Some row tiles of a stack, on their way through a library's matrix product.
struct SlabArguments {
  Stack stack;
  int first_tile;
  int tiles;
  uint16_t* weights;  // [tiles 16, padded depth], with the columns in the order of RoundedRows.
  const float* sums;  // [tokens, tiles 16]
  const float* token_factors;
  uint32_t count;  // Of threads, for the ending.
  Divisor threads_per_token;
  Ending ending;
};

struct RowsArguments {
  PackedMatrix matrix;
  const int* rows;  // Null for all of them.
  float* output;
  uint32_t count;
  Divisor depth;
  Reporter reporter;
};

// ---- experts.cu ----
//
// Choice c is token c / used's. With few tokens, each choice is a row and a group of its own. With more, the
// choices are sorted by expert, and each expert's rows are padded to whole groups.

constexpr int kMostExperts = 1024;

// Of expert_blocks.cu. It has `block_tiles` blocks for each group, and a stage is a depth tile's activations
// and weights.
constexpr int kBlockTokens = 64;
constexpr int kBlockTiles = 16;
constexpr int kBlockThreads = kBlockTiles / 2 * kWarpSize;
constexpr int kActivationWords = kBlockTokens * kTileDepth / 2;

struct ReadChoicesArguments {
  const void* given;
  int* experts;
  int choices;
  int count;
  bool is_wide;
  Reporter reporter;
};

// As graph/operators/experts.h defines it.
struct RouteArguments {
  const float* logits;
  const float* bias;  // May be null.
  int* experts;       // These two for each choice.
  float* weights;
  int tokens;
  int count;
  int used;
  int groups;
  int used_groups;
  float scale;
  bool is_sigmoid;
  bool normalizes;
};

struct SortArguments {
  const int* experts;
  int* rows;           // For each choice.
  int* group_experts;  // These two for each group.
  int* group_sizes;
  int choices;
  int count;
  int group;
  int group_count;
};

// A block for each choice rounds a row of the input into that choice's row.
struct RoundChoicesArguments {
  InputRows input;
  RoundedRows rounded;
  const int* rows;
  int sharing;  // Choices of one token, which read one row. If it is zero, each reads its own row.
};

struct CombineArguments {
  const float* results;
  const float* weights;   // Null for ones.
  const int* rows;        // Null if each choice is its own row.
  const float* residual;  // May be null.
  float* output;
  uint32_t count;
  Divisor width;
  int used;
};

// ---- slot_layers.cu ----

// The inputs that graph/operators/slots.h describes.
struct SlotInputs {
  const float* x;
  float* state;
  const int* sequences;
  const int* starts;
  const int* slots;
  float* output;
  int tokens;
  int sequence_count;
  int width;
  int state_size;
};

struct ShortConvolutionArguments {
  SlotInputs inputs;
  const float* weights;
  const float* bias;  // May be null.
  Divisor channels;
  int taps;
  bool has_silu;
};

constexpr int kLanesPerColumn = 8;
constexpr int kDeepestKey = 128;

// What multiplies the state, the update, the key and the query.
struct alignas(16) TokenTerms {
  float decay, strength, key_scale, query_scale;
};

struct GatedRecurrenceArguments {
  SlotInputs inputs;
  const float* gates;
  const float* rates;
  const float* step_bias;
  const float* skip;  // May be null.
  TokenTerms* terms;  // [tokens, heads]
  int heads;
  int groups;
  int key_depth;
  int value_depth;
  int first_query;
  int first_key;
  int first_value;
  float least_squares;
  bool is_delta;
  bool is_tiled;
};

// ---- sample.cu ----

constexpr int kSampleThreads = 1024;

// Probabilities are summed as integers, so that a draw does not depend on the order of the sums.
constexpr int kMassBits = 40;
constexpr int kLargestVocabulary = 1 << (63 - kMassBits);

// As graph/operators/language.h defines them.
struct SampleSettings {
  float temperature, top_k, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty, draw;
};

struct SampleArguments {
  const float* logits;
  const SampleSettings* settings;
  const int* history;
  const unsigned* allowed;
  const int* biased;
  const float* biases;
  int* output;
  float* scratch;  // [rows, 2, vocabulary]
  int vocabulary;
  int remembered;
  int words;
  int bias_count;
};

// ---- paged_attention.cu ----

constexpr int kPagePositions = 32;
constexpr int kKeysPerStep = 16;
constexpr int kHeadsPerDecodeBlock = 8;
constexpr int kRowsPerPrefillWarp = 16;
constexpr int kPartialTail = 4;  // A partial result is its sums, then its peak and total, then padding.

// As many as can merge their partial results in 48 KB.
DOPPIO_HOST_AND_DEVICE constexpr int decode_warps(int depth) { return depth > 128 ? 4 : 8; }

// A warp's registers hold the sums of a depth of 256 at most. A deeper head is cut into slices of its values.
DOPPIO_HOST_AND_DEVICE constexpr int slices_of(int depth) { return (depth + 255) / 256; }

// Of a warp's or a block's partial results.
DOPPIO_HOST_AND_DEVICE constexpr int partial_floats(int group, int depth) {
  return (group < kHeadsPerDecodeBlock ? group : kHeadsPerDecodeBlock) *
         (depth / slices_of(depth) + kPartialTail);
}

// The queries, and then the warps' partial results.
constexpr int decode_shared_bytes(int group, int depth, int warps) {
  return 2 * kHeadsPerDecodeBlock * depth + 4 * warps * partial_floats(group, depth);
}

struct PagedArguments {
  const float* projections;
  uint8_t* cache;
  const int* positions;
  const int* sequences;
  const int* starts;
  const int* block_table;
  const int* last_seen;      // The positions, if the node has none.
  const uint32_t* selected;  // May be null.
  const float* cosines;      // These six may be null.
  const float* sines;
  const float* query_norm;
  const float* key_norm;
  const float* value_norm;
  const float* sinks;
  float* output;
  void* queries;       // [tokens, heads, depth], normalised and rotated. float16 for the tensor cores.
  float* partials;     // [decode block, head, slice + kPartialTail]
  unsigned* arrivals;  // A counter for the splits of each result. They are zero between launches.
  int tokens;
  int sequence_count;
  int table_width;
  int heads;
  int kv_heads;
  int vectors;  // In a token's projections. With no heads it only writes, and with only heads it only reads.
  int group;    // Heads that share a key head.
  int depth;
  int pairs;
  int window;
  int head_bytes;  // Of one key head in one page.
  int splits;
  int vectors_in_warp;  // Of paged_write.
  Divisor writers;      // Its warps for each token.
  float scale;
  float soft_cap;
  float epsilon;
  Type cache_type;
  bool is_interleaved;
  bool is_latent;
  bool uses_tensor_cores;
};

// ---- prompt_attention.cu ----
//
// Its shared memory has kPromptRows queries, and then the slots of kPromptKeys keys or values.

constexpr int kPromptThreads = 384;
constexpr int kPromptRows = 128;
constexpr int kPromptKeys = 128;
constexpr int kPromptSlots = 6;

// ---- select_positions.cu ----

constexpr int kSelectThreads = 1024;

struct SelectArguments {
  const float* queries;
  const float* keys;
  float* cache;
  const int* positions;
  const int* sequences;
  const int* block_table;
  uint32_t* output;
  float* scores;  // [blocks, most_groups]
  int tokens;
  int pages;  // In the table's width.
  int heads;
  int depth;
  int group_size;
  int kept_groups;
  int keys_in_page;
  int most_groups;
};

}  // namespace doppio::cuda
