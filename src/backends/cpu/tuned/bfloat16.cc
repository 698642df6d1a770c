#include "backends/cpu/tuned/bfloat16.h"

#include <cstring>
#include <optional>

#include "backends/cpu/tuned/conv.h"
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/patches.h"
#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned::bfloat16 {
namespace {

constexpr int64_t kBlock = kernels::kBfloat16Block;
constexpr int64_t kElementBytes = sizeof(uint16_t);

// A block of the output this large is still in the cache for its activation.
constexpr int64_t kMostRows = 256;
constexpr int64_t kMostColumns = 256;

// Packs input 1, whose columns from `first` on `read` gives as a matrix, in the buffer if it needs one.
using ReadColumns = FunctionRef<kernels::Matrix(int64_t first, int64_t count, std::vector<float>& buffer)>;

std::shared_ptr<const float> pack_weights(const Binding& binding, std::string_view layout,
                                          const ProductSize& size, ReadColumns read) {
  const int64_t panel_size = padded(size.depth) * kBlock;
  const int64_t panels = ceil_div(size.columns, kBlock);
  return binding.pack_floats(
      1, layout, panels * panel_size * kElementBytes / kFloatBytes, [&](float* packed) {
        binding.threads().for_ranges(panels, panel_size, [&](int64_t begin, int64_t end) {
          std::vector<float> buffer;
          for (int64_t panel = begin; panel < end; ++panel) {
            pack(read(panel * kBlock, std::min(kBlock, size.columns - panel * kBlock), buffer),
                 reinterpret_cast<uint16_t*>(packed) + panel * panel_size);
          }
        });
      });
}

// The products are so fast that reading their operands is what takes the time. So
// an input that several tasks read is rounded once, ahead of them.
class RoundedProduct {
 public:
  RoundedProduct(const Binding& binding, const ProductSize& size, std::shared_ptr<const float> weights,
                 std::optional<Patches> patches)
      : size_(size),
        weights_(std::move(weights)),
        patches_(std::move(patches)),
        epilogue_(binding),
        input_size_(binding.input(0).size()),
        thread_count_(binding.threads().count()),
        grid_{1, {size.rows, kBlock}, {size.columns, kBlock}} {
    const auto cached = static_cast<int64_t>(processor().l2_bytes) / kElementBytes / 3;
    const bool weights_stay_cached = padded(size.depth) * padded(size.columns) <= cached;
    grid_.rows.limit_to(weights_stay_cached ? 2 * kBlock : std::min(kMostRows, cached / stride()));
    if (!weights_stay_cached) grid_.columns.limit_to(patches_ ? 2 * kMostColumns : kMostColumns);
    const auto depth = static_cast<double>(padded(size.depth));
    grid_.share(binding.threads().count(), {depth / table().products_per_cycle, depth * kElementBytes,
                                            depth * kElementBytes, patches_ ? patches_->overlap() : 1});
  }

  size_t scratch_bytes() const { return (shared_size() + thread_count_ * private_size()) * kElementBytes; }

  void operator()(const Frame& frame) const {
    const float* input = frame.input<float>(0);
    auto* shared = reinterpret_cast<uint16_t*>(frame.scratch);
    if (patches_) {
      frame.threads.for_ranges(input_size_, 1, [&](int64_t begin, int64_t end) {
        table().round(input + begin, shared + begin, end - begin);
      });
    } else if (shares_rows()) {
      frame.threads.for_ranges(size_.rows, size_.depth, [&](int64_t begin, int64_t end) {
        round_rows(input + begin * size_.depth, size_.depth, end - begin, size_.depth,
                   shared + begin * stride());
      });
    }
    frame.threads.for_each(grid_.task_count(), [&](int64_t task, int worker) {
      const BlockGrid::Block block = grid_.block(task);
      uint16_t* rows =
          shared + (shares_rows() ? block.first_row * stride() : shared_size() + worker * private_size());
      if (patches_) {
        gather(frame.scratch, block, rows);
      } else if (!shares_rows()) {
        round_rows(input + block.first_row * size_.depth, size_.depth, block.rows, size_.depth, rows);
      }
      multiply(frame, block, rows);
    });
  }

 private:
  int64_t stride() const { return row_stride(size_.depth); }
  bool shares_rows() const { return !patches_ && grid_.columns.blocks() > 1; }
  int64_t private_size() const { return shares_rows() ? 0 : grid_.rows.largest_padded_size() * stride(); }
  int64_t shared_size() const {
    if (patches_) return padded(input_size_);
    return shares_rows() ? padded(size_.rows) * stride() : 0;
  }

  void gather(const std::byte* image, const BlockGrid::Block& block, uint16_t* rows) const {
    for (int64_t row = 0; size_.depth % kBlock != 0 && row < block.rows; ++row)
      std::fill_n(rows + row * stride() + padded(size_.depth) - kBlock, kBlock, 0);
    patches_->gather(
        image, {block.first_row, block.rows, 0, size_.depth, reinterpret_cast<std::byte*>(rows), stride()});
  }

  void multiply(const Frame& frame, const BlockGrid::Block& block, const uint16_t* rows) const {
    const int64_t offset = block.first_row * size_.columns + block.first_column;
    const int64_t columns = block.end_column - block.first_column;
    const uint16_t* panels =
        reinterpret_cast<const uint16_t*>(weights_.get()) + block.first_column * padded(size_.depth);
    float* output = frame.output<float>() + offset;
    const kernels::Epilogue epilogue = epilogue_.at(frame, offset, block.first_column);

    [[maybe_unused]] const FlushSubnormals flush;
    table().gemm(
        {block.rows, columns, padded(size_.depth), rows, stride(), panels, output, size_.columns, epilogue});
    const kernels::Activation::Kind kind = epilogue.activation.kind;
    if (kind == kernels::Activation::kNone || kind == kernels::Activation::kClip) return;
    for (int64_t row = 0; row < block.rows; ++row, output += size_.columns)
      tuned::table().activate(epilogue.activation, output, output, columns);
  }

  ProductSize size_;
  std::shared_ptr<const float> weights_;
  std::optional<Patches> patches_;
  FusedEpilogue epilogue_;
  int64_t input_size_;
  int64_t thread_count_;
  BlockGrid grid_;
};

Kernel kernel_of(const RoundedProduct& product) {
  return {.name = table().name,
          .run = product,
          .scratch_bytes = product.scratch_bytes(),
          .captured = inputs_at(fused::kWeight),
          .overwritable = inputs_at(fused::kResidual)};
}

}  // namespace

void pack(const kernels::Matrix& matrix, uint16_t* packed) {
  for (int64_t column = 0; column < matrix.columns; column += kBlock) {
    for (int64_t row = 0; row < matrix.rows; row += kBlock) {
      const int64_t rows = std::min(kBlock, matrix.rows - row);
      const int64_t columns = std::min(kBlock, matrix.columns - column);
      const std::byte* corner =
          matrix.data + (row * matrix.row_stride + column * matrix.column_stride) * kFloatBytes;
      float block[kBlock][kBlock];
      if (rows < kBlock || columns < kBlock) std::memset(block, 0, sizeof block);
      if (matrix.column_stride != 1) {
        tuned::table().transpose({corner, columns, rows, matrix.column_stride, matrix.row_stride}, block[0],
                                 kBlock);
      } else {
        for (int64_t index = 0; index < rows; ++index)
          std::memcpy(block[index], corner + index * matrix.row_stride * kFloatBytes, columns * kFloatBytes);
      }
      for (int64_t index = 0; index < kBlock; index += 2, packed += 2 * kBlock)
        table().interleave(block[index], block[index + 1], packed);
    }
  }
}

void round_rows(const float* source, int64_t source_stride, int64_t rows, int64_t depth, uint16_t* target) {
  for (int64_t row = 0; row < rows; ++row, source += source_stride, target += row_stride(depth)) {
    if (depth % kBlock != 0) std::fill_n(target + padded(depth) - kBlock, kBlock, 0);
    table().round(source, target, depth);
  }
}

Kernel bind_linear(const Binding& binding) {
  const Operand& weight = binding.input(fused::kWeight);
  const bool is_transposed = binding.attributes().flag("transposed");
  const int64_t depth = weight.shape[is_transposed ? 1 : 0];
  const ProductSize size = {1, binding.input(0).size() / depth, weight.size() / depth, depth};
  if (!weight.is_weight || !FusedEpilogue::fits(binding, checked_multiply(size.rows, size.columns)))
    return {};

  const int64_t row_step = is_transposed ? 1 : size.columns;
  const int64_t column_step = is_transposed ? depth : 1;
  const auto read = [&](int64_t first, int64_t count, std::vector<float>&) {
    return kernels::Matrix{weight.constant.bytes() + first * column_step * kFloatBytes, depth, count,
                           row_step, column_step};
  };
  const std::string layout = text("bfloat16 {}x{} {}", depth, size.columns, row_step);
  return kernel_of({binding, size, pack_weights(binding, layout, size, read), std::nullopt});
}

Kernel bind_conv(const Binding& binding) {
  const Operand& weight = binding.input(fused::kWeight);
  if (!weight.is_weight || weight.rank() - 2 > Geometry::kAxes) return {};
  const Geometry geometry(binding.attributes(), binding.input(0).shape, std::span(weight.shape).subspan(2));
  if (!geometry.is_moderate() || weight.shape[1] != geometry.channels) return {};
  // Winograd's float32 products do as much as direct ones that are twice as fast, and only AMX's are faster.
  if (table().products_per_cycle <= static_cast<double>(4 * tuned::table().lanes) &&
      suits_winograd(binding, geometry) && favors_winograd(binding, geometry))
    return {};
  const int64_t taps = geometry.taps();
  const ProductSize size = {1, geometry.images * geometry.output_pixels(), weight.shape[0],
                            taps * geometry.channels};
  if (!FusedEpilogue::fits(binding, checked_multiply(size.rows, size.columns))) return {};

  // The file has each column by channel and then by tap; the patches go the other way.
  const auto read = [&](int64_t first, int64_t count, std::vector<float>& by_tap) {
    by_tap.resize(count * size.depth);
    for (int64_t column = 0; column < count; ++column) {
      const std::byte* source = weight.constant.bytes() + (first + column) * size.depth * kFloatBytes;
      tuned::table().transpose({source, geometry.channels, taps, taps, 1}, &by_tap[column * size.depth],
                               geometry.channels);
    }
    return kernels::Matrix{reinterpret_cast<const std::byte*>(by_tap.data()), size.depth, count, 1,
                           size.depth};
  };
  std::optional<Patches> patches;
  if (!geometry.is_pointwise()) patches.emplace(geometry, geometry.channels, kElementBytes);
  return kernel_of(
      {binding, size, pack_weights(binding, "bfloat16 patches", size, read), std::move(patches)});
}

}  // namespace doppio::cpu::tuned::bfloat16
