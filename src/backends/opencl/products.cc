// Matrix products, by CLBlast.
#include <clblast_c.h>

#include "backends/opencl/bindings.h"
#include "graph/activation.h"
#include "graph/operators/fused.h"
#include "graph/operators/term.h"
#include "graph/permutation.h"

namespace doppio::opencl {
namespace {

using operators::Term;

struct Product {
  size_t rows;
  size_t columns;
  size_t depth;
  bool is_transposed;
  std::array<std::vector<size_t>, 3> offsets = {};  // Of each product's left, right and result, in floats.

  void run(const Frame& frame) const {
    const Queue& queue = Queue::of(frame);
    const std::array locations = {queue.device().locate(frame.input(0)),
                                  queue.device().locate(frame.input(1)),
                                  queue.device().locate(frame.output())};
    auto starts = offsets;
    for (size_t tensor = 0; tensor < starts.size(); ++tensor) {
      for (size_t& start : starts[tensor]) start += locations[tensor].offset / sizeof(float);
    }

    cl_command_queue handle = queue.handle();
    const CLBlastTranspose right_order = is_transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
    const size_t right_stride = is_transposed ? depth : columns;
    const size_t count = starts[0].size();
    const std::vector<float> ones(count, 1);
    const std::vector<float> zeros(count, 0);
    const CLBlastStatusCode status =
        count == 1
            ? CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, right_order, rows, columns, depth, 1,
                           locations[0].buffer, starts[0][0], depth, locations[1].buffer, starts[1][0],
                           right_stride, 0, locations[2].buffer, starts[2][0], columns, &handle, nullptr)
            : CLBlastSgemmBatched(CLBlastLayoutRowMajor, CLBlastTransposeNo, right_order, rows, columns,
                                  depth, ones.data(), locations[0].buffer, starts[0].data(), depth,
                                  locations[1].buffer, starts[1].data(), right_stride, zeros.data(),
                                  locations[2].buffer, starts[2].data(), columns, count, &handle, nullptr);
    check(status, "multiply matrices with CLBlast");
  }
};

// Where each product of a broadcast batch finds its matrix of an operand.
std::vector<size_t> matrix_offsets(const Shape& operand, const Shape& batch, size_t matrix_size) {
  const Integers strides = broadcast_strides(
      {operand.begin(), operand.end() - std::min<ptrdiff_t>(2, std::ssize(operand))}, batch);
  std::vector<size_t> offsets(element_count(batch));
  for (size_t product = 0; product < offsets.size(); ++product) {
    for (size_t axis = batch.size(), rest = product; axis-- > 0; rest /= batch[axis])
      offsets[product] += rest % batch[axis] * strides[axis] * matrix_size;
  }
  return offsets;
}

// [outputs, inputs, taps...] as the transposed matrix for doppio.Unfold's rows.
Term weight_rows(const Term& weight) {
  return weight.transpose(to_channels_last(weight->rank())).reshape({weight.size(0), -1});
}

Term windows_of(const Term& input, const Node& convolution) {
  const Shape weight = shape_of(convolution.input(fused::kWeight));
  const Integers kernel(weight.begin() + 2, weight.end());
  const Integers ones(kernel.size(), 1);
  const Integers pads = convolution.attributes.integers("pads", {});
  if (kernel == ones && convolution.attributes.integers("strides", ones) == ones &&
      std::ranges::count(pads, 0) == std::ssize(pads))
    return input;
  Attributes attributes = convolution.attributes;
  attributes.set({"kernel_shape", kernel});
  return input.op("doppio.Unfold", {}, attributes);
}

}  // namespace

Values uncover_product(Builder& builder, const Node& node) {
  const bool is_convolution = node.is("doppio.Conv") && node.input(fused::kWeight)->constant &&
                              node.attributes.integer("group", 1) == 1;
  if (!is_convolution && !node.is("doppio.Linear")) return {};
  const operators::Terms in(builder, node);
  if (in[0]->rank() < 0) return {};
  Term sum = is_convolution ? windows_of(in[0], node)
                                  .op("doppio.Linear", {weight_rows(in[fused::kWeight])}, {{"transposed", 1}})
                            : in[0].op("doppio.Linear", {in[fused::kWeight]},
                                       {{"transposed", node.attributes.integer("transposed", 0)}});
  for (const size_t addend : {fused::kBias, fused::kResidual}) sum = in.has(addend) ? sum + in[addend] : sum;
  return {Activation::read(node.attributes).apply(builder, sum)};
}

Kernel bind_product(const Binding& binding) {
  const bool is_bare = binding.node().is("doppio.Linear") && binding.inputs().size() == 2 &&
                       Activation::read(binding.attributes()).kind == Activation::Kind::kNone;
  if ((!is_bare && !binding.node().is("MatMul")) || !binding.is_all(DType::kFloat32) ||
      binding.input(0).size() == 0)
    return {};

  const Operand& left = binding.input(0);
  const Operand& right = binding.input(1);
  const bool is_transposed = is_bare && binding.attributes().flag("transposed");
  const size_t depth = left.shape.back();
  const size_t columns = right.rank() == 1 ? 1 : right.shape[right.rank() - (is_transposed ? 2 : 1)];
  Product product = {left.size() / depth, columns, depth, is_transposed, {{{0}, {0}, {0}}}};
  if (static_cast<size_t>(right.size()) != depth * columns) {
    product.rows = left.rank() > 1 ? left.shape[left.rank() - 2] : 1;
    const Shape& output = binding.output().shape;
    const Shape batch(output.begin(), output.end() - (left.rank() > 1 ? 2 : 1));
    Shape results = batch;
    results.insert(results.end(), {1, 1});
    product.offsets = {matrix_offsets(left.shape, batch, product.rows * depth),
                       matrix_offsets(right.shape, batch, depth * columns),
                       matrix_offsets(results, batch, product.rows * columns)};
  }
  return {"clblast", [product](const Frame& frame) { product.run(frame); }};
}

}  // namespace doppio::opencl
