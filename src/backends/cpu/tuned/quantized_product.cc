// doppio.QuantizedLinear and doppio.QuantizedConv. The kernels multiply the stored numbers; with zero points
// p for the input and q for a column of weights, over a depth of K,
//
//   sum (a - p)(b - q) = sum a b  -  q sum a  -  p (sum b - K q)
//
// so a row's sum and one offset for each column correct the result, exactly.
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/integer_weights.h"
#include "backends/cpu/tuned/patches.h"
#include "backends/cpu/tuned/product.h"
#include "backends/cpu/tuned/quantization.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

constexpr size_t kInputScale = 4;
constexpr size_t kWeightScale = 6;
constexpr size_t kWeightZero = 7;
constexpr size_t kOutputScale = 8;
constexpr unsigned kCaptured = inputs_at(1, kWeightScale, kWeightZero);

// Past this depth a sum could leave 32 bits.
constexpr int64_t kMostDepth = 32768;

constexpr int64_t kLine = kHostAlignment;

// The weights' scale and zero point for each of `columns` columns.
struct ColumnParameters {
  ColumnParameters(const Binding& binding, int64_t columns)
      : scales(binding.input(kWeightScale).constant.to_floats()),
        zeros(binding.has(kWeightZero) ? binding.input(kWeightZero).constant.to_integers() : Integers{0}) {
    scales.resize(columns, scales.front());
    zeros.resize(columns, zeros.front());
  }

  std::vector<float> scales;
  Integers zeros;
};

// The types of a product's input and output, and its epilogue.
class Ends {
 public:
  explicit Ends(const Binding& binding)
      : input_(kInputScale, binding.input(0).dtype),
        output_(kOutputScale, binding.output().dtype),
        epilogue_(binding),
        writes_bytes_(binding.has(kOutputScale)) {}

  bool writes_bytes() const { return writes_bytes_; }
  kernels::Quantization input(const Frame& frame) const { return input_.read(frame); }
  kernels::Quantization output(const Frame& frame) const {
    return writes_bytes_ ? output_.read(frame) : kernels::Quantization{1, 0, 0};
  }
  const FusedEpilogue& epilogue() const { return epilogue_; }

 private:
  TensorQuantization input_;
  TensorQuantization output_;
  FusedEpilogue epilogue_;
  bool writes_bytes_;
};

bool has_simple_epilogue(const Binding& binding) {
  const Activation::Kind kind = Activation::read(binding.attributes()).kind;
  return !binding.has(FusedEpilogue::kResidual) &&
         (kind == Activation::Kind::kNone || kind == Activation::Kind::kClip);
}

class QuantizedProduct {
 public:
  QuantizedProduct(const Binding& binding, const IntegerWeightLayout& layout, int64_t rows,
                   std::optional<Patches> patches)
      : weights_(pack_integer_weights(binding, layout)),
        kernels_(*weights_->kernels),
        layout_(layout),
        patches_(std::move(patches)),
        ends_(binding),
        rows_(rows),
        prepared_stride_((ceil_div(weights_->padded_depth * kernels_.row_element_bytes, kLine) | 1) * kLine),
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

  size_t scratch_bytes() const { return 3 * column_bytes() + thread_count_ * worker_bytes(); }

  void operator()(const Frame& frame) const {
    const Columns columns = describe_columns(frame);
    frame.threads.for_each(layout_.groups * row_blocks_ * column_blocks_, [&](int64_t task, int worker) {
      run_task(frame, columns, task, frame.scratch + 3 * column_bytes() + worker * worker_bytes());
    });
  }

 private:
  // The sums of this many columns are rescaled while they are in the cache.
  static constexpr int64_t kStripColumns = 128;
  static constexpr int64_t kSumStride = kStripColumns + kLine / sizeof(int32_t);

  struct Columns {
    int32_t* offsets;
    float* scales;
    float* biases;
  };

  int64_t padded(int64_t column) const {
    return column / layout_.columns * weights_->padded_columns + column % layout_.columns;
  }
  int64_t tiles() const { return ceil_div(rows_, kernels_.tile_rows); }
  int64_t panels() const { return weights_->padded_columns / kernels_.panel_width; }
  int64_t block_rows() const { return ceil_div(tiles(), row_blocks_) * kernels_.tile_rows; }
  int64_t patch_stride() const { return patches_ ? round_up(layout_.depth(), kLine) : 0; }

  // A vector of slack lets the kernels read whole vectors.
  int64_t column_bytes() const { return round_up(std::ssize(scales_) * 4, kLine) + kLine; }

  int64_t worker_bytes() const {
    return block_rows() * (prepared_stride_ + patch_stride() + kSumStride * 4) +
           round_up(block_rows() * 4, kLine);
  }

  // A block's rows stay in the cache while the weights stream past. Shallow products take few rows at a
  // time, so that their sums stay in the nearest cache.
  void choose_blocks() {
    constexpr int64_t kMostRows = 144;
    constexpr int64_t kShallowRows = 36;
    constexpr int64_t kTasksPerThread = 3;
    const auto cache_bytes = static_cast<int64_t>(processor().l2_bytes);
    const bool weights_stay_cached = weights_->padded_depth * weights_->padded_columns <= cache_bytes / 16;
    const int64_t rows = std::clamp(cache_bytes * 5 / 8 / prepared_stride_, kShallowRows,
                                    weights_stay_cached ? kShallowRows : kMostRows);
    row_blocks_ = ceil_div(tiles(), std::max<int64_t>(rows / kernels_.tile_rows, 1));

    const auto tasks = [&] { return layout_.groups * row_blocks_ * column_blocks_; };
    while (tasks() < kTasksPerThread * thread_count_ && tasks() % thread_count_ != 0) {
      if (column_blocks_ < panels() &&
          (layout_.columns / column_blocks_ >= rows_ / row_blocks_ || row_blocks_ == tiles())) {
        ++column_blocks_;
      } else if (row_blocks_ < tiles()) {
        ++row_blocks_;
      } else {
        break;
      }
    }
  }

  // The input's scale and zero point may be known only now.
  Columns describe_columns(const Frame& frame) const {
    const Columns columns = {reinterpret_cast<int32_t*>(frame.scratch),
                             reinterpret_cast<float*>(frame.scratch + column_bytes()),
                             reinterpret_cast<float*>(frame.scratch + 2 * column_bytes())};
    std::fill_n(frame.scratch, 3 * column_bytes(), std::byte{});
    const kernels::Quantization input = ends_.input(frame);
    const float reciprocal = 1 / ends_.output(frame).scale;
    const int32_t zero = input.zero - (kernels_.has_signed_rows ? 128 : 0);
    const auto depth = static_cast<int32_t>(layout_.depth());
    for (size_t column = 0; column < scales_.size(); ++column) {
      columns.offsets[column] = -zero * (weights_->column_sums[column] - depth * zeros_[column]);
      columns.scales[column] = input.scale * scales_[column] * reciprocal;
    }
    const float* bias = frame.input<float>(FusedEpilogue::kBias);
    for (int64_t group = 0; bias != nullptr && group < layout_.groups; ++group) {
      table().binary(kernels::Binary::kMul, {bias + group * layout_.columns, false}, {&reciprocal, true},
                     columns.biases + group * weights_->padded_columns, layout_.columns);
    }
    return columns;
  }

  // `first` starts a panel, so the excesses of these columns are consecutive.
  void add_excesses(const std::byte* prepared, int64_t rows, int64_t first, int64_t columns,
                    int32_t* sums) const {
    const std::vector<Excess>& excesses = weights_->excesses;
    auto excess = std::partition_point(excesses.begin(), excesses.end(),
                                       [=](const Excess& one) { return one.column < first; });
    for (; excess != excesses.end() && excess->column < first + columns; ++excess) {
      for (int64_t row = 0; row < rows; ++row) {
        sums[row * kSumStride + excess->column - first] +=
            static_cast<int32_t>(prepared[row * prepared_stride_ + excess->step]) * excess->amount;
      }
    }
  }

  void run_task(const Frame& frame, const Columns& columns, int64_t task, std::byte* prepared) const {
    const int64_t group = task / column_blocks_ / row_blocks_;
    const int64_t row_block = task / column_blocks_ % row_blocks_;
    const int64_t row = tiles() * row_block / row_blocks_ * kernels_.tile_rows;
    const int64_t rows = std::min(tiles() * (row_block + 1) / row_blocks_ * kernels_.tile_rows, rows_) - row;
    const int64_t first = panels() * (task % column_blocks_) / column_blocks_ * kernels_.panel_width;
    const int64_t end = std::min(
        panels() * (task % column_blocks_ + 1) / column_blocks_ * kernels_.panel_width, layout_.columns);

    std::byte* gathered = prepared + block_rows() * prepared_stride_;
    auto* sums = reinterpret_cast<int32_t*>(gathered + block_rows() * patch_stride());
    int32_t* row_sums = needs_row_sums_ ? sums + block_rows() * kSumStride : nullptr;

    const kernels::Quantization input = ends_.input(frame);
    const std::byte* source = frame.input(0) + group * layout_.channels;
    const int64_t stride = patches_ ? patch_stride() : layout_.groups * layout_.channels;
    if (patches_)
      patches_->gather(source, {row, rows, 0, layout_.depth(), gathered, stride},
                       static_cast<std::byte>(input.zero ^ input.flip));
    kernels_.prepare({rows, layout_.depth(),
                      reinterpret_cast<const uint8_t*>(patches_ ? gathered : source + row * stride), stride,
                      static_cast<uint8_t>(input.flip ^ (kernels_.has_signed_rows ? 0x80 : 0)), prepared,
                      prepared_stride_, row_sums});

    [[maybe_unused]] const FlushSubnormals flush;
    const int64_t output_stride = layout_.groups * layout_.columns;
    for (int64_t column = first; column < end; column += kStripColumns) {
      const int64_t width = std::min(kStripColumns, end - column);
      kernels_.multiply({rows, width, weights_->padded_depth, prepared, prepared_stride_,
                         weights_->at(group, column), sums, kSumStride});

      const int64_t index = group * weights_->padded_columns + column;
      add_excesses(prepared, rows, index, width, sums);
      const int64_t offset = row * output_stride + group * layout_.columns + column;
      const kernels::IntegerSums block = {rows,
                                          width,
                                          sums,
                                          kSumStride,
                                          row_sums,
                                          &zeros_[index],
                                          columns.offsets + index,
                                          columns.scales + index,
                                          columns.biases + index,
                                          output_stride};
      const kernels::Epilogue epilogue = ends_.epilogue().at(frame, offset, 0);
      if (ends_.writes_bytes()) {
        table().sums_to_bytes(block, epilogue.activation, ends_.output(frame),
                              frame.output<uint8_t>() + offset);
      } else {
        table().sums_to_floats(block, epilogue, frame.output<float>() + offset);
      }
    }
  }

  std::shared_ptr<const IntegerWeights> weights_;
  const kernels::IntegerTable& kernels_;
  IntegerWeightLayout layout_;
  std::optional<Patches> patches_;
  Ends ends_;
  int64_t rows_;
  int64_t prepared_stride_;
  int64_t thread_count_;
  std::vector<float> scales_;  // These two are padded as the weights' columns are.
  std::vector<int32_t> zeros_;
  bool needs_row_sums_ = false;
  int64_t row_blocks_ = 1;
  int64_t column_blocks_ = 1;
};

Kernel bind_product(const Binding& binding, const IntegerWeightLayout& layout, int64_t rows,
                    std::optional<Patches> patches) {
  if (layout.depth() > kMostDepth ||
      !FusedEpilogue::fits(binding, checked_multiply(rows, layout.groups * layout.columns)))
    return {};
  if (binding.has(kOutputScale) && !has_simple_epilogue(binding)) return {};
  const QuantizedProduct product(binding, layout, rows, std::move(patches));
  return {"int8_gemm", product, product.scratch_bytes(), kCaptured, inputs_at(FusedEpilogue::kResidual)};
}

// A depthwise convolution has no long sum for a dot product to help with, so it multiplies in float.
Kernel bind_depthwise(const Binding& binding, const Geometry& geometry) {
  const ColumnParameters parameters(binding, geometry.channels);
  const std::vector<float> stored = binding.input(1).constant.to_floats();
  std::vector<float> weights(stored.size());
  for (int64_t channel = 0; channel < geometry.channels; ++channel) {
    for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
      const float centered =
          stored[channel * geometry.taps() + tap] - static_cast<float>(parameters.zeros[channel]);
      weights[tap * geometry.channels + channel] = centered * parameters.scales[channel];
    }
  }

  const auto run = [weights, runs = WindowRuns(geometry), ends = Ends(binding)](const Frame& frame) {
    const kernels::QuantizedDepthwise convolution = {weights.data(), ends.epilogue().at(frame, 0, 0),
                                                     ends.input(frame), ends.output(frame),
                                                     ends.writes_bytes()};
    runs.visit(frame, [&](const kernels::WindowRun& pixels, int64_t) {
      table().quantized_depthwise(pixels, convolution);
    });
  };
  return {.name = "int8_depthwise", .run = run, .captured = kCaptured};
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
    return has_simple_epilogue(binding) ? bind_depthwise(binding, geometry) : Kernel();
  }

  const int64_t groups = geometry.channels / weight[1];
  const IntegerWeightLayout layout = {groups,          weight[0] / groups,          weight[1],
                                      geometry.taps(), weight[1] * geometry.taps(), geometry.taps()};
  return bind_product(
      binding, layout, geometry.images * geometry.output_pixels(),
      geometry.is_pointwise() ? std::nullopt : std::optional(Patches(geometry, weight[1], 1)));
}

}  // namespace doppio::cpu::tuned
