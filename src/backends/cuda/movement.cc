// Operators that move elements: strided copies, and gathers.
#include <numeric>

#include "backends/cuda/bindings.h"
#include "graph/operators/slicing.h"
#include "graph/permutation.h"

namespace doppio::cuda {
namespace {

constexpr int kByteBits = 8;

bool is_movable(DType dtype) { return !is_boxed(dtype) && bit_count(dtype) >= kByteBits; }

// How many elements make the widest unit that `elements` is a whole number of.
int64_t elements_per_unit(int64_t elements, DType dtype) {
  return std::gcd(elements, kWidestUnit / static_cast<int64_t>(element_size(dtype)));
}

// Elements of one of a node's inputs or outputs.
struct Region {
  size_t operand = 0;
  Integers strides = {};
  int64_t offset = 0;
};

// Strided copies from a node's inputs to its outputs, each a launch.
class Copies {
 public:
  Copies(const Target& target, const Binding& binding) : gpu_(target.gpu), binding_(binding) {}

  void add(const Shape& shape, const Region& source, const Region& target) {
    const DType dtype = binding_.output().dtype;
    is_possible_ = is_possible_ && is_movable(dtype) && binding_.input(source.operand).dtype == dtype;
    if (!is_possible_ || element_count(shape) == 0) return;

    Axes axes = merge_axes(shape, {source.strides, target.strides});
    const int64_t width = widen(axes, std::gcd(source.offset, target.offset), dtype);
    const auto walk = walk_of<2>(axes);
    is_possible_ = walk.has_value();
    if (!walk) return;

    const auto bytes = static_cast<int64_t>(element_size(dtype));
    const int64_t count = count_of(axes);
    copies_.push_back({launch_for(gpu_, text("copy_{}", width * bytes), count),
                       {nullptr, nullptr, static_cast<uint32_t>(count), *walk},
                       source.operand,
                       target.operand,
                       source.offset * bytes,
                       target.offset * bytes});
  }

  // With `clears`, output 0 is zeroed first.
  Kernel kernel(bool clears = false) const {
    if (!is_possible_) return {};
    const size_t cleared = clears ? binding_.output().byte_count() : 0;
    const auto run = [copies = copies_, cleared](const Frame& frame) {
      CudaStream& stream = CudaStream::of(frame);
      if (cleared != 0) stream.clear(frame.output(), cleared);
      for (const Copy& copy : copies) {
        CopyArguments arguments = copy.arguments;
        arguments.source = frame.input(copy.input) + copy.source_bytes;
        arguments.target = frame.output(copy.output) + copy.target_bytes;
        stream.launch(copy.launch, &arguments);
      }
    };
    return {.name = "copy", .run = run, .captured = binding_.node().schema->shape_inputs};
  }

 private:
  struct Copy {
    Launch launch;
    CopyArguments arguments;
    size_t input;
    size_t output;
    int64_t source_bytes;
    int64_t target_bytes;
  };

  // Restates `axes` in the widest unit that they and `alignment` allow, and returns its number of elements.
  static int64_t widen(Axes& axes, int64_t alignment, DType dtype) {
    if (axes.empty() || axes[0].strides[0] != 1 || axes[0].strides[1] != 1) return 1;
    alignment = std::gcd(alignment, axes[0].size);
    for (const Axis& axis : std::span(axes).subspan(1)) {
      alignment = std::gcd(alignment, std::gcd(axis.strides[0], axis.strides[1]));
    }

    const int64_t width = elements_per_unit(alignment, dtype);
    axes[0].size /= width;
    for (Axis& axis : std::span(axes).subspan(1)) {
      for (int64_t& stride : axis.strides) stride /= width;
    }
    return width;
  }

  const Gpu& gpu_;
  const Binding& binding_;
  std::vector<Copy> copies_;
  bool is_possible_ = true;
};

// Fills the output in order, walking over `shape` in input 0.
Kernel bind_strided_read(const Target& target, const Binding& binding, const Shape& shape, Integers strides,
                         int64_t offset = 0) {
  Copies copies(target, binding);
  copies.add(shape, {0, std::move(strides), offset}, {0, strides_of(shape)});
  return copies.kernel();
}

Tensor constant_at(const Binding& binding, size_t index) {
  return binding.has(index) ? binding.input(index).constant : Tensor();
}

// A gather of rows of `row` contiguous elements. For each position in `shape`, it reads a tuple of indices,
// which select along `depth` of the data's axes, from `first_axis` on.
struct Gathering {
  Shape shape;
  Integers data_strides;
  Integers index_strides;
  int64_t row;
  int first_axis;
  int depth;
};

// ScatterND goes the other way: from its input 2, into a copy of its input 0.
Kernel bind_gathering(const Target& target, const Binding& binding, Gathering gathering) {
  const bool scatters = binding.node().is("ScatterND");
  const Operand& data = binding.input(0);
  const DType index_type = binding.input(1).dtype;
  if (!is_movable(data.dtype) || (index_type != DType::kInt64 && index_type != DType::kInt32)) return {};

  const int64_t width = elements_per_unit(gathering.row, data.dtype);
  for (int64_t& stride : gathering.data_strides) stride /= width;
  gathering.shape.push_back(gathering.row / width);
  gathering.data_strides.push_back(1);
  gathering.index_strides.push_back(0);
  const auto walk =
      walk_of<2>(merge_axes(gathering.shape, {gathering.data_strides, gathering.index_strides}));
  if (!walk || gathering.depth > kMaxAxes) return {};

  GatherArguments planned = {};
  planned.index_type = *type_of(index_type);
  planned.count = static_cast<uint32_t>((scatters ? binding.input(2) : binding.output()).size() / width);
  planned.scatters = scatters;
  planned.walk = *walk;
  planned.depth = gathering.depth;
  const Integers strides = strides_of(data.shape);
  for (int axis = 0; axis < gathering.depth; ++axis) {
    planned.extents[axis] = static_cast<int>(data.shape[gathering.first_axis + axis]);
    planned.strides[axis] = static_cast<int>(strides[gathering.first_axis + axis] / width);
  }

  const Launch launch =
      launch_for(target.gpu, text("gather_{}", width * element_size(data.dtype)), planned.count);
  const auto run = [launch, planned, bytes = data.byte_count(),
                    node = describe(binding.node())](const Frame& frame) {
    CudaStream& stream = CudaStream::of(frame);
    if (planned.scatters) stream.copy(frame.output(), frame.input(0), bytes);
    GatherArguments arguments = planned;
    arguments.data = planned.scatters ? frame.output() : frame.inputs[0];
    arguments.indices = frame.input(1);
    arguments.rows = planned.scatters ? frame.inputs[2] : frame.output();
    arguments.reporter = stream.reporter(node);
    stream.launch(launch, &arguments);
  };
  return {scatters ? "scatter" : "gather", run};
}

}  // namespace

Kernel bind_transpose(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  const Integers permutation = permutation_of(binding.attributes(), input.rank());
  return bind_strided_read(target, binding, binding.output().shape,
                           permute(strides_of(input.shape), permutation));
}

Kernel bind_expand(const Target& target, const Binding& binding) {
  const Shape& shape = binding.output().shape;
  return bind_strided_read(target, binding, shape, broadcast_strides(binding.input(0).shape, shape));
}

Kernel bind_tile(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  if (2 * input.rank() > kMaxRank) return {};
  const Integers input_strides = strides_of(input.shape);
  Shape shape;
  Integers strides;
  for (int axis = 0; axis < input.rank(); ++axis) {
    shape.insert(shape.end(), {binding.output().shape[axis] / input.shape[axis], input.shape[axis]});
    strides.insert(strides.end(), {0, input_strides[axis]});
  }
  return bind_strided_read(target, binding, shape, strides);
}

Kernel bind_slice(const Target& target, const Binding& binding) {
  const Shape& shape = binding.input(0).shape;
  const std::vector<Stretch> stretches =
      resolve_slice(shape, constant_at(binding, 1), constant_at(binding, 2), constant_at(binding, 3),
                    constant_at(binding, 4));
  const auto [strides, offset] = place_slice(shape, stretches);
  return bind_strided_read(target, binding, binding.output().shape, strides, offset);
}

Kernel bind_concat(const Target& target, const Binding& binding) {
  const int axis = normalize_axis(binding.attributes().integer("axis"), binding.output().rank());
  Copies copies(target, binding);
  Region whole = {0, strides_of(binding.output().shape)};
  for (size_t index = 0; index < binding.inputs().size(); ++index) {
    const Shape& shape = binding.input(index).shape;
    if (element_count(shape) == 0) continue;
    copies.add(shape, {index, strides_of(shape)}, whole);
    whole.offset += shape[axis] * whole.strides[axis];
  }
  return copies.kernel();
}

Kernel bind_pad(const Target& target, const Binding& binding) {
  constexpr size_t kValue = 2;
  const Operand& input = binding.input(0);
  const Shape& shape = binding.output().shape;
  if (binding.attributes().string("mode", "constant") != "constant") return {};

  const Integers axes = binding.has(3) ? binding.input(3).constant.to_integers() : Integers();
  const Integers pads =
      resolve_pads(input.rank(), binding.input(1).constant.to_integers(), binding.has(3) ? &axes : nullptr);
  const auto is_negative = [](int64_t pad) { return pad < 0; };
  if (std::any_of(pads.begin(), pads.end(), is_negative)) return {};

  Region inside = {0, strides_of(shape)};
  for (int axis = 0; axis < input.rank(); ++axis) inside.offset += pads[axis] * inside.strides[axis];
  const bool has_value = binding.has(kValue) && binding.input(kValue).size() != 0;
  Copies copies(target, binding);
  if (has_value) copies.add(shape, {kValue, Integers(shape.size(), 0)}, {0, inside.strides});
  copies.add(input.shape, {0, strides_of(input.shape)}, inside);
  return copies.kernel(!has_value);
}

Kernel bind_gather(const Target& target, const Binding& binding) {
  const Operand& data = binding.input(0);
  const int axis = normalize_axis(binding.attributes().integer("axis", 0), data.rank());
  const int64_t row = element_count(data.shape, axis + 1, data.rank());
  const Shape shape = {element_count(data.shape, 0, axis), binding.input(1).size()};
  return bind_gathering(target, binding, {shape, {data.shape[axis] * row, 0}, {0, 1}, row, axis, 1});
}

Kernel bind_gather_elements(const Target& target, const Binding& binding) {
  const Operand& data = binding.input(0);
  const Shape& shape = binding.input(1).shape;
  const int axis = normalize_axis(binding.attributes().integer("axis", 0), data.rank());
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis && shape[other] > data.shape[other]) return {};
  }
  Integers strides = strides_of(data.shape);
  strides[axis] = 0;
  return bind_gathering(target, binding, {shape, strides, strides_of(shape), 1, axis, 1});
}

Kernel bind_gather_nd(const Target& target, const Binding& binding) {
  const Operand& data = binding.input(0);
  const Operand& indices = binding.input(1);
  const auto batch_rank = static_cast<int>(binding.attributes().integer("batch_dims", 0));
  const auto depth = static_cast<int>(indices.shape.back());
  const int64_t batches = element_count(indices.shape, 0, batch_rank);
  if (batches != element_count(data.shape, 0, batch_rank)) return {};

  const int64_t tuples = element_count(indices.shape, batch_rank, indices.rank() - 1);
  const int64_t row = element_count(data.shape, batch_rank + depth, data.rank());
  return bind_gathering(
      target, binding,
      {{batches, tuples}, {data.size() / batches, 0}, {tuples * depth, depth}, row, batch_rank, depth});
}

Kernel bind_scatter_nd(const Target& target, const Binding& binding) {
  const Operand& data = binding.input(0);
  const Operand& indices = binding.input(1);
  if (binding.attributes().string("reduction", "none") != "none" || binding.input(2).dtype != data.dtype)
    return {};
  if (binding.input(2).size() == 0)
    return bind_strided_read(target, binding, data.shape, strides_of(data.shape));
  if (indices.size() == 0) return {};
  const auto depth = static_cast<int>(indices.shape.back());
  const int64_t row = element_count(data.shape, depth, data.rank());
  return bind_gathering(target, binding, {{indices.size() / depth}, {0}, {depth}, row, 0, depth});
}

}  // namespace doppio::cuda
