// AVX2's byte product multiplies twice as many numbers as its 16-bit one, but adds them in 16 bits. That is
// exact if the activations are small, and most are: a tensor's scale is set by its few largest values.
//
// The weights are the unsigned operand, and the activations less a centre the signed one. An octet is eight
// steps along the depth, and its products go to two 16-bit sums:
//
//   steps   0 2 | 1 3 | 4 6 | 5 7        (in the weights' order)
//   sum      A  |  B  |  A  |  B
//
// A sum cannot overflow if its positive activations total at most 127, and its negative ones at least -127,
// whatever the weights. An octet that breaks this is an outlier: it is zero in the product, and is added
// afterwards with 16-bit products. The rest take 5 instructions for 64 products, where 16-bit ones take 8.
#include <immintrin.h>

#include "kernels/cpu/integer_table.h"
#include "kernels/cpu/unroll.h"

namespace doppio::kernels::avx2 {
namespace {

constexpr int64_t kVectorBytes = sizeof(__m256i);
constexpr int64_t kLanes = kVectorBytes / sizeof(int32_t);
constexpr int64_t kPanelWidth = 2 * kLanes;
constexpr int64_t kOctetBytes = kPanelWidth * kOctetDepth;
constexpr int64_t kCacheLine = 64;

// 8 accumulators, 4 vectors of weights and 4 of products take all 16 registers.
constexpr int kTileRows = 4;

// The weights are stored plus this.
constexpr int32_t kWeightOffset = 128;

[[gnu::always_inline]] inline __m256i load(const void* source) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(source));
}

[[gnu::always_inline]] inline void store(__m256i value, void* target) {
  _mm256_storeu_si256(static_cast<__m256i*>(target), value);
}

[[gnu::always_inline]] inline __m256i broadcast_word(const void* source) {
  int32_t word = 0;
  __builtin_memcpy(&word, source, sizeof word);
  return _mm256_set1_epi32(word);
}

// Bit 8n is set if octet n is an outlier.
[[gnu::always_inline]] inline uint32_t find_outliers(__m256i bytes, __m256i centre) {
  const auto totals = [](__m256i magnitudes) {
    const __m256i halves = _mm256_adds_epu8(magnitudes, _mm256_srli_epi64(magnitudes, 32));
    return _mm256_adds_epu8(halves, _mm256_srli_epi64(halves, 16));
  };
  const __m256i both =
      _mm256_or_si256(totals(_mm256_subs_epu8(bytes, centre)), totals(_mm256_subs_epu8(centre, bytes)));
  const auto large = static_cast<uint32_t>(_mm256_movemask_epi8(both));
  return (large | large >> 1) & 0x01010101;
}

// The first `count` bytes, without reading at or past `limit`.
[[gnu::always_inline]] inline __m256i load_before(const uint8_t* source, int64_t count,
                                                  const uint8_t* limit) {
  if (limit - source >= kVectorBytes) return load(source);
  uint8_t copy[kVectorBytes] = {};
  __builtin_memcpy(copy, source, count);
  return load(copy);
}

[[gnu::always_inline]] inline int32_t sum_of_lanes(__m256i quarters) {
  const __m128i halves =
      _mm_add_epi32(_mm256_castsi256_si128(quarters), _mm256_extracti128_si256(quarters, 1));
  return _mm_cvtsi128_si32(_mm_add_epi32(halves, _mm_unpackhi_epi64(halves, halves)));
}

struct Tile {
  const std::byte* a;
  int64_t a_stride;
  const int32_t* row_sums;
  const int8_t* b;
  int64_t depth;
  int32_t* c;
  int64_t c_stride;
  uintptr_t prefetch;  // Each tile fetches its share of the next panel.
  int64_t prefetch_step;
};

// These two are assembly because the compiler computes several rows ahead, and spills the accumulators.
[[gnu::always_inline]] inline void widen_into(__m256i (&sums)[2], __m256i (&narrow)[2]) {
  static constexpr __m256i kOnes = __m256i{} + 0x0001000100010001;
  asm volatile("vpmaddwd %4, %2, %2\n\tvpmaddwd %4, %3, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
               : "+x"(sums[0]), "+x"(sums[1]), "+x"(narrow[0]), "+x"(narrow[1])
               : "m"(kOnes));
}

[[gnu::always_inline]] inline void multiply_octet(const std::byte* a, const __m256i (&b)[4],
                                                  __m256i (&narrow)[2]) {
  __m256i first = broadcast_word(a);
  __m256i second = broadcast_word(a + kQuadDepth);
  asm volatile(
      "vpmaddubsw %2, %4, %0\n\tvpmaddubsw %2, %5, %1\n\t"
      "vpmaddubsw %3, %6, %2\n\tvpmaddubsw %3, %7, %3\n\t"
      "vpaddw %2, %0, %0\n\tvpaddw %3, %1, %1"
      : "=&x"(narrow[0]), "=&x"(narrow[1]), "+&x"(first), "+&x"(second)
      : "x"(b[0]), "x"(b[1]), "x"(b[2]), "x"(b[3]));
}

template <int kRows>
[[gnu::always_inline]] inline void multiply_tile(Tile& tile) {
  __m256i sums[kRows][2];
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    sums[row][0] = sums[row][1] = _mm256_set1_epi32(-kWeightOffset * tile.row_sums[row]);
  }

  // A step's last row is widened after the next step's loads, which it then hides.
  __m256i narrow[2] = {};
  const int8_t* b = tile.b;
  for (const std::byte* a = tile.a; a != tile.a + tile.depth; a += kOctetDepth, b += kOctetBytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the weights; it is never read.
    __builtin_prefetch(reinterpret_cast<const void*>(tile.prefetch), 0, 2);
    tile.prefetch += tile.prefetch_step;
    const __m256i weights[] = {load(b), load(b + kVectorBytes), load(b + 2 * kVectorBytes),
                               load(b + 3 * kVectorBytes)};
    DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
      widen_into(sums[(row + kRows - 1) % kRows], narrow);
      multiply_octet(a + row * tile.a_stride, weights, narrow);
    }
  }
  widen_into(sums[kRows - 1], narrow);

  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row, tile.c += tile.c_stride) {
    store(sums[row][0], tile.c);
    store(sums[row][1], tile.c + kLanes);
  }
  tile.a += kRows * tile.a_stride;
  tile.row_sums += kRows;
}

[[gnu::noinline]] void multiply_panel(const Tile& first, int64_t rows) {
  Tile tile = first;
  for (; rows >= kTileRows; rows -= kTileRows) multiply_tile<kTileRows>(tile);
  for (; rows > 0; --rows) multiply_tile<1>(tile);
}

// A word's low bytes are the weights of a quad's first two steps, and its high bytes those of the others.
[[gnu::always_inline]] inline __m256i quad_products(const int16_t* values, const int8_t* quad) {
  const __m256i weights = load(quad);
  const __m256i low = _mm256_and_si256(weights, _mm256_set1_epi16(0xff));
  return _mm256_add_epi32(_mm256_madd_epi16(low, broadcast_word(values)),
                          _mm256_madd_epi16(_mm256_srli_epi16(weights, 8), broadcast_word(values + 2)));
}

void add_outliers(const Outliers outliers, const int8_t* panel, int32_t* c, int64_t c_stride) {
  for (const Outlier* outlier = outliers.list; outlier != outliers.list + outliers.count; ++outlier) {
    DOPPIO_UNROLL for (int vector = 0; vector < 2; ++vector) {
      const int8_t* b = panel + outlier->step * kPanelWidth + vector * kVectorBytes;
      const __m256i products =
          _mm256_add_epi32(quad_products(outlier->values, b),
                           quad_products(outlier->values + kQuadDepth, b + kOctetBytes / 2));
      int32_t* sums = c + outlier->row * c_stride + vector * kLanes;
      store(_mm256_add_epi32(load(sums), products), sums);
    }
  }
}

}  // namespace

bool prepare_small(const IntegerRows& block, Outliers& outliers) {
  const IntegerRows rows = block;
  const __m256i centre = _mm256_set1_epi8(static_cast<char>(rows.centre));
  const __m256i flip = _mm256_set1_epi8(static_cast<char>(rows.flip));
  const __m256i in_weights_order =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15));
  const int64_t rest = rows.depth % kVectorBytes;
  const int64_t whole = rows.depth - rest;
  const __m256i is_in_row = _mm256_cmpgt_epi8(
      _mm256_set1_epi8(static_cast<char>(rest)),
      _mm256_setr_epi64x(0x0706050403020100, 0x0f0e0d0c0b0a0908, 0x1716151413121110, 0x1f1e1d1c1b1a1918));
  const uint8_t* limit = rows.source + (rows.rows - 1) * rows.source_stride + rows.depth;

  int64_t count = 0;
  for (int64_t row = 0; row < rows.rows; ++row) {
    const uint8_t* source = rows.source + row * rows.source_stride;
    std::byte* target = rows.target + row * rows.target_stride;
    __m256i sums = _mm256_setzero_si256();
    int64_t step = 0;
    for (; step < rows.depth; step += kVectorBytes) {
      const __m256i bytes =
          step < whole
              ? _mm256_xor_si256(load(source + step), flip)
              : _mm256_blendv_epi8(centre, _mm256_xor_si256(load_before(source + step, rest, limit), flip),
                                   is_in_row);
      sums = _mm256_add_epi32(sums, _mm256_sad_epu8(bytes, _mm256_setzero_si256()));
      store(_mm256_shuffle_epi8(_mm256_sub_epi8(bytes, centre), in_weights_order), target + step);

      for (uint32_t found = find_outliers(bytes, centre); found != 0; found &= found - 1) {
        if (count == outliers.capacity) return false;
        const int first = __builtin_ctz(found);
        uint8_t copy[kVectorBytes];
        store(bytes, copy);
        Outlier& outlier = outliers.list[count++];
        outlier.row = static_cast<int32_t>(row);
        outlier.step = static_cast<int32_t>(step + first);
        _mm_storeu_si128(
            reinterpret_cast<__m128i*>(outlier.values),
            _mm_sub_epi16(_mm_cvtepu8_epi16(_mm_loadu_si64(copy + first)), _mm_set1_epi16(rows.centre)));
        __builtin_memset(target + outlier.step, 0, kOctetDepth);
      }
    }
    rows.sums[row] = sum_of_lanes(sums) - static_cast<int32_t>(step) * rows.centre;
    // Well ahead of their share of the list, the outliers would fill it later, with more work lost.
    if (count * rows.rows > outliers.capacity * (row + 1 + rows.rows / 8)) return false;
  }
  outliers.count = count;
  return true;
}

void multiply_small(const IntegerGemm& product, const int32_t* row_sums, const Outliers& outliers) {
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t prefetch_step = tiles > 1 ? (kOctetBytes + tiles - 1) / tiles : kCacheLine;
  for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
    const int8_t* panel = product.b + column * product.depth;
    const auto next = reinterpret_cast<uintptr_t>(panel + kPanelWidth * product.depth);
    multiply_panel({product.a, product.a_stride, row_sums, panel, product.depth, product.c + column,
                    product.c_stride, next, prefetch_step},
                   product.rows);
    add_outliers(outliers, panel, product.c + column, product.c_stride);
  }
}

}  // namespace doppio::kernels::avx2
