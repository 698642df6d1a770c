#include "backends/cuda/packed_weights.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/convert.h"

namespace doppio::cuda {
namespace {

constexpr int kRowsPerSide = kTileRows / 2;

// One row of a matrix, with its scales as floats. A row of floating-point numbers has only `numbers`.
struct Row {
  Unpacked terms;
  std::vector<float> scales;
  std::vector<float> minimums;
  std::vector<float> numbers;
  std::vector<uint16_t> halves;
};

void widen(const std::vector<uint16_t>& halves, std::vector<float>& floats) {
  floats.resize(halves.size());
  if (halves.empty()) return;
  convert_elements(halves.data(), DType::kFloat16, floats.data(), DType::kFloat32, std::ssize(halves));
}

// The products must be within float16's range, or not finite. That allows a loop that is vectorised: once the
// exponent has float16's bias, a number's upper bits are its float16, subnormal or not.
void narrow(const std::vector<float>& floats, float gain, std::vector<uint16_t>& halves) {
  constexpr float kRebias = 0x1p-112F;
  constexpr int kDroppedBits = 13;
  constexpr uint32_t kMagnitude = 0x7FFF;
  constexpr uint32_t kSign = 0x8000;
  halves.resize(floats.size());
  std::transform(floats.begin(), floats.end(), halves.begin(), [gain](float number) {
    const auto bits = std::bit_cast<uint32_t>(number * gain * kRebias);
    const uint32_t rounded =
        std::isnan(number) ? bits : bits + (1U << (kDroppedBits - 1)) - 1 + (bits >> kDroppedBits & 1);
    return static_cast<uint16_t>((bits >> kHalfBits & kSign) | (rounded >> kDroppedBits & kMagnitude));
  });
}

// Unlike decode(), this is vectorised.
void widen_bfloat16(const std::byte* source, std::vector<float>& floats) {
  for (size_t index = 0; index < floats.size(); ++index) {
    uint16_t bits = 0;
    std::memcpy(&bits, source + index * sizeof bits, sizeof bits);
    floats[index] = std::bit_cast<float>(uint32_t{bits} << kHalfBits);
  }
}

void raise_peak(float& peak, float number) {
  if (std::isfinite(number)) peak = std::max(peak, std::abs(number));
}

// The power of two that brings `peak` to between 2^14 and 2^15.
float gain_for(float peak) {
  constexpr int kTarget = 14;
  constexpr int kMostGain = 100;
  return peak == 0 ? 1 : std::ldexp(1.0F, std::min(kTarget - std::ilogb(peak), kMostGain));
}

// Bits [shift, shift + kBits) of a run's codes, as kBits words.
template <int kBits>
void gather_bits(const uint8_t* codes, int shift, uint32_t* words) {
  constexpr int kPairs = kHalfBits / kBits;
  for (int word = 0; word < kBits; ++word) {
    uint32_t bits = 0;
    for (int pair = 0; pair < kPairs; ++pair, codes += 2) {
      const uint32_t both = codes[0] | codes[1] << kHalfBits;
      bits |= (both >> shift & ((1U << kBits) - 1) * (1 | 1 << kHalfBits)) << pair * kBits;
    }
    words[word] = bits;
  }
}

void gather_bits(const uint8_t* codes, int shift, int bits, uint32_t* words) {
  if (bits == 1) gather_bits<1>(codes, shift, words);
  if (bits == 2) gather_bits<2>(codes, shift, words);
  if (bits == 4) gather_bits<4>(codes, shift, words);
  if (bits == 8) gather_bits<8>(codes, shift, words);
}

// Lays a matrix out in host memory, a row at a time, and uploads it.
class Packer {
 public:
  // `info.bits` is 16 or 32 for floating-point numbers.
  Packer(const EncodingInfo& info, int64_t rows, int64_t depth) : info_(info) {
    matrix_.format = {info.bits | (info.levels != nullptr ? TileFormat::kLevels : 0) |
                      (info.has_minimum ? TileFormat::kMinimum : 0) |
                      (info.has_sub_scales() ? TileFormat::kSubScales : 0)};
    matrix_.planes = info.planes;
    matrix_.sharing = std::countr_zero<unsigned>(std::gcd(info.block_size / kRunLength, kRunsPerRow));
    matrix_.tile_words =
        matrix_.format.scale_word(matrix_.format.is_float() ? 0 : kWarpSize >> matrix_.sharing);
    matrix_.rows = static_cast<int>(rows);
    matrix_.depth = static_cast<int>(depth);
    matrix_.depth_tiles = static_cast<int>(ceil_div(depth, kTileDepth));
    matrix_.offset = static_cast<float>(info.levels != nullptr ? kByteBias : info.offset);
    matrix_.scale = 1;
    for (int code = 0; info.levels != nullptr && code < 1 << info.bits; ++code) {
      matrix_.levels[code / 4] |= static_cast<uint32_t>(info.levels[code] + kByteBias) << code % 4 * 8;
    }
  }

  // `read` gives a row's terms and scales; or its numbers; or, if they are float16 already, its halves.
  std::shared_ptr<const PackedWeight> pack(const Gpu& gpu, const Threads& threads,
                                           FunctionRef<void(int64_t, Row&)> read) {
    if (is_ternary(threads, read)) matrix_.format.code |= TileFormat::kSigns;
    const int64_t row_tiles = ceil_div(matrix_.rows, kTileRows);
    const int64_t strip_words = int64_t{matrix_.depth_tiles} * matrix_.planes * matrix_.tile_words;
    Tensor image = Tensor::allocate(DType::kUint32, {row_tiles * (strip_words + kTileRows)});
    std::vector<Row> rows(threads.count());
    threads.for_each(row_tiles, [&](int64_t tile, int worker) {
      uint32_t* strip = image.data<uint32_t>() + tile * strip_words;
      std::fill_n(strip, strip_words, 0);
      float factors[kTileRows] = {};
      for (int row = 0; row < kTileRows && tile * kTileRows + row < matrix_.rows; ++row) {
        read(tile * kTileRows + row, rows[worker]);
        factors[row] = matrix_.format.is_float() ? put_numbers(rows[worker], row, strip)
                                                 : put_blocks(rows[worker], row, strip);
      }
      std::memcpy(image.data<uint32_t>() + row_tiles * strip_words + tile * kTileRows, factors,
                  sizeof factors);
    });

    PackedWeight weight = {gpu.upload(image), matrix_};
    weight.matrix.tiles = reinterpret_cast<const uint32_t*>(weight.memory.get());
    weight.matrix.row_factors = reinterpret_cast<const float*>(weight.matrix.tiles + row_tiles * strip_words);
    return std::make_shared<PackedWeight>(std::move(weight));
  }

 private:
  // Whether it has only -1, 0 and 1, with one scale for a tile's row. Two bits could also say 2.
  bool is_ternary(const Threads& threads, FunctionRef<void(int64_t, Row&)> read) const {
    if (matrix_.format.code != 2 || info_.offset != 1 || info_.planes != 1 ||
        info_.block_size % kTileDepth != 0)
      return false;
    std::vector<Row> rows(threads.count());
    std::atomic<bool> has_two = false;
    threads.for_each(matrix_.rows, [&](int64_t row, int worker) {
      read(row, rows[worker]);
      const std::vector<uint8_t>& codes = rows[worker].terms.codes;
      if (std::memchr(codes.data(), 3, codes.size()) != nullptr) has_two = true;
    });
    return !has_two;
  }

  // Where a run of one row and plane goes.
  struct Place {
    uint32_t* tile;
    int lane;
    int side;

    void put_half(int word, uint32_t half) const { tile[word] |= half << side * kHalfBits; }
  };

  Place place_of(uint32_t* strip, int row, int column, int plane) const {
    return {strip + (int64_t{column} / kTileDepth * matrix_.planes + plane) * matrix_.tile_words,
            row % kRowsPerSide * kRunsPerRow + column % kTileDepth / kRunLength, row / kRowsPerSide};
  }

  void put_low_words(const Place& place, const uint32_t* words) const {
    const int count = matrix_.format.low_bits();
    for (int word = 0; word < count; ++word) {
      place.tile[TileFormat::low_word(place.lane, place.side * count + word)] = words[word];
    }
  }

  // These return the row's factor.
  float put_numbers(Row& source, int row, uint32_t* strip) const {
    float gain = 1;
    const bool is_half = info_.bits == kHalfBits;
    if (is_half && !source.numbers.empty()) {
      float peak = 0;
      for (const float number : source.numbers) raise_peak(peak, number);
      gain = gain_for(peak);
      narrow(source.numbers, gain, source.halves);
    }
    for (int column = 0; column < matrix_.depth; column += kRunLength) {
      uint32_t words[kRunLength] = {};
      const void* run = is_half ? static_cast<void*>(&source.halves[column]) : &source.numbers[column];
      std::memcpy(words, run, std::min(kRunLength, matrix_.depth - column) * info_.bits / 8);
      put_low_words(place_of(strip, row, column, 0), words);
    }
    return 1 / gain;
  }

  float put_blocks(Row& source, int row, uint32_t* strip) const {
    if (matrix_.format.has(TileFormat::kSigns)) {
      for (uint8_t& code : source.terms.codes) code = (code - 1) & 3;
    }
    const float gain = gain_for(peak_of(source));
    narrow(source.scales, gain, source.terms.scales);
    narrow(source.minimums, gain * kMinimumUnit, source.terms.minimums);
    for (int column = 0; column < matrix_.depth; column += kRunLength) {
      for (int plane = 0; plane < matrix_.planes; ++plane) {
        put_run(source.terms, column, plane, place_of(strip, row, column, plane));
      }
    }
    return 1 / (gain * kCodeUnit);
  }

  float peak_of(const Row& source) const {
    float peak = 0;
    for (const float scale : source.scales) raise_peak(peak, scale);
    for (const float minimum : source.minimums) raise_peak(peak, minimum * kMinimumUnit);
    const std::vector<int8_t>& sub_scales = source.terms.sub_scales;
    const int groups = info_.block_size / info_.group_size;
    for (size_t group = 0; group < sub_scales.size(); ++group) {
      raise_peak(peak, source.scales[group / groups] * static_cast<float>(sub_scales[group]));
    }
    return peak;
  }

  void put_run(const Unpacked& terms, int column, int plane, const Place& place) const {
    const TileFormat format = matrix_.format;
    const int block = column / info_.block_size;
    const int slab = block * info_.planes + plane;
    const uint8_t* codes = &terms.codes[slab * info_.block_size + column - block * info_.block_size];
    uint32_t words[8] = {};
    gather_bits(codes, 0, format.low_bits(), words);
    put_low_words(place, words);
    gather_bits(codes, format.low_bits(), format.high_bits(),
                place.tile + format.high_word(place.lane, place.side * format.high_bits()));

    const int scale_word = format.scale_word(place.lane >> matrix_.sharing);
    place.put_half(scale_word, terms.scales[slab]);
    if (info_.has_minimum) place.put_half(scale_word + 1, terms.minimums[block]);
    if (info_.has_sub_scales())
      place.put_half(format.sub_scale_word(place.lane), sub_scales_of(terms, column));
  }

  uint32_t sub_scales_of(const Unpacked& terms, int column) const {
    const int first = column / info_.group_size;
    const int second = (column + kRunLength / 2) / info_.group_size;
    const std::vector<int8_t>& scales = terms.sub_scales;
    const std::vector<int8_t>& minimums = terms.sub_minimums;
    const SubScales kind = matrix_.format.sub_scales();
    if (kind == SubScales::kSignedBytes)
      return (scales[first] + kByteBias) | (scales[second] + kByteBias) << 8;
    if (kind == SubScales::kBytePair) return scales[first] | minimums[first] << 8;
    return scales[first] | minimums[first] << 4 | scales[second] << 8 | minimums[second] << 12;
  }

  EncodingInfo info_;
  PackedMatrix matrix_ = {};
};

// A zero point for each block of a row.
void read_zero_points(const Tensor& given, int64_t row, std::vector<float>& zeros) {
  const int64_t blocks = std::ssize(zeros);
  if (given.dtype() != DType::kUint8) {
    convert_elements(given.bytes() + row * blocks * element_size(given.dtype()), given.dtype(), zeros.data(),
                     DType::kFloat32, blocks);
    return;
  }
  const uint8_t* nibbles = given.data<uint8_t>() + row * ceil_div(blocks, 2);
  for (int64_t block = 0; block < blocks; ++block) {
    zeros[block] = static_cast<float>(nibbles[block / 2] >> block % 2 * 4 & 0xF);
  }
}

}  // namespace

std::shared_ptr<const PackedWeight> pack_blocks(const Target& target, const Binding& binding, size_t index,
                                                Encoding encoding) {
  return pack_stack(target, binding, index, 1, encoding);
}

std::shared_ptr<const PackedWeight> pack_stack(const Target& target, const Binding& binding, size_t first,
                                               int64_t count, Encoding encoding) {
  EncodingInfo info = info_of(encoding);
  const Tensor& stored = binding.input(first).constant;
  const int64_t rows = stored.shape()[0];
  const int64_t stride = count == 1 ? rows : round_up(rows, kTileRows);
  const int64_t row_bytes = stored.shape()[1];
  const int64_t depth = row_bytes / info.block_bytes * info.block_size;
  const bool is_float = info.is_float();
  const auto read = [&](int64_t number, Row& row) {
    const Tensor& matrix = binding.input(first + number / stride).constant;
    const std::byte* source = matrix.bytes() + std::min(number % stride, rows - 1) * row_bytes;
    if (encoding == Encoding::kF16) {
      row.halves.resize(depth);
      std::memcpy(row.halves.data(), source, row_bytes);
    } else if (is_float) {
      row.numbers.resize(depth);
      if (encoding == Encoding::kBf16) return widen_bfloat16(source, row.numbers);
      decode(encoding, source, depth, row.numbers.data());
    } else {
      unpack(encoding, source, depth, row.terms);
      widen(row.terms.scales, row.scales);
      widen(row.terms.minimums, row.minimums);
    }
  };
  if (is_float) {
    info.bits = target.is_exact && encoding == Encoding::kF32 ? 2 * kHalfBits : kHalfBits;
    info.group_size = info.block_size;
  }
  return binding.pack<PackedWeight>(first, text("tiles of {} {}", count, info.name), [&] {
    PackedWeight weight = *Packer(info, count * stride, depth).pack(target.gpu, binding.threads(), read);
    weight.matrix.rows = static_cast<int>(rows);
    for (const Operand& matrix : binding.inputs().subspan(first + 1, count - 1)) matrix.constant.drop_pages();
    return std::make_shared<PackedWeight>(std::move(weight));
  });
}

std::shared_ptr<const PackedWeight> pack_n_bits(const Target& target, const Binding& binding) {
  const int64_t rows = binding.attributes().integer("N");
  const int64_t depth = binding.attributes().integer("K");
  const Tensor& codes = binding.input(NBits::kCodes).constant;
  const Tensor& scales = binding.input(NBits::kScales).constant;
  const Tensor zeros =
      binding.has(NBits::kZeroPoints) ? binding.input(NBits::kZeroPoints).constant : Tensor();
  EncodingInfo info = info_of(zeros ? Encoding::kQ4_1 : Encoding::kQ4_0);
  info.block_size = info.group_size = static_cast<int>(binding.attributes().integer("block_size"));
  const int64_t blocks = ceil_div(depth, info.block_size);

  const auto read = [&](int64_t number, Row& row) {
    row.terms.codes.resize(blocks * info.block_size);
    const uint8_t* nibbles = codes.data<uint8_t>() + number * blocks * info.block_size / 2;
    for (size_t column = 0; column < row.terms.codes.size(); ++column) {
      row.terms.codes[column] = nibbles[column / 2] >> column % 2 * 4 & 0xF;
    }
    row.scales.resize(blocks);
    convert_elements(scales.bytes() + number * blocks * element_size(scales.dtype()), scales.dtype(),
                     row.scales.data(), DType::kFloat32, blocks);
    if (!zeros) return;
    row.minimums.resize(blocks);
    read_zero_points(zeros, number, row.minimums);
    for (int64_t block = 0; block < blocks; ++block) row.minimums[block] *= -row.scales[block];
  };
  // Two nodes may have the same codes and other scales.
  const auto identity = [](const Tensor& tensor) { return tensor ? address_of(tensor.bytes()) : 0; };
  const std::string layout =
      text("tiles of {} {} {} {} {}", rows, depth, info.block_size, identity(scales), identity(zeros));
  return binding.pack<PackedWeight>(NBits::kCodes, layout, [&] {
    return Packer(info, rows, depth).pack(target.gpu, binding.threads(), read);
  });
}

}  // namespace doppio::cuda
