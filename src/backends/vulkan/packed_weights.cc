#include "backends/vulkan/packed_weights.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "core/memory.h"

namespace doppio::vulkan {
namespace {

// Packing takes as much again of the host's memory.
constexpr uint64_t kMostPartBytes = 256 * kMebibyte;

int groups_in_run(const EncodingInfo& info) {
  return !info.is_float() && info.group_size < kRunLength ? 2 : 1;
}
bool scales_are_subs(const EncodingInfo& info) { return !info.is_float() && info.scale_span < kRunLength; }
int scale_bytes_of(const EncodingInfo& info) {
  return info.is_float() ? 0 : static_cast<int>(element_size(info.scale_type));
}

float largest_magnitude(const std::vector<float>& numbers) {
  uint32_t largest = 0;
  for (const float number : numbers) largest = std::max(largest, std::bit_cast<uint32_t>(number) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

// Writes rows into their tiles. Each thread has one.
class RowPacker {
 public:
  RowPacker(const WeightLayout& layout, int64_t depth)
      : layout_(layout), info_(*layout.info), depth_(depth) {}

  // A bound on the weights so far.
  float largest() const { return largest_; }

  void pack(const std::byte* stored, std::byte* tile, int64_t row) {
    tile_ = tile;
    row_ = row;
    if (info_.float_type == DType::kFloat8E4m3fn && info_.is_float()) expect_float8_numbers(stored, depth_);
    info_.is_float() ? pack_floats(stored) : pack_blocks(stored);
  }

 private:
  // The field has at most so many bytes. With their sizes known, the copies are single moves.
  template <size_t kMostBytes>
  void put(const WeightLayout::Field& field, int64_t block, int64_t item, const void* value) const {
    if (field.bytes == kMostBytes) {
      std::memcpy(tile_ + block * layout_.block_bytes + field.offset + (item * kTileRows + row_) * kMostBytes,
                  value, kMostBytes);
    } else if constexpr (kMostBytes > 1) {
      put<kMostBytes / 2>(field, block, item, value);
    }
  }

  void pack_floats(const std::byte* stored) {
    const int64_t words = layout_.bits / 4;
    const int64_t bytes = depth_ * info_.block_bytes;
    for (int64_t word = 0; word < layout_.runs_for(depth_) * words; ++word) {
      std::byte item[16] = {};
      if (16 * word < bytes) std::copy_n(stored + 16 * word, std::min<int64_t>(16, bytes - 16 * word), item);
      put<16>(layout_.wide, word / words, word % words, item);
    }
    if (info_.float_type != DType::kFloat32 && info_.float_type != DType::kBfloat16) return;
    floats_.resize(depth_);
    decode(info_.encoding, stored, depth_, floats_.data());
    largest_ = std::max(largest_, largest_magnitude(floats_));
  }

  void pack_codes(int64_t block, int64_t item, const uint8_t* codes) const {
    uint32_t quads[8];
    std::memcpy(quads, codes, sizeof quads);
    if (layout_.bits == 8) {
      put<16>(layout_.wide, block, 2 * item, quads);
      return put<16>(layout_.wide, block, 2 * item + 1, quads + 4);
    }
    const int pair_shift = layout_.bits == 6 ? 4 : 0;
    const int single_shift = layout_.bits == 1 ? 1 : layout_.bits - 1;
    uint32_t nibbles[4] = {};
    uint32_t pairs[2] = {};
    uint32_t singles = 0;
    for (int quad = 0; quad < 8; ++quad) {
      nibbles[quad / 2] |= (quads[quad] & 0x0F0F0F0F) << quad % 2 * 4;
      pairs[quad / 4] |= (quads[quad] >> pair_shift & 0x03030303) << quad % 4 * 2;
      singles |= (quads[quad] >> single_shift & 0x01010101) << quad;
    }
    put<16>(layout_.wide, block, item, nibbles);
    put<8>(layout_.pairs, block, item, pairs);
    put<4>(layout_.singles, block, item, &singles);
  }

  // `run` counts the row's runs, those of every plane.
  void pack_run(int64_t block, int64_t item, int64_t run) const {
    if (info_.grid != nullptr) {
      const GridChunk& chunk = terms_.chunks[run];
      put<8>(layout_.pairs, block, item, chunk.points);
      put<4>(layout_.singles, block, item, &chunk.signs);
      return put<4>(layout_.subs, block, item, &chunk.extra);
    }
    pack_codes(block, item, &terms_.codes[run * kRunLength]);
    const int64_t groups = groups_in_run(info_);
    int8_t subs[4] = {};
    if (scales_are_subs(info_)) std::memcpy(subs, &terms_.scales[run * groups], groups);
    if (!terms_.sub_scales.empty()) std::copy_n(&terms_.sub_scales[run * groups], groups, subs);
    if (!terms_.sub_minimums.empty()) std::copy_n(&terms_.sub_minimums[run * groups], groups, subs + groups);
    put<4>(layout_.subs, block, item, subs);
  }

  void pack_blocks(const std::byte* stored) {
    unpack(info_.encoding, stored, depth_, terms_);
    if (info_.float_type == DType::kFloat8E4m3fn) expect_float8_numbers(terms_.codes.data(), depth_);
    const int64_t items = int64_t{layout_.block_runs} * info_.planes;
    const int scale_bytes = scale_bytes_of(info_);
    for (int64_t block = 0; block < depth_ / info_.block_size; ++block) {
      for (int64_t item = 0; item < items; ++item) pack_run(block, item, block * items + item);
      for (int64_t plane = 0; plane < info_.planes; ++plane) {
        uint8_t terms[8] = {};
        std::copy_n(&terms_.scales[(block * info_.planes + plane) * scale_bytes], scale_bytes, terms);
        if (info_.has_minimum)
          std::copy_n(&terms_.minimums[block * scale_bytes], scale_bytes, terms + scale_bytes);
        if (info_.has_zero_point) terms[scale_bytes] = terms_.zero_points[block];
        put<8>(layout_.terms, block, plane, terms);
      }
    }

    const float sub = info_.has_sub_scales() ? 128 : 1;
    const float level = info_.float_type == DType::kFloat8E4m3fn ? 448
                        : info_.levels != nullptr                ? 128
                                                                 : std::ldexp(1.0F, info_.bits);
    widen_terms(info_, terms_.scales, floats_);
    const float scaled = largest_magnitude(floats_) * info_.unit * level * static_cast<float>(info_.planes);
    widen_terms(info_, terms_.minimums, floats_);
    largest_ = std::max(largest_, sub * (scaled + largest_magnitude(floats_)));
  }

  const WeightLayout& layout_;
  const EncodingInfo& info_;
  int64_t depth_;
  std::byte* tile_ = nullptr;
  int64_t row_ = 0;
  Unpacked terms_;
  std::vector<float> floats_;
  float largest_ = 0;
};

// Packs each into a part. Neighbours share a buffer, while they fit.
PackedWeights pack_parts(const Gpu& gpu, const Threads& threads, Encoding encoding, int64_t rows,
                         const Tensors& stored) {
  const EncodingInfo& info = info_of(encoding);
  PackedWeights packed = {WeightLayout(encoding), rows,
                          stored[0].shape()[1] / info.block_bytes * info.block_size};
  const int64_t tile_bytes = packed.layout.bytes_for(kTileRows, packed.depth);
  const int64_t tiles = ceil_div(stored[0].shape()[0], kTileRows);
  const auto together = std::max<int64_t>(static_cast<int64_t>(kMostPartBytes) / (tiles * tile_bytes), 1);
  std::vector<RowPacker> packers(threads.count(), RowPacker(packed.layout, packed.depth));

  for (int64_t first = 0; first < std::ssize(stored); first += together) {
    const auto group = std::span(stored).subspan(first, std::min(together, std::ssize(stored) - first));
    const int64_t count = (std::ssize(group) - 1) * tiles + ceil_div(group.back().shape()[0], kTileRows);
    const auto memory = gpu.allocate_filled(count * tile_bytes, [&](std::byte* target) {
      threads.for_each(count, [&](int64_t tile, int worker) {
        const Tensor& matrix = group[tile / tiles];
        const int64_t begin = tile % tiles * kTileRows;
        const Tensor own = matrix.rows(begin, std::min(begin + kTileRows, matrix.shape()[0])).transient();
        // Spare rows repeat the last.
        for (int64_t row = 0; row < kTileRows; ++row)
          packers[worker].pack(own.bytes() + std::min(row, own.shape()[0] - 1) * own.shape()[1],
                               target + tile * tile_bytes, row);
      });
    });
    for (int64_t index = 0; const Tensor& matrix : group) {
      packed.parts.push_back({{memory, memory.get() + index++ * tiles * tile_bytes}, matrix.shape()[0]});
      matrix.drop_pages();
    }
  }

  const float largest = std::ranges::max_element(packers, {}, &RowPacker::largest)->largest();
  if (std::isnormal(largest)) packed.factor = std::ldexp(1.0F, std::min(14 - std::ilogb(largest), 100));
  if (info.grid != nullptr)
    packed.grid = gpu.upload(Tensor::from(std::vector(info.grid->points.begin(), info.grid->points.end())));
  return packed;
}

void define_grid(Shader& shader, const EncodingInfo& info) {
  const Grid& grid = *info.grid;
  shader.define("GRID_SIGNS", static_cast<int>(grid.signs))
      .define("GRID_HIGH_BITS", grid.high_bits)
      .define("GRID_SIGN_BIT", grid.first_sign_bit())
      .define("GRID_SCALE_BIT", grid.first_sub_scale_bit())
      .define("GRID_SCALE_BITS", grid.sub_scale_bits)
      .define("GRID_EXTRA_BYTES", grid.extra_bytes(info.group_size));
}

}  // namespace

WeightLayout::WeightLayout(Encoding encoding)
    : info(&info_of(encoding)),
      bits(info->is_float() ? 8 * info->block_bytes : info->bits),
      block_runs(static_cast<int>(ceil_div(info->block_size, kRunLength))) {
  const auto whole_item = [](int bytes) {
    return bytes == 0 ? 0 : static_cast<int>(std::bit_ceil(static_cast<unsigned>(bytes)));
  };
  const auto add = [&](Field& field, int bytes, int items) {
    field = {items == 0 ? 0 : whole_item(bytes), block_bytes};
    block_bytes += field.bytes * items * static_cast<int>(kTileRows);
  };
  const int runs = block_runs * info->planes;
  if (const Grid* grid = info->grid) {
    add(pairs, 4 * grid->point_words(), runs);
    add(singles, grid->has_sign_word() ? 4 : 0, runs);
    add(subs, grid->extra_bytes(info->group_size), runs);
  } else {
    const int kinds_of_subs = scales_are_subs(*info)         ? 1
                              : info->sub_scale_count() == 0 ? 0
                              : info->has_minimum            ? 2
                                                             : 1;
    add(wide, 16, runs * (bits / 4));
    add(pairs, (bits & 2) != 0 ? 8 : 0, runs);
    add(singles, (bits & 1) != 0 ? 4 : 0, runs);
    add(subs, kinds_of_subs * groups_in_run(*info), runs);
  }
  const int term_count = scales_are_subs(*info) ? 0 : info->has_minimum || info->has_zero_point ? 2 : 1;
  add(terms, term_count * scale_bytes_of(*info), info->planes);
}

void PackedWeights::pass(Shader& shader) const {
  const EncodingInfo& info = *layout.info;
  const bool has_levels = info.levels != nullptr;
  shader.number("runs", layout.runs_for(depth))
      .define("BITS", layout.bits)
      .define("PLANES", info.planes)
      .define("BLOCK_RUNS", layout.block_runs)
      .define("BLOCK_BYTES", layout.block_bytes)
      .define("CODE_TYPE", has_levels ? DType::kUndefined : info.float_type)
      .define("SCALE_TYPE", info.scale_type)
      .define("SCALE_BYTES", scale_bytes_of(info))
      .define("SCALES_ARE_SUBS", scales_are_subs(info))
      .define("GROUPS_IN_RUN", groups_in_run(info))
      .define("HAS_SUB_SCALES", info.sub_scale_count() > 0)
      .define("HAS_MINIMUM", info.has_minimum)
      .define("HAS_ZERO_POINT", info.has_zero_point)
      .define("HAS_LEVELS", has_levels)
      .define("OFFSET", has_levels ? 128 : info.offset)
      .define_real("UNIT", info.unit)
      .define("GRID_WIDTH", info.grid != nullptr ? info.grid->width : 0);
  for (const auto& [name, field] : {std::pair("PAIRS", layout.pairs), std::pair("SINGLES", layout.singles),
                                    std::pair("SUBS", layout.subs), std::pair("TERMS", layout.terms)})
    shader.define(text("{}_OFFSET", name), field.offset).define(text("{}_BYTES", name), field.bytes);
  for (ptrdiff_t word = 0; has_levels && word < 4; ++word) {
    uint32_t levels = 0;
    std::memcpy(&levels, info.levels + 4 * word, sizeof levels);
    shader.define(text("LEVELS_{}", word), levels ^ 0x80808080U);
  }
  if (info.grid != nullptr) define_grid(shader.pointer("grid", Pointer::held(grid)), info);
}

std::shared_ptr<const PackedWeights> pack_matrix(const Target& target, const Binding& binding, size_t input,
                                                 Encoding encoding, const Tensor& stored,
                                                 std::string_view key) {
  return binding.pack<PackedWeights>(
      input, text("tiles {} {} on {}", static_cast<int>(encoding), key, target.gpu.name()), [&] {
        const EncodingInfo& info = info_of(encoding);
        const int64_t rows = stored.shape()[0];
        const int64_t tile_bytes = WeightLayout(encoding).bytes_for(
            kTileRows, stored.shape()[1] / info.block_bytes * info.block_size);
        const int64_t part_rows =
            std::max<int64_t>(static_cast<int64_t>(kMostPartBytes) / tile_bytes, 1) * kTileRows;
        Tensors parts;
        for (int64_t first = 0; first < rows; first += part_rows)
          parts.push_back(stored.rows(first, std::min(rows, first + part_rows)));
        return std::make_shared<PackedWeights>(
            pack_parts(target.gpu, binding.threads(), encoding, rows, parts));
      });
}

std::shared_ptr<const PackedWeights> pack_stack(const Target& target, const Binding& binding, size_t input,
                                                Encoding encoding, const Tensors& stored) {
  return binding.pack<PackedWeights>(
      input, text("stack of {} {} on {}", stored.size(), static_cast<int>(encoding), target.gpu.name()), [&] {
        PackedWeights packed =
            pack_parts(target.gpu, binding.threads(), encoding, stored[0].shape()[0], stored);
        std::vector<uint64_t> addresses;
        addresses.reserve(packed.parts.size());
        for (const PackedWeights::Part& part : packed.parts)
          addresses.push_back(target.gpu.address_of(part.memory.get()));
        packed.count = std::ssize(stored);
        packed.table = target.gpu.upload(Tensor::from(addresses));
        return std::make_shared<PackedWeights>(std::move(packed));
      });
}

}  // namespace doppio::vulkan
