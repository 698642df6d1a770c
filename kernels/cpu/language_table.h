// The floating-point kernels of language models. Their panels are as wide as block_table.h's.
#pragma once

#include "kernels/cpu/table.h"

namespace doppio::kernels {

constexpr int64_t kPagePositions = 32;

enum class Element { kFloat32, kFloat16, kBfloat16, kInt8, kFloat8 };

// The kernels read an 8-bit float, E4M3, as this much less than it is.
constexpr float kFloat8Unit = 256;

// In a product of up to so many rows, each gets the bits that it would get alone.
constexpr int kShortNarrowRows = 3;

// sums (+)= a [rows,depth] x b [depth,panel_width], where b's numbers are widened as they are read.
struct NarrowProduct {
  Element element;
  int64_t rows;
  int64_t depth;
  const float* a;
  int64_t a_stride;
  const std::byte* b;
  int64_t b_stride;
  float* sums;
  int64_t sums_stride;
  bool accumulates;
  int64_t prefetch_distance = 0;  // In bytes, if b comes from memory.
  const float* scales = nullptr;  // For each of b's columns, if they are 8-bit floats.

  // One row that has no scales can take a second panel too, so many bytes and sums further on. One stream
  // gets only two thirds of a core's bandwidth.
  int64_t twin_bytes = 0;
  int64_t twin_sums = 0;
};

// activation(sums scale + bias), perhaps squared, times (gated gated_scale + gated_bias), plus the residual.
// The limit is doppio.Experts'. It uses `sums` up.
struct ProductRow {
  int64_t length;
  float* sums;
  float scale;
  const float* bias;  // Each of these four may be null.
  const float* gated;
  const float* gated_bias;
  const float* residual;
  float gated_scale;
  float limit;
  Activation activation;
  bool is_squared;
  float* output;
};

// A query or a key: normalised if there is a norm, then rotated.
struct HeadTurn {
  int64_t depth;
  const float* norm;
  float epsilon;
  int64_t pairs;
  const float* cosines;
  const float* sines;
  bool is_interleaved;
};

// One head's part of the cache. In a page it is the values as [position,depth], then the keys as
// [depth,position], so that both are the right-hand side of a product as they lie; then, for int8, a float
// scale for each value and each key. A latent cache has only the values and their scales.
struct HeadCache {
  Element element;
  int64_t depth;
  std::byte* first_page;
  int64_t page_stride;
  const int32_t* pages;  // The sequence's.
  bool is_latent;
};

// Attention of consecutive tokens' queries, `heads` each, to the positions [begin, end) of one head's cache
// that they may see. Each row's result is its weighted sum of values, its largest score and its sum of
// weights.
struct AttentionBlock {
  HeadCache cache;
  int64_t tokens;
  int64_t heads;
  const int32_t* positions;  // These two for each token.
  const int32_t* last_seen;
  const uint32_t* selected;  // Null, or for each token a word for each of the table's pages.
  int64_t table_width;
  int64_t begin;  // On a page's edge.
  int64_t end;
  int64_t window;
  float soft_cap;
  const float* queries;  // [rows,depth], scaled.
  float* scores;         // Scratch, [rows,kScoreStride].
  float* results;        // [rows,result_stride], where the stride is a whole number of panels.
  int64_t result_stride;
  float* largest;
  float* totals;
  float* latent_scratch;  // latent_floats() of it.
};

constexpr int64_t kScoreBlock = 4 * kPagePositions;
constexpr int64_t kScoreStride = kScoreBlock + 16;

// The queries as panels, a page's keys as floats, and their scores. `rows` is a whole number of panels.
constexpr int64_t latent_floats(int64_t rows, int64_t depth) {
  return rows * depth + kPagePositions * (depth + 1 + rows);
}

// One token's causal convolution, with weights [taps,width].
struct TokenConvolution {
  int64_t taps;
  int64_t width;
  const float* const* rows;  // For each tap; null for zeros.
  const float* weights;
  const float* bias;  // May be null.
  bool has_silu;
  float* output;
};

// What multiplies the state, the update, the key and the query.
struct TokenTerms {
  float decay;
  float strength;
  float key_scale;
  float query_scale;
};

// One head of a linear recurrence, over some tokens.
struct HeadRecurrence {
  bool is_delta;
  int64_t tokens;
  int64_t key_depth;
  int64_t value_depth;
  const float* queries;
  const float* keys;
  const float* values;
  int64_t query_stride;  // From one token to the next.
  int64_t key_stride;
  int64_t value_stride;
  const TokenTerms* terms;
  float skip;
  const float* source;  // The state before; null for zeros.
  float* target;
  float* output;
  int64_t output_stride;
  bool is_row_major = false;  // The state is [key depth,value depth], and not in the kernel's panels.
};

struct SampleSettings {
  float temperature;
  float top_k;
  float top_p;
  float min_p;
  float draw;
};

struct TttTable;

struct LanguageTable {
  void (*multiply_narrow)(const NarrowProduct&);
  // `count` is a whole number of panel rows.
  void (*widen)(Element, const std::byte* source, float* target, int64_t count);
  void (*finish_row)(const ProductRow&);
  void (*turn)(const HeadTurn&, const float* input, float* output);
  // `scratch` holds `depth` floats. A latent cache takes only the key.
  void (*write_cache)(const HeadCache&, int64_t position, const float* key, const float* value,
                      float* scratch);
  void (*attend)(const AttentionBlock&);
  // As doppio.Sample, after its penalties. `weights` is scratch of the same length, and may be `logits`.
  int32_t (*sample)(const SampleSettings&, const float* logits, float* weights, int64_t count);
  void (*convolve_token)(const TokenConvolution&);
  float (*sum_of_squares)(const float* x, int64_t count);
  void (*recur)(const HeadRecurrence&);
  const TttTable& (*ttt)();
};

#if defined(DOPPIO_ISA)
namespace DOPPIO_ISA {
void multiply_narrow(const NarrowProduct& product);
void widen(Element element, const std::byte* source, float* target, int64_t count);
int64_t narrow_panel_width();
void write_cache(const HeadCache& cache, int64_t position, const float* key, const float* value,
                 float* scratch);
void attend(const AttentionBlock& block);
void convolve_token(const TokenConvolution& given);
float sum_of_squares(const float* x, int64_t count);
void recur(const HeadRecurrence& head);
}  // namespace DOPPIO_ISA
#endif

namespace baseline {
const LanguageTable& language_table();
}
namespace avx2 {
const LanguageTable& language_table();
}
namespace avx512 {
const LanguageTable& language_table();
}

}  // namespace doppio::kernels
