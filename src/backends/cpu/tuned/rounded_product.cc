// Products with weights in bfloat16. A task rounds a band of the input, and multiplies it by some panels.
#include <array>
#include <utility>

#include "backends/cpu/tuned/bfloat16.h"
#include "backends/cpu/tuned/conv.h"
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/prologue.h"
#include "backends/cpu/tuned/rounded_windows.h"

namespace doppio::cpu::tuned::bfloat16 {
namespace {

// Each band reads weights that leave the cache again.
constexpr int64_t kMostBandRows = 512;

// Otherwise a band should stay in the nearest cache, but be several times as tall as a window.
constexpr int64_t kNearestBytes = 16384;
constexpr int64_t kLinesForEachShared = 4;

// Only enormous strides or dilations make a larger band.
constexpr size_t kMostBandBytes = size_t{64} << 20;

constexpr int64_t kMostFetchedParts = 16;

// A group needs so many inputs and outputs to fill enough of a step.
constexpr int64_t kLeastGroupChannels = 8;

// A matrix of rows, as one line of pixels.
Geometry line_of(int64_t rows, int64_t depth) {
  const int64_t taps[] = {1};
  return {{}, {1, rows, depth}, taps};
}

// Input 1: where each of its elements is, for one group.
struct WeightSteps {
  int64_t column;
  int64_t channel;  // Its taps are together.
};

class RoundedProduct {
 public:
  RoundedProduct(const Binding& binding, const Geometry& geometry, int64_t groups, const WindowDepth& depth,
                 WeightSteps steps, std::optional<Prologue> prologue)
      : channels_(geometry.channels),
        groups_(groups),
        columns_(binding.output().shape.back() / groups),
        depth_(depth),
        panel_depth_(padded(geometry.taps() * depth.tap)),
        is_line_(geometry.is_pointwise()),
        has_rounded_input_(binding.input(0).dtype == DType::kBfloat16),
        rounds_output_(binding.output().dtype == DType::kBfloat16),
        prologue_(std::move(prologue)),
        epilogue_(binding),
        weights_(pack_weights(binding, geometry.taps(), steps)),
        grid_(divide(geometry, binding.threads().count())),
        windows_(geometry, depth, grid_) {}

  size_t band_bytes() const { return windows_.band_bytes(); }

  void operator()(const Frame& frame) const {
    // The first row of each worker's latest band, plus one. Its next task may read that band too.
    std::array<int64_t, kMaxThreads> latest = {};
    const size_t worker_bytes = band_bytes();
    frame.threads.for_each(grid_.task_count(), [&](int64_t task, int worker) {
      BlockGrid::Block block = grid_.block(task);
      block.first_row += block.batch * grid_.rows.size();
      std::byte* band = frame.scratch + worker * worker_bytes;
      const int64_t before = std::exchange(latest[worker], block.first_row + 1);
      if (before != block.first_row + 1) {
        windows_.copy(block.first_row, block.rows, band,
                      [&](int64_t first, int64_t count, int64_t step, uint16_t* target) {
                        round_pixels(frame, first, count, step, target);
                      });
      }
      multiply(frame, block, windows_.product_of(block.first_row, block.rows, band),
               before != 0 && weights_stay_cached() && grid_.columns.blocks() == 1);
    });
  }

 private:
  int64_t group_size() const { return padded(columns_) * panel_depth_; }
  bool weights_stay_cached() const {
    return groups_ * group_size() * kElementBytes <= static_cast<int64_t>(processor().l2_bytes) / 3;
  }

  std::shared_ptr<const float> pack_weights(const Binding& binding, int64_t taps, WeightSteps steps) const {
    const int64_t channels = channels_ / groups_;
    const int64_t panels = ceil_div(columns_, kBlock);
    const auto pack_panel = [&](int64_t index, std::vector<float>& by_tap, uint16_t* target) {
      const int64_t first = index % panels * kBlock;
      const int64_t count = std::min(kBlock, columns_ - first);
      const std::byte* source = binding.input(fused::kWeight).constant.bytes() +
                                (index / panels * columns_ + first) * steps.column * kFloatBytes;
      if (taps == 1) return pack({source, channels, count, steps.channel, steps.column}, target);
      const int64_t depth = taps * depth_.tap;
      by_tap.resize(kBlock * depth);
      for (int64_t column = 0; column < count; ++column) {
        tuned::table().transpose({source + column * steps.column * kFloatBytes, channels, taps, taps, 1},
                                 &by_tap[column * depth], depth_.tap);
      }
      pack({reinterpret_cast<const std::byte*>(by_tap.data()), depth, count, 1, depth}, target);
    };
    const std::string layout = text("bfloat16 {}x{}x{} {}", groups_, depth_.tap, columns_, steps.channel);
    const int64_t floats = groups_ * group_size() * kElementBytes / kFloatBytes;
    return binding.pack_floats(fused::kWeight, layout, floats, [&](float* packed) {
      binding.threads().for_ranges(groups_ * panels, panel_depth_ * kBlock, [&](int64_t begin, int64_t end) {
        std::vector<float> by_tap;
        for (int64_t index = begin; index < end; ++index)
          pack_panel(index, by_tap, reinterpret_cast<uint16_t*>(packed) + index * panel_depth_ * kBlock);
      });
    });
  }

  BlockGrid divide(const Geometry& geometry, int threads) const {
    // About as many pixels are copied for each of the output.
    int64_t pixels = geometry.kernel[0] * (geometry.kernel[2] > 1 ? geometry.strides[2] : 1);
    pixels *=
        geometry.dilations[1] > 2 ? geometry.kernel[1] : std::min(geometry.strides[1], geometry.kernel[1]);
    const int64_t row_bytes = pixels * depth_.pixel * kElementBytes;
    int64_t rows = kMostBandRows;
    if (weights_stay_cached()) {
      const int64_t shared_lines = (geometry.kernel[1] - 1) / geometry.strides[1];
      const int64_t shared_pixels = (geometry.kernel[2] - 1) * geometry.dilations[2] / geometry.strides[2];
      rows = std::max({std::clamp(kNearestBytes / row_bytes, 2 * kBlock, kMostBandRows / 2),
                       kLinesForEachShared * std::max(shared_lines * geometry.output[2], shared_pixels)});
    }
    rows = std::max(std::min(rows, static_cast<int64_t>(processor().l2_bytes) * 3 / 8 / row_bytes), kBlock);

    BlockGrid grid = RoundedWindows::grid_for(geometry, columns_, rows, threads);
    const auto depth = static_cast<double>(groups_ * panel_depth_);
    const double copied = static_cast<double>(row_bytes) * (has_rounded_input_ ? 1 : 2);
    grid.share(threads, {depth / table().products_per_cycle, copied, depth * kElementBytes});
    return grid;
  }

  void round_pixels(const Frame& frame, int64_t first, int64_t count, int64_t step, uint16_t* target) const {
    const int64_t width = groups_ * depth_.tap;
    if (prologue_) {
      prologue_->visit(frame, first, count, 0, channels_,
                       [&](kernels::ScaledCopy part, int64_t row, int64_t column) {
                         table().round({part.rows, part.columns, part.input, part.input_stride,
                                        target + row * depth_.pixel + column, depth_.pixel,
                                        column + part.columns < channels_ ? part.columns : width - column,
                                        part.scale, part.shift, part.low});
                       });
    } else if (has_rounded_input_) {
      table().copy({count, channels_, frame.input<uint16_t>(0) + first * channels_, step * channels_, target,
                    depth_.pixel, width});
    } else {
      table().round({count, channels_, frame.input<float>(0) + first * channels_, step * channels_, target,
                     depth_.pixel, width});
    }
  }

  void multiply(const Frame& frame, const BlockGrid::Block& block, kernels::Bfloat16Gemm product,
                bool has_weights) const {
    product.columns = block.end_column - block.first_column;
    product.depth = depth_.piece_taps > 1 ? depth_.piece_taps * depth_.tap : round_up(channels_ / groups_, 2);
    product.panel_depth = panel_depth_;
    product.c_stride = groups_ * columns_;
    product.rounds_c = rounds_output_;
    product.has_cached_b = has_weights;
    std::array<kernels::Ahead, kMostFetchedParts> ahead;
    product.ahead = ahead.data();
    const auto fetch = [&](const void* start, int64_t bytes) {
      if (product.ahead_count < kMostFetchedParts)
        ahead[product.ahead_count++] = {reinterpret_cast<uintptr_t>(start), bytes};
    };
    const int64_t next = block.first_row + block.rows;
    const int64_t count = std::min(block.rows, grid_.batches * grid_.rows.size() - next);
    if (prologue_) {
      prologue_->visit(frame, next, count, 0, channels_, [&](kernels::ScaledCopy part, int64_t, int64_t) {
        fetch(part.input, part.rows * part.columns * kFloatBytes);
      });
    } else if (is_line_) {
      const int64_t row_bytes = channels_ * (has_rounded_input_ ? kElementBytes : kFloatBytes);
      fetch(frame.input(0) + next * row_bytes, count * row_bytes);
    }

    [[maybe_unused]] const FlushSubnormals flush;
    for (int64_t group = 0; group < groups_; ++group, product.a += depth_.tap) {
      const int64_t column = group * columns_ + block.first_column;
      const int64_t offset = block.first_row * product.c_stride + column;
      product.b = reinterpret_cast<const uint16_t*>(weights_.get()) + group * group_size() +
                  block.first_column * panel_depth_;
      product.c = frame.output() + offset * (rounds_output_ ? kElementBytes : kFloatBytes);
      product.epilogue = epilogue_.at(frame, offset, column);
      table().gemm(product);
    }
  }

  int64_t channels_;
  int64_t groups_;
  int64_t columns_;  // Of one group.
  WindowDepth depth_;
  int64_t panel_depth_;
  bool is_line_;
  bool has_rounded_input_;
  bool rounds_output_;
  std::optional<Prologue> prologue_;
  FusedEpilogue epilogue_;
  std::shared_ptr<const float> weights_;
  BlockGrid grid_;
  RoundedWindows windows_;
};

Kernel bind_product(const Binding& binding, const Geometry& geometry, int64_t groups, int64_t columns,
                    WeightSteps steps, std::optional<Prologue> prologue = std::nullopt) {
  const std::optional<WindowDepth> depth = WindowDepth::of(geometry, groups);
  const int64_t rows = geometry.images * geometry.output_pixels();
  if (!depth || !binding.input(fused::kWeight).is_weight || binding.output().shape.back() != columns ||
      !FusedEpilogue::fits(binding, checked_multiply(rows, columns)))
    return {};
  const bool has_prologue = prologue.has_value();
  const RoundedProduct product(binding, geometry, groups, *depth, steps, std::move(prologue));
  if (product.band_bytes() > kMostBandBytes) return {};
  return {.name = table().name,
          .run = product,
          .scratch_bytes = binding.threads().count() * product.band_bytes(),
          .captured = inputs_at(fused::kWeight),
          .overwritable = inputs_at(fused::kResidual),
          .rounded = has_prologue ? 0 : inputs_at(0),
          .can_round_output = true};
}

}  // namespace

Kernel bind_linear(const Binding& binding) {
  const Operand& weight = binding.input(fused::kWeight);
  const bool is_transposed = binding.attributes().flag("transposed");
  const int64_t depth = weight.shape[is_transposed ? 1 : 0];
  const int64_t columns = weight.size() / depth;
  return bind_product(binding, line_of(binding.input(0).size() / depth, depth), 1, columns,
                      is_transposed ? WeightSteps{depth, 1} : WeightSteps{1, columns});
}

Kernel bind_pointwise_conv(const Binding& binding) {
  const Shape& weight = binding.input(fused::kWeight).shape;
  Prologue prologue(binding);
  if (!prologue.suits(binding)) return {};
  return bind_product(binding, line_of(element_count(binding.input(0).shape, 0, 3), weight[1]), 1, weight[0],
                      {weight[1], 1}, std::move(prologue));
}

Kernel bind_conv(const Binding& binding) {
  const Shape& weight = binding.input(fused::kWeight).shape;
  if (std::ssize(weight) - 2 > Geometry::kAxes) return {};
  const Geometry geometry(binding.attributes(), binding.input(0).shape, std::span(weight).subspan(2));
  if (!geometry.is_moderate()) return {};
  const int64_t groups = geometry.channels / weight[1];
  const int64_t least_outputs = has_matrix_unit() ? kLeastGroupChannels : kBlock;
  if (groups > 1 && (weight[1] < kLeastGroupChannels || weight[0] / groups < least_outputs)) return {};
  // Winograd's float32 products do as much as direct ones that are twice as fast, and only AMX's are faster.
  if (!has_matrix_unit() && suits_winograd(binding, geometry) && favors_winograd(binding, geometry))
    return {};
  const int64_t rows = geometry.images * geometry.output_pixels();
  return bind_product(binding, geometry.is_pointwise() ? line_of(rows, geometry.channels) : geometry, groups,
                      weight[0], {weight[1] * geometry.taps(), geometry.taps()});
}

}  // namespace doppio::cpu::tuned::bfloat16
