// Matrix products and determinants.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

void infer_gemm(Inference& node) {
  Dims shape = shape_at_least(node, 0, 1);
  Dims right = node.shape(1, 2);
  if (node.attributes().flag("transA") && shape.size() > 1) std::swap(shape.back(), shape[shape.size() - 2]);
  if (node.attributes().flag("transB")) std::swap(right[0], right[1]);
  unify(shape.back(), right[0], "the inner dimensions");
  shape.back() = right[1];
  if (node.has(2)) expect_broadcasts_to(node.shape(2), shape, "the bias");
  node.set_shape(shape);
}

Values expand_gemm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Attributes& attributes = node.attributes;
  const double alpha = attributes.real("alpha", 1);
  const double beta = attributes.real("beta", 1);
  const bool has_fractions = is_integer(in[0]->dtype) && (alpha != 1 || beta != 1);
  const auto wide = [&](const Term& term) { return has_fractions ? term.cast(DType::kFloat64) : term; };

  const Term left = attributes.flag("transA") ? in[0].transpose_matrices() : in[0];
  const Term right = attributes.flag("transB") ? in[1].transpose_matrices() : in[1];
  Term result = wide(left.op("MatMul", {right})) * alpha;
  if (in.has(2) && beta != 0) result = result + wide(in[2]) * beta;
  return {result.cast_like(in[0])};
}

void infer_det(Inference& node) {
  const Dims& shape = shape_at_least(node, 0, 2);
  unify(shape.back(), shape[shape.size() - 2], "the numbers of rows and columns");
  node.set_shape(part(shape, 0, shape.size() - 2));
}

// (rows [M,K], weights [G,K,N], groups [M,S], bias [G,N]?) -> [M,S,N]
void infer_grouped_matmul(Inference& node) {
  const Dims& rows = node.shape(0, 2);
  const Dims& weights = node.shape(1, 3);
  const bool is_transposed = node.attributes().flag("transB");
  const Dim& columns = weights[is_transposed ? 1 : 2];
  unify(rows[1], weights[is_transposed ? 2 : 1], "the inner dimensions");
  unify(rows[0], node.shape(2, 2)[0], "the numbers of rows");
  expect_shape(node, 3, {weights[0], columns});
  node.set_shape(join(node.shape(2), {columns}));
}

Values expand_grouped_matmul(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term chosen = in[1].gather(in[2], 0).widened();
  const Term rows = in[0].widened().unsqueeze({1, 2});
  const Term product = node.attributes.flag("transB") ? chosen.op("MatMul", {rows.transpose_matrices()})
                                                      : rows.op("MatMul", {chosen});
  const Term result = product.reshape(shape_of(node.outputs[0]));
  return {(in.has(3) ? result + in[3].gather(in[2], 0).widened() : result).cast_like(in[0])};
}

constexpr Schema kLinearAlgebraSchemas[] = {
    {.name = "GroupedMatMul",
     .inputs = {3, 4},
     .shapes = infer_grouped_matmul,
     .expand = expand_grouped_matmul},
    {.name = "Det", .shapes = infer_det},
    {.name = "Gemm", .inputs = {2, 3}, .shapes = infer_gemm, .expand = expand_gemm},
    {.name = "MatMul", .inputs = {2}, .shapes = infer_matmul},
};

}  // namespace

void infer_matmul(Inference& node) {
  const Dims& left = shape_at_least(node, 0, 1);
  const Dims& right = shape_at_least(node, 1, 1);
  const auto batch = [](const Dims& shape) { return part(shape, 0, std::max<size_t>(shape.size(), 2) - 2); };
  unify(left.back(), right[batch(right).size()], "the inner dimensions");
  Dims shape = broadcast(batch(left), batch(right));
  if (left.size() > 1) shape.push_back(left[left.size() - 2]);
  if (right.size() > 1) shape.push_back(right.back());
  node.set_shape(shape);
}

Family linear_algebra() { return kLinearAlgebraSchemas; }

}  // namespace doppio::operators
