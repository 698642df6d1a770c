// Attention over a paged cache, four pages at a time, with a running softmax:
//
//   scores [rows,128] = queries [rows,depth] x keys [depth,32], for each page
//   weights           = exp(scores - largest so far); the results so far are rescaled if that grew
//   results          += weights [rows,32] x values [32,depth], for each page
//
// The rows are all the queries that share the head, so each key and value is read once for them.
#include "kernels/cpu/language_table.h"
#include "kernels/cpu/polynomials.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

HWY_INLINE int64_t larger(int64_t left, int64_t right) { return left > right ? left : right; }

// Where the parts of one page lie.
struct Page {
  Page(const HeadCache& cache, int64_t position)
      : element_bytes(cache.element == Element::kFloat32 ? 4
                      : cache.element == Element::kInt8  ? 1
                                                         : 2),
        values(cache.first_page + cache.pages[position / kPagePositions] * cache.page_stride),
        keys(values + (cache.is_latent ? 0 : kPagePositions * cache.depth * element_bytes)),
        value_scales(reinterpret_cast<float*>(keys + kPagePositions * cache.depth * element_bytes)),
        key_scales(cache.element == Element::kInt8 ? value_scales + (cache.is_latent ? 0 : kPagePositions)
                                                   : nullptr) {}

  int64_t element_bytes;
  std::byte* values;
  std::byte* keys;
  float* value_scales;
  float* key_scales;  // Null unless there are scales.
};

// Rounds to nearest, ties to even; `value` is a NaN or within float16's range.
[[maybe_unused]] uint16_t to_half(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t magnitude = bits & INT32_MAX;
  uint32_t half = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Next to 0.5, a float counts in float16's smallest steps.
  if (magnitude < 113U << 23) half = __builtin_bit_cast(uint32_t, __builtin_fabsf(value) + 0.5F) & 0xFFFF;
  if (__builtin_isnan(value) != 0) half = 0x7E00;
  return static_cast<uint16_t>(half | (bits >> 16 & 0x8000));
}

// Writes a key or value in the cache's type to the start of `scratch`, and returns its scale.
HWY_FLATTEN float narrow(const HeadCache& cache, const float* source, float* scratch) {
  constexpr float kLargestHalf = 65504;
  auto* bytes = reinterpret_cast<std::byte*>(scratch);
  if (cache.element == Element::kInt8) {
    const Range range = range_around_zero(source, cache.depth);
    const float scale = (range.high > -range.low ? range.high : -range.low) / INT8_MAX;
    quantize({scale > 0 ? scale : 1, 128, 0x80}, source, reinterpret_cast<uint8_t*>(bytes), cache.depth);
    return scale;
  }
  const float bound = cache.element == Element::kFloat16 ? kLargestHalf : kInfinity;
  for_each_vector(cache.depth, [&](int64_t index, int64_t lanes) {
    store(clip(load(source + index, lanes), splat(-bound), splat(bound)), scratch + index, lanes);
  });
  if (cache.element == Element::kFloat32) return 1;
#if defined(__F16C__)
  to_float16(scratch, bytes, cache.depth);
#else
  for (int64_t index = 0; index < cache.depth; ++index) {
    const uint16_t half = to_half(scratch[index]);
    __builtin_memcpy(bytes + 2 * index, &half, sizeof half);
  }
#endif
  return 1;
}

template <int64_t kBytes>
void scatter(const float* narrowed, int64_t depth, std::byte* column) {
  for (int64_t index = 0; index < depth; ++index) {
    __builtin_memcpy(column + index * kPagePositions * kBytes,
                     reinterpret_cast<const std::byte*>(narrowed) + index * kBytes, kBytes);
  }
}

void scale_columns(float* scores, int64_t rows, const float* scales) {
  for (int64_t row = 0; row < rows; ++row, scores += kScoreStride) {
    binary(Binary::kMul, {scores, false}, {scales, false}, scores, kPagePositions);
  }
}

// Whether no token has selected any of the page's positions.
bool is_passed_over(const AttentionBlock& block, int64_t position) {
  uint32_t any = block.selected == nullptr ? 1 : 0;
  for (int64_t token = 0; any == 0 && token < block.tokens; ++token)
    any = block.selected[token * block.table_width + position / kPagePositions];
  return any == 0;
}

// Returns whether any score is left.
bool hide_unselected(const uint32_t* words, int64_t begin, int64_t end, float* scores) {
  bool has_any = false;
  for (int64_t index = begin; index < end; ++index) {
    const bool is_selected = (words[index / kPagePositions] >> index % kPagePositions & 1) != 0;
    if (!is_selected) scores[index] = -kInfinity;
    has_any |= is_selected;
  }
  return has_any;
}

// Turns one row's scores for positions [0, count) of a block into weights; it sees [begin, end) of them.
HWY_FLATTEN void weigh(const AttentionBlock& block, int64_t row, int64_t begin, int64_t end, int64_t count,
                       const uint32_t* selected) {
  float* const scores = block.scores + row * kScoreStride;
  const int64_t padded = (count + kLanes - 1) / kLanes * kLanes;
  for (int64_t index = 0; block.soft_cap != 0 && index < padded; index += kLanes) {
    store(hn::Mul(tanh(hn::Mul(load(scores + index), splat(1 / block.soft_cap))), splat(block.soft_cap)),
          scores + index);
  }
  if (begin >= end || (selected != nullptr && !hide_unselected(selected, begin, end, scores))) {
    __builtin_memset(scores, 0, padded * sizeof(float));
    return;
  }
  for (int64_t index = 0; index < begin; ++index) scores[index] = -kInfinity;
  for (int64_t index = end; index < padded; ++index) scores[index] = -kInfinity;

  const Vector previous = splat(block.largest[row]);
  Vector largest = previous;
  for (int64_t index = 0; index < padded; index += kLanes) largest = hn::Max(largest, load(scores + index));
  largest = hn::MaxOfLanes(kFloats, largest);
  const auto weight_of = [&](Vector score) {
    return exp2_nonpositive(hn::Mul(hn::Sub(score, largest), splat(kLog2E)));
  };

  Vector total = splat(0);
  for (int64_t index = 0; index < padded; index += kLanes) {
    const Vector weight = weight_of(load(scores + index));
    store(weight, scores + index);
    total = hn::Add(total, weight);
  }
  const Vector shrink = weight_of(previous);
  float* results = block.results + row * block.result_stride;
  for (int64_t index = 0; index < block.result_stride; index += kLanes) {
    store(hn::Mul(load(results + index), shrink), results + index);
  }
  block.totals[row] = block.totals[row] * hn::GetLane(shrink) + sum_of_lanes(total);
  block.largest[row] = hn::GetLane(largest);
}

void arrange_queries(const AttentionBlock& block) {
  const int64_t rows = block.tokens * block.heads;
  const int64_t width = narrow_panel_width();
  float* next = block.latent_scratch;
  for (int64_t first = 0; first < rows; first += width) {
    for (int64_t index = 0; index < block.cache.depth; ++index) {
      for (int64_t row = first; row < first + width; ++row)
        *next++ = row < rows ? block.queries[row * block.cache.depth + index] : 0;
    }
  }
}

// A latent cache has no keys as columns. So they are the left side of the product, and the queries the right.
void score_latent_page(const AttentionBlock& block, const Page& page, int64_t count, float* scores) {
  const int64_t rows = block.tokens * block.heads;
  const int64_t width = narrow_panel_width();
  const int64_t depth = block.cache.depth;
  float* keys = block.latent_scratch + (rows + width - 1) / width * width * depth;
  float* sums = keys + kPagePositions * depth;
  widen(block.cache.element, page.values, keys, (count * depth + width - 1) / width * width);
  for (int64_t first = 0; first < rows; first += width) {
    const auto* queries = reinterpret_cast<const std::byte*>(block.latent_scratch + first * depth);
    multiply_narrow({Element::kFloat32, count, depth, keys, depth, queries, width, sums, width, false});
    for (int64_t row = first; row < smaller(rows, first + width); ++row) {
      for (int64_t key = 0; key < count; ++key)
        scores[row * kScoreStride + key] = sums[key * width + row - first];
    }
  }
}

void score_page(const AttentionBlock& block, int64_t position, int64_t count, float* scores) {
  const int64_t rows = block.tokens * block.heads;
  const int64_t width = narrow_panel_width();
  const Page page(block.cache, position);
  if (block.cache.is_latent) score_latent_page(block, page, count, scores);
  for (int64_t column = 0; column < count && !block.cache.is_latent; column += width) {
    // Meanwhile, the values before the keys are fetched.
    multiply_narrow({block.cache.element, rows, block.cache.depth, block.queries, block.cache.depth,
                     page.keys + column * page.element_bytes, kPagePositions, scores + column, kScoreStride,
                     false, page.values - page.keys});
  }
  if (page.key_scales != nullptr) scale_columns(scores, rows, page.key_scales);
}

// A depth that is no whole number of panels reads on into the next row, for results that nobody uses.
void add_page(const AttentionBlock& block, int64_t position, int64_t count, float* weights) {
  const int64_t rows = block.tokens * block.heads;
  const int64_t width = narrow_panel_width();
  const Page page(block.cache, position);
  // Meanwhile, the keys of the next block are fetched.
  const bool has_next = position + kScoreBlock < block.end;
  const int64_t to_next = has_next ? Page(block.cache, position + kScoreBlock).keys - page.values : 0;
  if (page.key_scales != nullptr) scale_columns(weights, rows, page.value_scales);
  for (int64_t column = 0; column < block.cache.depth; column += width) {
    multiply_narrow({block.cache.element, rows, count, weights, kScoreStride,
                     page.values + column * page.element_bytes, block.cache.depth, block.results + column,
                     block.result_stride, true, to_next});
  }
}

}  // namespace

void write_cache(const HeadCache& cache, int64_t position, const float* key, const float* value,
                 float* scratch) {
  const Page page(cache, position);
  const int64_t slot = position % kPagePositions;
  const float value_scale = narrow(cache, cache.is_latent ? key : value, scratch);
  __builtin_memcpy(page.values + slot * cache.depth * page.element_bytes, scratch,
                   cache.depth * page.element_bytes);
  if (page.key_scales != nullptr) page.value_scales[slot] = value_scale;
  if (cache.is_latent) return;

  const float key_scale = narrow(cache, key, scratch);
  (page.element_bytes == 4   ? scatter<4>
   : page.element_bytes == 2 ? scatter<2>
                             : scatter<1>)(scratch, cache.depth, page.keys + slot * page.element_bytes);
  if (page.key_scales != nullptr) page.key_scales[slot] = key_scale;
}

void attend(const AttentionBlock& block) {
  const int64_t rows = block.tokens * block.heads;
  __builtin_memset(block.results, 0, rows * block.result_stride * sizeof(float));
  for (int64_t row = 0; row < rows; ++row) {
    block.largest[row] = -kInfinity;
    block.totals[row] = 0;
  }
  if (block.cache.is_latent) arrange_queries(block);

  for (int64_t first = block.begin; first < block.end; first += kScoreBlock) {
    const int64_t count = smaller(kScoreBlock, block.end - first);
    for (int64_t offset = 0; offset < count; offset += kPagePositions) {
      if (is_passed_over(block, first + offset)) continue;
      score_page(block, first + offset, smaller(kPagePositions, count - offset), block.scores + offset);
    }
    for (int64_t token = 0, row = 0; token < block.tokens; ++token) {
      const int64_t end = block.last_seen[token] + 1 - first;
      const int64_t begin =
          block.window > 0 ? larger(block.positions[token] + 1 - first - block.window, 0) : 0;
      const uint32_t* selected = block.selected != nullptr
                                     ? block.selected + token * block.table_width + first / kPagePositions
                                     : nullptr;
      for (int64_t head = 0; head < block.heads; ++head)
        weigh(block, row++, begin, smaller(end, count), count, selected);
    }
    for (int64_t offset = 0; offset < count; offset += kPagePositions) {
      if (is_passed_over(block, first + offset)) continue;
      add_page(block, first + offset, smaller(kPagePositions, count - offset), block.scores + offset);
    }
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
