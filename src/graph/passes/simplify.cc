// Rules that make a graph smaller, or give the later passes one spelling to look for.
#include <unordered_map>

#include "graph/passes/pattern.h"
#include "graph/permutation.h"

namespace doppio {
namespace {

using namespace pattern;

Values remove_no_op(Builder& /*builder*/, const Node& node) {
  Value* input = node.input(0);
  const Value* output = node.outputs[0];
  if (node.is("Identity")) return {input};
  if (node.is("Cast") && input->dtype == output->dtype) return {input};
  if ((node.is("Expand") || node.is("Reshape")) && input->shape && input->shape == output->shape)
    return {input};

  const auto is_all = [&](size_t index, int64_t wanted) {
    if (!node.input(index)->constant) return false;
    const Integers values = node.input(index)->constant.to_integers();
    return std::count(values.begin(), values.end(), wanted) == std::ssize(values);
  };
  if (node.is("Pad") && is_all(1, 0)) return {input};
  if (node.is("Slice") && input->shape && input->shape == output->shape &&
      (node.input(4) == nullptr || is_all(4, 1)))
    return {input};

  const bool scales = (node.is("Mul") || node.is("Div")) && input->dtype == node.input(1)->dtype;
  if (scales && scalar_beside(node.input(1), input) == 1.0) return {input};
  return {};
}

Values merge_transposes(Builder& builder, const Node& node) {
  const Transposed outer = as_transposed(node.outputs[0]);
  if (outer.source == nullptr) return {};
  if (!is_identity(outer.permutation) && as_transposed(outer.source).source == nullptr) return {};
  return {transpose(builder, outer.source, outer.permutation)};
}

// Reading a transposed tensor's shape must not keep the Transpose alive once a fusion has absorbed it.
Values read_shape_before_transpose(Builder& builder, const Node& node) {
  if (!node.is("Shape")) return {};
  const auto [source, permutation] = as_transposed(node.input(0));
  if (source == nullptr) return {};

  const int64_t rank = std::ssize(permutation);
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(node.attributes.integer("start", 0));
  const int64_t end = std::max(start, position(node.attributes.integer("end", rank)));
  const Integers axes(permutation.begin() + start, permutation.begin() + end);
  return {builder.op("Gather", {builder.op("Shape", {source}), builder.integers(axes)})};
}

// PyTorch's exporter swaps the last two axes by flattening the others, transposing, and unflattening.
Values unflatten_transpose(Builder& builder, const Node& node) {
  if (!node.is("Reshape")) return {};
  const auto [flat, permutation] = as_transposed(node.input(0));
  Value* source = argument_of(flat, "Reshape");
  if (source == nullptr || source->rank() < 2 || permutation != Integers{0, 2, 1}) return {};

  Integers swap = identity_permutation(source->rank());
  std::swap(swap.back(), swap[swap.size() - 2]);
  const bool keeps_matrices = flat->dim(1) == source->dim(-2) && flat->dim(2) == source->dim(-1);
  if (!keeps_matrices || node.outputs[0]->shape != permute(*source->shape, swap)) return {};
  return {transpose(builder, source, swap)};
}

Values spell_out_gemm(Builder& builder, const Node& node) {
  const bool has_matrices = node.is("Gemm") && node.input(0)->rank() == 2 && node.input(1)->rank() == 2;
  return has_matrices && is_fusable(node.outputs[0]) ? node.schema->expand(builder, node) : Values();
}

Values spell_out_global_pool(Builder& builder, const Node& node) {
  if ((!node.is("GlobalAveragePool") && !node.is("GlobalMaxPool")) || node.input(0)->rank() < 3) return {};
  const Integers all = identity_permutation(node.input(0)->rank());
  return {builder.op(node.is("GlobalMaxPool") ? "ReduceMax" : "ReduceMean",
                     {node.input(0), builder.integers({all.begin() + 2, all.end()})})};
}

// With fixed statistics it is a scale and a shift, which a convolution can absorb.
Values spell_out_batch_norm(Builder& builder, const Node& node) {
  if (!node.is("BatchNormalization") || node.attributes.flag("training_mode") || node.outputs.size() > 1)
    return {};
  Value* input = node.input(0);
  const auto is_fixed = [&](const Value* value) {
    return value->constant && value->rank() == 1 && value->dtype == DType::kFloat32;
  };
  if (input->dtype != DType::kFloat32 || input->rank() < 2 ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed)) {
    return {};
  }

  Value* epsilon = builder.scalar(node.attributes.real("epsilon", 1e-5F), input->dtype);
  Value* scale =
      builder.op("Div", {node.input(1), builder.op("Sqrt", {builder.op("Add", {node.input(4), epsilon})})});
  Value* shift = builder.op("Sub", {node.input(2), builder.op("Mul", {node.input(3), scale})});
  Shape shape(input->rank() - 1, 1);
  shape[0] = -1;
  return {builder.op(
      "Add", {builder.op("Mul", {input, builder.reshape(scale, shape)}), builder.reshape(shift, shape)})};
}

// Finds an earlier node that computes the same.
class Repeats {
 public:
  Values find(const Builder& builder, const Node& node) {
    if (node.schema->has(kRandom) || node.schema->updates != 0) return {};
    // Nodes that differ only in their attributes share a bucket; the bound keeps the pass linear.
    constexpr size_t kMostInBucket = 16;
    std::vector<const Node*>& bucket = seen_[&builder.graph()][hash(node)];
    for (const Node* earlier : bucket) {
      if (!earlier->is_dead && is_repeat(*earlier, node)) return earlier->outputs;
    }
    if (bucket.size() < kMostInBucket) bucket.push_back(&node);
    return {};
  }

 private:
  // Exporters give each use its own copy of a small constant.
  static bool is_small_constant(const Value* value) {
    constexpr size_t kSmallBytes = 256;
    return value != nullptr && value->constant && !is_boxed(value->dtype) &&
           value->constant.byte_count() <= kSmallBytes;
  }

  static size_t hash(const Node& node) {
    size_t result = std::hash<const void*>()(node.schema);
    for (const Value* input : node.inputs) {
      result *= 31;
      if (!is_small_constant(input)) {
        result += std::hash<const void*>()(input);
        continue;
      }
      const Tensor& constant = input->constant;
      result += std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(constant.bytes()), constant.byte_count()});
    }
    return result;
  }

  static bool is_repeat(const Node& earlier, const Node& node) {
    const auto is_same = [](const Value* left, const Value* right) {
      return left == right || (is_small_constant(left) && is_small_constant(right) &&
                               is_identical(left->constant, right->constant));
    };
    return earlier.schema == node.schema && earlier.outputs.size() == node.outputs.size() &&
           std::equal(earlier.inputs.begin(), earlier.inputs.end(), node.inputs.begin(), node.inputs.end(),
                      is_same) &&
           earlier.attributes == node.attributes;
  }

  std::unordered_map<const Graph*, std::unordered_map<size_t, std::vector<const Node*>>> seen_;
};

}  // namespace

void simplify(Graph& graph, const Folding& folding) {
  Repeats repeats;
  const Rule rules[] = {
      remove_no_op,
      merge_transposes,
      read_shape_before_transpose,
      unflatten_transpose,
      spell_out_gemm,
      spell_out_global_pool,
      spell_out_batch_norm,
      [&](Builder& builder, const Node& node) { return repeats.find(builder, node); },
  };
  rewrite(graph, folding, rules);
}

}  // namespace doppio
