// A run has two parallel loops. The first normalises and rounds each row. In the second, a task takes a block
// of rows and a stripe of panels, sums them in its own memory, and finishes them into the output.
#include "backends/cpu/tuned/panel_product.h"

#include <array>
#include <cmath>
#include <numeric>

#include "backends/cpu/tuned/bfloat16.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned {
namespace {

using kernels::kSliceDepth;

// Up to here, unpacking the weights for each row is cheaper than storing them unpacked.
constexpr int64_t kFewRows = 2;

// A slice of so many rows, and their sums, stay in the second-level cache for all of a stripe's panels.
constexpr int64_t kRoundedBlockRows = 256;
constexpr int64_t kFloatBlockRows = 96;
constexpr int64_t kStripePanels = 4;

// From here on, a slice of floats is widened once, for the float or bfloat16 GEMM, and as many rows as
// possible share that cost.
constexpr int64_t kLeastWideRows = 48;
constexpr int64_t kWideBlockRows = 512;

// Those products are so fast that the next slice of the rows must fit in the cache too.
constexpr int64_t kBfloat16BlockRows = 256;
constexpr int64_t kBfloat16StripeColumns = 512;

// Memory likes long runs.
constexpr int64_t kStreamedStripePanels = 64;
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kPrefetchDistance = 2048;

bool round_alike(const kernels::BlockFormat& left, const kernels::BlockFormat& right) {
  return left.group_size == right.group_size && left.center == right.center && left.levels == right.levels;
}

}  // namespace

PanelProduct::PanelProduct(const Threads& threads, const Rows& rows,
                           std::vector<std::shared_ptr<const PanelMatrix>> matrices, BlockLinear linear,
                           bool rounds, Bfloat16 in_bfloat16)
    : rows_(rows.count),
      depth_(matrices[0]->depth),
      linear_(std::move(linear)),
      is_streamed_(rows.most_for_one <= kStreamedRows) {
  for (std::shared_ptr<const PanelMatrix>& matrix : matrices) {
    const bool is_rounded = rounds && matrix->format;
    needs_floats_ |= !is_rounded;
    const float scale = linear_.scales[parts_.size()] * matrix->scale;
    parts_.push_back({std::move(matrix), scale, is_rounded});
  }
  const bool has_many_rows = needs_floats_ && rows.matrices == 0 && rows_ >= kLeastWideRows;
  if (has_many_rows && in_bfloat16 != Bfloat16::kNone && depth_ % kernels::kBfloat16Block == 0)
    slices_.emplace(rows_, depth_, in_bfloat16 == Bfloat16::kSplit);
  is_wide_ = has_many_rows && wide_columns() % block_table().panel_width == 0;
  divide(threads.count(), rows);
  lay_out(threads.count());
}

int64_t PanelProduct::wide_columns() const { return slices_ ? kernels::kBfloat16Block : table().panel_width; }

const char* PanelProduct::name() const {
  if (!parts_[0].rounds) return slices_ ? bfloat16::table().name : "narrow_product";
  const kernels::BlockFormat& format = *parts_[0].matrix->format;
  if (format.planes > 1) return "adaptive_bit_op";
  return format.bits <= 2 && format.group_size > kernels::kChunkDepth ? "bit_op" : "matmul_4bit";
}

void PanelProduct::divide(int threads, const Rows& rows) {
  const int64_t float_rows = slices_ ? kBfloat16BlockRows : is_wide_ ? kWideBlockRows : kFloatBlockRows;
  const int64_t blocks_of_one = ceil_div(rows.most_for_one, needs_floats_ ? float_rows : kRoundedBlockRows);
  block_rows_ =
      round_up(ceil_div(rows.most_for_one, blocks_of_one),
               slices_ ? std::lcm(bfloat16::kBlock / 2, block_table().tile_rows) : block_table().tile_rows);
  const int64_t row_blocks = std::max(blocks_of_one, std::min(rows.count, rows.matrices));

  const size_t stacked = linear_.is_gated ? 1 : parts_.size();
  int64_t panels = 0;
  for (size_t part = 0; part < stacked; ++part) panels += parts_[part].matrix->panels();
  const int64_t even_share = threads > 1 ? panels * row_blocks / (threads * kTasksPerThread) : panels;
  const int64_t most_panels = is_streamed_ ? kStreamedStripePanels
                              : slices_    ? kBfloat16StripeColumns / block_table().panel_width
                                           : kStripePanels;
  const int64_t stripe = round_up(std::clamp<int64_t>(even_share, 1, most_panels),
                                  is_wide_ ? wide_columns() / block_table().panel_width : 1);
  // An odd number of cache lines keeps the rows of a tall tile from sharing a set.
  sums_stride_ = stripe * block_table().panel_width + (slices_ ? kLineFloats : 0);

  for (size_t part = 0; part < stacked; ++part) {
    const PanelMatrix& matrix = *parts_[part].matrix;
    for (int64_t first = 0; first < matrix.panels(); first += stripe) {
      stripes_.push_back({part, first, std::min(first + stripe, matrix.panels()),
                          columns_ + first * block_table().panel_width});
    }
    columns_ += matrix.columns;
  }
}

// A worker's memory is the kernel's scratch, a slice of floats, two sets of sums, and a wide slice with room
// to round it.
void PanelProduct::lay_out(int threads) {
  for (auto part = parts_.begin(); part != parts_.end(); ++part) {
    if (!part->rounds) continue;
    const kernels::BlockFormat& format = *part->matrix->format;
    const auto twin = std::find_if(parts_.begin(), part, [&](const Part& earlier) {
      return earlier.rounds && round_alike(*earlier.matrix->format, format);
    });
    part->shares_rounding = twin != part;
    part->rounded_row_bytes = depth_ + depth_ / format.group_size * int64_t{sizeof(kernels::GroupTerms)};
    part->rounded_offset =
        twin != part ? twin->rounded_offset : scratch_.reserve(rows_ * part->rounded_row_bytes).offset;
  }
  normalized_offset_ = scratch_.reserve<float>((needs_floats_ ? rows_ : threads) * depth_).offset;
  const int64_t sums_bytes = 2 * block_rows_ * sums_stride_ * int64_t{sizeof(float)};
  worker_bytes_ = round_up(static_cast<int64_t>(block_table().scratch_bytes) + slice_bytes() + sums_bytes,
                           kHostAlignment);
  wide_offset_ = worker_bytes_;
  if (is_wide_) worker_bytes_ += kSliceDepth * wide_columns() * int64_t{sizeof(float) + sizeof(uint16_t)};
  if (slices_) bfloat16_offset_ = scratch_.reserve<uint16_t>(slices_->size()).offset;
  workers_offset_ = scratch_.reserve(threads * worker_bytes_).offset;
}

void PanelProduct::prepare_tile(const Frame& frame, const Operands& operands, const Group& tile,
                                const int32_t* sources, int worker) const {
  for (int64_t member = 0; member < tile.rows; ++member) {
    const int64_t row = tile.first_row + member;
    const float* x = operands.x + (sources != nullptr ? sources[row] : row) * depth_;
    float* copy = copied_rows(frame) + (needs_floats_ ? row : worker) * depth_;
    if (sources != nullptr && needs_floats_) std::copy_n(x, depth_, copy);
    if (operands.norm != nullptr) {
      table().normalize({depth_, x, copy, operands.norm, nullptr, linear_.epsilon, false});
      x = copy;
    }
    if (slices_) slices_->write_row(x, row, reinterpret_cast<uint16_t*>(frame.scratch + bfloat16_offset_));
    for (const Part& part : parts_) {
      if (!part.rounds || part.shares_rounding) continue;
      const kernels::BlockFormat& format = *part.matrix->format;
      std::byte* start = frame.scratch + part.rounded_offset + tile.first_row * part.rounded_row_bytes;
      block_table().round_row(format, x, depth_, tile.rows,
                              start + member * (format.group_size + sizeof(kernels::GroupTerms)));
    }
  }
}

void PanelProduct::multiply_slice(const Part& part, const Task& task, int64_t panel, int64_t first,
                                  int64_t depth, float* sums) const {
  const PanelMatrix& matrix = part.matrix.get()[task.group.matrix];
  const kernels::BlockTable& kernels = block_table();
  if (part.rounds) {
    const std::byte* rounded =
        task.shared + part.rounded_offset + task.group.first_row * part.rounded_row_bytes;
    (task.group.rows <= kFewRows ? kernels.multiply_few : kernels.multiply_many)(
        {&*matrix.format, matrix.at(panel, first), rounded, task.group.rows, depth_, first, depth, sums,
         sums_stride_, task.own});
    return;
  }
  auto* decoded = task.own + kernels.scratch_bytes;
  if (matrix.format) matrix.decode(panel, first, depth, task.own, reinterpret_cast<float*>(decoded));
  for (const int64_t end = first + depth; first < end;) {
    kernels::NarrowProduct product = matrix.floats_at(panel, first, end - first);
    if (matrix.format) product.b = decoded;
    product.a_stride = depth_;
    product.sums_stride = sums_stride_;
    product.accumulates = true;
    product.prefetch_distance = matrix.format ? 0 : kPrefetchDistance;
    const int64_t rows = task.group.rows;
    for (int64_t row = 0; row < rows; row += product.rows, product.prefetch_distance = 0) {
      product.rows = rows > kStreamedRows ? rows : std::min<int64_t>(rows - row, kernels::kShortNarrowRows);
      product.a = task.x + (task.group.first_row + row) * depth_ + first;
      product.sums = sums + row * sums_stride_;
      language_table().multiply_narrow(product);
    }
    first += product.depth;
  }
}

// The slice that is widened next, which may be of the stripe's first panel again, or of the next stripe.
kernels::Ahead PanelProduct::next_weights(const PanelMatrix& matrix, const Stripe& stripe, int64_t panel,
                                          int64_t first, int64_t slice) const {
  if (panel == stripe.end_panel) {
    const bool has_more = first + slice < depth_;
    panel = has_more ? stripe.first_panel : panel;
    first = has_more ? first + slice : 0;
  }
  if (panel == matrix.panels()) return {};
  return {reinterpret_cast<uintptr_t>(matrix.at(panel, first).headers),
          slice / matrix.span * matrix.header_bytes};
}

void PanelProduct::multiply_wide(const Part& part, const Task& task, float* sums) const {
  const int64_t width = block_table().panel_width;
  const int64_t columns = wide_columns();
  auto* decoded = reinterpret_cast<float*>(task.own + block_table().scratch_bytes);
  auto* wide = reinterpret_cast<float*>(task.own + wide_offset_);
  const int64_t slice = slices_ ? slices_->slice_depth() : kSliceDepth;
  for (int64_t first = 0; first < depth_; first += slice) {
    const int64_t depth = std::min(slice, depth_ - first);
    for (int64_t panel = task.stripe.first_panel; panel < task.stripe.end_panel; panel += columns / width) {
      const int64_t panels = std::min(columns / width, task.stripe.end_panel - panel);
      for (int64_t index = 0; index < panels; ++index) {
        part.matrix->decode(panel + index, first, depth, task.own, columns == width ? wide : decoded);
        if (columns != width)
          table().scaled_copy(
              {depth, width, decoded, width, wide + index * width, columns, nullptr, nullptr, -HUGE_VALF});
      }

      float* c = sums + (panel - task.stripe.first_panel) * width;
      const kernels::Epilogue epilogue = {.addend = first > 0 ? c : nullptr};
      if (!slices_) {
        table().gemm({task.group.rows, panels * width, depth, task.x + task.group.first_row * depth_ + first,
                      depth_, wide, columns, 0, c, sums_stride_, epilogue});
        continue;
      }
      const auto* rows = reinterpret_cast<const uint16_t*>(task.shared + bfloat16_offset_);
      kernels::DepthPiece pieces[RoundedSlices::kMostPieces];
      kernels::Bfloat16Gemm product =
          slices_->product_with(rows, task.group.first_row, first, depth, part.matrix->element, wide, pieces);
      const std::array ahead = {next_weights(*part.matrix, task.stripe, panel + panels, first, slice),
                                slices_->share_of_next(rows, task.group.first_row, task.group.rows, first,
                                                       panel - task.stripe.first_panel, panels,
                                                       task.stripe.end_panel - task.stripe.first_panel)};
      product.rows = task.group.rows;
      product.columns = panels * width;
      product.c = c;
      product.c_stride = sums_stride_;
      product.epilogue = epilogue;
      product.ahead = ahead.data();
      product.ahead_count = std::ssize(ahead);
      bfloat16::table().gemm(product);
    }
  }
}

// The stripe's two halves are read side by side.
void PanelProduct::multiply_row(const PanelMatrix& matrix, const Task& task, float* sums) const {
  const int64_t width = block_table().panel_width;
  const int64_t first = task.stripe.first_panel;
  const int64_t panels = task.stripe.end_panel - first;
  const int64_t half = ceil_div(panels, 2);
  for (int64_t index = 0; index < half; ++index) {
    kernels::NarrowProduct product = matrix.floats_at(first + index, 0, depth_);
    product.rows = 1;
    product.a = task.x + task.group.first_row * depth_;
    product.sums = sums + index * width;
    product.prefetch_distance = kPrefetchDistance;
    if (half + index < panels) product.twin_bytes = matrix.at(first + half + index).headers - product.b;
    product.twin_sums = half * width;
    language_table().multiply_narrow(product);
  }
}

void PanelProduct::multiply(const Part& part, const Task& task, float* sums) const {
  if (const PanelMatrix& matrix = part.matrix.get()[task.group.matrix];
      task.group.rows == 1 && !matrix.format && matrix.element != kernels::Element::kFloat8 && !is_wide_)
    return multiply_row(matrix, task, sums);
  if (is_wide_ && !part.rounds) return multiply_wide(part, task, sums);
  const Stripe& stripe = task.stripe;
  const int64_t width = block_table().panel_width;
  const int64_t rows = task.group.rows;
  const bool needs_no_slices = part.rounds ? rows <= kFewRows : rows <= kStreamedRows && !part.matrix->format;
  const int64_t slice = needs_no_slices ? depth_ : kSliceDepth;
  const int64_t together = rows <= kStreamedRows ? 1 : stripe.end_panel - stripe.first_panel;
  std::fill_n(sums, rows * sums_stride_, 0.0F);
  for (int64_t start = stripe.first_panel; start < stripe.end_panel; start += together) {
    for (int64_t first = 0; first < depth_; first += slice) {
      for (int64_t panel = start; panel < start + together; ++panel) {
        multiply_slice(part, task, panel, first, std::min(slice, depth_ - first),
                       sums + (panel - stripe.first_panel) * width);
      }
    }
  }
}

void PanelProduct::run_task(const Task& task, const Operands& operands) const {
  const Stripe& stripe = task.stripe;
  const Part& part = parts_[stripe.part];
  auto* sums = reinterpret_cast<float*>(task.own + block_table().scratch_bytes + slice_bytes());
  float* gated = linear_.is_gated ? sums + block_rows_ * sums_stride_ : nullptr;
  multiply(part, task, sums);
  if (gated != nullptr) multiply(parts_[1], task, gated);

  const int64_t width = block_table().panel_width;
  const int64_t length =
      std::min(stripe.end_panel * width, part.matrix->columns) - stripe.first_panel * width;
  const auto from = [](const float* start, int64_t offset) {
    return start != nullptr ? start + offset : nullptr;
  };
  const kernels::Activation activation = to_kernel(linear_.activation);
  const auto scale_of = [&](size_t index) {
    const float* scales = operands.scales[index];
    return parts_[index].scale * (scales != nullptr ? scales[task.group.matrix] : 1);
  };
  const int64_t first_bias = task.group.matrix * columns_ + stripe.first_column;
  for (int64_t row = 0; row < task.group.rows; ++row) {
    const int64_t offset = (task.group.first_row + row) * columns_ + stripe.first_column;
    language_table().finish_row({length, sums + row * sums_stride_, scale_of(stripe.part),
                                 from(operands.bias, first_bias), from(gated, row * sums_stride_),
                                 from(operands.gated_bias, first_bias), from(operands.residual, offset),
                                 scale_of(parts_.size() - 1), operands.limit, activation, linear_.is_squared,
                                 operands.output + offset});
  }
}

void PanelProduct::run(const Frame& frame, const Operands& operands) const {
  const int64_t tile_rows = block_table().tile_rows;
  frame.threads.for_each(ceil_div(rows_, tile_rows), [&](int64_t tile, int worker) {
    prepare_tile(frame, operands, {0, tile * tile_rows, std::min(tile_rows, rows_ - tile * tile_rows)},
                 nullptr, worker);
  });
  const float* x = operands.norm != nullptr ? copied_rows(frame) : operands.x;
  const int64_t stripes = std::ssize(stripes_);
  frame.threads.for_each(ceil_div(rows_, block_rows_) * stripes, [&](int64_t index, int worker) {
    const int64_t first_row = index / stripes * block_rows_;
    run_task({stripes_[index % stripes],
              {0, first_row, std::min(block_rows_, rows_ - first_row)},
              x,
              frame.scratch,
              frame.scratch + workers_offset_ + worker * worker_bytes_},
             operands);
  });
}

void PanelProduct::run(const Frame& frame, const Operands& operands, std::span<const Group> groups,
                       const int32_t* sources) const {
  const int64_t tile_rows = block_table().tile_rows;
  frame.threads.for_each(std::ssize(groups), [&](int64_t index, int worker) {
    const int64_t end = groups[index].first_row + groups[index].rows;
    for (int64_t first = groups[index].first_row; first < end; first += tile_rows)
      prepare_tile(frame, operands, {0, first, std::min(tile_rows, end - first)}, sources, worker);
  });
  const float* x = sources != nullptr ? copied_rows(frame) : operands.x;
  const int64_t stripes = std::ssize(stripes_);
  frame.threads.for_each(std::ssize(groups) * stripes, [&](int64_t index, int worker) {
    const Group& group = groups[index / stripes];
    run_task({stripes_[index % stripes], group, x, frame.scratch,
              frame.scratch + workers_offset_ + worker * worker_bytes_},
             operands);
  });
}

}  // namespace doppio::cpu::tuned
