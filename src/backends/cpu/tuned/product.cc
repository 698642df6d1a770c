#include "backends/cpu/tuned/product.h"

#include "backends/cpu/tuned/flush_subnormals.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kLineFloats = kHostAlignment / sizeof(float);

// A longer step along the depth passes over the output less often; a shorter one lets more rows of the
// left-hand matrix stay in the cache, so that the weights stream from memory less often.
constexpr int64_t kMostDepth = 384;

// A block of the output this wide stays in the cache between steps along the depth.
constexpr int64_t kMostColumns = 256;

// Weights that stay in the cache are cheap to pass over again, so short blocks of rows keep the left-hand
// matrix in the nearest cache and write the output in order.
constexpr int64_t kTilesWithCachedWeights = 4;

// Fewer multiplications are not worth a task of their own.
constexpr int64_t kLeastWork = 32768;

// Several tasks for each thread even out their speeds.
constexpr int64_t kTasksPerThread = 4;

}  // namespace

int64_t packed_size(int64_t depth, int64_t columns) { return depth * round_up(columns, table().panel_width); }

void pack_panel(const kernels::Matrix& matrix, int64_t panel, float* packed) {
  const int64_t width = table().panel_width;
  kernels::Matrix part = matrix;
  part.data += panel * width * matrix.column_stride * kFloatBytes;
  part.columns = std::min(width, matrix.columns - panel * width);
  table().pack_panel(part, packed + panel * width * matrix.rows);
}

void pack_matrix(const Threads& threads, const kernels::Matrix& matrix, float* packed) {
  const int64_t width = table().panel_width;
  threads.for_ranges(ceil_div(matrix.columns, width), matrix.rows * width, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) pack_panel(matrix, panel, packed);
  });
}

Product::Product(const ProductSize& size, int thread_count)
    : size_(size),
      thread_count_(thread_count),
      grid_{size.batches, {size.rows, table().tile_rows}, {size.columns, table().panel_width}},
      depth_step_(round_up(ceil_div(size.depth, ceil_div(size.depth, kMostDepth)), kLineFloats)) {
  const auto cache_floats = static_cast<int64_t>(processor().l2_bytes) / kFloatBytes;
  const bool weights_stay_cached = packed_size(size.depth, size.columns) <= cache_floats / 2;
  grid_.rows.limit_to(weights_stay_cached ? kTilesWithCachedWeights * table().tile_rows
                                          : cache_floats * 5 / 8 / depth_step_);
  if (!weights_stay_cached) grid_.columns.limit_to(kMostColumns);
  if (thread_count == 1) return;

  // Cutting the columns costs another read of the rows, and the other way about: cut the longer side.
  const double work =
      static_cast<double>(size.batches * size.rows) * static_cast<double>(size.columns * size.depth);
  const auto wanted = static_cast<int64_t>(
      std::min<double>(work / kLeastWork, static_cast<double>(thread_count * kTasksPerThread)));
  const auto is_uneven = [&] {
    return task_count() < 4 * wanted && task_count() % thread_count != 0 && wanted >= thread_count;
  };
  while (task_count() < wanted || is_uneven()) {
    const bool is_tall = grid_.rows.usual_size() > 2 * grid_.columns.usual_size();
    if (!grid_.cut(is_tall || weights_stay_cached)) break;
  }
}

// The extra line keeps rows from sharing a cache set.
int64_t Product::gather_stride() const { return depth_step_ + kLineFloats; }

int64_t Product::gather_floats() const { return grid_.rows.largest_padded_size() * gather_stride(); }

size_t Product::gather_bytes() const { return thread_count_ * gather_floats() * kFloatBytes; }

void Product::run(const Threads& threads, Operands operands) const {
  threads.for_each(task_count(), [&](int64_t task, int) { run_task(task, operands); });
}

void Product::run(const Threads& threads, Operands operands, Gather gather, std::byte* scratch) const {
  threads.for_each(task_count(), [&](int64_t task, int worker) {
    run_task(task, operands, &gather, reinterpret_cast<float*>(scratch) + worker * gather_floats());
  });
}

void Product::run_task(int64_t task, Operands operands_of, const Gather* gather, float* buffer) const {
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
                        size_.depth * kernels.panel_width,
                        operands.c + offset,
                        operands.c_stride};
  if (operands.epilogue.bias != nullptr) gemm.epilogue.bias = operands.epilogue.bias + column;
  if (operands.epilogue.addend != nullptr) gemm.epilogue.addend = operands.epilogue.addend + offset;

  [[maybe_unused]] const FlushSubnormals flush;
  for (int64_t first = 0; first < size_.depth; first += depth_step_) {
    gemm.depth = std::min(depth_step_, size_.depth - first);
    if (gather != nullptr) {
      (*gather)({batch, row, rows, first, gemm.depth, buffer, gemm.a_stride});
    } else {
      gemm.a = operands.a + row * operands.a_stride + first;
    }

    // The first step adds the bias and the residual, the later ones what is there, and the last activates.
    const bool is_last = first + gemm.depth == size_.depth;
    if (is_last) gemm.epilogue.activation = operands.epilogue.activation;
    gemm.b = operands.packed_b + column * size_.depth + first * kernels.panel_width;
    gemm.next_b = is_last ? operands.packed_b + packed_size(size_.depth, column_end)
                          : gemm.b + gemm.depth * kernels.panel_width;
    kernels.gemm(gemm);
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
