// doppio.Linear and MatMul.
#include "backends/cpu/tuned/bfloat16.h"
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned {
namespace {

// Whether a ReLU makes `value`, alone or as a product's activation.
bool is_rectified(const Value& value) {
  if (value.producer == nullptr) return false;
  const Node& node = *value.producer;
  const Activation activation = node.is("doppio.Linear") ? Activation::read(node.attributes)
                                                         : Activation::of(node).value_or(Activation());
  return activation.kind == Activation::Kind::kClip && activation.alpha == 0;
}

// Input 1 as a matrix that all rows of input 0 are multiplied by.
Kernel bind_shared_matrix(const Binding& binding, kernels::Matrix matrix) {
  const int64_t depth = matrix.rows;
  const int64_t columns = matrix.columns;
  const int64_t rows = binding.input(0).size() / depth;
  if (!FusedEpilogue::fits(binding, checked_multiply(rows, columns))) return {};

  std::shared_ptr<const float> packed;
  if (binding.input(1).is_weight) {
    const std::string layout = text("panels {}x{} {}", depth, columns, matrix.row_stride);
    packed = binding.pack_floats(1, layout, packed_size(depth, columns), [&](float* panels) {
      matrix.data = binding.input(1).constant.bytes();
      pack_matrix(binding.threads(), matrix, panels);
    });
  }

  const Product product({.batches = 1,
                         .rows = rows,
                         .columns = columns,
                         .depth = depth,
                         .may_be_sparse = packed && is_rectified(*binding.node().input(0))},
                        binding.threads().count());
  const auto run = [=, epilogue = FusedEpilogue(binding)](const Frame& frame) {
    const float* panels = packed ? packed.get() : reinterpret_cast<float*>(frame.scratch);
    if (!packed) {
      kernels::Matrix source = matrix;
      source.data = frame.input(1);
      pack_matrix(frame.threads, source, reinterpret_cast<float*>(frame.scratch));
    }
    product.run(
        frame.threads,
        [&](int64_t) {
          return ProductOperands{frame.input<float>(0), depth,   panels,
                                 frame.output<float>(), columns, epilogue.at(frame, 0, 0)};
        },
        frame.scratch);
  };
  return {.name = "gemm",
          .run = run,
          .scratch_bytes = packed ? product.scratch_bytes() : packed_size(depth, columns) * sizeof(float),
          .captured = packed ? inputs_at(1) : 0,
          .overwritable = inputs_at(fused::kResidual)};
}

// Which matrix of an operand each product of a broadcast batch reads.
class BatchIndex {
 public:
  BatchIndex(const Shape& operand, const Shape& batch)
      : batch_(batch),
        strides_(broadcast_strides(
            {operand.begin(), operand.end() - std::min<ptrdiff_t>(2, std::ssize(operand))}, batch)) {}

  int64_t operator()(int64_t product) const {
    int64_t matrix = 0;
    for (size_t axis = batch_.size(); axis-- > 0; product /= batch_[axis])
      matrix += product % batch_[axis] * strides_[axis];
    return matrix;
  }

 private:
  Shape batch_;
  Integers strides_;
};

Kernel bind_batched(const Binding& binding) {
  const Shape& left = binding.input(0).shape;
  const Shape& right = binding.input(1).shape;
  const Shape& output = binding.output().shape;
  const int64_t rows = left.size() > 1 ? left[left.size() - 2] : 1;
  const int64_t depth = left.back();
  const int64_t columns = right.back();
  const Shape batch(output.begin(), output.end() - (left.size() > 1 ? 2 : 1));
  const int64_t matrices = binding.input(1).size() / (depth * columns);
  const int64_t panels = ceil_div(columns, table().panel_width);
  const int64_t packed_floats = packed_size(depth, columns);

  const Product product({element_count(batch), rows, columns, depth}, binding.threads().count());
  const auto run = [=, left_of = BatchIndex(left, batch),
                    right_of = BatchIndex(right, batch)](const Frame& frame) {
    auto* packed = reinterpret_cast<float*>(frame.scratch);
    frame.threads.for_ranges(matrices * panels, packed_floats / panels, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t matrix = index / panels;
        const std::byte* source = frame.input(1) + matrix * depth * columns * sizeof(float);
        pack_panel({source, depth, columns, columns, 1}, index % panels, packed + matrix * packed_floats);
      }
    });
    product.run(frame.threads, [&](int64_t index) {
      return ProductOperands{frame.input<float>(0) + left_of(index) * rows * depth, depth,
                             packed + right_of(index) * packed_floats,
                             frame.output<float>() + index * rows * columns, columns};
    });
  };
  return {"batched_gemm", run, matrices * packed_floats * sizeof(float)};
}

}  // namespace

Kernel bind_linear(const Binding& binding) {
  const Shape& weight = binding.input(1).shape;
  if (binding.attributes().flag("transposed"))
    return bind_shared_matrix(binding, {nullptr, weight[1], weight[0], 1, weight[1]});
  return bind_shared_matrix(binding, {nullptr, weight[0], weight[1], weight[1], 1});
}

Kernel bind_matmul(const Binding& binding) {
  const int64_t depth = binding.input(0).shape.back();
  const Operand& right = binding.input(1);
  const int64_t columns = right.rank() > 1 ? right.shape.back() : 1;
  if (right.size() == depth * columns)
    return bind_shared_matrix(binding, {nullptr, depth, columns, columns, 1});
  return bind_batched(binding);
}

Kernel bfloat16::bind_matmul(const Binding& binding) {
  // A task packs its own operands, which a thinner product would not pay for. That also spares the outer
  // products that make rotary angles.
  constexpr int64_t kLeastSize = kBlock;
  constexpr int64_t kMostSize = 256;
  if (binding.input(0).rank() < 2 || binding.input(1).rank() < 2) return {};
  const Shape& output = binding.output().shape;
  const int64_t rows = output[output.size() - 2];
  const int64_t columns = output.back();
  const int64_t depth = binding.input(0).shape.back();
  if (std::min({rows, columns, depth}) < kLeastSize) return {};

  const Shape batch(output.begin(), output.end() - 2);
  BlockGrid grid = {element_count(batch), {rows, kBlock}, {columns, kBlock}};
  const int64_t cached = static_cast<int64_t>(processor().l2_bytes) / 4 / kElementBytes / padded(depth);
  grid.rows.limit_to(std::clamp(cached, kBlock, 4 * kMostSize));
  grid.columns.limit_to(std::clamp(cached, kBlock, kMostSize));
  const auto bytes = static_cast<double>(depth * kFloatBytes);
  grid.share(binding.threads().count(),
             {static_cast<double>(depth) / table().products_per_cycle, bytes, bytes});
  const int64_t rounded_size = grid.rows.largest_padded_size() * row_stride(depth);
  const int64_t worker_size = rounded_size + grid.columns.largest_padded_size() * padded(depth);

  const auto run = [=, left_of = BatchIndex(binding.input(0).shape, batch),
                    right_of = BatchIndex(binding.input(1).shape, batch)](const Frame& frame) {
    frame.threads.for_each(grid.task_count(), [&](int64_t task, int worker) {
      const BlockGrid::Block block = grid.block(task);
      const int64_t width = block.end_column - block.first_column;
      auto* rounded = reinterpret_cast<uint16_t*>(frame.scratch) + worker * worker_size;
      const float* left = frame.input<float>(0) + (left_of(block.batch) * rows + block.first_row) * depth;
      const float* right =
          frame.input<float>(1) + right_of(block.batch) * depth * columns + block.first_column;
      round_rows(left, depth, block.rows, depth, rounded);
      pack({reinterpret_cast<const std::byte*>(right), depth, width, columns, 1}, rounded + rounded_size);
      kernels::Bfloat16Gemm product = product_of(rounded, rounded + rounded_size, block.rows, width, depth);
      product.c =
          frame.output<float>() + (block.batch * rows + block.first_row) * columns + block.first_column;
      product.c_stride = columns;
      product.has_cached_b = true;
      [[maybe_unused]] const FlushSubnormals flush;
      table().gemm(product);
    });
  };
  return {table().name, run, static_cast<size_t>(binding.threads().count() * worker_size * kElementBytes)};
}

}  // namespace doppio::cpu::tuned
