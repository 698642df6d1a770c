// For each operator, the axes that it maps over: those where a position of the output depends only on the
// same position of the inputs, and in the same way as every other. An operator with no rule has none.
#include <cstring>
#include <map>

#include "graph/operators/fused.h"
#include "graph/operators/rules.h"
#include "graph/operators/slicing.h"
#include "graph/permutation.h"
#include "graph/rows/row_facts.h"

namespace doppio::rows {
namespace {

using operators::count_up;
using operators::normalize_axes;

constexpr int kNone = -1;

// The axis of the first output that an input's axis is mapped to, or kNone. If any input's is mapped to an
// axis of the output, so must be every input's that varies along it.
using AxisRule = int (*)(const Site& site, size_t input, int axis);

int output_rank(const Site& site) { return site.outputs[0].rank(); }

int attribute_axis(const Site& site, int64_t fallback, const char* name = "axis") {
  return normalize_axis(site.node.attributes.integer(name, fallback), site.rank(0));
}

// Empty if the input is omitted; nothing if it is not constant.
std::optional<Integers> constant_integers(const Site& site, size_t input) {
  if (!site.has(input)) return Integers();
  const Tensor& constant = site.input(input).constant;
  return constant ? std::optional(constant.to_integers()) : std::nullopt;
}

// ---- Element by element, or along other axes ----

int broadcast_axis(const Site& site, size_t input, int axis) {
  return axis + output_rank(site) - site.rank(input);
}

int first_input(const Site& site, size_t input, int axis) {
  return input == 0 ? broadcast_axis(site, input, axis) : kNone;
}

int leading_axis(const Site&, size_t input, int axis) { return input == 0 && axis == 0 ? 0 : kNone; }
int all_leading_axes(const Site&, size_t, int axis) { return axis == 0 ? 0 : kNone; }

template <int kCount>
int before_last(const Site& site, size_t input, int axis) {
  return input == 0 && axis < site.rank(0) - kCount ? axis : kNone;
}

template <int kDefaultAxis>
int beside_axis(const Site& site, size_t input, int axis) {
  return input == 0 && axis != attribute_axis(site, kDefaultAxis) ? axis : kNone;
}

int all_beside_axis(const Site& site, size_t, int axis) {
  return axis != attribute_axis(site, 0) ? axis : kNone;
}

int cumulative_axis(const Site& site, size_t input, int axis) {
  const std::optional<Integers> along = constant_integers(site, 1);
  return input == 0 && along && axis != normalize_axis(along->at(0), site.rank(0)) ? axis : kNone;
}

int after_reduction(const Site& site, const Integers& reduced, int axis) {
  if (std::count(reduced.begin(), reduced.end(), axis) > 0) return kNone;
  if (site.node.attributes.flag("keepdims", true)) return axis;
  return axis - static_cast<int>(std::count_if(reduced.begin(), reduced.end(),
                                               [&](int64_t other) { return other < axis; }));
}

int reduce_axis(const Site& site, size_t input, int axis) {
  const std::optional<Integers> axes = constant_integers(site, 1);
  if (input != 0 || !axes || (axes->empty() && !site.node.attributes.flag("noop_with_empty_axes")))
    return kNone;
  return after_reduction(site, normalize_axes(*axes, site.rank(0)), axis);
}

int arg_extremum_axis(const Site& site, size_t, int axis) {
  return after_reduction(site, {attribute_axis(site, 0)}, axis);
}

int batch_norm_axis(const Site& site, size_t input, int axis) {
  return site.node.attributes.flag("training_mode") ? kNone : leading_axis(site, input, axis);
}

int layer_norm_axis(const Site& site, size_t input, int axis) {
  const int target = broadcast_axis(site, input, axis);
  return target < attribute_axis(site, -1) ? target : kNone;
}

// Only with one scale, or one for each position of another axis.
int quantize_axis(const Site& site, size_t input, int axis) {
  if (input != 0 || site.rank(1) > 1) return kNone;
  return product(*site.input(1).shape).is(1) || axis != attribute_axis(site, 1) ? axis : kNone;
}

// ---- Movement ----

int transpose_axis(const Site& site, size_t, int axis) {
  return static_cast<int>(inverse(permutation_of(site.node.attributes, site.rank(0)))[axis]);
}

// A slice that steps by one and keeps the size is the whole axis.
int slice_axis(const Site& site, size_t input, int axis) {
  const std::optional<Integers> steps = constant_integers(site, 4);
  const std::optional<Integers> named = constant_integers(site, 3);
  if (input != 0 || !steps || !named) return kNone;
  const Integers axes = site.has(3) ? normalize_axes(*named, site.rank(0)) : count_up(0, std::ssize(*steps));
  for (size_t index = 0; index < steps->size(); ++index) {
    if (axes.at(index) == axis && (*steps)[index] != 1) return kNone;
  }
  return axis;
}

int pad_axis(const Site& site, size_t input, int axis) {
  const std::optional<Integers> given = constant_integers(site, 1);
  const std::optional<Integers> axes = constant_integers(site, 3);
  if (input != 0 || !given || !axes) return kNone;
  const Integers pads = resolve_pads(site.rank(0), *given, site.has(3) ? &*axes : nullptr);
  return pads[axis] == 0 && pads[site.rank(0) + axis] == 0 ? axis : kNone;
}

// A scale near 1 may keep an axis's size, and yet blend its positions.
int resize_axis(const Site& site, size_t input, int axis) {
  constexpr size_t kScales = 2;
  const Attributes& attributes = site.node.attributes;
  if (input != 0 || attributes.string("coordinate_transformation_mode", "") == "tf_crop_and_resize" ||
      attributes.string("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return kNone;
  }
  if (!site.has(kScales)) return axis;
  if (!site.input(kScales).constant) return kNone;
  const std::vector<double> scales = site.input(kScales).constant.to_doubles();
  const Integers axes = normalize_axes(attributes.integers("axes", count_up(0, site.rank(0))), site.rank(0));
  const size_t position = std::find(axes.begin(), axes.end(), axis) - axes.begin();
  return position >= scales.size() || scales[position] == 1 ? axis : kNone;
}

// ---- Indexing ----

int gather_axis(const Site& site, size_t input, int axis) {
  const int indexed = attribute_axis(site, 0);
  if (input == 1) return indexed + axis;
  if (axis == indexed) return kNone;
  return axis < indexed ? axis : axis + site.rank(1) - 1;
}

int quantized_gather_axis(const Site& site, size_t input, int axis) {
  return input == 1 ? attribute_axis(site, 0, "gather_axis") + axis : kNone;
}

int gather_elements_axis(const Site& site, size_t input, int axis) {
  return input == 1 ? axis : all_beside_axis(site, input, axis);
}

int gather_nd_axis(const Site& site, size_t input, int axis) {
  if (input == 1) return axis < site.rank(1) - 1 ? axis : kNone;
  const int64_t batch_rank = site.node.attributes.integer("batch_dims", 0);
  if (axis < batch_rank) return axis;
  return axis >= batch_rank + site.input(1).dim(-1).value() ? broadcast_axis(site, 0, axis) : kNone;
}

int scatter_nd_axis(const Site& site, size_t input, int axis) {
  const int target = broadcast_axis(site, input, axis);
  return input != 1 && target >= site.input(1).dim(-1).value() ? target : kNone;
}

int one_hot_axis(const Site& site, size_t input, int axis) {
  if (input != 0) return kNone;
  return axis < normalize_axis(site.node.attributes.integer("axis", -1), output_rank(site)) ? axis : axis + 1;
}

// ---- Products ----

int matmul_axis(const Site& site, size_t input, int axis) {
  const int rank = site.rank(input);
  if (rank == 1 || axis == (input == 0 ? rank - 1 : rank - 2)) return kNone;
  if (site.rank(1 - input) > 1) return broadcast_axis(site, input, axis);
  return std::min(axis, rank - 2);
}

int integer_matmul_axis(const Site& site, size_t input, int axis) {
  const bool has_one_zero = !site.has(2) || product(*site.input(2).shape).is(1);
  if (!has_one_zero || site.rank(1) != 2 || (site.has(3) && site.rank(3) > 1)) return kNone;
  return before_last<1>(site, input, axis);
}

int gemm_axis(const Site& site, size_t input, int axis) {
  if (site.rank(0) != 2) return kNone;
  if (input == 2) return broadcast_axis(site, input, axis);
  const int kept = static_cast<int>(input);
  const bool is_transposed = site.node.attributes.flag(input == 0 ? "transA" : "transB");
  return axis == (is_transposed ? 1 - kept : kept) ? kept : kNone;
}

// The shape rule shows where a label goes, when all the others have size 1.
int einsum_axis(const Site& site, size_t input, int axis) {
  std::vector<Facts> operands;
  for (const RowFacts* operand : site.inputs)
    operands.push_back({.dtype = operand->dtype, .shape = Dims(operand->rank(), 1)});
  (*operands[input].shape)[axis] = 2;
  std::vector<const Facts*> pointers;
  for (const Facts& operand : operands) pointers.push_back(&operand);

  const Dims result = *infer(site.node, pointers)[0].shape;
  const auto found = std::find(result.begin(), result.end(), Dim(2));
  return found == result.end() ? kNone : static_cast<int>(found - result.begin());
}

int linear_axis(const Site& site, size_t input, int axis) {
  if (input != 0 && input != fused::kResidual) return kNone;
  const int target = broadcast_axis(site, input, axis);
  return target < output_rank(site) - 1 ? target : kNone;
}

int convolution_axis(const Site& site, size_t input, int axis) {
  const bool is_pixels = input == 0 || input == fused::kResidual ||
                         (site.node.is("doppio.PointwiseConv") && input >= fused::kScale);
  return is_pixels && broadcast_axis(site, input, axis) == 0 ? 0 : kNone;
}

int quantized_add_axis(const Site& site, size_t input, int axis) {
  return input == 0 || input == 3 ? broadcast_axis(site, input, axis) : kNone;
}

// Of [batch, heads, sequence, depth], the keys and values are mapped over two axes, and the rest over three.
int attention_axis(const Site& site, size_t input, int axis) {
  const Attributes& attributes = site.node.attributes;
  const int64_t role = input < std::size(fused::kAttentionLayouts)
                           ? inverse(attributes.integers(fused::kAttentionLayouts[input]))[axis]
                           : broadcast_axis(site, input, axis);
  if (role >= (input == 1 || input == 2 ? 2 : 3)) return kNone;
  return static_cast<int>(inverse(attributes.integers("output_perm"))[role]);
}

// With positions, the tables are looked up; without, they have a batch axis.
int rotary_axis(const Site& site, size_t input, int axis) {
  const size_t positions = site.node.is("RotaryEmbedding") ? 3 : 1;
  if (!site.has(positions)) return all_leading_axes(site, input, axis);
  return axis == 0 && (input == 0 || (input == positions && site.rank(input) == 2)) ? 0 : kNone;
}

// Its first output is [steps, directions, batch, hidden].
int recurrence_axis(const Site&, size_t input, int axis) {
  constexpr int kBatchAxes[] = {1, kNone, kNone, 0, 1, 1, kNone};
  return axis == kBatchAxes[input] ? 2 : kNone;
}

// ---- The table ----

// Where the outputs after the first have their rows.
enum LaterOutputs { kUnproved, kSameAxis, kAxisBefore };

struct Mapping {
  AxisRule rule = nullptr;
  bool broadcasts = false;  // Whether an input of size 1 on the axis serves every position.
  LaterOutputs later_outputs = kUnproved;
};

std::map<std::string_view, Mapping> list_mappings() {
  std::map<std::string_view, Mapping> table;
  const auto add = [&](const Mapping& mapping, std::initializer_list<std::string_view> ops) {
    for (const std::string_view op : ops) table[op] = mapping;
  };
  // MaxPool's indices count from the first row, so it is only its first output that is mapped.
  add({leading_axis},
      {"AveragePool", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace", "GlobalAveragePool",
       "GlobalLpPool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LRN", "LpPool",
       "MaxPool", "STFT", "SpaceToDepth", "doppio.AveragePool", "doppio.GroupNormalization", "doppio.MaxPool",
       "doppio.PaddingMask"});
  add({all_leading_axes}, {"GridSample"});
  add({first_input}, {"Clip", "Expand", "Tile"});
  add({before_last<1>}, {"com.microsoft.MatMulNBits", "doppio.GatedHalves", "doppio.PadMask"});
  add({before_last<2>}, {"Det", "Trilu"});
  add({beside_axis<-1>, false, kSameAxis}, {"Hardmax", "LogSoftmax", "Softmax", "TopK"});
  add({beside_axis<0>, false, kSameAxis}, {"Split"});
  add({all_beside_axis}, {"Concat", "ScatterElements"});
  add({cumulative_axis}, {"CumProd", "CumSum"});
  add({reduce_axis}, {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
                      "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"});
  add({arg_extremum_axis}, {"ArgMax", "ArgMin"});
  add({batch_norm_axis}, {"BatchNormalization"});
  add({layer_norm_axis, true, kSameAxis}, {"LayerNormalization", "RMSNormalization"});
  add({quantize_axis}, {"DequantizeLinear", "QuantizeLinear"});
  add({transpose_axis}, {"Transpose"});
  add({slice_axis}, {"Slice"});
  add({pad_axis}, {"Pad"});
  add({resize_axis}, {"Resize"});
  add({gather_axis}, {"Gather"});
  add({quantized_gather_axis}, {"com.microsoft.GatherBlockQuantized"});
  add({gather_elements_axis}, {"GatherElements"});
  add({gather_nd_axis}, {"GatherND"});
  add({scatter_nd_axis}, {"ScatterND"});
  add({one_hot_axis}, {"OneHot"});
  add({matmul_axis, true}, {"MatMul"});
  add({integer_matmul_axis}, {"MatMulInteger"});
  add({gemm_axis, true}, {"Gemm"});
  add({einsum_axis, true}, {"Einsum"});
  add({linear_axis, true}, {"doppio.Linear", "doppio.QuantizedLinear"});
  add({convolution_axis, true}, {"doppio.Conv", "doppio.PointwiseConv", "doppio.QuantizedConv"});
  add({quantized_add_axis, true}, {"doppio.QuantizedAdd"});
  add({attention_axis, true}, {"doppio.Attention"});
  add({rotary_axis, true}, {"RotaryEmbedding", "com.microsoft.RotaryEmbedding"});
  add({recurrence_axis, false, kAxisBefore}, {"doppio.Recurrence"});
  return table;
}

Mapping find_mapping(const Node& node) {
  static const std::map<std::string_view, Mapping> table = list_mappings();
  if (const auto found = table.find(node.op()); found != table.end()) return found->second;
  return node.schema->has(kElementwise) ? Mapping{broadcast_axis, true} : Mapping();
}

// Where the number of rows is fixed, an exporter may have repeated a constant for each.
bool is_repeated(const Tensor& constant, int axis) {
  if (!constant || constant.size() == 0 || bit_count(constant.dtype()) < 8 || is_boxed(constant.dtype()))
    return false;
  const size_t part = strides_of(constant.shape())[axis] * element_size(constant.dtype());
  const size_t whole = part * constant.shape()[axis];
  for (size_t start = 0; start < constant.byte_count(); start += whole) {
    if (std::memcmp(constant.bytes() + start, constant.bytes() + start + part, whole - part) != 0)
      return false;
  }
  return true;
}

// Whether an input has its rows where `source` has, at the output's axis `target`, or is the same for all
// rows.
bool agrees(const Site& site, const Mapping& mapping, size_t index, const RowFacts& source, int target) {
  const RowFacts& input = site.input(index);
  const Dim size = source.dim(source.axis);
  if (contains(site.node.schema->shape_inputs, index)) return !input.has_rows();
  if (input.dependence == Dependence::kSizes) return false;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const bool is_mapped = mapping.rule(site, index, axis) == target;
    if (axis == input.axis) {
      if (!is_mapped || input.outer != source.outer || input.dim(axis) != size) return false;
    } else if (is_mapped && !(mapping.broadcasts && input.dim(axis).is(1))) {
      if (input.dim(axis) != size || !is_repeated(input.constant, axis)) return false;
    }
  }
  return true;
}

// The elements keep their order, so the rows stay apart if what precedes them still does.
void follow_view(const Site& site) {
  const RowFacts& input = site.input(0);
  const RowFacts& output = site.outputs[0];
  if (!input.has_rows() || (site.has(1) && site.input(1).has_rows()) ||
      product(*input.shape) != product(*output.shape)) {
    return;
  }
  Dim outer = product(std::span(*input.shape).first(input.axis)) * input.outer;
  for (int axis = 0; axis < output.rank(); ++axis) {
    const Dim size = output.dim(axis);
    if (exact_quotient(size, outer * site.rows)) return site.place(0, axis, outer.value(), size);
    const std::optional<int64_t> rest = exact_quotient(outer, size);
    if (!rest) return;
    outer = *rest;
  }
}

}  // namespace

void follow_axes(const Site& site) {
  if (!site.outputs[0].shape) return;
  if (site.node.schema->has(kView)) return follow_view(site);
  const Mapping mapping = find_mapping(site.node);
  if (mapping.rule == nullptr) return;

  size_t first = 0;
  while (!site.has(first) || !site.input(first).has_rows()) ++first;
  const RowFacts& source = site.input(first);
  const int target = mapping.rule(site, first, source.axis);
  if (target == kNone) return;
  for (size_t index = 0; index < site.inputs.size(); ++index) {
    if (site.has(index) && !agrees(site, mapping, index, source, target)) return;
  }

  site.place_like(0, target, source);
  for (size_t index = 1; mapping.later_outputs != kUnproved && index < site.outputs.size(); ++index)
    site.place_like(index, mapping.later_outputs == kSameAxis ? target : target - 1, source);
}

}  // namespace doppio::rows
