// doppio.BlockLinear, doppio.BlockRows and com.microsoft.MatMulNBits.
#include <cstring>

#include "backends/vulkan/bindings.h"
#include "backends/vulkan/packed_product.h"
#include "graph/operators/language.h"

namespace doppio::vulkan {
namespace {

enum NBitsInput : size_t { kNBitsX, kNBitsCodes, kNBitsScales, kNBitsZeroPoints, kNBitsGroups, kNBitsBias };

Weights pack_input(const Target& target, const Binding& binding, size_t input, Encoding encoding) {
  return pack_matrix(target, binding, input, encoding, binding.input(input).constant);
}

// MatMulNBits' weights as the rows of a GroupFormat, whose codes are in the same order.
Tensor as_groups(const Binding& binding, const GroupFormat& format) {
  const Tensor codes = binding.input(kNBitsCodes).constant;
  const Tensor scales = binding.input(kNBitsScales).constant;
  const Tensor zeros = binding.has(kNBitsZeroPoints) ? binding.input(kNBitsZeroPoints).constant : Tensor();
  const int64_t rows = binding.attributes().integer("N");
  const int64_t block_size = binding.attributes().integer("block_size");
  const int64_t groups = ceil_div(binding.attributes().integer("K"), format.size);
  const int bits = bit_count(format.codes);
  const auto fill = [=](int64_t begin, int64_t end, std::byte* target) {
    const size_t scale_bytes = element_size(format.scale_type);
    for (int64_t index = begin * groups; index < end * groups; ++index) {
      const int64_t row = index / groups;
      const int64_t block = index % groups * format.size / block_size;
      target = std::copy_n(scales.bytes() + (row * (scales.size() / rows) + block) * scale_bytes, scale_bytes,
                           target);
      if (zeros) {
        const std::byte both = zeros.bytes()[row * (zeros.size() / rows) + block * bits / 8];
        *target++ = bits == 8 ? both : both >> block % 2 * 4 & std::byte{15};
      }
      const int64_t code_bytes = format.size * bits / 8;
      target = std::copy_n(codes.bytes() + row * (codes.size() / rows) + index % groups * code_bytes,
                           code_bytes, target);
    }
  };
  return Tensor::deferred(rows, row_bytes(format.encoding(), groups * format.size), {codes}, fill);
}

}  // namespace

Footprint footprint_of_blocks(const Node& node, int64_t rows) {
  if (node.is("doppio.BlockRows")) {
    const WeightLayout layout(BlockRows::read(node.attributes).encoding);
    return {static_cast<uint64_t>(layout.bytes_for(node.input(BlockRows::kWeight)->dim(0).value(),
                                                   node.outputs[0]->dim(1).value())),
            0};
  }
  const int64_t depth = node.input(BlockLinear::kX)->dim(1).value();
  Footprint footprint = {0, packed_scratch_bytes(rows, depth)};
  for (size_t input = BlockLinear::kFirstWeight;
       const Encoding encoding : BlockLinear::read(node.attributes).encodings)
    footprint.weights += WeightLayout(encoding).bytes_for(node.input(input++)->dim(0).value(), depth);
  return footprint;
}

Kernel bind_block_linear(const Target& target, const Binding& binding) {
  using Op = BlockLinear;
  const Op op = Op::read(binding.attributes());
  const auto is_packable = [](const Operand& weight) { return weight.constant && weight.size() > 0; };
  if (!std::ranges::all_of(binding.inputs().subspan(Op::kFirstWeight), is_packable)) return {};
  std::vector<Weights> weights;
  for (const Encoding encoding : op.encodings)
    weights.push_back(pack_input(target, binding, Op::kFirstWeight + weights.size(), encoding));

  Launches launches(target);
  const Shape& shape = binding.input(Op::kX).shape;
  PackedProducts products(launches, binding,
                          {Pointer::input(binding, Op::kX), shape[0], shape[1], DType::kFloat32,
                           Pointer::input(binding, Op::kNorm), op.epsilon},
                          target.may_round());
  Epilogue epilogue = {.result = Pointer::output(),
                       .pitch = binding.output().shape[1],
                       .scale = op.scales[0],
                       .bias = Pointer::input(binding, Op::kBias),
                       .activation = op.activation,
                       .is_squared = op.is_squared,
                       .is_residual_last = true};
  const Pointer residual = Pointer::input(binding, Op::kResidual);
  if (op.is_gated) {
    products.multiply_gated(weights[0], epilogue, weights[1],
                            {.result = epilogue.result,
                             .pitch = epilogue.pitch,
                             .scale = op.scales[1],
                             .residual = residual,
                             .is_residual_last = true});
  } else {
    epilogue.residual = residual;
    for (size_t index = 0; index < weights.size(); ++index) {
      if (index > 0) launches.overlap_next();
      epilogue.scale = op.scales[index];
      products.multiply(weights[index], epilogue);
      epilogue = epilogue.from_column(weights[index]->rows);
    }
  }
  return std::move(launches).finish(products.name(), inputs_from(Op::kFirstWeight));
}

Kernel bind_block_rows(const Target& target, const Binding& binding) {
  using Op = BlockRows;
  if (!binding.input(Op::kWeight).constant || binding.input(Op::kWeight).size() == 0) return {};
  const Op op = Op::read(binding.attributes());
  const Weights weights = pack_input(target, binding, Op::kWeight, op.encoding);
  const int64_t count = binding.output().shape[0];

  Launches launches(target);
  for (int64_t first = 0; const PackedWeights::Part& part : weights->parts) {
    Shader shader("block_rows", kUsualThreads);
    weights->pass(shader);
    shader.pointer("matrix", Pointer::held({weights, part.memory.get()}))
        .pointer("rows", Pointer::input(binding, Op::kRows))
        .pointer("result", Pointer::output())
        .number("count", count)
        .number("depth", weights->depth)
        .number("all_rows", weights->rows)
        .number("first_row", first)
        .number("own_rows", part.rows)
        .real("scale", op.scale)
        .reports(describe(binding.node()) + '\0');
    if (first > 0) launches.overlap_next();
    launches.add_for_each(shader, count * weights->layout.runs_for(weights->depth), 64 * kRunLength);
    first += part.rows;
  }
  return std::move(launches).finish("decode_rows", inputs_at(Op::kWeight));
}

Kernel bind_n_bits(const Target& target, const Binding& binding) {
  // ONNX Runtime's number for float16. Lower levels ask for float32, or for the type of the input.
  constexpr int64_t kHalfAccuracy = 2;
  const Attributes& attributes = binding.attributes();
  const Operand& x = binding.input(kNBitsX);
  const int64_t bits = attributes.integer("bits", 4);
  const int64_t size = std::min<int64_t>(attributes.integer("block_size"), GroupFormat::kSizes[0]);
  const auto is_weight = [&](size_t index, DType dtype) {
    return !binding.has(index) || (binding.input(index).is_weight && binding.input(index).dtype == dtype);
  };
  if (!is_shader_float(x.dtype) || x.size() == 0 || (bits != 4 && bits != 8) ||
      std::ranges::count(GroupFormat::kSizes, size) == 0 || attributes.integer("block_size") % size != 0 ||
      !is_weight(kNBitsCodes, DType::kUint8) || !is_weight(kNBitsScales, x.dtype) ||
      !is_weight(kNBitsZeroPoints, DType::kUint8) || binding.has(kNBitsGroups) ||
      (binding.has(kNBitsBias) && binding.input(kNBitsBias).dtype != x.dtype))
    return {};

  // Nodes may share their codes but not their scales. A weight's value lives as long as its model.
  const auto identity = [&](size_t index) { return static_cast<const void*>(binding.node().input(index)); };
  const GroupFormat format = {bits == 4 ? DType::kUint4 : DType::kUint8, static_cast<int>(size), x.dtype,
                              binding.has(kNBitsZeroPoints)};
  const Weights weights =
      pack_matrix(target, binding, kNBitsCodes, format.encoding(), as_groups(binding, format),
                  text("{} {}", identity(kNBitsScales), identity(kNBitsZeroPoints)));
  const bool allows_halves = x.dtype != DType::kFloat32 || target.precision() == Precision::kFp16 ||
                             attributes.integer("accuracy_level", 0) >= kHalfAccuracy;

  Launches launches(target);
  PackedProducts products(
      launches, binding,
      {Pointer::input(binding, kNBitsX), x.size() / x.shape.back(), x.shape.back(), x.dtype},
      target.may_round() && allows_halves);
  products.multiply(weights, {.result = Pointer::output(),
                              .pitch = weights->rows,
                              .dtype = x.dtype,
                              .bias = Pointer::input(binding, kNBitsBias)});
  return std::move(launches).finish(products.name(), inputs_at(kNBitsCodes, kNBitsScales, kNBitsZeroPoints));
}

}  // namespace doppio::vulkan
