// doppio.QuantizedLinear and doppio.QuantizedConv. The kernels multiply the stored numbers; with zero points
// p for the input and q for a column of weights, over a depth of K,
//
//   sum (a - p)(b - q) = sum a b  -  q sum a  -  p (sum b - K q)
//
// so a row's sum and one offset for each column correct the result, exactly. Some kernels take a less a
// centre, which moves p by as much.
#include <cstring>

#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/integer_weights.h"
#include "backends/cpu/tuned/patches.h"
#include "backends/cpu/tuned/quantized_operands.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

// Past this depth a sum could leave 32 bits.
constexpr int64_t kMostExactDepth = 32768;

constexpr int64_t kLine = kHostAlignment;

class QuantizedProduct {
 public:
  QuantizedProduct(const Binding& binding, const IntegerWeightLayout& layout, int64_t rows,
                   std::optional<Patches> patches)
      : weights_(pack_integer_weights(binding, layout)),
        kernels_(*processor().integer_kernels),
        layout_(layout),
        patches_(std::move(patches)),
        ends_(binding),
        grid_{layout.groups, {rows, kernels_.tile_rows}, {layout.columns, kernels_.panel_width}},
        prepared_stride_(row_stride(kernels_.row_element_bytes)),
        thread_count_(binding.threads().count()) {
    const ColumnParameters parameters(binding, layout.groups * layout.columns);
    const int64_t shift = binding.input(1).dtype == DType::kUint8 ? 128 : 0;
    scales_.resize(weights_->column_sums.size());
    zeros_.resize(weights_->column_sums.size() + kLine);
    for (int64_t column = 0; column < layout.groups * layout.columns; ++column) {
      scales_[padded(column)] = parameters.scales[column];
      zeros_[padded(column)] = static_cast<int32_t>(parameters.zeros[column] - shift);
      needs_row_sums_ |= parameters.zeros[column] != shift;
    }
    choose_blocks();
  }

  size_t scratch_bytes() const { return thread_count_ * worker_bytes(); }

  // Each worker describes the columns for itself: that is quicker than fetching them from another's cache.
  void operator()(const Frame& frame) const {
    std::array<bool, kMaxThreads> has_columns = {};
    frame.threads.for_each(grid_.task_count(), [&](int64_t task, int worker) {
      const Workspace work = workspace(frame.scratch + worker * worker_bytes());
      if (!has_columns[worker]) {
        describe_columns(frame, work.columns);
        has_columns[worker] = true;
      }
      run_task(frame, grid_.block(task), work);
    });
  }

 private:
  // The sums of this many columns are rescaled while they are in the cache.
  static constexpr int64_t kStripColumns = 128;
  static constexpr int64_t kSumStride = kStripColumns + kLine / sizeof(int32_t);

  // With more than one outlier in this many octets, the 16-bit products are faster than the small ones.
  // Listing an outlier costs as much as adding it to kListingColumns columns.
  static constexpr int64_t kOctetsForEachOutlier = 6;
  static constexpr int64_t kListingColumns = 96;

  struct Columns {
    int32_t* offsets;
    float* scales;
    float* biases;
  };

  // What one thread needs for a block of rows.
  struct Workspace {
    Columns columns;
    std::byte* prepared;
    std::byte* patches;
    int32_t* sums;
    int32_t* row_sums;
    kernels::Outlier* outliers;
  };

  int64_t padded(int64_t column) const {
    return column / layout_.columns * weights_->padded_columns + column % layout_.columns;
  }
  int64_t block_rows() const { return grid_.rows.largest_padded_size(); }
  int32_t centre(const kernels::Quantization& input) const {
    return std::clamp(input.zero, kernels_.least_centre, kernels_.most_centre);
  }
  int64_t most_outliers(int64_t rows) const {
    const int64_t octets = rows * (weights_->padded_depth / kernels::kOctetDepth);
    return octets / kOctetsForEachOutlier * layout_.columns / (layout_.columns + kListingColumns);
  }

  // An odd number of lines keeps rows from sharing a cache set.
  int64_t row_stride(int64_t element_bytes) const {
    return (ceil_div(weights_->padded_depth * element_bytes, kLine) | 1) * kLine;
  }
  int64_t patch_stride() const { return patches_ ? row_stride(1) : 0; }

  // A vector of slack lets the kernels read whole vectors.
  int64_t column_bytes() const { return round_up(std::ssize(scales_) * 4, kLine) + kLine; }

  int64_t worker_bytes() const {
    const int64_t outlier_bytes = most_outliers(block_rows()) * int64_t{sizeof(kernels::Outlier)};
    return 3 * column_bytes() +
           round_up(block_rows() * (prepared_stride_ + patch_stride() + (kSumStride + 1) * 4) + outlier_bytes,
                    kLine);
  }

  Workspace workspace(std::byte* memory) const {
    const Columns columns = {reinterpret_cast<int32_t*>(memory),
                             reinterpret_cast<float*>(memory + column_bytes()),
                             reinterpret_cast<float*>(memory + 2 * column_bytes())};
    std::byte* prepared = memory + 3 * column_bytes();
    std::byte* patches = prepared + block_rows() * prepared_stride_;
    auto* sums = reinterpret_cast<int32_t*>(patches + block_rows() * patch_stride());
    int32_t* row_sums = sums + block_rows() * kSumStride;
    return {columns, prepared, patches,
            sums,    row_sums, reinterpret_cast<kernels::Outlier*>(row_sums + block_rows())};
  }

  // A block's rows stay in the cache while the weights stream past. Shallow products take few rows at a
  // time, so that their sums stay in the nearest cache.
  void choose_blocks() {
    constexpr int64_t kMostRows = 144;
    constexpr int64_t kShallowRows = 36;
    const auto cache_bytes = static_cast<int64_t>(processor().l2_bytes);
    const bool weights_stay_cached = weights_->padded_depth * weights_->padded_columns <= cache_bytes / 16;
    grid_.rows.limit_to(std::clamp(cache_bytes * 5 / 8 / prepared_stride_, kShallowRows,
                                   weights_stay_cached ? kShallowRows : kMostRows));

    // Against float32's, the 16-bit products are about twice as fast, and the others at least four times.
    const int64_t products_per_cycle = 8 * table().lanes / kernels_.row_element_bytes;
    const auto depth = static_cast<double>(weights_->padded_depth);
    grid_.share(static_cast<int>(thread_count_),
                {depth / static_cast<double>(products_per_cycle), depth, depth});
  }

  // The input's scale and zero point may be known only now.
  void describe_columns(const Frame& frame, const Columns& columns) const {
    std::memset(columns.offsets, 0, 3 * column_bytes());
    const kernels::Quantization input = ends_.input(frame);
    const float reciprocal = 1 / ends_.output(frame).scale;
    const int32_t zero = input.zero - centre(input);
    const auto depth = static_cast<int32_t>(layout_.depth());
    for (size_t column = 0; column < scales_.size(); ++column) {
      columns.offsets[column] = -zero * (weights_->column_sums[column] - depth * zeros_[column]);
      columns.scales[column] = input.scale * scales_[column] * reciprocal;
    }
    const float* bias = frame.input<float>(fused::kBias);
    for (int64_t group = 0; bias != nullptr && group < layout_.groups; ++group) {
      table().binary(kernels::Binary::kMul, {bias + group * layout_.columns, false}, {&reciprocal, true},
                     columns.biases + group * weights_->padded_columns, layout_.columns);
    }
  }

  // The left-hand rows of a block, as the kernels read them.
  struct Rows {
    const std::byte* start;
    int64_t stride;
    bool are_small = false;
  };

  Rows find_rows(const Frame& frame, const BlockGrid::Block& block, const Workspace& work) const {
    const std::byte* source = frame.input(0) + block.batch * layout_.channels;
    const int64_t stride = layout_.groups * layout_.channels;
    if (!patches_) return {source + block.first_row * stride, stride};
    const kernels::Quantization input = ends_.input(frame);
    patches_->gather(source, {block.first_row, block.rows, 0, layout_.depth(), work.patches, patch_stride()},
                     static_cast<std::byte>(input.zero ^ input.flip));
    return {work.patches, patch_stride()};
  }

  Rows prepare_rows(const Frame& frame, const BlockGrid::Block& block, const Workspace& work,
                    kernels::Outliers& outliers) const {
    const kernels::Quantization input = ends_.input(frame);
    const Rows found = find_rows(frame, block, work);
    const bool is_unchanged = kernels_.row_element_bytes == 1 && centre(input) == input.flip;
    const bool has_room =
        patches_ || (layout_.depth() == weights_->padded_depth && !kernels_.reads_whole_tiles);
    if (is_unchanged && has_room && !needs_row_sums_) return found;

    kernels::IntegerRows rows = {
        block.rows,    layout_.depth(), reinterpret_cast<const uint8_t*>(found.start),
        found.stride,  input.flip,      static_cast<uint8_t>(centre(input)),
        work.prepared, row_stride(1),   work.row_sums};
    if (kernels_.prepare_small != nullptr && kernels_.prepare_small(rows, outliers))
      return {work.prepared, rows.target_stride, true};
    rows.target_stride = prepared_stride_;
    if (!needs_row_sums_) rows.sums = nullptr;
    kernels_.prepare(rows);
    return {work.prepared, prepared_stride_};
  }

  void run_task(const Frame& frame, const BlockGrid::Block& block, const Workspace& work) const {
    const Columns& columns = work.columns;
    kernels::Outliers outliers = {work.outliers, most_outliers(block.rows)};
    const Rows rows = prepare_rows(frame, block, work, outliers);

    [[maybe_unused]] const FlushSubnormals flush;
    const int64_t output_stride = layout_.groups * layout_.columns;
    for (int64_t column = block.first_column; column < block.end_column; column += kStripColumns) {
      const int64_t width = std::min(kStripColumns, block.end_column - column);
      const kernels::IntegerGemm product = {block.rows, width,       weights_->padded_depth,
                                            rows.start, rows.stride, weights_->at(block.batch, column),
                                            work.sums,  kSumStride};
      if (rows.are_small) {
        kernels_.multiply_small(product, work.row_sums, outliers);
      } else {
        kernels_.multiply(product);
      }

      const int64_t index = block.batch * weights_->padded_columns + column;
      write(frame,
            {block.rows, width, work.sums, kSumStride, needs_row_sums_ ? work.row_sums : nullptr,
             &zeros_[index], columns.offsets + index, columns.scales + index, columns.biases + index,
             output_stride},
            block.first_row * output_stride + block.batch * layout_.columns + column);
    }
  }

  void write(const Frame& frame, const kernels::IntegerSums& sums, int64_t offset) const {
    const kernels::Epilogue epilogue = ends_.epilogue().at(frame, offset, 0);
    if (ends_.writes_bytes()) {
      table().sums_to_bytes(sums, epilogue.activation, ends_.output(frame), frame.output<uint8_t>() + offset);
    } else {
      table().sums_to_floats(sums, epilogue, frame.output<float>() + offset);
    }
  }

  std::shared_ptr<const IntegerWeights> weights_;
  const kernels::IntegerTable& kernels_;
  IntegerWeightLayout layout_;
  std::optional<Patches> patches_;
  QuantizedEnds ends_;
  BlockGrid grid_;
  int64_t prepared_stride_;
  int64_t thread_count_;
  std::vector<float> scales_;  // These two are padded as the weights' columns are.
  std::vector<int32_t> zeros_;
  bool needs_row_sums_ = false;
};

Kernel bind_product(const Binding& binding, const IntegerWeightLayout& layout, int64_t rows,
                    std::optional<Patches> patches) {
  if (layout.depth() > kMostExactDepth ||
      !FusedEpilogue::fits(binding, checked_multiply(rows, layout.groups * layout.columns)))
    return {};
  if (binding.has(fused::kOutputScale) && !has_simple_epilogue(binding)) return {};
  const QuantizedProduct product(binding, layout, rows, std::move(patches));
  return {"int8_gemm", product, product.scratch_bytes(), kQuantizedWeightInputs, inputs_at(fused::kResidual)};
}

bool can_bind(const Binding& binding) {
  return processor().integer_kernels != nullptr && binding.input(0).size() > 0 && binding.input(1).size() > 0;
}

}  // namespace

Kernel bind_quantized_linear(const Binding& binding) {
  if (!can_bind(binding)) return {};
  const Shape& weight = binding.input(1).shape;
  const IntegerWeightLayout layout = binding.attributes().flag("transposed")
                                         ? IntegerWeightLayout{1, weight[0], weight[1], 1, weight[1], 1}
                                         : IntegerWeightLayout{1, weight[1], weight[0], 1, 1, weight[1]};
  return bind_product(binding, layout, binding.input(0).size() / layout.channels, std::nullopt);
}

Kernel bind_quantized_conv(const Binding& binding) {
  if (!can_bind(binding)) return {};
  const Shape& weight = binding.input(1).shape;
  const Geometry geometry(binding.attributes(), binding.input(0).shape, std::span(weight).subspan(2));
  if (!geometry.is_moderate()) return {};
  if (weight[1] == 1 && weight[0] == geometry.channels && WindowRuns::suits(geometry)) {
    return bind_quantized_depthwise(binding, geometry);
  }

  const int64_t groups = geometry.channels / weight[1];
  const IntegerWeightLayout layout = {groups,          weight[0] / groups,          weight[1],
                                      geometry.taps(), weight[1] * geometry.taps(), geometry.taps()};
  return bind_product(
      binding, layout, geometry.images * geometry.output_pixels(),
      geometry.is_pointwise() ? std::nullopt : std::optional(Patches(geometry, weight[1], 1)));
}

}  // namespace doppio::cpu::tuned
