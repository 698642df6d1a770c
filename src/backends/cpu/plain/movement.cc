// Copies whose geometry depends only on shapes. They work by element size.
#include <cstring>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/walk.h"
#include "graph/operators/slicing.h"
#include "graph/permutation.h"

namespace doppio::cpu::plain {
namespace {

// Fills the output by reading input 0 as `shape`, from `source`.
Kernel bind_gathering_copy(const Binding& binding, const Shape& shape, const Placement& source) {
  const DType dtype = binding.output().dtype;
  if (bit_count(dtype) < 8) return {};
  const auto run = [copy = StridedCopy(shape, source, {strides_of(shape)}, element_size(dtype))](
                       const Frame& frame) { copy(frame.input(0), frame.output(), frame.threads); };
  return {.name = "strided copy", .run = run, .unaligned = inputs_at(0)};
}

Kernel bind_transpose(const Binding& binding) {
  const Operand& input = binding.input(0);
  const Integers permutation = permutation_of(binding.attributes(), input.rank());
  return bind_gathering_copy(binding, binding.output().shape,
                             {permute(strides_of(input.shape), permutation)});
}

Kernel bind_slice(const Binding& binding) {
  const Shape& shape = binding.input(0).shape;
  const auto constant = [&](size_t index) {
    return binding.has(index) ? binding.input(index).constant : Tensor();
  };
  const std::vector<Stretch> stretches =
      resolve_slice(shape, constant(1), constant(2), constant(3), constant(4));
  const auto [strides, offset] = place_slice(shape, stretches);
  return bind_gathering_copy(binding, binding.output().shape, {strides, offset});
}

Kernel bind_expand(const Binding& binding) {
  const Shape& shape = binding.output().shape;
  return bind_gathering_copy(binding, shape, {broadcast_strides(binding.input(0).shape, shape)});
}

Kernel bind_tile(const Binding& binding) {
  const Shape& input = binding.input(0).shape;
  const Integers strides = strides_of(input);
  Shape shape;
  Placement source;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    shape.insert(shape.end(), {binding.output().shape[axis] / input[axis], input[axis]});
    source.strides.insert(source.strides.end(), {0, strides[axis]});
  }
  return bind_gathering_copy(binding, shape, source);
}

// The whole and its pieces are matrices with the same rows. Threads share out the whole's bytes, so each
// writes (or reads) one contiguous range, however many pieces there are.
struct Pieces {
  Pieces(std::span<const Operand> pieces, const Operand& whole, int64_t axis) {
    const Lanes lanes(whole.shape, normalize_axis(axis, whole.rank()));
    rows = lanes.outer;
    for (const Operand& piece : pieces)
      edges.push_back(edges.back() + static_cast<int64_t>(piece.byte_count()) / rows);
  }

  // `count` rows of one piece, `bytes` of each.
  using Copy = FunctionRef<void(size_t piece, int64_t piece_offset, int64_t whole_offset, int64_t count,
                                int64_t bytes)>;

  int64_t row_bytes() const { return edges.back(); }

  void for_each(const Threads& threads, Copy copy) const {
    if (row_bytes() == 0) return;
    row_bytes() <= kShortBlockBytes*(std::ssize(edges) - 1) ? by_pieces(threads, copy)
                                                            : by_rows(threads, copy);
  }

  // For narrow pieces: each one's part of as many rows as stay in the cache.
  void by_pieces(const Threads& threads, Copy copy) const {
    constexpr int64_t kBandBytes = 8192;
    const int64_t band = ceil_div(kBandBytes, row_bytes());
    threads.for_ranges(ceil_div(rows, band), kBandBytes / 4, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin * band; row < std::min(end * band, rows); row += band) {
        for (size_t piece = 0; piece + 1 < edges.size(); ++piece) {
          const int64_t bytes = edges[piece + 1] - edges[piece];
          if (bytes > 0)
            copy(piece, row * bytes, row * row_bytes() + edges[piece], std::min(band, rows - row), bytes);
        }
      }
    });
  }

  void by_rows(const Threads& threads, Copy copy) const {
    constexpr int64_t kLine = 64;
    constexpr int64_t kLineCost = 16;
    const int64_t total = rows * edges.back();
    threads.for_ranges(ceil_div(total, kLine), kLineCost, [&](int64_t begin, int64_t end) {
      const int64_t last = std::min(end * kLine, total);
      int64_t row = begin * kLine / edges.back();
      size_t piece = 0;
      for (int64_t position = begin * kLine; position < last;) {
        const int64_t column = position - row * edges.back();
        const int64_t bytes = std::min(edges[piece + 1] - column, last - position);
        if (bytes > 0) {
          copy(piece, row * (edges[piece + 1] - edges[piece]) + column - edges[piece], position, 1, bytes);
          position += bytes;
        }
        if (++piece + 1 == edges.size()) {
          piece = 0;
          ++row;
        }
      }
    });
  }

  int64_t rows;
  Integers edges = {0};  // In bytes along a row.
};

Kernel bind_concat(const Binding& binding) {
  const Operand& output = binding.output();
  binding.expect_dtype(output.dtype);
  if (bit_count(output.dtype) < 8) return {};
  const auto run =
      [pieces = Pieces(binding.inputs(), output, binding.attributes().integer("axis"))](const Frame& frame) {
        pieces.for_each(frame.threads, [&](size_t piece, int64_t piece_offset, int64_t whole_offset,
                                           int64_t count, int64_t bytes) {
          copy_blocks(frame.input(piece) + piece_offset, bytes, frame.output() + whole_offset,
                      pieces.row_bytes(), count, bytes);
        });
      };
  return {.name = "concat", .run = run};
}

Kernel bind_split(const Binding& binding) {
  const Operand& input = binding.input(0);
  if (bit_count(input.dtype) < 8) return {};
  const auto run = [pieces = Pieces(binding.outputs(), input, binding.attributes().integer("axis", 0))](
                       const Frame& frame) {
    pieces.for_each(frame.threads, [&](size_t piece, int64_t piece_offset, int64_t whole_offset,
                                       int64_t count, int64_t bytes) {
      copy_blocks(frame.input(0) + whole_offset, pieces.row_bytes(), frame.output(piece) + piece_offset,
                  bytes, count, bytes);
    });
  };
  return {.name = "split", .run = run};
}

// Negative pads crop first; the rest then extends what is left.
struct Padding {
  enum Mode { kConstant, kReflect, kEdge, kWrap };

  struct Axis {
    int64_t before;
    int64_t kept;
    int64_t size;
    int64_t stride;  // Of the input, in bytes.
  };

  // The kept element that output position `index` shows, or -1 for the constant.
  int64_t source_of(const Axis& axis, int64_t index) const {
    index -= axis.before;
    if (index >= 0 && index < axis.kept) return index;
    if (mode == kConstant) return -1;
    if (mode == kEdge || axis.kept == 1) return std::clamp<int64_t>(index, 0, axis.kept - 1);
    const int64_t period = mode == kWrap ? axis.kept : 2 * (axis.kept - 1);
    const int64_t phase = (index % period + period) % period;
    return phase < axis.kept ? phase : period - phase;
  }

  void fill(const std::byte* value, std::byte* target, int64_t blocks) const {
    copy_row(value, 0, target, 1, blocks * last().stride / static_cast<int64_t>(element_bytes),
             element_bytes);
  }

  void write_row(int64_t row, const std::byte* source, const std::byte* value, std::byte* target) const {
    const Axis& inner = last();
    int64_t offset = first_offset;
    for (size_t axis = axes.size() - 1; axis-- > 0; row /= axes[axis].size) {
      const int64_t index = source_of(axes[axis], row % axes[axis].size);
      if (index < 0) return fill(value, target, inner.size);
      offset += index * axes[axis].stride;
    }
    const int64_t after = inner.before + inner.kept;
    if (inner.kept > 0)
      std::memcpy(target + inner.before * inner.stride, source + offset, inner.kept * inner.stride);
    if (mode == kConstant) {
      fill(value, target, inner.before);
      return fill(value, target + after * inner.stride, inner.size - after);
    }
    for (int64_t index = 0; index < inner.size - inner.kept; ++index) {
      const int64_t place = index < inner.before ? index : index + inner.kept;
      std::memcpy(target + place * inner.stride, source + offset + source_of(inner, place) * inner.stride,
                  inner.stride);
    }
  }

  const Axis& last() const { return axes.back(); }

  Mode mode;
  size_t element_bytes;
  std::vector<Axis> axes = {};  // Up to the last one that is padded; those after it move as one block.
  int64_t first_offset = 0;
};

Padding resolve_padding(const Binding& binding) {
  const Operand& input = binding.input(0);
  const Integers named = binding.has(3) ? binding.input(3).constant.to_integers() : Integers();
  const Integers pads =
      resolve_pads(input.rank(), binding.input(1).constant.to_integers(), binding.has(3) ? &named : nullptr);
  const int mode = binding.attributes().choice("mode", {"constant", "reflect", "edge", "wrap"});
  Padding padding{static_cast<Padding::Mode>(mode), element_size(input.dtype)};

  int rank = input.rank();
  while (rank > 1 && pads[rank - 1] == 0 && pads[input.rank() + rank - 1] == 0) --rank;
  const auto bytes = static_cast<int64_t>(padding.element_bytes);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t rest = std::max<int64_t>(input.shape[axis] + std::min<int64_t>(pads[axis], 0), 0);
    const int64_t kept = std::max<int64_t>(rest + std::min<int64_t>(pads[input.rank() + axis], 0), 0);
    if (kept == 0 && padding.mode != Padding::kConstant) reject("axis {} has no elements to repeat", axis);
    const int64_t stride = element_count(input.shape, axis + 1, input.rank()) * bytes;
    padding.axes.push_back(
        {kept > 0 ? std::max<int64_t>(pads[axis], 0) : 0, kept, binding.output().shape[axis], stride});
    padding.first_offset += (input.shape[axis] - rest) * stride;
  }
  if (rank == 0) padding.axes.push_back({0, 1, 1, bytes});
  return padding;
}

Kernel bind_pad(const Binding& binding) {
  const Operand& output = binding.output();
  binding.expect_dtype(output.dtype, inputs_at(2));
  if (bit_count(output.dtype) < 8) return {};
  const Padding padding = resolve_padding(binding);
  const int64_t row_bytes = padding.last().size * padding.last().stride;
  const int64_t rows = static_cast<int64_t>(output.byte_count()) / row_bytes;
  const auto run = [=, zero = Tensor::zeros(output.dtype, {})](const Frame& frame) {
    const std::byte* value = frame.input(2) != nullptr ? frame.input(2) : zero.bytes();
    frame.threads.for_ranges(rows, row_bytes / 4 + 1, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        padding.write_row(row, frame.input(0), value, frame.output() + row * row_bytes);
    });
  };
  return {.name = "pad", .run = run};
}

constexpr Entry kMovementEntries[] = {
    {"Concat", bind_concat},       {"Expand", bind_expand}, {"Pad", bind_pad},
    {"Slice", bind_slice},         {"Split", bind_split},   {"Tile", bind_tile},
    {"Transpose", bind_transpose},
};

}  // namespace

Family movement() { return kMovementEntries; }

}  // namespace doppio::cpu::plain
