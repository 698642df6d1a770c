#include "core/encoding.h"

#include <cstring>

#include "core/convert.h"
#include "core/error.h"

namespace doppio {
namespace {

constexpr int8_t kNonlinearLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                       1,    13,   25,  38,  53,  69,  89,  113};
constexpr uint16_t kHalfOne = 0x3C00;
constexpr uint16_t kHalfSign = 0x8000;

// Where one block's terms go.
struct Terms {
  uint8_t* codes;
  uint16_t* scale;
  uint16_t* minimum;
  int8_t* sub_scales;
  int8_t* sub_minimums;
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
  *terms.scale = read_half(block);
  if (kHasMinimum) *terms.minimum = read_half(block + 2);
  const uint8_t* rest = block + (kHasMinimum ? 4 : 2);
  spread<32, 16, 4>(rest + (kBits == 5 ? 4 : 0), terms.codes);
  if (kBits == 5) spread<32, 1, 1, 4>(rest, terms.codes);
}

void unpack_q8(const uint8_t* block, const Terms& terms) {
  *terms.scale = read_half(block);
  std::transform(block + 2, block + 34, terms.codes, [](uint8_t byte) { return byte ^ 0x80; });
}

void unpack_q2_k(const uint8_t* block, const Terms& terms) {
  for (int group = 0; group < 16; ++group) {
    terms.sub_scales[group] = static_cast<int8_t>(block[group] & 15);
    terms.sub_minimums[group] = static_cast<int8_t>(block[group] >> 4);
  }
  spread<256, 32, 2>(block + 16, terms.codes);
  *terms.scale = read_half(block + 80);
  *terms.minimum = read_half(block + 82) ^ kHalfSign;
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
  *terms.scale = read_half(block + 108);
}

// Q4_K and Q5_K. The first four sub-scales and sub-minimums have a byte each, whose two spare bits complete
// the nibbles of the last four.
template <int kBits>
void unpack_affine_k(const uint8_t* block, const Terms& terms) {
  *terms.scale = read_half(block);
  *terms.minimum = read_half(block + 2) ^ kHalfSign;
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
  *terms.scale = read_half(block + 208);
}

void unpack_iq4_xs(const uint8_t* block, const Terms& terms) {
  *terms.scale = read_half(block);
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
  *terms.scale = read_half(block + 52);
}

void unpack_tq2(const uint8_t* block, const Terms& terms) {
  spread<256, 32, 2>(block, terms.codes);
  *terms.scale = read_half(block + 64);
}

void unpack_i2_s(const uint8_t* block, const Terms& terms) {
  uint8_t reversed[4][32];
  spread<128, 32, 2>(block, reversed[0]);
  for (ptrdiff_t run = 0; run < 4; ++run) std::memcpy(terms.codes + run * 32, reversed[3 - run], 32);
  *terms.scale = kHalfOne;
}

template <int kPlanes>
void unpack_planes(const uint8_t* block, const Terms& terms) {
  for (ptrdiff_t plane = 0; plane < kPlanes; ++plane, block += 18) {
    terms.scale[plane] = read_half(block);
    spread<64, 16, 2>(block + 2, terms.codes + plane * 64);
  }
}

struct Row {
  EncodingInfo info;
  void (*unpack_block)(const uint8_t*, const Terms&) = nullptr;
  DType dtype = DType::kUndefined;
};

constexpr Row kRows[] = {
    {{Encoding::kF32, "f32", 1, 4}, nullptr, DType::kFloat32},
    {{Encoding::kF16, "f16", 1, 2}, nullptr, DType::kFloat16},
    {{Encoding::kBf16, "bf16", 1, 2}, nullptr, DType::kBfloat16},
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
    {{Encoding::kTq1_0, "tq1_0", 256, 54, 2, 256, 1}, unpack_tq1},
    {{Encoding::kTq2_0, "tq2_0", 256, 66, 2, 256, 1}, unpack_tq2},
    {{Encoding::kI2S, "i2_s", 128, 32, 2, 128, 1}, unpack_i2_s},
    {{Encoding::kTernary1, "ternary1", 64, 18, 2, 64, 1, false, 1}, unpack_planes<1>},
    {{Encoding::kTernary2, "ternary2", 64, 36, 2, 64, 1, false, 2}, unpack_planes<2>},
    {{Encoding::kTernary3, "ternary3", 64, 54, 2, 64, 1, false, 3}, unpack_planes<3>},
};

const Row& row_of(Encoding encoding) {
  for (const Row& row : kRows) {
    if (row.info.encoding == encoding) return row;
  }
  reject("{} is not a weight encoding", static_cast<int>(encoding));
}

template <typename T>
T* at(std::vector<T>& terms, int64_t index) {
  return terms.empty() ? nullptr : terms.data() + index;
}

std::vector<float> widen(const std::vector<uint16_t>& halves) {
  std::vector<float> floats(halves.size());
  if (halves.empty()) return floats;
  convert_elements(halves.data(), DType::kFloat16, floats.data(), DType::kFloat32, std::ssize(halves));
  return floats;
}

void add_group(const EncodingInfo& info, const uint8_t* codes, float scale, float minimum, float* target) {
  for (int index = 0; index < info.group_size; ++index) {
    const int level = info.levels != nullptr ? info.levels[codes[index]] : codes[index] - info.offset;
    target[index] += scale * static_cast<float>(level) + minimum;
  }
}

}  // namespace

const EncodingInfo& info_of(Encoding encoding) { return row_of(encoding).info; }

std::optional<Encoding> find_encoding(int64_t number) {
  for (const Row& row : kRows) {
    if (static_cast<int64_t>(row.info.encoding) == number) return row.info.encoding;
  }
  return std::nullopt;
}

int64_t row_bytes(Encoding encoding, int64_t length) {
  const EncodingInfo& info = info_of(encoding);
  if (length < 0 || length % info.block_size != 0) {
    reject("a row of {} weights is not a whole number of {}'s blocks of {}", length, info.name,
           info.block_size);
  }
  return checked_multiply(length / info.block_size, info.block_bytes);
}

void unpack(Encoding encoding, const std::byte* source, int64_t count, Unpacked& target) {
  const auto& [info, unpack_block, dtype] = row_of(encoding);
  if (info.is_float()) reject("{} has no blocks", info.name);
  const int64_t blocks = count / info.block_size;
  const int64_t groups = info.sub_scale_count();
  target.codes.resize(count * info.planes);
  target.scales.resize(blocks * info.planes);
  target.minimums.resize(info.has_minimum ? blocks : 0);
  target.sub_scales.resize(blocks * groups);
  target.sub_minimums.resize(info.has_minimum ? blocks * groups : 0);

  for (int64_t block = 0; block < blocks; ++block) {
    unpack_block(reinterpret_cast<const uint8_t*>(source) + block * info.block_bytes,
                 {at(target.codes, block * info.planes * info.block_size),
                  at(target.scales, block * info.planes), at(target.minimums, block),
                  at(target.sub_scales, block * groups), at(target.sub_minimums, block * groups)});
  }
}

void decode(Encoding encoding, const std::byte* source, int64_t count, float* target) {
  const auto& [info, unpack_block, dtype] = row_of(encoding);
  if (info.is_float()) return convert_elements(source, dtype, target, DType::kFloat32, count);

  Unpacked terms;
  unpack(encoding, source, count, terms);
  const std::vector<float> scales = widen(terms.scales);
  const std::vector<float> minimums = widen(terms.minimums);
  std::fill_n(target, count, 0.0F);
  for (int64_t first = 0; first < count * info.planes; first += info.group_size) {
    const int64_t slab = first / info.block_size;  // One plane of one block.
    const int64_t group = first / info.group_size;
    float scale = scales[slab];
    float minimum = info.has_minimum ? minimums[slab] : 0;
    if (!terms.sub_scales.empty()) scale *= static_cast<float>(terms.sub_scales[group]);
    if (!terms.sub_minimums.empty()) minimum *= static_cast<float>(terms.sub_minimums[group]);
    add_group(info, &terms.codes[first], scale, minimum,
              target + slab / info.planes * info.block_size + first % info.block_size);
  }
}

Tensor EncodedTensor::to_float32() const {
  Tensor floats = Tensor::allocate(DType::kFloat32, shape);
  auto* target = floats.data<float>();
  decode(encoding, bytes.bytes(), floats.size(), target);
  if (scale != 1) std::transform(target, target + floats.size(), target, [&](float x) { return x * scale; });
  return floats;
}

}  // namespace doppio
