#include "backends/cpu/tuned/panel_matrix.h"

#include <atomic>
#include <cstring>
#include <map>

#include "core/convert.h"
#include "core/fork.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

using kernels::BlockFormat;
using kernels::kChunkDepth;
using kernels::kChunkSteps;

// Small matrices share slabs, so that they too lie in huge pages, one after another as they will be read.
void allocate_panels(PanelMatrix& matrix, int64_t bytes) {
  constexpr int64_t kSlabBytes = int64_t{64} << 20;
  constexpr int64_t kLargestPage = int64_t{64} << 10;
  if (bytes > kSlabBytes / 4) {
    const auto size = static_cast<size_t>(round_up(bytes, kLargestPage));
    matrix.memory = allocate_bytes(size);
    matrix.block = {matrix.memory.get(), size};
    return;
  }

  static Mutex mutex;
  static std::weak_ptr<std::byte> latest;
  static int64_t used = 0;
  const std::lock_guard lock(mutex);
  std::shared_ptr<std::byte> slab = latest.lock();
  if (!slab || used + bytes > kSlabBytes) {
    latest = slab = allocate_bytes(kSlabBytes);
    used = 0;
  }
  matrix.memory = {slab, slab.get() + used};
  matrix.block = {slab.get(), kSlabBytes};
  used += round_up(bytes, kHostAlignment);
}

kernels::ScaleType scale_type_of(DType dtype) {
  using kernels::ScaleType;
  if (dtype == DType::kFloat8E4m3fn) return ScaleType::kFloat8;
  if (dtype == DType::kFloat8E8m0) return ScaleType::kPowerOfTwo;
  if (dtype == DType::kFloat32) return ScaleType::kFloat32;
  return dtype == DType::kFloat16 ? ScaleType::kFloat16 : ScaleType::kBfloat16;
}

const uint16_t* folded_points_of(const Grid& grid) {
  static Mutex mutex;
  static std::map<const Grid*, std::vector<uint16_t>> tables;
  const std::lock_guard lock(mutex);
  std::vector<uint16_t>& table = tables[&grid];
  for (const uint32_t point : grid.points.subspan(table.size()))
    table.push_back(static_cast<uint16_t>(point | point >> (grid.point_words() == 1 ? 14 : 12)));
  return table.data();
}

kernels::GridFormat grid_format_of(const Grid& grid, int group_size) {
  return {grid.points.data(),          folded_points_of(grid),
          grid.point_words(),          grid.high_bits,
          grid.has_sign_word(),        grid.signs == GridSigns::kEven,
          grid.first_sign_bit(),       grid.signs == GridSigns::kOnePerPoint ? 1 : 0,
          grid.first_sub_scale_bit(),  grid.sub_scale_bits,
          grid.extra_bytes(group_size)};
}

int center_for(const EncodingInfo& info) {
  constexpr int kLargestSum = 512;
  if (info.levels != nullptr) {
    const int largest = -*std::min_element(info.levels, info.levels + 16);
    return largest * info.group_size <= kLargestSum ? largest : 0;
  }
  // Of the types with a minimum, only those of over four bits would overflow without a centre.
  return (info.has_minimum || info.has_zero_point) && info.bits > 4 ? 1 << (info.bits - 1) : info.offset;
}

BlockFormat format_of(const EncodingInfo& info) {
  return {info.bits,
          std::max(info.scale_span, kChunkDepth),
          info.bits > 2 ? std::min(info.group_size, kChunkDepth) : info.group_size,
          info.planes,
          center_for(info),
          info.has_minimum || info.has_zero_point,
          info.has_zero_point,
          info.has_sub_scales(),
          scale_type_of(info.scale_type),
          info.levels,
          info.grid != nullptr ? grid_format_of(*info.grid, info.group_size) : kernels::GridFormat{}};
}

// How many of each a column has in one block's header.
struct HeaderCounts {
  int64_t scale_bytes;  // Of one scale or minimum.
  int64_t scales;
  int64_t minimums;
  int64_t zero_points;
  int64_t sub_scales;

  explicit HeaderCounts(const BlockFormat& format)
      : scale_bytes(format.scale_type == kernels::ScaleType::kFloat32  ? 4
                    : format.scale_type >= kernels::ScaleType::kFloat8 ? 1
                                                                       : 2),
        scales(scale_bytes == 1 ? format.block_size / format.group_size : 1),
        minimums(format.has_minimum && !format.has_zero_point ? 1 : 0),
        zero_points(format.has_zero_point ? 1 : 0),
        sub_scales(format.has_sub_scales ? format.block_size / format.group_size : 0) {
    if (format.grid.points != nullptr) sub_scales = format.block_size / kChunkDepth * format.grid.extra_bytes;
  }

  int64_t bytes() const {
    return (scales + minimums) * scale_bytes + zero_points + (1 + minimums) * sub_scales;
  }
};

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

  // Number `index` of some that take `bytes` each.
  void put_number(const uint8_t* numbers, int64_t index, int64_t bytes) {
    const auto put_as = [&](auto bits) {
      std::memcpy(&bits, numbers + index * sizeof bits, sizeof bits);
      put(bits);
    };
    bytes == 2 ? put_as(uint16_t{}) : bytes == 4 ? put_as(uint32_t{}) : put_as(uint8_t{});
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
    for (uint32_t& step : steps) step = kBits == 1 ? step >> 1 : step ^ flip;
    put_field<0, kLow>(steps, writer);
    if constexpr (kBits > kLow) put_field<kLow, kBits - kLow>(steps, writer);
    writer.end_chunk();
  }
  given = writer;
}

void put_chunks(const kernels::GridFormat& grid, std::span<const GridChunk> chunks, ColumnWriter& writer) {
  for (const GridChunk& chunk : chunks) {
    for (int byte = 0; byte < grid.extra_bytes; ++byte)
      writer.put(static_cast<uint8_t>(chunk.extra >> 8 * byte));
    for (int word = 0; word < grid.point_words; ++word) writer.put_word(word, chunk.points[word]);
    if (grid.has_sign_word) writer.put_word(grid.point_words, chunk.signs);
    writer.end_chunk();
  }
}

void put_column(const BlockFormat& format, int64_t depth, const Unpacked& terms, ColumnWriter writer) {
  constexpr decltype(&put_codes<2>) kByBits[] = {nullptr,      put_codes<1>, put_codes<2>,
                                                 put_codes<3>, put_codes<4>, put_codes<5>,
                                                 put_codes<6>, nullptr,      put_codes<8>};
  const HeaderCounts counts(format);
  const int64_t chunks = format.block_size / kChunkDepth;
  for (int64_t block = 0; block < depth / format.block_size * format.planes; ++block) {
    for (int64_t index = 0; index < counts.scales; ++index)
      writer.put_number(terms.scales.data(), block * counts.scales + index, counts.scale_bytes);
    if (format.grid.points != nullptr) {
      put_chunks(format.grid, std::span(terms.chunks).subspan(block * chunks, chunks), writer);
      continue;
    }
    if (counts.minimums > 0) writer.put_number(terms.minimums.data(), block, counts.scale_bytes);
    writer.put(terms.zero_points, block);
    writer.put(terms.sub_scales, block * counts.sub_scales, counts.sub_scales);
    writer.put(terms.sub_minimums, block * counts.sub_scales, counts.sub_scales);
    kByBits[format.bits](&terms.codes[block * format.block_size], format.block_size, writer);
  }
}

template <typename T>
void put_floats(const std::byte* row, int64_t depth, ColumnWriter& given) {
  ColumnWriter writer = given;
  for (int64_t index = 0; index < depth; ++index) {
    T bits;
    std::memcpy(&bits, row + index * sizeof bits, sizeof bits);
    writer.put(bits);
  }
  given = writer;
}

// A row without scales is one block, with the scale one.
void put_float8(const EncodingInfo& info, const std::byte* row, const PanelMatrix& matrix,
                ColumnWriter writer) {
  for (int64_t first = 0; first < matrix.depth; first += matrix.span, row += matrix.span) {
    float scale = 1;
    if (!info.is_float()) {
      convert_elements(row, info.scale_type, &scale, DType::kFloat32, 1);
      row += element_size(info.scale_type);
    }
    expect_float8_numbers(row, matrix.span);
    writer.put(scale);
    put_floats<uint8_t>(row, matrix.span, writer);
  }
}

// Streams that are a whole number of kilobytes apart would fight for the same sets of the nearest cache.
int64_t stream_stride(int64_t bytes) {
  return bytes % 1024 == 0 ? bytes + 576 : round_up(bytes, kHostAlignment);
}

// These two are one panel's.
int64_t bytes_in_stream(const PanelMatrix& matrix) {
  return matrix.depth / kChunkSteps * (matrix.format ? matrix.format->planes : 0) * block_table().panel_width;
}

int64_t bytes_in_headers(const PanelMatrix& matrix) {
  return matrix.depth / matrix.span * matrix.header_bytes;
}

// Each matrix's last panel is cleared, since it may have columns to spare.
void allocate(PanelMatrix& matrix) {
  const int64_t panels = checked_multiply(matrix.count, matrix.panels());
  matrix.row_stride = stream_stride(checked_multiply(panels, bytes_in_stream(matrix)));
  allocate_panels(matrix,
                  matrix.streams * matrix.row_stride + checked_multiply(panels, bytes_in_headers(matrix)));

  for (int64_t end = matrix.panels(); end <= panels; end += matrix.panels()) {
    const kernels::Blocks last = matrix.at(end - 1);
    std::memset(const_cast<std::byte*>(last.headers), 0, bytes_in_headers(matrix));
    for (int row = 0; row < matrix.streams; ++row)
      std::memset(const_cast<std::byte*>(last.codes) + row * last.row_stride, 0, bytes_in_stream(matrix));
  }
}

struct Column {
  int64_t index;
  const std::byte* stored;
  ColumnWriter writer;
  int worker;
};

// Has `put` write each column. If they are the rows of tensors, their pages are dropped every few megabytes.
PanelMatrix fill(const Threads& threads, PanelMatrix matrix, std::span<const Tensor> sources,
                 FunctionRef<void(Column)> put) {
  constexpr int64_t kStretchBytes = int64_t{4} << 20;
  const int64_t width = block_table().panel_width;
  matrix.count = std::max<int64_t>(std::ssize(sources), 1);
  allocate(matrix);
  const int64_t panel_bytes = matrix.streams * bytes_in_stream(matrix) + bytes_in_headers(matrix);
  const int64_t stretch = std::max<int64_t>(kStretchBytes / panel_bytes, threads.count());
  for (int64_t source = 0; source < matrix.count; ++source) {
    const auto rows_of = [&](int64_t panel, int64_t count) {
      return sources[source].rows(panel * width, std::min((panel + count) * width, matrix.columns));
    };
    for (int64_t first = 0; first < matrix.panels(); first += stretch) {
      threads.for_each(std::min(stretch, matrix.panels() - first), [&](int64_t index, int worker) {
        const int64_t panel = first + index;
        const Tensor stored = sources.empty() ? Tensor() : rows_of(panel, 1).transient();
        for (int64_t lane = 0; lane < std::min(width, matrix.columns - panel * width); ++lane) {
          const std::byte* row = stored ? stored.bytes() + lane * stored.shape()[1] : nullptr;
          put({panel * width + lane, row, {matrix.at(source * matrix.panels() + panel), lane}, worker});
        }
      });
      if (!sources.empty()) rows_of(first, stretch).drop_pages();
    }
  }
  return matrix;
}

PanelMatrix pack_blocks(const Threads& threads, const BlockFormat& format, const Shape& shape,
                        std::span<const Tensor> rows, FunctionRef<void(const Column&, Unpacked&)> read) {
  const kernels::GridFormat& grid = format.grid;
  const PanelMatrix matrix = {
      .columns = shape[0],
      .depth = shape[1],
      .format = format,
      .span = format.block_size,
      .header_bytes = format.planes * HeaderCounts(format).bytes() * block_table().panel_width,
      .streams = grid.points != nullptr ? grid.point_words + (grid.has_sign_word ? 1 : 0) : format.bits};
  std::vector<Unpacked> terms(threads.count());
  return fill(threads, matrix, rows, [&](Column column) {
    read(column, terms[column.worker]);
    put_column(format, matrix.depth, terms[column.worker], column.writer);
  });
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
      if (!half.holds_exactly(rows.rows(row, row + 1).transient().bytes())) fits = false;
    }
  });
  return fits;
}

PanelMatrix pack_together(const Threads& threads, Encoding encoding, std::span<const Tensor> rows) {
  const EncodingInfo& info = info_of(encoding);
  const int64_t depth = rows[0].shape()[1] / info.block_bytes * info.block_size;
  const int64_t width = block_table().panel_width;
  using kernels::Element;
  PanelMatrix matrix = {rows[0].shape()[0], depth};
  if (info.float_type == DType::kFloat8E4m3fn) {
    matrix.element = Element::kFloat8;
    matrix.span = info.is_float() ? depth : info.block_size;
    matrix.header_bytes = (matrix.span + int64_t{sizeof(float)}) * width;
    matrix.scale = kernels::kFloat8Unit;
    return fill(threads, matrix, rows,
                [&](Column column) { put_float8(info, column.stored, matrix, column.writer); });
  }
  if (!info.is_float()) {
    matrix = pack_blocks(
        threads, format_of(info), {matrix.columns, depth}, rows,
        [&](const Column& column, Unpacked& terms) { unpack(encoding, column.stored, depth, terms); });
    matrix.scale = info.unit * (info.scale_type == DType::kFloat8E4m3fn ? kernels::kFloat8Unit : 1);
    return matrix;
  }

  const bool narrows = encoding == Encoding::kF32 && std::ranges::all_of(rows, [&](const Tensor& one) {
                         return fits_float16(threads, one, depth);
                       });
  const bool is_wide = encoding == Encoding::kF32 && !narrows;
  matrix.element = is_wide                       ? Element::kFloat32
                   : encoding == Encoding::kBf16 ? Element::kBfloat16
                                                 : Element::kFloat16;
  matrix.header_bytes = (is_wide ? 4 : 2) * width;
  std::vector<HalfRow> halves(narrows ? threads.count() : 0, HalfRow(depth));
  return fill(threads, matrix, rows, [&](Column column) {
    const std::byte* row = narrows ? halves[column.worker].of(column.stored) : column.stored;
    (is_wide ? put_floats<uint32_t> : put_floats<uint16_t>)(row, depth, column.writer);
  });
}

}  // namespace

std::vector<PanelMatrix> PanelMatrix::pack_stack(const Threads& threads, Encoding encoding,
                                                 std::span<const Tensor> matrices) {
  std::vector<PanelMatrix> stack(matrices.size(), pack_together(threads, encoding, matrices));
  for (int64_t index = 0; index < std::ssize(stack); ++index)
    stack[index].first_panel = index * stack[index].panels();
  return stack;
}

HostPanels PanelMatrix::share(Encoding encoding) const {
  return {.encoding = element == kernels::Element::kFloat16 ? Encoding::kF16 : encoding,
          .count = count,
          .rows = columns,
          .depth = depth,
          .panel_width = block_table().panel_width,
          .has_signed_bytes = block_table().has_signed_bytes,
          .codes = memory.get(),
          .streams = streams,
          .stream_stride = row_stride,
          .stream_bytes = bytes_in_stream(*this),
          .header_bytes = bytes_in_headers(*this),
          .block = {memory, block.data()},
          .block_bytes = block.size()};
}

PanelMatrix PanelMatrix::pack(const Threads& threads, const BlockFormat& format, int64_t columns,
                              int64_t depth, FunctionRef<void(int64_t, Unpacked&)> read) {
  return pack_blocks(threads, format, {columns, depth}, {},
                     [&](const Column& column, Unpacked& terms) { read(column.index, terms); });
}

kernels::NarrowProduct PanelMatrix::floats_at(int64_t panel, int64_t first_depth, int64_t count) const {
  const int64_t width = block_table().panel_width;
  kernels::NarrowProduct product = {};
  product.element = element;
  product.depth = count;
  product.b = at(panel, first_depth).headers;
  product.b_stride = width;
  if (element != kernels::Element::kFloat8) return product;
  product.depth = std::min(count, span - first_depth % span);
  product.scales = reinterpret_cast<const float*>(product.b);
  product.b += (int64_t{sizeof(float)} + first_depth % span) * width;
  return product;
}

void PanelMatrix::decode(int64_t panel, int64_t first_depth, int64_t count, std::byte* scratch,
                         float* target) const {
  if (format) return block_table().decode(*format, at(panel, first_depth), count, scratch, target);
  const int64_t width = block_table().panel_width;
  for (int64_t done = 0; done < count;) {
    const kernels::NarrowProduct part = floats_at(panel, first_depth + done, count - done);
    float* floats = target + done * width;
    language_table().widen(element, part.b, floats, part.depth * width);
    for (int64_t index = 0; part.scales != nullptr && index < part.depth * width; ++index)
      floats[index] *= part.scales[index % width];
    done += part.depth;
  }
}

std::shared_ptr<const PanelMatrix> pack_input(const Binding& binding, size_t index, Encoding encoding) {
  const Operand& weight = binding.input(index);
  if (!weight.is_weight || weight.size() == 0) return nullptr;
  const std::string layout = text("panels of {} {}", static_cast<int>(encoding), describe(weight.shape));
  return binding.pack<PanelMatrix>(index, layout, [&] {
    return std::make_shared<PanelMatrix>(PanelMatrix::pack(binding.threads(), encoding, weight.constant));
  });
}

}  // namespace doppio::cpu::tuned
