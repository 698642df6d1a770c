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
  std::vector<uint16_t> halves;  // Of those, or of the scales.
  std::vector<uint16_t> half_minimums;

  // Stored rows are fetched a tile at a time, since they may have to be made.
  Tensor stored;
  int64_t first_stored = -1;
};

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

TileFormat tile_format_of(const EncodingInfo& info) {
  if (info.bits >= kHalfBits) return {info.bits};
  if (info.float_type != DType::kUndefined)
    return {info.bits | TileFormat::kFloatCodes | (info.bits == 4 ? TileFormat::kSubScales : 0)};
  if (info.grid != nullptr) {
    return {8 | TileFormat::kSubScales | TileFormat::kGrid |
            (info.grid->has_sign_word() ? 0 : TileFormat::kShifts) |
            (info.grid->point_words() == 2 ? TileFormat::kNarrowPoints : 0)};
  }
  return {info.bits | (info.levels != nullptr ? TileFormat::kLevels : 0) |
          (info.has_minimum || info.has_zero_point ? TileFormat::kMinimum : 0) |
          (info.has_sub_scales() ? TileFormat::kSubScales : 0)};
}

// Where core/grid.h has one of eight weights.
int nibble_of(int weight) { return weight % 4 * 2 + weight / 4; }

// These two are as kernels/cuda/grid_runs.cuh wants them.
std::vector<uint32_t> levels_of_points(const EncodingInfo& info) {
  if (info.grid == nullptr) return {};
  std::vector<uint32_t> words;
  for (const uint32_t point : info.grid->points) {
    for (int weight = 0; weight < info.grid->width; ++weight) {
      const int level = info.levels[point >> 4 * nibble_of(weight) & 15] +
                        (info.grid->has_sign_word() ? 0 : kShiftBias - 1);
      if (weight % 4 == 0) words.push_back(0);
      words.back() |= static_cast<uint32_t>(level) << weight % 4 * 8;
    }
  }
  return words;
}

uint32_t signs_by_pair(uint32_t signs) {
  uint32_t sorted = 0;
  for (int weight = 0; weight < 8; ++weight)
    sorted |= (signs >> 4 * nibble_of(weight) & 15) << (weight % 2 * kHalfBits + weight / 2 * 4);
  return sorted;
}

GridLayout layout_of(const Grid& grid, int group_size) {
  const auto byte = [](int number) { return static_cast<uint8_t>(number); };
  return {nullptr,
          byte(grid.point_words() + (grid.has_sign_word() ? 1 : 0)),
          byte(grid.extra_bytes(group_size)),
          byte(grid.high_bits),
          byte(grid.first_sign_bit()),
          byte(grid.first_sub_scale_bit()),
          byte(grid.first_sub_scale_bit() + (group_size < kRunLength ? grid.sub_scale_bits : 0)),
          byte((1 << grid.sub_scale_bits) - 1),
          grid.signs == GridSigns::kEven,
          grid.signs == GridSigns::kOnePerPoint};
}

// Lays a matrix out in host memory, a row at a time, and uploads it.
class Packer {
 public:
  // `info.bits` is 16 or 32 for floating-point numbers.
  Packer(const EncodingInfo& info, int64_t rows, int64_t depth, bool keeps_exact_terms = false)
      : info_(info), exact_words_(keeps_exact_terms ? 2 * (depth / info.block_size) : 0) {
    matrix_.format = tile_format_of(info);
    matrix_.planes = info.planes;
    matrix_.block_size = info.block_size;
    matrix_.sharing = std::countr_zero<unsigned>(std::gcd(info.block_size / kRunLength, kRunsPerRow));
    matrix_.tile_words =
        matrix_.format.scale_word(matrix_.format.has_scales() ? kWarpSize >> matrix_.sharing : 0);
    if (info.grid != nullptr) {
      matrix_.grid = layout_of(*info.grid, info.group_size);
      matrix_.tile_words = matrix_.grid.scale_word(kWarpSize);
    }
    matrix_.rows = static_cast<int>(rows);
    matrix_.depth = static_cast<int>(depth);
    matrix_.depth_tiles = static_cast<int>(ceil_div(depth, kTileDepth));
    matrix_.offset = static_cast<float>(matrix_.format.has(TileFormat::kLevels) ? kByteBias : info.offset);
    matrix_.scale = 1;
    for (int code = 0; info.levels != nullptr && code < 1 << info.bits; ++code) {
      matrix_.levels[code / 4] |= static_cast<uint32_t>(info.levels[code] + kByteBias) << code % 4 * 8;
    }
  }

  const PackedMatrix& matrix() const { return matrix_; }

  // Without a grid's points, which are few.
  int64_t word_count() const {
    return ceil_div(matrix_.rows, kTileRows) * (strip_words() + kTileRows) + matrix_.rows * exact_words_;
  }

  // `read` gives a row's terms and scales; or its numbers; or, if they are float16 already, its halves.
  std::shared_ptr<const PackedWeight> pack(const Gpu& gpu, const Threads& threads,
                                           FunctionRef<void(int64_t, Row&)> read) {
    if (is_ternary(threads, read)) matrix_.format.code |= TileFormat::kSigns;
    const int64_t row_tiles = ceil_div(matrix_.rows, kTileRows);
    const std::vector<uint32_t> points = levels_of_points(info_);
    const int64_t first_factor = row_tiles * strip_words();
    const int64_t first_point = first_factor + row_tiles * kTileRows;
    const int64_t first_term = first_point + std::ssize(points);
    Tensor image = Tensor::allocate(DType::kUint32, {word_count() + std::ssize(points)});
    auto* words = image.data<uint32_t>();
    std::ranges::copy(points, words + first_point);
    std::vector<Row> rows(threads.count());
    threads.for_each(row_tiles, [&](int64_t tile, int worker) {
      uint32_t* strip = words + tile * strip_words();
      std::fill_n(strip, strip_words(), 0);
      float factors[kTileRows] = {};
      for (int row = 0; row < kTileRows && tile * kTileRows + row < matrix_.rows; ++row) {
        read(tile * kTileRows + row, rows[worker]);
        factors[row] = matrix_.format.is_float() ? put_numbers(rows[worker], row, strip)
                                                 : put_blocks(rows[worker], row, strip);
        put_exact_terms(rows[worker], factors[row],
                        words + first_term + (tile * kTileRows + row) * exact_words_);
      }
      std::memcpy(words + first_factor + tile * kTileRows, factors, sizeof factors);
    });

    PackedWeight weight = {gpu.upload(image), matrix_};
    const auto* uploaded = weight.matrix.tiles = reinterpret_cast<const uint32_t*>(weight.memory.get());
    weight.matrix.row_factors = reinterpret_cast<const float*>(uploaded + first_factor);
    weight.matrix.grid.points = uploaded + first_point;
    if (exact_words_ > 0) weight.matrix.exact_terms = reinterpret_cast<const float*>(uploaded + first_term);
    return std::make_shared<PackedWeight>(std::move(weight));
  }

 private:
  int64_t strip_words() const { return int64_t{matrix_.depth_tiles} * matrix_.planes * matrix_.tile_words; }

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
    narrow(source.scales, gain, source.halves);
    narrow(source.minimums, gain * kMinimumUnit, source.half_minimums);
    for (int column = 0; column < matrix_.depth; column += kRunLength) {
      for (int plane = 0; plane < matrix_.planes; ++plane) {
        const Place place = place_of(strip, row, column, plane);
        info_.grid != nullptr ? put_chunk(source, column, place) : put_run(source, column, plane, place);
      }
    }
    return info_.unit / (gain * code_unit());
  }

  // What the kernels read a level of one as.
  float code_unit() const {
    constexpr float kFloat4Unit = 0x1p-15F;
    if (!matrix_.format.has(TileFormat::kFloatCodes)) return kCodeUnit;
    return info_.bits == 8 ? kFloat8CodeUnit : kFloat4Unit;
  }

  void put_exact_terms(const Row& source, float factor, uint32_t* target) const {
    for (int64_t block = 0; block < exact_words_ / 2; ++block) {
      *target++ = std::bit_cast<uint32_t>(source.scales[block] / (factor * code_unit()));
      *target++ = std::bit_cast<uint32_t>(source.minimums.empty() ? 0 : source.minimums[block] / factor);
    }
  }

  float peak_of(const Row& source) const {
    float peak = 0;
    for (const float scale : source.scales) raise_peak(peak, scale);
    for (const float minimum : source.minimums) raise_peak(peak, minimum * kMinimumUnit);
    if (info_.grid != nullptr) return peak * static_cast<float>(2 << info_.grid->sub_scale_bits);
    const std::vector<int8_t>& sub_scales = source.terms.sub_scales;
    const int groups = info_.block_size / info_.group_size;
    for (size_t group = 0; group < sub_scales.size(); ++group) {
      raise_peak(peak, source.scales[group / groups] * static_cast<float>(sub_scales[group]));
    }
    return peak;
  }

  void put_chunk(const Row& source, int column, const Place& place) const {
    const GridLayout& grid = matrix_.grid;
    const GridChunk& chunk = source.terms.chunks[column / kRunLength];
    for (int word = 0; word < grid.words; ++word) {
      place.tile[GridLayout::word_place(place.lane, place.side, word)] =
          word < info_.grid->point_words() ? chunk.points[word] : signs_by_pair(chunk.signs);
    }
    for (int byte = 0; byte < grid.extra_bytes; ++byte) {
      reinterpret_cast<uint8_t*>(place.tile)[grid.extra_place(place.lane, place.side, byte)] =
          static_cast<uint8_t>(chunk.extra >> 8 * byte);
    }
    place.put_half(grid.scale_word(place.lane), source.halves[column / info_.block_size]);
  }

  void put_run(const Row& source, int column, int plane, const Place& place) const {
    const Unpacked& terms = source.terms;
    const TileFormat format = matrix_.format;
    const int block = column / info_.block_size;
    const int slab = block * info_.planes + plane;
    const uint8_t* codes = &terms.codes[slab * info_.block_size + column - block * info_.block_size];
    uint32_t words[8] = {};
    gather_bits(codes, 0, format.low_bits(), words);
    put_low_words(place, words);
    gather_bits(codes, format.high_shift(), format.high_bits(),
                place.tile + format.high_word(place.lane, place.side * format.high_bits()));

    const int scale_word = format.scale_word(place.lane >> matrix_.sharing);
    if (format.has_scales()) place.put_half(scale_word, source.halves[slab]);
    if (format.has(TileFormat::kMinimum)) place.put_half(scale_word + 1, source.half_minimums[block]);
    if (format.has(TileFormat::kSubScales))
      place.put_half(format.sub_scale_word(place.lane), sub_scales_of(source, column));
  }

  uint32_t sub_scales_of(const Row& source, int column) const {
    const Unpacked& terms = source.terms;
    const int first = column / info_.group_size;
    const int second = (column + kRunLength / 2) / info_.group_size;
    const std::vector<int8_t>& scales = terms.sub_scales;
    const std::vector<int8_t>& minimums = terms.sub_minimums;
    const SubScales kind = matrix_.format.sub_scales();
    if (kind == SubScales::kHalfTops) return source.halves[first] >> 7 | source.halves[second] >> 7 << 8;
    if (kind == SubScales::kSignedBytes)
      return (scales[first] + kByteBias) | (scales[second] + kByteBias) << 8;
    if (kind == SubScales::kBytePair) return scales[first] | minimums[first] << 8;
    return scales[first] | minimums[first] << 4 | scales[second] << 8 | minimums[second] << 12;
  }

  EncodingInfo info_;
  int64_t exact_words_;  // Of a row.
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

void read_stored(Encoding encoding, const std::byte* source, int64_t depth, Row& row) {
  const EncodingInfo& info = info_of(encoding);
  if (encoding == Encoding::kF16) {
    row.halves.resize(depth);
    std::memcpy(row.halves.data(), source, depth * sizeof(uint16_t));
  } else if (encoding == Encoding::kF8E4m3) {
    row.terms.codes.assign(round_up(depth, kTileDepth), 0);
    std::memcpy(row.terms.codes.data(), source, depth);
    row.scales.assign(ceil_div(depth, kTileDepth), 1);
  } else if (info.is_float()) {
    row.numbers.resize(depth);
    if (encoding == Encoding::kBf16) return widen_bfloat16(source, row.numbers);
    decode(encoding, source, depth, row.numbers.data());
  } else {
    unpack(encoding, source, depth, row.terms);
    widen_terms(info, row.terms.scales, row.scales);
    widen_terms(info, row.terms.minimums, row.minimums);
    for (size_t block = 0; block < row.terms.zero_points.size(); ++block)
      row.minimums.push_back(-row.scales[block] * static_cast<float>(row.terms.zero_points[block]));
  }
  if (info.float_type == DType::kFloat8E4m3fn) expect_float8_numbers(row.terms.codes.data(), depth);
}

// The encoding as a tile has it.
EncodingInfo tiled_info(const Target& target, Encoding encoding) {
  EncodingInfo info = info_of(encoding);
  if (encoding == Encoding::kF8E4m3)
    return info_of(GroupFormat{info.float_type, kTileDepth, DType::kFloat16}.encoding());
  if (!info.is_float()) return info;
  info.bits = target.is_exact && encoding == Encoding::kF32 ? 2 * kHalfBits : kHalfBits;
  info.group_size = info.block_size;
  return info;
}

Packer packer_for(const Target& target, Encoding encoding, int64_t rows, int64_t depth) {
  const EncodingInfo info = tiled_info(target, encoding);
  return {info, rows, depth, target.is_exact && (info.has_zero_point || info.scale_type == DType::kFloat32)};
}

}  // namespace

PackedMatrix describe_halves(const Target& target, int64_t rows, int64_t depth) {
  return packer_for(target, Encoding::kF16, rows, depth).matrix();
}

uint64_t packed_bytes(const Target& target, Encoding encoding, int64_t rows, int64_t depth) {
  // The driver gives a large allocation whole pages of this size.
  constexpr int64_t kPageBytes = int64_t{2} << 20;
  const int64_t bytes = packer_for(target, encoding, rows, depth).word_count() * int64_t{sizeof(uint32_t)};
  return bytes > kPageBytes / 2 ? round_up(bytes, kPageBytes) : bytes;
}

std::shared_ptr<const PackedWeight> pack_blocks(const Target& target, const Binding& binding, size_t index,
                                                Encoding encoding) {
  return pack_stack(target, binding, index,
                    {1, encoding, [&](int64_t) { return binding.input(index).constant; }});
}

std::shared_ptr<const PackedWeight> pack_stack(const Target& target, const Binding& binding, size_t index,
                                               const StackedMatrices& stack) {
  const Shape shape = stack.rows_of(0).shape();
  const int64_t rows = shape[0];
  const int64_t stride = stack.count == 1 ? rows : round_up(rows, kTileRows);
  const int64_t depth = shape[1] / info_of(stack.encoding).block_bytes * info_of(stack.encoding).block_size;
  const auto read = [&](int64_t number, Row& row) {
    const int64_t first = number % stride / kTileRows * kTileRows;
    if (std::exchange(row.first_stored, number - number % stride + first) != number - number % stride + first)
      row.stored = stack.rows_of(number / stride).rows(first, std::min(first + kTileRows, rows)).transient();
    read_stored(stack.encoding, row.stored.bytes() + (std::min(number % stride, rows - 1) - first) * shape[1],
                depth, row);
  };
  const std::string layout = text("tiles of {} {} {} on {}", stack.count, static_cast<int>(stack.encoding),
                                  describe(shape), target.gpu.name());
  return binding.pack<PackedWeight>(index, layout, [&] {
    PackedWeight weight = *packer_for(target, stack.encoding, stack.count * stride, depth)
                               .pack(target.gpu, binding.threads(), read);
    weight.matrix.rows = static_cast<int>(rows);
    for (int64_t matrix = 0; matrix < stack.count; ++matrix) stack.rows_of(matrix).drop_pages();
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
  info.block_size = info.group_size = info.scale_span =
      static_cast<int>(binding.attributes().integer("block_size"));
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
