#include "core/encoding.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/convert.h"
#include "core/error.h"

namespace doppio {
namespace {

constexpr int8_t kNonlinearLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                       1,    13,   25,  38,  53,  69,  89,  113};
// Twice the numbers of four bits, E2M1.
constexpr int8_t kFloat4Levels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
constexpr int8_t kIq1Levels[] = {-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0};
constexpr int8_t kIq2Levels[] = {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0};
constexpr int8_t kIq3XxsLevels[] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
constexpr int8_t kIq3SLevels[] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

constexpr uint16_t kHalfOne = 0x3C00;
constexpr uint16_t kHalfSign = 0x8000;

// Where one block's terms go.
struct Terms {
  const EncodingInfo& info;
  uint8_t* codes;
  GridChunk* chunks;
  uint8_t* scales;
  uint8_t* minimum;
  uint8_t* zero_point;
  int8_t* sub_scales;
  int8_t* sub_minimums;

  void set_scale(uint16_t half, size_t plane = 0) const {
    std::memcpy(scales + plane * sizeof half, &half, sizeof half);
  }
  void set_minimum(uint16_t half) const { std::memcpy(minimum, &half, sizeof half); }
};

uint16_t read_half(const uint8_t* bytes) { return static_cast<uint16_t>(bytes[0] | bytes[1] << 8); }

// Nearly all codes are stored so: `kRun` bytes hold several runs of `kRun` codes, the first in the lowest
// bits. With a `kShift`, the bits are the high ones of codes that have their low ones already.
template <int kCount, int kRun, int kBits, int kShift = 0>
void spread(const uint8_t* __restrict bytes, uint8_t* __restrict codes) {
  constexpr int kRunsPerByte = 8 / kBits;
  for (int run = 0; run < kCount / kRun; ++run, codes += kRun) {
    const uint8_t* source = bytes + ptrdiff_t{run} / kRunsPerByte * kRun;
    for (int index = 0; index < kRun; ++index) {
      const int bits = (source[index] >> (run % kRunsPerByte * kBits)) & ((1 << kBits) - 1);
      codes[index] = static_cast<uint8_t>(kShift == 0 ? bits : codes[index] | bits << kShift);
    }
  }
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: a scale, a minimum, the fifth bits, the low four.
template <int kBits, bool kHasMinimum>
void unpack_small(const uint8_t* block, const Terms& terms) {
  terms.set_scale(read_half(block));
  if (kHasMinimum) terms.set_minimum(read_half(block + 2));
  const uint8_t* rest = block + (kHasMinimum ? 4 : 2);
  spread<32, 16, 4>(rest + (kBits == 5 ? 4 : 0), terms.codes);
  if (kBits == 5) spread<32, 1, 1, 4>(rest, terms.codes);
}

void unpack_q8(const uint8_t* block, const Terms& terms) {
  terms.set_scale(read_half(block));
  std::transform(block + 2, block + 34, terms.codes, [](uint8_t byte) { return byte ^ 0x80; });
}

void unpack_q2_k(const uint8_t* block, const Terms& terms) {
  for (int group = 0; group < 16; ++group) {
    terms.sub_scales[group] = static_cast<int8_t>(block[group] & 15);
    terms.sub_minimums[group] = static_cast<int8_t>(block[group] >> 4);
  }
  spread<256, 32, 2>(block + 16, terms.codes);
  terms.set_scale(read_half(block + 80));
  terms.set_minimum(read_half(block + 82) ^ kHalfSign);
}

// Sub-scales of six bits are stored plus 32.
template <size_t kCount>
void center(const uint8_t (&stored)[kCount], int8_t* sub_scales) {
  std::transform(stored, stored + kCount, sub_scales, [](uint8_t value) { return value - 32; });
}

void unpack_q3_k(const uint8_t* block, const Terms& terms) {
  spread<256, 32, 2>(block + 32, terms.codes);
  spread<256, 32, 1, 2>(block, terms.codes);
  uint8_t stored[16];
  spread<16, 8, 4>(block + 96, stored);
  spread<16, 4, 2, 4>(block + 104, stored);
  center(stored, terms.sub_scales);
  terms.set_scale(read_half(block + 108));
}

// Q4_K and Q5_K. The first four sub-scales and sub-minimums have a byte each, whose two spare bits complete
// the nibbles of the last four.
template <int kBits>
void unpack_affine_k(const uint8_t* block, const Terms& terms) {
  terms.set_scale(read_half(block));
  terms.set_minimum(read_half(block + 2) ^ kHalfSign);
  const uint8_t* six_bits = block + 4;
  for (int group = 0; group < 4; ++group) {
    const int nibbles = six_bits[group + 8];
    terms.sub_scales[group] = static_cast<int8_t>(six_bits[group] & 63);
    terms.sub_minimums[group] = static_cast<int8_t>(six_bits[group + 4] & 63);
    terms.sub_scales[group + 4] = static_cast<int8_t>((nibbles & 15) | six_bits[group] >> 6 << 4);
    terms.sub_minimums[group + 4] = static_cast<int8_t>(nibbles >> 4 | six_bits[group + 4] >> 6 << 4);
  }
  spread<256, 32, 4>(block + (kBits == 5 ? 48 : 16), terms.codes);
  if (kBits == 5) spread<256, 32, 1, 4>(block + 16, terms.codes);
}

void unpack_q6_k(const uint8_t* block, const Terms& terms) {
  spread<256, 64, 4>(block, terms.codes);
  spread<256, 32, 2, 4>(block + 128, terms.codes);
  std::memcpy(terms.sub_scales, block + 192, 16);
  terms.set_scale(read_half(block + 208));
}

void unpack_iq4_xs(const uint8_t* block, const Terms& terms) {
  terms.set_scale(read_half(block));
  uint8_t stored[8];
  spread<8, 1, 4>(block + 4, stored);
  spread<8, 1, 2, 4>(block + 2, stored);
  center(stored, terms.sub_scales);
  spread<256, 16, 4>(block + 8, terms.codes);
}

// A byte is a fraction of 256, and its digits in base three are the codes.
uint8_t* spread_digits(const uint8_t* bytes, int run, int digits, uint8_t* codes) {
  for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
    for (int index = 0; index < run; ++index) *codes++ = (bytes[index] * power & 255) * 3 >> 8;
  }
  return codes;
}

void unpack_tq1(const uint8_t* block, const Terms& terms) {
  uint8_t* codes = spread_digits(block, 32, 5, terms.codes);
  spread_digits(block + 48, 4, 4, spread_digits(block + 32, 16, 5, codes));
  terms.set_scale(read_half(block + 52));
}

void unpack_tq2(const uint8_t* block, const Terms& terms) {
  spread<256, 32, 2>(block, terms.codes);
  terms.set_scale(read_half(block + 64));
}

void unpack_i2_s(const uint8_t* block, const Terms& terms) {
  uint8_t reversed[4][32];
  spread<128, 32, 2>(block, reversed[0]);
  for (ptrdiff_t run = 0; run < 4; ++run) std::memcpy(terms.codes + run * 32, reversed[3 - run], 32);
  terms.set_scale(kHalfOne);
}

template <int kPlanes>
void unpack_planes(const uint8_t* block, const Terms& terms) {
  for (ptrdiff_t plane = 0; plane < kPlanes; ++plane, block += 18) {
    terms.set_scale(read_half(block), plane);
    spread<64, 16, 2>(block + 2, terms.codes + plane * 64);
  }
}

void unpack_q1(const uint8_t* block, const Terms& terms) {
  terms.set_scale(read_half(block));
  std::fill_n(terms.codes, 128, 0);
  spread<128, 1, 1, 1>(block + 2, terms.codes);
}

void unpack_q2(const uint8_t* block, const Terms& terms) {
  terms.set_scale(read_half(block));
  spread<64, 1, 2>(block + 2, terms.codes);
}

void unpack_mxfp4(const uint8_t* block, const Terms& terms) {
  *terms.scales = block[0];
  spread<32, 16, 4>(block + 1, terms.codes);
}

// Its scales have no sign, and llama.cpp reads their NaN as zero.
void unpack_nvfp4(const uint8_t* block, const Terms& terms) {
  constexpr int kNan = 0x7F;
  std::transform(block, block + 4, terms.scales, [](int scale) { return (scale & kNan) % kNan; });
  spread<64, 8, 4>(block + 4, terms.codes);
}

template <uint16_t (*kUnpack)(const uint8_t*, GridChunk*)>
void unpack_grid(const uint8_t* block, const Terms& terms) {
  terms.set_scale(kUnpack(block, terms.chunks));
}

void unpack_group(const uint8_t* block, const Terms& terms) {
  constexpr int kRun = 32;
  const size_t scale_bytes = element_size(terms.info.scale_type);
  std::memcpy(terms.scales, block, scale_bytes);
  block += scale_bytes;
  if (terms.info.has_zero_point) *terms.zero_point = *block++;
  if (terms.info.bits == 8) std::copy_n(block, terms.info.block_size, terms.codes);
  for (int first = 0; terms.info.bits == 4 && first < terms.info.block_size; first += kRun)
    spread<kRun, 1, 4>(block + first / 2, terms.codes + first);
}

struct Row {
  EncodingInfo info;
  void (*unpack_block)(const uint8_t*, const Terms&) = nullptr;
};

constexpr Row float_row(Encoding encoding, const char* name, int bytes, DType dtype) {
  return {{.encoding = encoding, .name = name, .block_size = 1, .block_bytes = bytes, .float_type = dtype}};
}

constexpr Row kRows[] = {
    float_row(Encoding::kF32, "f32", 4, DType::kFloat32),
    float_row(Encoding::kF16, "f16", 2, DType::kFloat16),
    float_row(Encoding::kBf16, "bf16", 2, DType::kBfloat16),
    float_row(Encoding::kF8E4m3, "f8_e4m3", 1, DType::kFloat8E4m3fn),
    {{Encoding::kQ1_0, "q1_0", 128, 18, 1, 128, 1}, unpack_q1},
    {{Encoding::kQ2_0, "q2_0", 64, 18, 2, 64, 1}, unpack_q2},
    {{Encoding::kQ4_0, "q4_0", 32, 18, 4, 32, 8}, unpack_small<4, false>},
    {{Encoding::kQ4_1, "q4_1", 32, 20, 4, 32, 0, true}, unpack_small<4, true>},
    {{Encoding::kQ5_0, "q5_0", 32, 22, 5, 32, 16}, unpack_small<5, false>},
    {{Encoding::kQ5_1, "q5_1", 32, 24, 5, 32, 0, true}, unpack_small<5, true>},
    {{Encoding::kQ8_0, "q8_0", 32, 34, 8, 32, 128}, unpack_q8},
    {{Encoding::kQ2K, "q2_k", 256, 84, 2, 16, 0, true}, unpack_q2_k},
    {{Encoding::kQ3K, "q3_k", 256, 110, 3, 16, 4}, unpack_q3_k},
    {{Encoding::kQ4K, "q4_k", 256, 144, 4, 32, 0, true}, unpack_affine_k<4>},
    {{Encoding::kQ5K, "q5_k", 256, 176, 5, 32, 0, true}, unpack_affine_k<5>},
    {{Encoding::kQ6K, "q6_k", 256, 210, 6, 16, 32}, unpack_q6_k},
    {{Encoding::kIq4Nl, "iq4_nl", 32, 18, 4, 32, 0, false, 1, kNonlinearLevels}, unpack_small<4, false>},
    {{Encoding::kIq4Xs, "iq4_xs", 256, 136, 4, 32, 0, false, 1, kNonlinearLevels}, unpack_iq4_xs},
    {{Encoding::kIq1S, "iq1_s", 256, 50, 4, 32, 0, false, 1, kIq1Levels, 0.125F, &grids::kIq1S},
     unpack_grid<grids::unpack_iq1_s>},
    {{Encoding::kIq1M, "iq1_m", 256, 56, 4, 16, 0, false, 1, kIq1Levels, 0.125F, &grids::kIq1M},
     unpack_grid<grids::unpack_iq1_m>},
    {{Encoding::kIq2Xxs, "iq2_xxs", 256, 66, 4, 32, 0, false, 1, kIq2Levels, 0.125F, &grids::kIq2Xxs},
     unpack_grid<grids::unpack_iq2_xxs>},
    {{Encoding::kIq2Xs, "iq2_xs", 256, 74, 4, 16, 0, false, 1, kIq2Levels, 0.125F, &grids::kIq2Xs},
     unpack_grid<grids::unpack_iq2_xs>},
    {{Encoding::kIq2S, "iq2_s", 256, 82, 4, 16, 0, false, 1, kIq2Levels, 0.125F, &grids::kIq2S},
     unpack_grid<grids::unpack_iq2_s>},
    {{Encoding::kIq3Xxs, "iq3_xxs", 256, 98, 4, 32, 0, false, 1, kIq3XxsLevels, 0.25F, &grids::kIq3Xxs},
     unpack_grid<grids::unpack_iq3_xxs>},
    {{Encoding::kIq3S, "iq3_s", 256, 110, 4, 32, 0, false, 1, kIq3SLevels, 1, &grids::kIq3S},
     unpack_grid<grids::unpack_iq3_s>},
    {{Encoding::kMxfp4, "mxfp4", 32, 17, 4, 32, 0, false, 1, kFloat4Levels, 0.5F, nullptr, DType::kFloat4E2m1,
      DType::kFloat8E8m0},
     unpack_mxfp4},
    {{Encoding::kNvfp4, "nvfp4", 64, 36, 4, 16, 0, false, 1, kFloat4Levels, 0.5F, nullptr, DType::kFloat4E2m1,
      DType::kFloat8E4m3fn, 16},
     unpack_nvfp4},
    {{Encoding::kTq1_0, "tq1_0", 256, 54, 2, 256, 1}, unpack_tq1},
    {{Encoding::kTq2_0, "tq2_0", 256, 66, 2, 256, 1}, unpack_tq2},
    {{Encoding::kI2S, "i2_s", 128, 32, 2, 128, 1}, unpack_i2_s},
    {{Encoding::kTernary1, "ternary1", 64, 18, 2, 64, 1, false, 1}, unpack_planes<1>},
    {{Encoding::kTernary2, "ternary2", 64, 36, 2, 64, 1, false, 2}, unpack_planes<2>},
    {{Encoding::kTernary3, "ternary3", 64, 54, 2, 64, 1, false, 3}, unpack_planes<3>},
};

constexpr DType kGroupCodes[] = {DType::kUint4, DType::kUint8, DType::kFloat8E4m3fn};
constexpr DType kGroupScales[] = {DType::kFloat16, DType::kBfloat16, DType::kFloat32};

// The digits of a GroupFormat's number choose its codes, its size, its scales and a zero point.
constexpr GroupFormat group_format(int number) {
  return {kGroupCodes[number / 18], GroupFormat::kSizes[number / 6 % 3], kGroupScales[number / 2 % 3],
          number % 2 != 0};
}

constexpr Row group_row(int number) {
  const GroupFormat format = group_format(number);
  const bool is_float = format.codes == DType::kFloat8E4m3fn;
  const int bits = format.codes == DType::kUint4 ? 4 : 8;
  const int header_bytes = (format.scale_type == DType::kFloat32 ? 4 : 2) + (format.has_zero_point ? 1 : 0);
  return {{.encoding = static_cast<Encoding>(static_cast<int>(Encoding::kFirstGrouped) + number),
           .name = is_float    ? "fp8"
                   : bits == 4 ? "int4"
                               : "int8",
           .block_size = format.size,
           .block_bytes = header_bytes + format.size * bits / 8,
           .bits = bits,
           .group_size = format.size,
           .offset = is_float || format.has_zero_point ? 0 : 1 << (bits - 1),
           .float_type = is_float ? format.codes : DType::kUndefined,
           .scale_type = format.scale_type,
           .has_zero_point = format.has_zero_point},
          unpack_group};
}

template <int... kNumbers>
constexpr std::array<Row, sizeof...(kNumbers)> group_rows(std::integer_sequence<int, kNumbers...>) {
  return {group_row(kNumbers)...};
}

constexpr auto kGroupRows = group_rows(std::make_integer_sequence<int, 54>());

const Row* find_row(int64_t number) {
  const int64_t grouped = number - static_cast<int64_t>(Encoding::kFirstGrouped);
  if (grouped >= 0) return grouped < std::ssize(kGroupRows) ? &kGroupRows[grouped] : nullptr;
  for (const Row& row : kRows) {
    if (static_cast<int64_t>(row.info.encoding) == number) return &row;
  }
  return nullptr;
}

const Row& row_of(Encoding encoding) {
  const Row* row = find_row(static_cast<int64_t>(encoding));
  if (row == nullptr) reject("{} is not a weight encoding", static_cast<int>(encoding));
  return *row;
}

template <typename T>
T* at(std::vector<T>& terms, int64_t index) {
  return terms.empty() ? nullptr : terms.data() + index;
}

void expand_chunks(const EncodingInfo& info, Unpacked& terms) {
  const size_t groups = GridChunk::kSize / info.group_size;
  terms.codes.resize(terms.chunks.size() * GridChunk::kSize);
  terms.sub_scales.resize(terms.chunks.size() * groups);
  for (size_t chunk = 0; chunk < terms.chunks.size(); ++chunk) {
    info.grid->expand(terms.chunks[chunk], info.group_size, &terms.codes[chunk * GridChunk::kSize],
                      &terms.sub_scales[chunk * groups]);
  }
}

void add_group(const EncodingInfo& info, const uint8_t* codes, int offset, float scale, float minimum,
               float* target) {
  if (info.float_type == DType::kFloat8E4m3fn) {
    convert_elements(codes, info.float_type, target, DType::kFloat32, info.group_size);
    std::transform(target, target + info.group_size, target, [&](float level) { return scale * level; });
    return;
  }
  for (int index = 0; index < info.group_size; ++index) {
    const int level = info.levels != nullptr ? info.levels[codes[index]] : codes[index] - offset;
    target[index] += scale * static_cast<float>(level) + minimum;
  }
}

// Columns [begin,end) of a matrix, as rows.
template <size_t kSize>
void transpose_columns(const std::byte* source, int64_t rows, int64_t columns, int64_t begin, int64_t end,
                       std::byte* target) {
  constexpr int64_t kBand = 32;  // Rows that are read together, so that both sides use whole cache lines.
  for (int64_t first = 0; first < rows; first += kBand) {
    for (int64_t column = begin; column < end; ++column) {
      for (int64_t row = first; row < std::min(rows, first + kBand); ++row) {
        std::memcpy(target + ((column - begin) * rows + row) * kSize,
                    source + (row * columns + column) * kSize, kSize);
      }
    }
  }
}

}  // namespace

Encoding GroupFormat::encoding() const {
  for (int number = 0; number < std::ssize(kGroupRows); ++number) {
    const GroupFormat known = group_format(number);
    if (known.codes == codes && known.size == size && known.scale_type == scale_type &&
        known.has_zero_point == has_zero_point)
      return kGroupRows[number].info.encoding;
  }
  fail(Fault::kUnsupported, "groups of {} {} with {} scales are not supported", size, name_of(codes),
       name_of(scale_type));
}

const EncodingInfo& info_of(Encoding encoding) { return row_of(encoding).info; }

std::optional<Encoding> find_encoding(int64_t number) {
  const Row* row = number >= 0 ? find_row(number) : nullptr;
  return row != nullptr ? std::optional(row->info.encoding) : std::nullopt;
}

int64_t row_bytes(Encoding encoding, int64_t length) {
  const EncodingInfo& info = info_of(encoding);
  if (length < 0 || length % info.block_size != 0) {
    reject("a row of {} weights is not a whole number of {}'s blocks of {}", length, info.name,
           info.block_size);
  }
  return checked_multiply(length / info.block_size, info.block_bytes);
}

void expect_float8_numbers(const void* codes, int64_t count) {
  if (std::memchr(codes, 0x7F, count) != nullptr || std::memchr(codes, 0xFF, count) != nullptr)
    fail(Fault::kInvalidFile, "an 8-bit weight is not a number: the weights may be damaged");
}

void widen_terms(const EncodingInfo& info, const std::vector<uint8_t>& terms, std::vector<float>& floats) {
  floats.resize(terms.size() / element_size(info.scale_type));
  if (floats.empty()) return;
  convert_elements(terms.data(), info.scale_type, floats.data(), DType::kFloat32, std::ssize(floats));
}

void unpack(Encoding encoding, const std::byte* source, int64_t count, Unpacked& target) {
  const auto& [info, unpack_block] = row_of(encoding);
  if (info.is_float()) reject("{} has no blocks", info.name);
  const int64_t blocks = count / info.block_size;
  const int64_t chunks = info.grid != nullptr ? info.block_size / GridChunk::kSize : 0;
  const int64_t codes = info.grid != nullptr ? 0 : int64_t{info.block_size} * info.planes;
  const int64_t groups = info.grid != nullptr ? 0 : info.sub_scale_count();
  const auto term_bytes = static_cast<int64_t>(element_size(info.scale_type));
  const int64_t scale_bytes = term_bytes * info.planes * (info.block_size / info.scale_span);
  target.codes.resize(blocks * codes);
  target.chunks.resize(blocks * chunks);
  target.scales.resize(blocks * scale_bytes);
  target.minimums.resize(info.has_minimum ? blocks * term_bytes : 0);
  target.zero_points.resize(info.has_zero_point ? blocks : 0);
  target.sub_scales.resize(blocks * groups);
  target.sub_minimums.resize(info.has_minimum ? blocks * groups : 0);

  for (int64_t block = 0; block < blocks; ++block) {
    unpack_block(reinterpret_cast<const uint8_t*>(source) + block * info.block_bytes,
                 {info, at(target.codes, block * codes), at(target.chunks, block * chunks),
                  at(target.scales, block * scale_bytes), at(target.minimums, block * term_bytes),
                  at(target.zero_points, block), at(target.sub_scales, block * groups),
                  at(target.sub_minimums, block * groups)});
  }
}

void decode(Encoding encoding, const std::byte* source, int64_t count, float* target) {
  const EncodingInfo& info = info_of(encoding);
  if (info.is_float()) return convert_elements(source, info.float_type, target, DType::kFloat32, count);

  Unpacked terms;
  unpack(encoding, source, count, terms);
  if (info.grid != nullptr) expand_chunks(info, terms);
  std::vector<float> scales;
  std::vector<float> minimums;
  widen_terms(info, terms.scales, scales);
  widen_terms(info, terms.minimums, minimums);
  std::fill_n(target, count, 0.0F);
  for (int64_t first = 0; first < count * info.planes; first += info.group_size) {
    const int64_t slab = first / info.block_size;  // One plane of one block.
    const int64_t group = first / info.group_size;
    float scale = scales[first / info.scale_span] * info.unit;
    float minimum = info.has_minimum ? minimums[slab] : 0;
    if (!terms.sub_scales.empty()) scale *= static_cast<float>(terms.sub_scales[group]);
    if (!terms.sub_minimums.empty()) minimum *= static_cast<float>(terms.sub_minimums[group]);
    add_group(info, &terms.codes[first], info.has_zero_point ? terms.zero_points[slab] : info.offset, scale,
              minimum, target + slab / info.planes * info.block_size + first % info.block_size);
  }
}

void EncodedTensor::decode_rows(int64_t begin, int64_t end, float* target) const {
  const int64_t length = shape.back();
  const int64_t count = (end - begin) * length;
  decode(encoding, bytes.rows(begin, end).transient().bytes(), count, target);
  if (scale != 1) std::transform(target, target + count, target, [&](float x) { return x * scale; });
  for (float* row = target; columns && row != target + count; row += length) {
    const std::vector<float> stored(row, row + length);
    for (int64_t index = 0; index < length; ++index) row[columns.data<int32_t>()[index]] = stored[index];
  }
}

Tensor EncodedTensor::to_float32() const {
  Tensor floats = Tensor::allocate(DType::kFloat32, shape);
  if (floats.size() > 0) decode_rows(0, bytes.shape()[0], floats.data<float>());
  return floats;
}

EncodedTensor EncodedTensor::transposed() const {
  const int64_t height = shape[shape.size() - 2];
  const int64_t width = shape.back();
  const bool keeps_type = info_of(encoding).is_float() && encoding != Encoding::kF8E4m3 && !columns;
  EncodedTensor result = {keeps_type ? encoding : Encoding::kF32, shape, {}, keeps_type ? scale : 1};
  std::swap(result.shape[shape.size() - 2], result.shape.back());
  const int64_t size = row_bytes(result.encoding, height);
  const auto move = result.encoding == Encoding::kF32 ? transpose_columns<4> : transpose_columns<2>;
  const auto fill = [=, source = *this](int64_t begin, int64_t end, std::byte* target) {
    for (int64_t matrix = begin / width; matrix * width < end; ++matrix) {
      const Tensor numbers = keeps_type
                                 ? source.bytes.rows(matrix * height, (matrix + 1) * height).transient()
                                 : Tensor::allocate(DType::kFloat32, {height, width});
      if (!keeps_type) source.decode_rows(matrix * height, (matrix + 1) * height, numbers.data<float>());
      const int64_t first = std::max(begin, matrix * width);
      move(numbers.bytes(), height, width, first - matrix * width, std::min(end - matrix * width, width),
           target + (first - begin) * size);
    }
  };
  result.bytes = Tensor::deferred(bytes.shape()[0] / height * width, size, {bytes}, fill);
  return result;
}

}  // namespace doppio
