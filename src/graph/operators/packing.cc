// Codes that are packed into words, and the weights that are stored that way.
#include <bit>

#include "graph/operators/families.h"
#include "graph/operators/language.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"
#include "graph/permutation.h"

namespace doppio::operators {
namespace {

// `size` digits in base `radix` make a number of `bits` bits.
struct Grouping {
  int64_t radix;
  int64_t size;
  int64_t bits;
};

Grouping grouping_of(const Attributes& attributes) {
  if (attributes.has("bits")) {
    const int64_t bits = positive_attribute(attributes, "bits");
    if (bits > 8) reject("bits must be at most 8");
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = attributes.integer("radix");
  if (radix < 2 || radix > 256) reject("radix must be from 2 to 256");
  const int64_t size = positive_attribute(attributes, "group_size");
  int64_t limit = 1;
  for (int64_t digit = 0; digit < size; ++digit) limit = checked_multiply(limit, radix);
  return {radix, size, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(limit - 1)))};
}

int packed_axis(const Attributes& attributes, int rank) {
  return normalize_axis(attributes.integer("axis", -1), rank);
}

Dim word_count(const Dim& codes, const Grouping& grouping, DType word) {
  if (word == DType::kUndefined) return Dim::unknown();
  if (word != DType::kUint8 && word != DType::kUint32) reject("words must be uint8 or uint32");
  return ((codes + (grouping.size - 1)) / grouping.size * grouping.bits + (bit_count(word) - 1)) /
         bit_count(word);
}

void type_pack(Inference& node) {
  node.set_dtype(dtype_attribute(node.attributes(), "output_type", DType::kUint8));
}

void infer_pack(Inference& node) {
  Dims shape = node.shape(0);
  Dim& length = shape[packed_axis(node.attributes(), node.rank(0))];
  length = word_count(length, grouping_of(node.attributes()), node.output().dtype);
  node.set_shape(shape);
}

void infer_unpack(Inference& node) {
  Dims shape = node.shape(0);
  Dim& length = shape[packed_axis(node.attributes(), node.rank(0))];
  const Dim count = single_integer(node, 1);
  unify(length, word_count(count, grouping_of(node.attributes()), node.dtype(0)),
        "the numbers of words given and needed");
  length = count;
  node.set_shape(shape);
}

// 1, radix, radix^2...
Term place_values(const Term& any, int64_t radix, int64_t count) {
  return any.integer(radix).op("Pow", {any.positions(count)});
}

// Pads or crops the rows of a matrix.
Term with_columns(const Term& rows, int64_t count) {
  return rows.size(1) == count ? rows : rows.op("Pad", {rows.integers({0, 0, 0, count - rows.size(1)})});
}

// Joins each `size` digits of a row into a number, and the reverse. The least significant comes first.
Term join_digits(const Term& rows, int64_t radix, int64_t size) {
  const int64_t groups = ceil_div(rows.size(1), size);
  return with_columns(rows, groups * size)
      .reshape({rows.size(0), groups, size})
      .op("MatMul", {place_values(rows, radix, size)});
}

Term split_digits(const Term& rows, int64_t radix, int64_t size) {
  return (rows.unsqueeze({2}) / place_values(rows, radix, size))
      .op("Mod", {rows.integer(radix)})
      .reshape({rows.size(0), -1});
}

Values expand_packing(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Grouping grouping = grouping_of(node.attributes);
  const int axis = packed_axis(node.attributes, x->rank());
  Integers order = identity_permutation(x->rank());
  std::swap(order[axis], order.back());
  const Shape result = permute(shape_of(node.outputs[0]), order);

  Term rows = x.transpose(order).reshape({-1, x.size(axis)}).cast(DType::kInt64);
  if (node.is("Pack")) {
    rows = split_digits(join_digits(rows, grouping.radix, grouping.size), 2, grouping.bits);
    rows = join_digits(rows, 2, bit_count(node.outputs[0]->dtype));
  } else {
    rows = join_digits(split_digits(rows, 2, bit_count(x->dtype)), 2, grouping.bits);
    rows = with_columns(split_digits(rows, grouping.radix, grouping.size), result.back());
  }
  return {rows.cast(node.outputs[0]->dtype).reshape(result).transpose(order)};
}

int64_t code_bits(const Attributes& attributes) {
  const int64_t bits = attributes.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(Fault::kUnsupported, "codes of {} bits are not supported", bits);
  return bits;
}

// The first `count` codes of each row of bytes.
Term unpack_bytes(const Term& bytes, int64_t bits, int64_t count) {
  if (bytes->dtype != DType::kUint8) reject("packed codes must be uint8");
  if (bits == 8) return bytes.slice(-1, 0, count);
  const Term shifts = (bytes.positions(8 / bits) * static_cast<double>(bits)).cast(DType::kUint8);
  const Term shifted = bytes.unsqueeze({-1}).op("BitShift", {shifts}, {{"direction", "RIGHT"}});
  Shape shape = bytes.shape();
  shape.at(shape.size() - 1) *= 8 / bits;
  return shifted.op("BitwiseAnd", {bytes.scalar((1 << bits) - 1)}).reshape(shape).slice(-1, 0, count);
}

// (x [...,K], codes [N,blocks,bytes], scales [N,blocks], zero points?, group indices?, bias?)
void infer_matmul_n_bits(Inference& node) {
  const Attributes& attributes = node.attributes();
  const int64_t bits = code_bits(attributes);
  const Dim depth = positive_attribute(attributes, "K");
  const bool is_grouped = attributes.has("count");
  const Dim width = positive_attribute(attributes, "N");
  const Dim columns = width * positive_attribute(attributes, "count", 1);
  const int64_t block_size = positive_attribute(attributes, "block_size");
  if (block_size % 8 != 0) reject("block_size must be a multiple of 8");
  if (attributes.flag("weight_prepacked")) fail(Fault::kUnsupported, "prepacked weights are not supported");
  const Dim blocks = (depth + (block_size - 1)) / block_size;
  const auto expect_size = [&](size_t index, const Dim& size) {
    if (node.has(index))
      unify(product(node.shape(index)), size, "an input's size and what K, N and block_size imply");
  };
  expect_size(1, columns * blocks * (block_size / 8 * bits));
  expect_size(2, columns * blocks);
  expect_size(3,
              columns * (node.has(3) && node.dtype(3) == DType::kUint8 ? (blocks * bits + 7) / 8 : blocks));
  expect_size(5, columns);

  Dims shape = shape_at_least(node, 0, 1);
  unify(shape.back(), depth, "the input's last size and K");
  shape.back() = width;
  if (is_grouped)
    shape = {unify(node.shape(0, 2)[0], node.shape(4, 2)[0], "the rows and their groups"), node.shape(4)[1],
             width};
  node.set_shape(shape);
}

Values expand_matmul_n_bits(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const int64_t bits = code_bits(node.attributes);
  const int64_t depth = node.attributes.integer("K");
  const bool is_grouped = node.attributes.has("count");
  const int64_t count = node.attributes.integer("count", 1);
  const int64_t columns = node.attributes.integer("N") * count;
  const Term x = in[0].widened();
  const Term scales = in[2].reshape({columns, -1}).cast_like(x);
  Term zero_points = x.scalar(1 << (bits - 1)).expand(scales.shape());
  if (in.has(3)) zero_points = in[3].reshape({columns, -1});
  if (zero_points->dtype == DType::kUint8) zero_points = unpack_bytes(zero_points, bits, scales.size(1));

  const Term blocks = in.has(4) && !is_grouped
                          ? in[4].slice(0, 0, depth)
                          : x.positions(depth) / x.integer(node.attributes.integer("block_size"));
  const Term codes = unpack_bytes(in[1].reshape({columns, -1}), bits, depth).cast_like(x);
  const Term weight = (codes - zero_points.cast_like(x).gather(blocks, 1)) * scales.gather(blocks, 1);
  if (is_grouped) {
    Value* bias = in.has(5) ? in[5].reshape({count, -1}).cast_like(x) : in[5];
    return {x.op("GroupedMatMul", {weight.reshape({count, -1, depth}), in[4], bias}, {{"transB", 1}})
                .cast_like(in[0])};
  }
  const Term result = x.op("MatMul", {weight.transpose_matrices()});
  return {(in.has(5) ? result + in[5].reshape({columns}).cast_like(x) : result).cast_like(in[0])};
}

// bitsandbytes' codes, the first of a byte in its high bits, stand for a level times their block's largest
// magnitude. The weights are converted once.
Values expand_matmul_bnb4(Builder& builder, const Node& node) {
  constexpr float kFp4[] = {0,     0.0625F / 12,  8.0F / 12,  1,  4.0F / 12,  0.5F,  2.0F / 12,  0.25F,
                            -0.0F, -0.0625F / 12, -8.0F / 12, -1, -4.0F / 12, -0.5F, -2.0F / 12, -0.25F};
  constexpr float kNf4[] = {
      -1,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0,
      0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,  1};
  const Terms in(builder, node);
  const int64_t kind = node.attributes.integer("quant_type");
  const Shape shape = {positive_attribute(node.attributes, "N"), positive_attribute(node.attributes, "K")};
  const int64_t block_size = positive_attribute(node.attributes, "block_size");
  const int64_t count = element_count(shape);
  if (!in[1]->constant || !in[2]->constant) fail(Fault::kUnsupported, "the weights must be constant");
  if (kind < 0 || kind > 1) reject("quant_type must be 0 or 1");
  if (in[1]->constant.size() != (count - 1) / 2 + 1 || in[2]->constant.size() != (count - 1) / block_size + 1)
    reject("the weights do not suit K, N and block_size");

  const uint8_t* codes = in[1]->constant.data<uint8_t>();
  const std::vector<float> magnitudes = in[2]->constant.to_floats();
  const Tensor weights = Tensor::allocate(DType::kFloat32, shape);
  float* next = weights.data<float>();
  for (int64_t index = 0; index < count; ++index)
    *next++ = (kind == 0 ? kFp4 : kNf4)[codes[index / 2] >> (index % 2 == 0 ? 4 : 0) & 0xF] *
              magnitudes[index / block_size];
  const Term matrix = in[0].constant(weights);
  return {in[0]
              .widened()
              .op("MatMul", {node.attributes.flag("transB", true) ? matrix.transpose({1, 0}) : matrix})
              .cast_like(in[0])};
}

// (table, indices, scales, zero points?). A uint8 table packs its last axis; an int4 one is packed already.
void infer_gather_quantized(Inference& node) {
  Dims table = shape_at_least(node, 0, 2);
  const int axis = normalize_axis(node.attributes().integer("gather_axis", 0), node.rank(0));
  const int blocked = normalize_axis(node.attributes().integer("quantize_axis", 1), node.rank(0));
  if (blocked != node.rank(0) - 1 || axis == blocked) {
    fail(Fault::kUnsupported,
         "only a table that is quantised on its last axis, and gathered on another, is supported");
  }
  if (node.dtype(0) == DType::kUint8) table.back() = table.back() * (8 / code_bits(node.attributes()));
  node.set_shape(join(join(part(table, 0, axis), node.shape(1)), part(table, axis + 1)));
}

Values expand_gather_quantized(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const int64_t axis = node.attributes.integer("gather_axis", 0);
  const int64_t bits = code_bits(node.attributes);
  const bool is_bytes = in[0]->dtype == DType::kUint8;
  const auto rows_of = [&](const Term& table, int64_t count) {
    if (is_bytes) return unpack_bytes(table.gather(in[1], axis), bits, count);
    return (count % 2 == 0 ? table : table.cast(DType::kInt8)).gather(in[1], axis).cast(DType::kInt8);
  };
  const Term scales = in[2].gather(in[1], axis);
  const Term codes = rows_of(in[0], shape_of(node.outputs[0]).back());
  const Term zero_points = in.has(3) ? rows_of(in[3], scales.size(-1))
                                     : codes.scalar(is_bytes ? 1 << (bits - 1) : 0).expand(scales.shape());
  return {codes.op("DequantizeLinear", {scales, zero_points},
                   {{"axis", -1}, {"block_size", positive_attribute(node.attributes, "block_size", 128)}})};
}

// ONNX names only some of GGUF's block encodings, all of them numbered up to MXFP4.
Encoding packed_encoding(const Attributes& attributes) {
  const std::string format(attributes.string("format", ""));
  for (int number = 0; number <= static_cast<int>(Encoding::kMxfp4); ++number) {
    const std::optional<Encoding> encoding = find_encoding(number);
    if (encoding && !info_of(*encoding).is_float() && format == text("gguf:{}", info_of(*encoding).name))
      return *encoding;
  }
  fail(Fault::kUnsupported, "the format \"{}\" is not supported", format);
}

void type_dequantize_packed(Inference& node) {
  node.set_dtype(dtype_attribute(node.attributes(), "output_dtype", DType::kFloat32));
}

void infer_dequantize_packed(Inference& node) {
  const Integers shape = node.attributes().integers("shape");
  if (shape.empty() || *std::min_element(shape.begin(), shape.end()) < 0)
    reject("the shape cannot be {}", describe(shape));
  const int64_t rows = element_count(shape, 0, std::ssize(shape) - 1);
  expect_shape(node, 0,
               {checked_multiply(rows, row_bytes(packed_encoding(node.attributes()), shape.back()))});
  node.set_shape(to_dims(shape));
}

Values expand_dequantize_packed(Builder& builder, const Node& node) {
  const Term bytes = Terms(builder, node)[0];
  const Shape shape = shape_of(node.outputs[0]);
  const int64_t rows = element_count(shape, 0, std::ssize(shape) - 1);
  const BlockRows decoding = {packed_encoding(node.attributes)};
  const Term matrix = bytes.reshape({rows, row_bytes(decoding.encoding, shape.back())});
  return {matrix.op("doppio.BlockRows", {}, decoding.write()).reshape(shape).cast(node.outputs[0]->dtype)};
}

constexpr Schema kPackingSchemas[] = {
    {.name = "DequantizePacked",
     .types = type_dequantize_packed,
     .shapes = infer_dequantize_packed,
     .expand = expand_dequantize_packed},
    {.name = "Pack", .types = type_pack, .shapes = infer_pack, .expand = expand_packing},
    {.name = "Unpack",
     .inputs = {2},
     .shape_inputs = inputs_at(1),
     .types = gives<DType::kUint8>,
     .shapes = infer_unpack,
     .expand = expand_packing},
    {.name = "com.microsoft.GatherBlockQuantized",
     .inputs = {3, 4},
     .types = type_of_input<2>,
     .shapes = infer_gather_quantized,
     .expand = expand_gather_quantized},
    {.name = "com.microsoft.MatMulBnb4", .inputs = {3}, .expand = expand_matmul_bnb4},
    // MatMulNBits of "count" matrices, one after another. Input 4 chooses among them, as GroupedMatMul's
    // groups do.
    {.name = "doppio.GroupedNBits",
     .inputs = {3, 6},
     .shapes = infer_matmul_n_bits,
     .expand = expand_matmul_n_bits},
    {.name = "com.microsoft.MatMulNBits",
     .inputs = {3, 6},
     .shapes = infer_matmul_n_bits,
     .expand = expand_matmul_n_bits},
};

}  // namespace

Family packing() { return kPackingSchemas; }

}  // namespace doppio::operators
