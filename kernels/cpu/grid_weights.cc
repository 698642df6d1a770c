// Weights that are points of a grid. A block is expanded, in the nearest cache, to codes of four bits with
// sub-scales, and then read as any such block:
//
//   1. vectors make each point's number, each chunk's signs and the sub-scales;
//   2. plain loads look the points up, which is quicker than a gather instruction; AVX-512's
//      permutations are quicker still, for all but the largest grid;
//   3. vectors add the signs.
//
// Each pass covers the whole block, so that no vector is read while its parts are still being stored.
#include "kernels/cpu/group_layout.h"

namespace doppio::kernels::DOPPIO_ISA::lanes {
namespace {

constexpr int kBlockChunks = 8;
constexpr int kChunkWords = 4;

struct ExpandedBlock {
  alignas(kCacheLine) uint32_t codes[kChunkWords][kBlockChunks][kPanelWidth];
  alignas(kCacheLine) int8_t sub_scales[2 * kBlockChunks * kPanelWidth];
};

// Points p and p + 2 of a word of four, in the halves of a word.
template <int kPointWords>
using PointNumbers = uint32_t[2 * kPointWords][kBlockChunks][kPanelWidth];

DOPPIO_INLINE UnsignedWords bit_field(UnsignedWords words, int first, int count) {
  return words >> first & ((1U << count) - 1);
}

// Returns the signs. Where the last of eight is implied, it takes the place of the last extra bits.
DOPPIO_INLINE UnsignedWords take_signs(const GridFormat& grid, const std::byte* row, UnsignedWords& extra) {
  if (!grid.has_sign_word) {
    UnsignedWords signs = bit_field(extra, grid.first_sign_bit, grid.sign_stride == 0 ? 1 : kChunkWords);
    if (grid.sign_stride == 0) signs = (signs << 4) - signs;
    signs |= signs << 4;
    signs |= signs << 8;
    return signs | signs << 16;
  }
  auto signs = read<UnsignedWords>(row);
  if (!grid.has_even_signs) return signs;
  extra |= signs >> 28 << 8 * grid.extra_bytes;
  signs &= 0x0FFFFFFF;
  UnsignedWords parity = signs ^ signs << 16;
  parity ^= parity << 8;
  return signs | ((parity ^ parity << 4) & 0xF0000000);
}

DOPPIO_INLINE void write_low_bytes(UnsignedWords words, int8_t* target) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(as<__m256i>(words)),
                                         _mm256_extracti128_si256(as<__m256i>(words), 1));
  write(_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)), target);
#else
  using Narrow = int8_t __attribute__((vector_size(kCount)));
  write(__builtin_convertvector(words, Narrow), target);
#endif
}

template <int kPointWords>
DOPPIO_INLINE void look_points_up(const uint32_t* points, const PointNumbers<kPointWords>& numbers,
                                  ExpandedBlock& block) {
  const auto point_at = [points](uint32_t number) __attribute__((always_inline)) {
    uint32_t word = points[number];
    __asm__("" : "+r"(word));  // Or the compiler would gather them, or insert them into vectors.
    return word;
  };
  for (int pair = 0; pair < 2; ++pair) {
    const uint32_t* source = numbers[pair * kPointWords][0];
    uint32_t* first = block.codes[pair * kPointWords][0];
    uint32_t* second = block.codes[kPointWords == 1 ? pair + 2 : 2 * pair + 1][0];
#pragma GCC unroll 8
    for (int index = 0; index < kBlockChunks * kPanelWidth; ++index) {
      const uint32_t both = source[index];
      const uint32_t next = kPointWords == 2 ? source[index + kBlockChunks * kPanelWidth] : 0;
      first[index] = point_at(both & 0xFFFF) | (kPointWords == 2 ? point_at(next & 0xFFFF) << 4 : 0);
      second[index] = point_at(both >> 16) | (kPointWords == 2 ? point_at(next >> 16) << 4 : 0);
    }
  }
}

#if defined(__AVX512BW__)
// For each half of each word.
template <int kEntries>
DOPPIO_INLINE __m512i entries_at(const uint16_t* table, __m512i numbers) {
  if constexpr (kEntries == 64) {
    return _mm512_permutex2var_epi16(read<__m512i>(table), numbers, read<__m512i>(table + 32));
  } else {
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(numbers, _mm512_set1_epi16(kEntries / 2)),
                                   entries_at<kEntries / 2>(table, numbers),
                                   entries_at<kEntries / 2>(table + kEntries / 2, numbers));
  }
}

template <int kPointWords, int kEntries>
void permute_points(const uint16_t* table, const PointNumbers<kPointWords>& numbers, ExpandedBlock& block) {
  for (int pair = 0; pair < 2; ++pair) {
    const uint32_t* source = numbers[pair * kPointWords][0];
    uint32_t* first = block.codes[pair * kPointWords][0];
    uint32_t* second = block.codes[kPointWords == 1 ? pair + 2 : 2 * pair + 1][0];
    for (int index = 0; index < kBlockChunks * kPanelWidth; index += kCount) {
      const auto points_at = [&](int offset) __attribute__((always_inline)) {
        return as<UnsignedWords>(entries_at<kEntries>(table, read<__m512i>(source + index + offset)));
      };
      const UnsignedWords both = points_at(0);
      UnsignedWords low = both & 0x33333333;
      UnsignedWords high = both >> 2 & 0x33333333;
      if constexpr (kPointWords == 2) {
        const UnsignedWords next = points_at(kBlockChunks * kPanelWidth);
        low = (both & 0x0F0F0F0F) | (next << 4 & 0xF0F0F0F0);
        high = (both >> 4 & 0x0F0F0F0F) | (next & 0xF0F0F0F0);
      }
      write((low & 0xFFFF) | high << 16, first + index);
      write(low >> 16 | (high & 0xFFFF0000), second + index);
    }
  }
}
#endif

template <int kPointWords>
DOPPIO_INLINE void find_points(const GridFormat& grid, const PointNumbers<kPointWords>& numbers,
                               ExpandedBlock& block) {
#if defined(__AVX512BW__)
  if (grid.high_bits == 0) return permute_points<kPointWords, 256>(grid.folded_points, numbers, block);
  if (grid.high_bits == 1) return permute_points<kPointWords, 512>(grid.folded_points, numbers, block);
  if (kPointWords == 1 && grid.high_bits == 2)
    return permute_points<kPointWords, 1024>(grid.folded_points, numbers, block);
#endif
  look_points_up<kPointWords>(grid.points, numbers, block);
}

// It moves past the block, whose scales are read already.
template <int kPointWords>
__attribute__((noinline)) void expand_block(const GridFormat grid, int groups, Blocks& place,
                                            ExpandedBlock& block) {
  alignas(kCacheLine) PointNumbers<kPointWords> numbers;
  UnsignedWords signs[kBlockChunks][kPanelVectors];
  Blocks next = place;
  for (int chunk = 0; chunk < kBlockChunks; ++chunk) {
    grid.has_sign_word ? prefetch_chunk<kPointWords + 1>(next) : prefetch_chunk<kPointWords>(next);
    prefetch(next.headers, kHeaderPrefetch);
    DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      const int64_t column = vector * kCount;
      UnsignedWords extra = {};
      for (int byte = 0; byte < grid.extra_bytes; ++byte)
        extra |= as<UnsignedWords>(widen_bytes(next.headers + byte * kPanelWidth + column)) << 8 * byte;
      const std::byte* rows = next.codes + vector * kBytes;
      signs[chunk][vector] =
          take_signs(grid, rows + (grid.has_sign_word ? kPointWords * next.row_stride : 0), extra);
      DOPPIO_UNROLL for (int pair = 0; pair < 2 * kPointWords; ++pair) {
        const int point = pair / 2 * 4 + pair % 2;
        UnsignedWords both =
            read<UnsignedWords>(rows + pair / 2 * next.row_stride) >> pair % 2 * 8 & 0x00FF00FF;
        if (grid.high_bits > 0) {
          both |= bit_field(extra, point * grid.high_bits, grid.high_bits) << 8 |
                  bit_field(extra, (point + 2) * grid.high_bits, grid.high_bits) << 24;
        }
        write(both, &numbers[pair][chunk][column]);
      }
      for (int group = 0; group < groups; ++group) {
        const int first = grid.first_sub_scale_bit + group * grid.sub_scale_bits;
        write_low_bytes(2 * bit_field(extra, first, grid.sub_scale_bits) + 1,
                        block.sub_scales + (chunk * groups + group) * kPanelWidth + column);
      }
    }
    next.headers += grid.extra_bytes * kPanelWidth;
    next.codes += kRowBytes;
  }
  place = next;

  find_points<kPointWords>(grid, numbers, block);
  for (int chunk = 0; chunk < kBlockChunks; ++chunk) {
    DOPPIO_UNROLL for (int word = 0; word < kChunkWords; ++word) {
      DOPPIO_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
        uint32_t* codes = &block.codes[word][chunk][vector * kCount];
        write(read<UnsignedWords>(codes) | (signs[chunk][vector] << (3 - word) & 0x88888888), codes);
      }
    }
  }
}

template <int kGroup, Levels kLevels>
struct Points : Groups<4, kGroup, kSubScaled, kLevels> {
  using Expanded = Groups<4, kGroup, kSubScaled, kLevels>;

  template <typename Visitor>
  static DOPPIO_INLINE void walk(const BlockFormat format, Blocks next, int64_t depth, Visitor& visitor) {
    const Words table = Expanded::table_of(format);
    const auto expand = format.grid.point_words == 1 ? expand_block<1> : expand_block<2>;
    ExpandedBlock block;
    for (; depth > 0; depth -= Expanded::kBlock) {
      typename Expanded::Header header = {};
      take_row<Float16>(next.headers, header.scales);
      expand(format.grid, kChunkDepth / kGroup, next, block);
      header.sub_scales = reinterpret_cast<const std::byte*>(block.sub_scales);
      Blocks codes = {nullptr, reinterpret_cast<const std::byte*>(block.codes), sizeof block.codes[0]};
#pragma GCC unroll 1
      for (int chunk = 0; chunk < kBlockChunks; ++chunk)
        Expanded::walk_chunk(format, table, header, codes, visitor);
    }
  }
};

}  // namespace

Reader grid_reader(const BlockFormat& format) {
  if (format.group_size == kChunkDepth)
    return is_whole(format) ? reader_of<Points<32, kWholeTable>>() : reader_of<Points<32, kSmallTable>>();
  return is_whole(format) ? reader_of<Points<16, kWholeTable>>() : reader_of<Points<16, kSmallTable>>();
}

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
