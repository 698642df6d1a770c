// The tile is the float GEMM's, with a 32-bit word of the left-hand row where that has one float:
//
//   VNNI, NEON dot product   a word is 4 bytes, and one instruction adds their 4 products
//   AMX                      the same words, in tiles of 16 rows x 16 columns x 64 steps
//   the others               a word is 2 16-bit numbers. x86's byte product saturates at 16 bits (two
//                            255 x 127 do not fit), so both sides are widened first and nothing is lost.
#include "kernels/cpu/integer_table.h"
#include "kernels/cpu/unroll.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

#if DOPPIO_AMX
#include "kernels/cpu/tiles.h"
#endif

// A builder's flags can make any table an AVX2 one, or this one an AVX-512 one.
#if defined(__x86_64__) && defined(__AVX2__) && defined(__BMI2__) && !defined(__AVX512BW__)
#define DOPPIO_SMALL_PRODUCTS 1
#endif

namespace doppio::kernels::DOPPIO_ISA {
namespace {

#if defined(__AVX512BW__)
constexpr int64_t kLanes = 16;
#elif defined(__AVX2__)
constexpr int64_t kLanes = 8;
#else
constexpr int64_t kLanes = 4;
#endif

#if defined(__AVX512BW__) || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif

#if (defined(__AVX512VNNI__) && defined(__AVX512BW__)) || defined(__ARM_FEATURE_DOTPROD)
constexpr bool kWidens = false;
#else
constexpr bool kWidens = true;
#endif

// small_products.cc shares these weights, and wants them unsigned. It sums four activations, and four zeros
// must not make an outlier.
#if DOPPIO_SMALL_PRODUCTS
constexpr int32_t kLeastCentre = 31;
constexpr int32_t kMostCentre = 255 - kLeastCentre;
constexpr uint8_t kWeightFlip = 0x80;
#else
#if defined(__ARM_FEATURE_DOTPROD)
constexpr int32_t kLeastCentre = 128;
#else
constexpr int32_t kLeastCentre = 0;
#endif
constexpr int32_t kMostCentre = kLeastCentre;
constexpr uint8_t kWeightFlip = 0;
#endif

constexpr int64_t kPanelWidth = kTileVectors * kLanes;
constexpr int64_t kPanelRowBytes = kPanelWidth * kQuadDepth;
constexpr int64_t kCacheLine = 64;

using Words = int32_t __attribute__((vector_size(4 * kLanes)));
using UnsignedWords = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = int16_t __attribute__((vector_size(4 * kLanes)));
using UnsignedHalves = uint16_t __attribute__((vector_size(4 * kLanes)));

template <typename T>
[[gnu::always_inline]] inline T read(const void* source) {
  T value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <typename T>
[[gnu::always_inline]] inline void write(T value, void* target) {
  __builtin_memcpy(target, &value, sizeof value);
}

constexpr int64_t smaller(int64_t left, int64_t right) { return left < right ? left : right; }

void prepare(const IntegerRows& block) {
  constexpr int kChunk = kWidens ? 16 : sizeof(Words);
  using Bytes = uint8_t __attribute__((vector_size(kChunk)));
  using Wide = uint16_t __attribute__((vector_size(2 * kChunk)));
  const IntegerRows rows = block;
  const auto convert = [&](const uint8_t* source, std::byte* target, int64_t step) {
    const Bytes bytes = read<Bytes>(source) ^ rows.flip;
    if constexpr (kWidens) {
      const Wide wide = __builtin_convertvector(bytes, Wide) - uint16_t{rows.centre};
      __builtin_memcpy(target + 2 * step, &wide, sizeof wide);
    } else {
      write<Bytes>(bytes - rows.centre, target + step);
    }
  };

  // A row's last chunk reads on into the next row, if that is there; the padded weights cancel it.
  const int64_t readable = (rows.rows - 1) * rows.source_stride + rows.depth;
  for (int64_t row = 0; row < rows.rows; ++row) {
    const uint8_t* source = rows.source + row * rows.source_stride;
    std::byte* target = rows.target + row * rows.target_stride;
    const int64_t whole = smaller(rows.depth, readable - row * rows.source_stride - (kChunk - 1));
    int64_t step = 0;
    for (; step < whole; step += kChunk) convert(source + step, target, step);
    if (step < rows.depth) {
      uint8_t last[kChunk] = {};
      __builtin_memcpy(last, source + step, rows.depth - step);
      convert(last, target, step);
    }
    if (rows.sums == nullptr) continue;

    // The fixed length lets -O2 vectorise the sum.
    const auto term = [&](int64_t index) { return source[index] ^ rows.flip; };
    int32_t sum = -rows.centre * static_cast<int32_t>(rows.depth);
    for (step = 0; step + kCacheLine <= rows.depth; step += kCacheLine) {
      for (int index = 0; index < kCacheLine; ++index) sum += term(step + index);
    }
    for (; step < rows.depth; ++step) sum += term(step);
    rows.sums[row] = sum;
  }
}

#if DOPPIO_AMX

constexpr int64_t kTileRows = 2 * kUnitRows;
constexpr int64_t kDepthAlignment = 64;
constexpr bool kReadsWholeTiles = true;

// Registers 0 to 3 are a 2x2 block of sums, 4 and 5 its rows, 6 and 7 its columns.
void multiply_block(const IntegerGemm& product, int64_t row, int64_t column, const int8_t* b,
                    const int8_t* next) {
  const std::byte* a = product.a + row * product.a_stride;
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t step = 0; step < product.depth; step += kDepthAlignment) {
    const int8_t* weights = b + step * kPanelWidth;
    _tile_loadd(4, a + step, product.a_stride);
    _tile_loadd(6, weights, kPanelRowBytes);
    _tile_dpbusd(0, 4, 6);
    _tile_loadd(7, weights + kCacheLine, kPanelRowBytes);
    _tile_dpbusd(1, 4, 7);
    _tile_loadd(5, a + kUnitRows * product.a_stride + step, product.a_stride);
    _tile_dpbusd(2, 5, 6);
    _tile_dpbusd(3, 5, 7);
    for (int line = 0; next != nullptr && line < 8; ++line, next += kCacheLine)
      __builtin_prefetch(next, 0, 2);
  }
  int32_t* c = product.c + row * product.c_stride + column;
  const int64_t stride = product.c_stride * static_cast<int64_t>(sizeof(int32_t));
  _tile_stored(0, c, stride);
  _tile_stored(1, c + kLanes, stride);
  _tile_stored(2, c + kUnitRows * product.c_stride, stride);
  _tile_stored(3, c + kUnitRows * product.c_stride + kLanes, stride);
}

void multiply(const IntegerGemm& product) {
  constexpr int64_t kBlockColumns = 2 * kLanes;
  constexpr int64_t kPrefetchParts = 8;
  const int64_t panel_bytes = product.depth * kPanelWidth;
  const Tiles tiles;
  for (int64_t first = 0; first < product.columns; first += kPanelWidth) {
    const int8_t* panel = product.b + first * product.depth;
    int64_t part = first + kPanelWidth < product.columns ? 0 : kPrefetchParts;
    for (int64_t row = 0; row < product.rows; row += kTileRows) {
      for (int64_t column = first; column < smaller(first + kPanelWidth, product.columns);
           column += kBlockColumns) {
        const int8_t* next =
            part < kPrefetchParts ? panel + panel_bytes + part++ * panel_bytes / kPrefetchParts : nullptr;
        multiply_block(product, row, column, panel + (column - first) * kQuadDepth, next);
      }
    }
  }
}

#else

constexpr int64_t kTileRows = 6;
constexpr int64_t kDepthAlignment = kQuadDepth;
constexpr bool kReadsWholeTiles = false;

// Adds to each lane of `sums` the products of the numbers in that lane's words.
[[gnu::always_inline]] inline void accumulate(Words& sums, Words a, Words b) {
#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
  // With the intrinsic, GCC copies each accumulator to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(__AVX2__)
  // Left to itself, the compiler computes several products ahead and spills the accumulators for them.
  Words products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
#elif defined(__SSE2__)
  sums += reinterpret_cast<Words>(_mm_madd_epi16(reinterpret_cast<__m128i>(a), reinterpret_cast<__m128i>(b)));
#elif defined(__ARM_FEATURE_DOTPROD)
  sums = vdotq_s32(sums, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
#else
  const auto low = [](Words words) {
    return reinterpret_cast<Words>(reinterpret_cast<UnsignedWords>(words) << 16) >> 16;
  };
  sums += low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

template <int kVectors>
[[gnu::always_inline]] inline void accumulate_row(Words (&sums)[kVectors], Words a,
                                                  const Words (&b)[kVectors]) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  // With both products ahead of both sums, Zen gives fewer of the sums to its two multiplying pipes.
  if constexpr (kVectors == 2 && kWidens) {
    Words products;
    asm("vpmaddwd %4, %3, %2\n\tvpmaddwd %5, %3, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
        : "+x"(sums[0]), "+x"(sums[1]), "=&x"(products), "+&x"(a)
        : "x"(b[0]), "x"(b[1]));
    return;
  }
#endif
  DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) accumulate(sums[vector], a, b[vector]);
}

struct Tile {
  int64_t words;
  const std::byte* a;
  int64_t a_stride;
  const std::byte* b;
  int32_t* c;
  int64_t c_stride;
  bool adds_to_c;
  uintptr_t prefetch;  // As in the float GEMM, each tile fetches its share of the next weights.
  int64_t prefetch_step;
};

template <int kRows, int kVectors>
void multiply_tile(const Tile& tile) {
  Words sums[kRows][kVectors];
  const std::byte* a[kRows];
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    a[row] = tile.a + row * tile.a_stride;
    DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      sums[row][vector] =
          tile.adds_to_c ? read<Words>(tile.c + row * tile.c_stride + vector * kLanes) : Words{};
    }
  }

  const std::byte* b = tile.b;
  uintptr_t prefetch = tile.prefetch;
  const int64_t prefetch_step = tile.prefetch_step;
  const int64_t end = tile.words * static_cast<int64_t>(sizeof(int32_t));
  constexpr int kWordsInQuad = kWidens ? 2 : 1;
  for (int64_t offset = 0; offset < end; offset += kWordsInQuad * sizeof(int32_t)) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the weights; it is never read.
    __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
    prefetch += prefetch_step;
    DOPPIO_UNROLL for (int word = 0; word < kWordsInQuad; ++word, b += kPanelRowBytes) {
      Words weights[kVectors];
      DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) weights[vector] =
          read<Words>(b + vector * sizeof(Words));
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
        const Words element = Words{} + read<int32_t>(a[row] + offset + word * sizeof(int32_t));
        accumulate_row(sums[row], element, weights);
      }
    }
  }

  int32_t* const c = tile.c;
  const int64_t stride = tile.c_stride;
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector)
        write(sums[row][vector], c + row * stride + vector * kLanes);
  }
}

template <int kVectors>
void run_tile(const Tile& tile, int64_t rows, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return run_tile<kVectors - 1>(tile, rows, vectors);
  }
  static constexpr void (*kByRows[kTileRows])(const Tile&) = {
      multiply_tile<1, kVectors>, multiply_tile<2, kVectors>, multiply_tile<3, kVectors>,
      multiply_tile<4, kVectors>, multiply_tile<5, kVectors>, multiply_tile<6, kVectors>};
  kByRows[rows - 1](tile);
}

// The low bytes of a word's halves are its first two steps along the depth, and the high bytes the others,
// so three shifts turn a row of quads into two rows of pairs.
[[maybe_unused]] void widen_panel(const int8_t* panel, int64_t quads, std::byte* pairs) {
  for (int64_t quad = 0; quad < quads; ++quad, panel += kPanelRowBytes, pairs += 2 * kPanelRowBytes) {
    DOPPIO_UNROLL for (size_t offset = 0; offset < kPanelRowBytes; offset += sizeof(Halves)) {
      const UnsignedHalves halves = read<UnsignedHalves>(panel + offset) ^ uint16_t { kWeightFlip * 0x101 };
      write(reinterpret_cast<Halves>(halves << 8) >> 8, pairs + offset);
      write(reinterpret_cast<Halves>(halves) >> 8, pairs + kPanelRowBytes + offset);
    }
  }
}

void multiply(const IntegerGemm& product) {
  // This much of a panel stays in the nearest cache while the rows pass over it.
  constexpr int64_t kChunkBytes = 16384;
  constexpr int64_t kWordsInQuad = kWidens ? 2 : 1;
  constexpr int64_t kChunkQuads = kWidens ? kChunkBytes / (2 * kPanelRowBytes) : 1024;
  alignas(kCacheLine) std::byte pairs[kWidens ? kChunkBytes : 1];

  const int64_t tile_count = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t least_rows = product.rows / tile_count;
  const int64_t longer_tiles = product.rows % tile_count;
  const int64_t quads = product.depth / kQuadDepth;
  const int64_t prefetch_step = smaller((kPanelRowBytes + tile_count - 1) / tile_count, kCacheLine);

  const int8_t* weights = product.b;
  for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
    const int64_t vectors = (smaller(kPanelWidth, product.columns - column) + kLanes - 1) / kLanes;
    for (int64_t first = 0; first < quads; first += kChunkQuads) {
      const int64_t count = smaller(kChunkQuads, quads - first);
      if constexpr (kWidens) widen_panel(weights, count, pairs);
      Tile tile = {count * kWordsInQuad,
                   product.a + first * kWordsInQuad * sizeof(int32_t),
                   product.a_stride,
                   kWidens ? pairs : reinterpret_cast<const std::byte*>(weights),
                   product.c + column,
                   product.c_stride,
                   first > 0,
                   0,
                   prefetch_step};
      weights += count * kPanelRowBytes;
      tile.prefetch = reinterpret_cast<uintptr_t>(weights);

      for (int64_t index = 0; index < tile_count; ++index) {
        const int64_t rows = least_rows + (index < longer_tiles ? 1 : 0);
        run_tile<kTileVectors>(tile, rows, vectors);
        tile.a += rows * tile.a_stride;
        tile.c += rows * tile.c_stride;
        tile.prefetch += prefetch_step * count;
      }
    }
  }
}

#endif

// Blocks of rows are whole tiles of the small products too.
constexpr bool kHasSmallProducts = kWeightFlip != 0;

constexpr IntegerTable kTable = {
    .name = DOPPIO_ISA_NAME,
    .panel_width = kPanelWidth,
    .tile_rows = kHasSmallProducts ? 2 * kTileRows : kTileRows,
    .depth_alignment = kHasSmallProducts ? kOctetDepth : kDepthAlignment,
    .row_element_bytes = kWidens ? 2 : 1,
    .reads_whole_tiles = kReadsWholeTiles,
    .least_centre = kLeastCentre,
    .most_centre = kMostCentre,
    .weight_flip = kWeightFlip,
    .quad_order = {0, kWidens ? 2 : 1, kWidens ? 1 : 2, 3},
    .prepare = prepare,
    .multiply = multiply,
#if DOPPIO_SMALL_PRODUCTS
    .prepare_small = avx2::prepare_small,
    .multiply_small = avx2::multiply_small,
#endif
};

}  // namespace

const IntegerTable& integer_table() { return kTable; }

}  // namespace doppio::kernels::DOPPIO_ISA
