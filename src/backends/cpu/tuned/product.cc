#include "backends/cpu/tuned/product.h"

#include <array>
#include <utility>

#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/patches.h"

namespace doppio::cpu::tuned {
namespace {

// A longer step along the depth passes over the output less often; a shorter one lets more rows of the
// left-hand matrix stay in the cache, so that the weights stream from memory less often.
constexpr int64_t kMostDepth = 384;

// A block of the output this wide stays in the cache between steps along the depth.
constexpr int64_t kMostColumns = 256;

// Weights that stay in the cache are cheap to pass over again, so short blocks of rows keep the left-hand
// matrix in the nearest cache and write the output in order.
constexpr int64_t kTilesWithCachedWeights = 4;
constexpr int64_t kNearestFloats = 5120;

// Where zeros are skipped, it is the weights that must be in the nearest cache, so more rows share them.
constexpr int64_t kSparseTilesWithCachedWeights = 8;

static_assert(kMostDepth <= Patches::kMostLocated);

int64_t sparse_floats(const ProductSize& size, int64_t rows, int64_t depth) {
  if (!size.may_be_sparse || table().sparse_gemm == nullptr) return 0;
  return round_up(table().sparse_gemm_floats(rows, size.columns, depth), kLineFloats);
}

bool is_padding(const kernels::Gemm& gemm) {
  const kernels::RowPieces& pieces = gemm.pieces;
  if (pieces.starts == nullptr) return false;
  const int64_t count = gemm.rows * (1 + ceil_div(gemm.depth - pieces.first_length, pieces.length));
  return std::all_of(pieces.starts, pieces.starts + count,
                     [&](const float* start) { return start == pieces.zeros; });
}

}  // namespace

int64_t panel_width(int64_t columns) {
  return round_up(ceil_div(columns, ceil_div(columns, table().panel_width)), table().lanes);
}

int64_t packed_size(int64_t depth, int64_t columns) {
  return depth * round_up(columns, panel_width(columns));
}

void pack_panel(const kernels::Matrix& matrix, int64_t panel, float* packed) {
  const int64_t width = panel_width(matrix.columns);
  kernels::Matrix part = matrix;
  part.data += panel * width * matrix.column_stride * kFloatBytes;
  part.columns = std::min(width, matrix.columns - panel * width);
  table().pack_panel(part, packed + panel * width * matrix.rows, width);
}

void pack_matrix(const Threads& threads, const kernels::Matrix& matrix, float* packed) {
  const int64_t width = panel_width(matrix.columns);
  threads.for_ranges(ceil_div(matrix.columns, width), matrix.rows * width, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) pack_panel(matrix, panel, packed);
  });
}

Product::Product(const ProductSize& size, int thread_count)
    : size_(size),
      thread_count_(thread_count),
      panel_width_(panel_width(size.columns)),
      grid_{size.batches, {size.rows, table().tile_rows}, {size.columns, panel_width_}},
      depth_step_(round_up(ceil_div(size.depth, ceil_div(size.depth, kMostDepth)), kLineFloats)) {
  const auto cache_floats = static_cast<int64_t>(processor().l2_bytes) / kFloatBytes;
  const bool weights_stay_cached = packed_size(size.depth, size.columns) <= cache_floats / 2;
  const int64_t tiles =
      sparse_floats(size, size.rows, 1) > 0 ? kSparseTilesWithCachedWeights : kTilesWithCachedWeights;
  const int64_t short_block =
      std::max(tiles * table().tile_rows, kNearestFloats / (size.depth + size.columns));
  grid_.rows.limit_to(weights_stay_cached ? short_block : cache_floats * 5 / 8 / depth_step_);
  if (!weights_stay_cached) grid_.columns.limit_to(kMostColumns);
  const auto depth = static_cast<double>(size.depth);
  grid_.share(thread_count, {depth / static_cast<double>(2 * table().lanes), depth * kFloatBytes,
                             depth * kFloatBytes, size.row_overlap});
  reuses_weights_ = weights_stay_cached && size.batches == 1 && grid_.columns.blocks() == 1;
  sparse_floats_ = sparse_floats(size, grid_.rows.largest_padded_size(), depth_step_);
}

// The extra line keeps rows from sharing a cache set.
int64_t Product::gather_stride() const { return depth_step_ + kLineFloats; }

int64_t Product::row_floats() const { return grid_.rows.largest_padded_size() * gather_stride(); }

int64_t Product::gather_floats() const {
  const int64_t starts = grid_.rows.largest_padded_size() * (depth_step_ / kLeastPiece + 2);
  return row_floats() + round_up(starts * static_cast<int64_t>(sizeof(float*)) / kFloatBytes, kLineFloats);
}

size_t Product::scratch_bytes() const { return thread_count_ * sparse_floats_ * kFloatBytes; }

size_t Product::gather_bytes() const {
  return scratch_bytes() + thread_count_ * gather_floats() * kFloatBytes;
}

void Product::run(const Threads& threads, Operands operands, std::byte* scratch) const {
  run_tasks(threads, operands, nullptr, scratch);
}

void Product::run(const Threads& threads, Operands operands, Gather gather, std::byte* scratch) const {
  run_tasks(threads, operands, &gather, scratch);
}

void Product::run_tasks(const Threads& threads, Operands operands, const Gather* gather,
                        std::byte* scratch) const {
  const int64_t worker_floats = sparse_floats_ + (gather != nullptr ? gather_floats() : 0);
  std::array<bool, kMaxThreads> has_weights = {};
  threads.for_each(grid_.task_count(), [&](int64_t task, int worker) {
    run_task(task, operands, gather, reinterpret_cast<float*>(scratch) + worker * worker_floats,
             has_weights[worker]);
    if (reuses_weights_ && !has_weights[worker]) has_weights[worker] = true;
  });
}

void Product::run_task(int64_t task, Operands operands_of, const Gather* gather, float* scratch,
                       bool has_weights) const {
  float* buffer = scratch + sparse_floats_;
  const kernels::Table& kernels = table();
  const auto [batch, row, rows, column, column_end] = grid_.block(task);

  const ProductOperands operands = operands_of(batch);
  const int64_t offset = row * operands.c_stride + column;
  kernels::Gemm gemm = {rows,
                        column_end - column,
                        0,
                        buffer,
                        gather != nullptr ? gather_stride() : operands.a_stride,
                        nullptr,
                        panel_width_,
                        size_.depth * panel_width_,
                        operands.c + offset,
                        operands.c_stride};
  if (operands.epilogue.bias != nullptr) gemm.epilogue.bias = operands.epilogue.bias + column;
  if (operands.epilogue.addend != nullptr) gemm.epilogue.addend = operands.epilogue.addend + offset;

  [[maybe_unused]] const FlushSubnormals flush;
  for (int64_t first = 0; first < size_.depth; first += depth_step_) {
    gemm.depth = std::min(depth_step_, size_.depth - first);
    if (gather != nullptr) {
      gemm.pieces = (*gather)({batch, row, rows, first, gemm.depth, buffer, gemm.a_stride,
                               reinterpret_cast<const float**>(buffer + row_floats())});
    } else {
      gemm.a = operands.a + row * operands.a_stride + first;
    }

    // The first step adds the bias and the residual, the later ones what is there, and the last activates.
    const bool is_last = first + gemm.depth == size_.depth;
    if (is_last) gemm.epilogue.activation = operands.epilogue.activation;
    if (first > 0 && !is_last && is_padding(gemm)) continue;
    gemm.b = operands.packed_b + column * size_.depth + first * panel_width_;
    gemm.next_b = is_last ? operands.packed_b + round_up(column_end, panel_width_) * size_.depth
                          : gemm.b + gemm.depth * panel_width_;
    if (has_weights) {
      // This step's share of the next task's rows.
      const auto next_of = [&](const float* start, int64_t stride) {
        const int64_t bytes = gemm.rows * stride * kFloatBytes;
        return kernels::Ahead{reinterpret_cast<uintptr_t>(start) + bytes + bytes * first / size_.depth,
                              bytes * gemm.depth / size_.depth + 1};
      };
      const float* residual = operands.epilogue.addend;
      gemm.ahead[0] = next_of((residual != nullptr ? residual : operands.c) + offset, operands.c_stride);
      if (gather == nullptr)
        gemm.ahead[1] =
            std::exchange(gemm.ahead[0], next_of(operands.a + row * operands.a_stride, operands.a_stride));
    }
    sparse_floats_ > 0 ? kernels.sparse_gemm(gemm, scratch) : kernels.gemm(gemm);
    gemm.epilogue = {.addend = gemm.c};
  }
}

bool FusedEpilogue::fits(const Binding& binding, int64_t product_size) {
  return binding.output().size() == product_size &&
         (!binding.has(fused::kResidual) || binding.input(fused::kResidual).size() == product_size);
}

kernels::Epilogue FusedEpilogue::at(const Frame& frame, int64_t offset, int64_t channel) const {
  const float* bias = frame.input<float>(fused::kBias);
  const float* residual = frame.input<float>(fused::kResidual);
  return {bias != nullptr ? bias + channel : nullptr, residual != nullptr ? residual + offset : nullptr,
          activation_};
}

}  // namespace doppio::cpu::tuned
