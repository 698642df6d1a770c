// Many rows times one panel of block weights. A slice of the panel is unpacked to a byte for each code, and
// stays in the nearest cache while every tile of rows passes over it:
//
//            group                panel
//   rows  | bytes terms | ...  x  | steps, scales, minimums |   ->  a tile of integers in registers for each
//                                 | ...                     |       group, scaled and added to the floats
//
// So one tile kernel serves every format, and unpacking costs about as much as two rows.
#include "kernels/cpu/block_readers.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace lanes {
namespace {

// The integers take 8 of 16 registers or 12 of 32. The floats take as many again, if there is room.
#if defined(__AVX512BW__) || defined(__aarch64__)
constexpr int kTileRows = 6;
#else
constexpr int kTileRows = 4;
#endif

constexpr int kSmallestGroup = 16;
constexpr int64_t kTermBytes = sizeof(GroupTerms);

// What the kernels take off each code as they see it.
int center_of(const BlockFormat& format) {
  if (is_whole(format)) return kHasSignedBytes ? 0 : 128;
  return format.center;
}

Reader reader_for(const BlockFormat& format) {
  if (format.grid.points != nullptr) return grid_reader(format);
  return format.bits <= 2 && format.group_size > kSmallestGroup ? ternary_reader(format)
                                                                : affine_reader(format);
}

struct Tile {
  const BlockFormat& format;
  const std::byte* weights;
  const std::byte* records;
  int64_t groups;
  float* sums;
  int64_t sums_stride;
};

template <int kRows, bool kIsWhole>
DOPPIO_INLINE void add_group(const Words (&integers)[kRows][kPanelVectors], const std::byte* scales,
                             const std::byte* terms, int64_t record_bytes,
                             Floats (&sums)[kRows][kPanelVectors], bool has_minimum) {
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    const auto* term = reinterpret_cast<const GroupTerms*>(terms + row * record_bytes);
    const Floats scale = splat(term->scale);
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      Floats& sum = sums[row][vector];
      const Floats product =
          total_of<kIsWhole>(integers[row][vector]) * read<Floats>(scales + vector * kBytes);
      sum = multiply_add(product, scale, sum);
      if (has_minimum)
        sum = multiply_add(read<Floats>(scales + kRowBytes + vector * kBytes), splat(term->sum), sum);
    }
  }
}

// kGroup is 0 for the ternary formats, whose groups are any number of chunks and may have planes.
template <int kRows, int kGroup, bool kIsWhole>
void multiply_tile(const Tile& tile) {
  constexpr int kSteps = kGroup != 0 ? kGroup / kStepDepth : kChunkSteps;
  const int64_t group_size = kGroup != 0 ? kGroup : tile.format.group_size;
  const int planes = kGroup != 0 ? 1 : tile.format.planes;
  const int64_t record_bytes = group_size + kTermBytes;
  const bool has_minimum = tile.format.has_minimum;
  Floats sums[kRows][kPanelVectors];
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) sums[row][vector] =
        read<Floats>(tile.sums + row * tile.sums_stride + vector * kCount);
  }
  const std::byte* weights = tile.weights;
  const std::byte* const end = tile.records + tile.groups * kRows * record_bytes;

  for (const std::byte* records = tile.records; records != end; records += kRows * record_bytes) {
    for (int plane = 0; plane < planes; ++plane, weights += 2 * kRowBytes) {
      Words integers[kRows][kPanelVectors];
      DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
        const auto* term = reinterpret_cast<const GroupTerms*>(records + row * record_bytes + group_size);
        DOPPIO_UNROLL for (Words& sum : integers[row]) sum = splat(term->start);
      }
      for (int64_t first = 0; first < group_size; first += int64_t{kSteps} * kStepDepth) {
        DOPPIO_UNROLL for (int64_t step = 0; step < kSteps; ++step, weights += kRowBytes) {
          const Words codes[kPanelVectors] = {pinned(read<Words>(weights)),
                                              pinned(read<Words>(weights + kBytes))};
          DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
            const Words activations =
                splat(read<int32_t>(records + row * record_bytes + first + step * kStepDepth));
            DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
              integers[row][vector] =
                  add_products<kIsWhole>(integers[row][vector], codes[vector], activations);
            }
          }
        }
      }
      if (has_minimum) {
        add_group<kRows, kIsWhole>(integers, weights, records + group_size, record_bytes, sums, true);
      } else {
        add_group<kRows, kIsWhole>(integers, weights, records + group_size, record_bytes, sums, false);
      }
    }
  }
  DOPPIO_UNROLL for (int row = 0; row < kRows; ++row) {
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector)
        write(sums[row][vector], tile.sums + row * tile.sums_stride + vector * kCount);
  }
}

using TileKernel = void (*)(const Tile&);

template <int kRows = kTileRows>
TileKernel tile_kernel(const BlockFormat& format, int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_kernel<kRows - 1>(format, rows);
  }
  if (format.group_size == kSmallestGroup) {
    return is_whole(format) ? multiply_tile<kRows, kSmallestGroup, kAddsPairs>
                            : multiply_tile<kRows, kSmallestGroup, false>;
  }
  if (is_whole(format)) return multiply_tile<kRows, kChunkDepth, kAddsPairs>;
  return format.bits <= 2 ? multiply_tile<kRows, 0, false> : multiply_tile<kRows, kChunkDepth, false>;
}

void multiply_many(const BlockProduct& product) {
  const BlockFormat& format = *product.format;
  reader_for(format).unpack(format, product.weights, product.depth, product.scratch);

  const int64_t record_bytes = format.group_size + kTermBytes;
  const int64_t row_bytes = product.total_depth / format.group_size * record_bytes;
  const int64_t skipped_bytes = product.first_depth / format.group_size * record_bytes;
  const int64_t groups = product.depth / format.group_size;
  for (int64_t row = 0; row < product.rows; row += kTileRows) {
    const int64_t rows = product.rows - row < kTileRows ? product.rows - row : kTileRows;
    tile_kernel(format,
                rows)({format, product.scratch, product.activations + row * row_bytes + rows * skipped_bytes,
                       groups, product.sums + row * product.sums_stride, product.sums_stride});
  }
}

void multiply_few(const BlockProduct& product) {
  const Reader reader = reader_for(*product.format);
  for (int64_t row = 0; row < product.rows; ++row) reader.multiply_row(product, row);
}

void decode(const BlockFormat& format, Blocks weights, int64_t depth, std::byte* scratch, float* target) {
  reader_for(format).unpack(format, weights, depth, scratch);
  const int64_t steps = format.group_size / kStepDepth;
  const int center = center_of(format);
  const bool is_signed = is_whole(format) && kHasSignedBytes;
  for (int64_t slab = 0; slab < depth / format.group_size * format.planes; ++slab) {
    const std::byte* group = scratch + slab * (steps + 2) * kRowBytes;
    for (int64_t vector = 0; vector < kPanelVectors; ++vector, group += kBytes) {
      const auto scale = read<Floats>(group + steps * kRowBytes);
      const auto minimum = read<Floats>(group + (steps + 1) * kRowBytes);
      float* row = target + slab / format.planes * format.group_size * kPanelWidth + vector * kCount;
      const bool is_first_plane = slab % format.planes == 0;
      for (int64_t step = 0; step < steps; ++step) {
        const Words codes =
            read<Words>(group + step * kRowBytes) ^ splat(is_signed ? INT32_C(-0x7F7F7F80) : 0);
        DOPPIO_UNROLL for (int byte = 0; byte < kStepDepth; ++byte, row += kPanelWidth) {
          const Floats level = to_floats(((codes >> (8 * byte)) & 0xFF) - (is_signed ? 128 : center));
          write(multiply_add(level, scale, is_first_plane ? minimum : read<Floats>(row)), row);
        }
      }
    }
  }
}

// Four lanes keep each byte of a word apart, which the starting sum needs.
using Quad = float __attribute__((vector_size(16)));
using QuadWords = int32_t __attribute__((vector_size(16)));
constexpr int64_t kQuad = 4;

// Compared as integers, a NaN is the largest, and so reaches the result through the scale.
DOPPIO_INLINE float largest_magnitude(const float* group, int64_t count) {
  const auto larger = [](QuadWords left, QuadWords right) { return left > right ? left : right; };
  QuadWords largest = {};
  for (int64_t index = 0; index < count; index += kSmallestGroup) {
    DOPPIO_UNROLL for (int64_t offset = 0; offset < kSmallestGroup; offset += kQuad) {
      largest = larger(largest, read<QuadWords>(group + index + offset) & INT32_MAX);
    }
  }
  largest = larger(largest, __builtin_shufflevector(largest, largest, 2, 3, 0, 1));
  return as<float>(larger(largest, __builtin_shufflevector(largest, largest, 1, 0, 3, 2))[0]);
}

DOPPIO_INLINE void write_bytes(const QuadWords (&words)[kQuad], std::byte* target) {
#if defined(__SSE2__)
  const __m128i first = _mm_packs_epi32(as<__m128i>(words[0]), as<__m128i>(words[1]));
  write(_mm_packs_epi16(first, _mm_packs_epi32(as<__m128i>(words[2]), as<__m128i>(words[3]))), target);
#else
  using QuadBytes = int8_t __attribute__((vector_size(kQuad)));
  for (int64_t quad = 0; quad < kQuad; ++quad)
    write(__builtin_convertvector(words[quad], QuadBytes), target + quad * kQuad);
#endif
}

void round_row(const BlockFormat& format, const float* row, int64_t depth, int64_t tile_rows,
               std::byte* target) {
  // Adding 1.5 * 2^23 rounds, and leaves the two's complement in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const int64_t size = format.group_size;
  const int center = center_of(format);
  for (const float* end = row + depth; row != end; row += size, target += tile_rows * (size + kTermBytes)) {
    const float largest = largest_magnitude(row, size);
    const float scale = largest / INT8_MAX;
    const bool is_usable = largest > 1e-30F && largest < __builtin_inff();
    const float factor = is_usable ? INT8_MAX / largest : 0;
    QuadWords sums = {};
    for (int64_t index = 0; index < size; index += kSmallestGroup) {
      QuadWords words[kQuad];
      DOPPIO_UNROLL for (int64_t quad = 0; quad < kQuad; ++quad) {
        const Quad scaled = is_usable ? read<Quad>(row + index + quad * kQuad) * factor : Quad{};
        words[quad] = as<QuadWords>(scaled + kRounder) - as<int32_t>(kRounder);
        sums += words[quad];
      }
      write_bytes(words, target + index);
    }

    // x86 pairs neighbouring bytes, and so does the portable product.
    const int32_t low = sums[0] + sums[1];
    const int32_t high = sums[2] + sums[3];
    const auto pairs = static_cast<uint32_t>(-center * high) << 16 | static_cast<uint16_t>(-center * low);
    write(GroupTerms{scale, scale * static_cast<float>(low + high),
                     kAddsPairs ? as<int32_t>(pairs) : -center * (low + high)},
          target + size);
  }
}

// The most that a slice unpacks to: three planes, with two more rows for each group of a chunk.
constexpr size_t kScratchBytes =
    kMostPlanes * (kSliceDepth / kStepDepth + 2 * kSliceDepth / kChunkDepth) * kRowBytes;

constexpr BlockTable kTable = {kPanelWidth, kTileRows,    kScratchBytes, kHasSignedBytes,
                               round_row,   multiply_few, multiply_many, decode};

}  // namespace
}  // namespace lanes

const BlockTable& block_table() { return lanes::kTable; }

}  // namespace doppio::kernels::DOPPIO_ISA
