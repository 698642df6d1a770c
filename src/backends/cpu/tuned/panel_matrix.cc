#include "backends/cpu/tuned/panel_matrix.h"

#include <atomic>
#include <cstring>

#include "core/fork.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

using kernels::BlockFormat;
using kernels::kChunkDepth;
using kernels::kChunkSteps;

// Small matrices share slabs, so that they too lie in huge pages, one after another as they will be read.
std::shared_ptr<std::byte> allocate_panels(int64_t bytes) {
  constexpr int64_t kSlabBytes = int64_t{64} << 20;
  if (bytes > kSlabBytes / 4) return allocate_bytes(bytes);

  static Mutex mutex;
  static std::weak_ptr<std::byte> latest;
  static int64_t used = 0;
  const std::lock_guard lock(mutex);
  std::shared_ptr<std::byte> slab = latest.lock();
  if (!slab || used + bytes > kSlabBytes) {
    latest = slab = allocate_bytes(kSlabBytes);
    used = 0;
  }
  std::byte* start = slab.get() + used;
  used += round_up(bytes, kHostAlignment);
  return {slab, start};
}

BlockFormat format_of(const EncodingInfo& info) {
  // Of the types with a minimum, only the 5-bit ones would overflow without a centre.
  const int center = info.has_minimum && info.bits == 5 ? 16 : info.offset;
  return {info.bits, info.block_size,  info.group_size, info.planes,
          center,    info.has_minimum, false,           info.levels};
}

int64_t sub_scale_count(const BlockFormat& format) {
  return format.block_size > format.group_size ? format.block_size / format.group_size : 0;
}

// Writes one column's place in successive rows of a panel.
class ColumnWriter {
 public:
  ColumnWriter(const kernels::Blocks& panel, int64_t lane)
      : row_(const_cast<std::byte*>(panel.headers)),
        chunk_(const_cast<std::byte*>(panel.codes)),
        row_stride_(panel.row_stride),
        lane_(lane) {}

  void put_word(int row, uint32_t word) const {
    std::memcpy(chunk_ + row * row_stride_ + lane_ * sizeof word, &word, sizeof word);
  }
  void end_chunk() { chunk_ += width_ * sizeof(uint32_t); }

  template <typename T>
  void put(T value) {
    std::memcpy(row_ + lane_ * sizeof value, &value, sizeof value);
    row_ += width_ * sizeof value;
  }

  template <typename T>
  void put(const std::vector<T>& values, int64_t first, int64_t count = 1) {
    for (int64_t index = 0; !values.empty() && index < count; ++index) put(values[first + index]);
  }

 private:
  std::byte* row_;
  std::byte* chunk_;
  int64_t row_stride_;
  int64_t lane_;
  int64_t width_ = block_table().panel_width;
};

// Bits [kFrom, kFrom + kCount) of a chunk's codes, as kCount words.
template <int kFrom, int kCount>
void put_field(const uint32_t (&steps)[kChunkSteps], const ColumnWriter& writer) {
  constexpr uint32_t kMask = ((1U << kCount) - 1) * 0x01010101U;
  for (int word = 0; word < kCount; ++word) {
    uint32_t packed = 0;
    for (int shift = 0; shift < 8; shift += kCount)
      packed |= (steps[(word * 8 + shift) / kCount] >> kFrom & kMask) << shift;
    writer.put_word(kFrom + word, packed);
  }
}

template <int kBits>
void put_codes(const uint8_t* codes, int64_t count, ColumnWriter& given) {
  constexpr int kLow = kernels::kLowBits[kBits];
  const uint32_t flip = kBits == 8 && block_table().has_signed_bytes ? 0x80808080 : 0;
  ColumnWriter writer = given;
  for (int64_t first = 0; first < count; first += kChunkDepth) {
    uint32_t steps[kChunkSteps];
    std::memcpy(steps, codes + first, sizeof steps);
    for (uint32_t& step : steps) step ^= flip;
    put_field<0, kLow>(steps, writer);
    if constexpr (kBits > kLow) put_field<kLow, kBits - kLow>(steps, writer);
    writer.end_chunk();
  }
  given = writer;
}

void put_column(const BlockFormat& format, const ColumnTerms& terms, ColumnWriter writer) {
  constexpr decltype(&put_codes<2>) kByBits[] = {nullptr,      nullptr,      put_codes<2>,
                                                 put_codes<3>, put_codes<4>, put_codes<5>,
                                                 put_codes<6>, nullptr,      put_codes<8>};
  const int64_t groups = sub_scale_count(format);
  for (int64_t block = 0; block * format.block_size < std::ssize(terms.codes); ++block) {
    writer.put(terms.scales, block);
    writer.put(terms.float_scales, block);
    writer.put(terms.minimums, block);
    writer.put(terms.float_minimums, block);
    writer.put(terms.sub_scales, block * groups, groups);
    writer.put(terms.sub_minimums, block * groups, groups);
    kByBits[format.bits](&terms.codes[block * format.block_size], format.block_size, writer);
  }
}

template <typename T>
void put_floats(const std::byte* row, int64_t depth, ColumnWriter writer) {
  for (int64_t index = 0; index < depth; ++index) {
    T bits;
    std::memcpy(&bits, row + index * sizeof bits, sizeof bits);
    writer.put(bits);
  }
}

// Streams that are a whole number of kilobytes apart would fight for the same sets of the nearest cache.
int64_t stream_stride(int64_t bytes) {
  return bytes % 1024 == 0 ? bytes + 576 : round_up(bytes, kHostAlignment);
}

// Returns the bytes in a panel. The last one is cleared, since it may have columns to spare.
int64_t allocate(PanelMatrix& matrix) {
  const BlockFormat format = matrix.format.value_or(BlockFormat{0, 1, 1, 0, 0, false, false, nullptr});
  const int64_t stream_bytes = matrix.depth / kChunkSteps * format.planes * block_table().panel_width;
  const int64_t header_bytes = matrix.depth / format.block_size * matrix.header_bytes;
  matrix.row_stride = stream_stride(checked_multiply(matrix.panels(), stream_bytes));
  matrix.memory =
      allocate_panels(format.bits * matrix.row_stride + checked_multiply(matrix.panels(), header_bytes));

  const kernels::Blocks last = matrix.at(matrix.panels() - 1);
  std::memset(const_cast<std::byte*>(last.headers), 0, header_bytes);
  for (int row = 0; row < format.bits; ++row)
    std::memset(const_cast<std::byte*>(last.codes) + row * last.row_stride, 0, stream_bytes);
  return format.bits * stream_bytes + header_bytes;
}

// Has `put` write each column. `done` hears of each stretch of a few megabytes.
void fill(const Threads& threads, PanelMatrix& matrix, FunctionRef<void(int64_t, ColumnWriter, int)> put,
          FunctionRef<void(int64_t begin, int64_t end)> done) {
  constexpr int64_t kStretchBytes = int64_t{4} << 20;
  const int64_t width = block_table().panel_width;
  const int64_t panel_bytes = allocate(matrix);
  const int64_t stretch = std::max<int64_t>(kStretchBytes / panel_bytes, threads.count());
  for (int64_t first = 0; first < matrix.panels(); first += stretch) {
    threads.for_each(std::min(stretch, matrix.panels() - first), [&](int64_t index, int worker) {
      const int64_t panel = first + index;
      for (int64_t lane = 0; lane < std::min(width, matrix.columns - panel * width); ++lane) {
        put(panel * width + lane, {matrix.at(panel), lane}, worker);
      }
    });
    done(first * width, std::min((first + stretch) * width, matrix.columns));
  }
}

PanelMatrix pack_blocks(const Threads& threads, const BlockFormat& format, int64_t columns, int64_t depth,
                        FunctionRef<void(int64_t, ColumnTerms&)> read,
                        FunctionRef<void(int64_t, int64_t)> done) {
  const int64_t header =
      ((format.has_float_scales ? 4 : 2) + sub_scale_count(format)) * (format.has_minimum ? 2 : 1);
  PanelMatrix matrix{columns, depth, format, {}, format.planes * header * block_table().panel_width};
  std::vector<ColumnTerms> terms(threads.count());
  const auto put = [&](int64_t column, ColumnWriter writer, int worker) {
    read(column, terms[worker]);
    put_column(format, terms[worker], writer);
  };
  fill(threads, matrix, put, done);
  return matrix;
}

// A row of float32 numbers, which may be unaligned, as float16.
class HalfRow {
 public:
  explicit HalfRow(int64_t depth) : floats_(depth), halves_(depth) {}

  const std::byte* of(const std::byte* row) {
    auto* halves = reinterpret_cast<std::byte*>(halves_.data());
    std::memcpy(floats_.data(), row, floats_.size() * sizeof(float));
    table().to_float16(floats_.data(), halves, std::ssize(floats_));
    return halves;
  }

  bool holds_exactly(const std::byte* row) {
    table().from_float16(of(row), floats_.data(), std::ssize(floats_));
    return std::memcmp(floats_.data(), row, floats_.size() * sizeof(float)) == 0;
  }

 private:
  std::vector<float> floats_;
  std::vector<uint16_t> halves_;
};

// Many float32 checkpoints were trained in float16, and so can be read twice as fast with nothing lost.
bool fits_float16(const Threads& threads, const Tensor& rows, int64_t depth) {
  std::atomic<bool> fits = table().to_float16 != nullptr;
  threads.for_ranges(rows.shape()[0], depth, [&](int64_t begin, int64_t end) {
    HalfRow half(depth);
    for (int64_t row = begin; row < end && fits; ++row) {
      if (!half.holds_exactly(rows.bytes() + row * rows.shape()[1])) fits = false;
    }
  });
  return fits;
}

}  // namespace

PanelMatrix PanelMatrix::pack(const Threads& threads, Encoding encoding, const Tensor& rows) {
  const EncodingInfo& info = info_of(encoding);
  const int64_t depth = rows.shape()[1] / info.block_bytes * info.block_size;
  const auto row = [&](int64_t column) { return rows.bytes() + column * rows.shape()[1]; };
  const auto drop = [&](int64_t begin, int64_t end) { rows.rows(begin, end).drop_pages(); };
  if (!info.is_float()) {
    const auto read = [&](int64_t column, ColumnTerms& terms) {
      unpack(encoding, row(column), depth, terms);
    };
    return pack_blocks(threads, format_of(info), rows.shape()[0], depth, read, drop);
  }

  using kernels::Element;
  if (encoding == Encoding::kF32 && fits_float16(threads, rows, depth)) {
    PanelMatrix matrix{rows.shape()[0], depth, {}, Element::kFloat16, 2 * block_table().panel_width};
    std::vector<HalfRow> halves(threads.count(), HalfRow(depth));
    const auto put = [&](int64_t column, ColumnWriter writer, int worker) {
      put_floats<uint16_t>(halves[worker].of(row(column)), depth, writer);
    };
    fill(threads, matrix, put, drop);
    return matrix;
  }
  const Element element = encoding == Encoding::kF32   ? Element::kFloat32
                          : encoding == Encoding::kF16 ? Element::kFloat16
                                                       : Element::kBfloat16;
  PanelMatrix matrix{rows.shape()[0], depth, {}, element, info.block_bytes * block_table().panel_width};
  const auto put_row = element == Element::kFloat32 ? put_floats<uint32_t> : put_floats<uint16_t>;
  fill(
      threads, matrix, [&](int64_t column, ColumnWriter writer, int) { put_row(row(column), depth, writer); },
      drop);
  return matrix;
}

PanelMatrix PanelMatrix::pack(const Threads& threads, const BlockFormat& format, int64_t columns,
                              int64_t depth, FunctionRef<void(int64_t, ColumnTerms&)> read) {
  return pack_blocks(threads, format, columns, depth, read, [](int64_t, int64_t) {});
}

std::shared_ptr<const PanelMatrix> pack_input(const Binding& binding, size_t index, Encoding encoding) {
  const Operand& weight = binding.input(index);
  if (!weight.is_weight || weight.size() == 0) return nullptr;
  const std::string layout = text("panels of {} {}", info_of(encoding).name, describe(weight.shape));
  return binding.pack<PanelMatrix>(index, layout, [&] {
    return std::make_shared<PanelMatrix>(PanelMatrix::pack(binding.threads(), encoding, weight.constant));
  });
}

}  // namespace doppio::cpu::tuned
