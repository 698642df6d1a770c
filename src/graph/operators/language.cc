#include "graph/operators/language.h"

#include "graph/operators/families.h"
#include "graph/operators/language_rules.h"
#include "graph/operators/term.h"

namespace doppio {

Encoding to_encoding(int64_t number) {
  const std::optional<Encoding> encoding = find_encoding(number);
  if (!encoding) reject("{} is not a weight encoding", number);
  return *encoding;
}

BlockLinear BlockLinear::read(const Attributes& attributes) {
  BlockLinear linear{{},
                     attributes.reals("scales"),
                     attributes.real("epsilon"),
                     Activation::read(attributes),
                     attributes.flag("squared"),
                     attributes.flag("gated")};
  for (const int64_t number : attributes.integers("encodings"))
    linear.encodings.push_back(to_encoding(number));
  return linear;
}

Attributes BlockLinear::write() const {
  Integers numbers;
  for (const Encoding encoding : encodings) numbers.push_back(static_cast<int64_t>(encoding));
  Attributes attributes = {{"encodings", numbers},
                           {"scales", scales},
                           {"epsilon", epsilon},
                           {"squared", int{is_squared}},
                           {"gated", int{is_gated}}};
  activation.write(attributes);
  return attributes;
}

bool BlockLinear::is_bare(const Values& inputs) const {
  return encodings.size() == 1 && activation.kind == Activation::Kind::kNone && !is_squared &&
         inputs[kNorm] == nullptr && inputs[kBias] == nullptr && inputs[kResidual] == nullptr;
}

BlockRows BlockRows::read(const Attributes& attributes) {
  return {to_encoding(attributes.integer("encoding")), attributes.real("scale"),
          attributes.flag("only_table")};
}

Attributes BlockRows::write() const {
  return {{"encoding", static_cast<int>(encoding)}, {"scale", scale}, {"only_table", int{is_only_table}}};
}

Rotate Rotate::read(const Attributes& attributes) {
  return {attributes.integer("depth"), attributes.flag("interleaved")};
}

Attributes Rotate::write() const { return {{"depth", depth}, {"interleaved", int{is_interleaved}}}; }

int64_t PagedAttention::vector_bytes() const {
  const int64_t scale_bytes = cache_dtype == DType::kInt8 ? sizeof(float) : 0;
  return depth * static_cast<int64_t>(element_size(cache_dtype)) + scale_bytes;
}

PagedAttention PagedAttention::read(const Attributes& attributes) {
  return {attributes.integer("heads"),
          attributes.integer("kv_heads"),
          attributes.integer("depth"),
          attributes.real("scale"),
          attributes.integer("window"),
          attributes.real("soft_cap"),
          attributes.flag("interleaved"),
          attributes.real("epsilon"),
          dtype_from_onnx(attributes.integer("cache_dtype")),
          static_cast<Role>(std::clamp<int64_t>(attributes.integer("role"), kBoth, kRead)),
          attributes.flag("latent")};
}

Attributes PagedAttention::write() const {
  return {{"heads", heads},
          {"kv_heads", kv_heads},
          {"depth", depth},
          {"scale", scale},
          {"window", window},
          {"soft_cap", soft_cap},
          {"interleaved", int{is_interleaved}},
          {"epsilon", epsilon},
          {"cache_dtype", static_cast<int>(cache_dtype)},
          {"role", static_cast<int>(role)},
          {"latent", int{is_latent}}};
}

namespace operators {

void expect_input(const Inference& node, size_t index, DType dtype, const Dims& shape, const char* what) {
  if (!node.has(index)) return;
  if (node.dtype(index) != dtype) reject("{} must be {}", what, name_of(dtype));
  const Dims& given = node.shape(index, static_cast<int>(shape.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis) unify(given[axis], shape[axis], what);
}

Dims decoded_shape(const Inference& node, size_t index, Encoding encoding) {
  const EncodingInfo& info = info_of(encoding);
  const Dims& stored = node.shape(index, 2);
  if (node.dtype(index) != DType::kUint8 || !stored[1].is_known() || stored[1].value() == 0 ||
      stored[1].value() % info.block_bytes != 0) {
    reject("input {} must be uint8 rows of whole {} blocks", index, info.name);
  }
  return {stored[0], checked_multiply(stored[1].value() / info.block_bytes, info.block_size)};
}

namespace {

void infer_block_linear(Inference& node) {
  const BlockLinear linear = BlockLinear::read(node.attributes());
  const size_t count = linear.encodings.size();
  if (count == 0 || count != linear.scales.size() ||
      node.input_count() != BlockLinear::kFirstWeight + count) {
    reject("each weight needs one encoding and one scale");
  }
  const Dim tokens = node.shape(BlockLinear::kX, 2)[0];
  Dim columns = 0;
  for (size_t index = 0; index < count; ++index) {
    const Dims weight = decoded_shape(node, BlockLinear::kFirstWeight + index, linear.encodings[index]);
    expect_input(node, BlockLinear::kX, DType::kFloat32, {tokens, weight[1]},
                 "the input's and the weight's rows");
    expect_input(node, BlockLinear::kNorm, DType::kFloat32, {weight[1]}, "the norm");
    if (linear.is_gated && index == 1) unify(weight[0], columns, "the gate's and the other weight's rows");
    if (!linear.is_gated || index == 0) columns = columns + weight[0];
  }
  if (linear.is_gated && (count != 2 || node.has(BlockLinear::kBias))) {
    reject("a gated product takes two weights and no bias");
  }
  expect_input(node, BlockLinear::kBias, DType::kFloat32, {columns}, "the bias");
  expect_input(node, BlockLinear::kResidual, DType::kFloat32, {tokens, columns}, "the residual");
  node.set_shape({tokens, columns});
}

Values expand_block_linear(Builder& builder, const Node& node) {
  const BlockLinear linear = BlockLinear::read(node.attributes);
  const Terms in(builder, node);
  Term x = in[BlockLinear::kX];
  if (in.has(BlockLinear::kNorm))
    x = x.op("RMSNormalization", {in[BlockLinear::kNorm]}, {{"epsilon", linear.epsilon}});
  Values products;
  for (size_t index = 0; index < linear.encodings.size(); ++index) {
    const BlockRows rows{linear.encodings[index], linear.scales[index]};
    const Term weight = in[BlockLinear::kFirstWeight + index].op("doppio.BlockRows", {}, rows.write());
    products.push_back(weight.op("MatMul", {x.transpose_matrices()}).transpose_matrices());
  }

  const bool is_stacked = !linear.is_gated && products.size() > 1;
  Term y = x.with(is_stacked ? builder.op("Concat", products, {{"axis", 1}}) : products[0]);
  if (in.has(BlockLinear::kBias)) y = y + in[BlockLinear::kBias];
  y = y.with(linear.activation.apply(builder, y));
  if (linear.is_squared) y = y * y;
  if (linear.is_gated) y = y * products[1];
  return {in.has(BlockLinear::kResidual) ? y + in[BlockLinear::kResidual] : y};
}

void infer_block_linear_gradient(Inference& node) {
  const Dims weight = decoded_shape(node, 1, BlockRows::read(node.attributes()).encoding);
  const Dim tokens = node.shape(0, 2)[0];
  expect_input(node, 0, DType::kFloat32, {tokens, weight[0]}, "the gradient's and the weight's rows");
  node.set_shape({tokens, weight[1]});
}

Values expand_block_linear_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {in[0].op("doppio.Linear", {in[1].op("doppio.BlockRows", {}, node.attributes)})};
}

void infer_block_rows(Inference& node) {
  Dims result = decoded_shape(node, BlockRows::kWeight, BlockRows::read(node.attributes()).encoding);
  if (node.has(BlockRows::kRows)) result[0] = node.shape(BlockRows::kRows, 1)[0];
  expect_input(node, BlockRows::kRows, DType::kInt32, {result[0]}, "the rows");
  node.set_shape(std::move(result));
}

Values expand_head_norm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term heads = in[0].reshape({-1, in[1].size(0)});
  return {heads.op("RMSNormalization", {in[1]}, node.attributes).reshape(in[0].shape())};
}

Values expand_rotate(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Rotate rotate = Rotate::read(node.attributes);
  const int64_t width = in[0].size(-1);
  if (rotate.depth < 1 || width % rotate.depth != 0)
    reject("{} is not whole heads of {}", width, rotate.depth);
  const Attributes attributes = {{"num_heads", width / rotate.depth},
                                 {"rotary_embedding_dim", 2 * in[1].size(1)},
                                 {"interleaved", int{rotate.is_interleaved}}};
  return {in[0]
              .reshape({-1, in[0].size(-2), width})
              .op("RotaryEmbedding", {in[1].unsqueeze({0}), in[2].unsqueeze({0})}, attributes)
              .reshape(in[0].shape())};
}

void check_attributes(const PagedAttention& attention) {
  constexpr int64_t kLargest = 1 << 16;
  for (const int64_t size : {attention.heads, attention.kv_heads, attention.depth}) {
    if (size < 1 || size > kLargest)
      reject("heads and their depth must be from 1 to {}, not {}", kLargest, size);
  }
  if (attention.heads % attention.kv_heads != 0) {
    reject("{} heads cannot share {} key heads", attention.heads, attention.kv_heads);
  }
  const DType dtype = attention.cache_dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kInt8) {
    reject("a cache cannot be {}", name_of(dtype));
  }
  if (attention.window < 0) reject("the window cannot be negative");
}

void infer_paged_attention(Inference& node) {
  using Op = PagedAttention;
  const Op op = Op::read(node.attributes());
  check_attributes(op);
  const Dim tokens = node.shape(Op::kProjections, 2)[0];
  const Dims& table = node.shape(Op::kBlockTable, 2);
  const int64_t width = op.vector_count() * op.depth;
  expect_input(node, Op::kProjections, DType::kFloat32, {tokens, width}, "the projections");
  expect_input(node, Op::kCache, DType::kUint8, {node.shape(Op::kCache, 2)[0], op.page_bytes()}, "the cache");
  expect_input(node, Op::kPositions, DType::kInt32, {tokens}, "the positions");
  expect_input(node, Op::kSequences, DType::kInt32, {tokens}, "the sequences");
  expect_input(node, Op::kStarts, DType::kInt32, {table[0] + 1}, "the starts");
  expect_input(node, Op::kBlockTable, DType::kInt32, table, "the block table");
  expect_input(node, Op::kQueryNorm, DType::kFloat32, {op.depth}, "the query's norm");
  expect_input(node, Op::kKeyNorm, DType::kFloat32, {op.depth}, "the key's norm");
  expect_input(node, Op::kValueNorm, DType::kFloat32, {op.depth}, "the value's norm");
  expect_input(node, Op::kSinks, DType::kFloat32, {op.heads}, "the sinks");
  expect_input(node, Op::kLastSeen, DType::kInt32, {tokens}, "the last positions seen");
  expect_input(node, Op::kSelected, DType::kInt32, {tokens, table[1]}, "the selected positions");
  if (node.has(Op::kCosines) || node.has(Op::kSines)) {
    const Dim pairs = node.shape(Op::kCosines, 2)[1];
    if (pairs.is_known() && pairs.value() > op.depth / 2) reject("more numbers are rotated than a head has");
    expect_input(node, Op::kCosines, DType::kFloat32, {tokens, pairs}, "the cosines");
    expect_input(node, Op::kSines, DType::kFloat32, {node.shape(Op::kSines, 2)[0], pairs}, "the sines");
    unify(node.shape(Op::kSines)[0], tokens, "the sines and the tokens");
  }
  node.set_shape(op.role == Op::kWrite ? Dims{tokens} : Dims{tokens, op.heads * op.depth});
}

void infer_select_positions(Inference& node) {
  using Op = SelectPositions;
  const Op op = Op::read(node.attributes());
  const Dims& keys = node.shape(Op::kKeys, 2);
  const Dim width = node.shape(Op::kQueries, 2)[1];
  if (op.group_size < 1 || op.group_size > INT32_MAX || op.kept_groups < 1 || op.kept_groups > INT32_MAX)
    reject("the groups' size and count must be positive");
  if (!keys[1].is_known() || !width.is_known() || keys[1].value() == 0 ||
      width.value() % keys[1].value() != 0)
    reject("the queries must be whole heads of the keys' depth");
  const Dims& table = node.shape(Op::kBlockTable, 2);
  expect_input(node, Op::kQueries, DType::kFloat32, {keys[0], width}, "the queries");
  expect_input(node, Op::kKeys, DType::kFloat32, keys, "the keys");
  expect_input(node, Op::kCache, DType::kFloat32, {node.shape(Op::kCache, 2)[0], keys[1] * op.keys_in_page()},
               "the cache");
  expect_input(node, Op::kPositions, DType::kInt32, {keys[0]}, "the positions");
  expect_input(node, Op::kSequences, DType::kInt32, {keys[0]}, "the sequences");
  expect_input(node, Op::kBlockTable, DType::kInt32, table, "the block table");
  node.set_shape({keys[0], table[1]});
}

void infer_sample(Inference& node) {
  const Dims& logits = node.shape(Sample::kLogits, 2);
  if (logits[1].is_known() && (logits[1].value() < 1 || logits[1].value() > INT32_MAX)) {
    reject("a vocabulary cannot have {} tokens", logits[1].value());
  }
  expect_input(node, Sample::kLogits, DType::kFloat32, logits, "the logits");
  expect_input(node, Sample::kSettings, DType::kFloat32, {logits[0], Sample::kSettingCount}, "the settings");
  expect_input(node, Sample::kHistory, DType::kInt32, {logits[0], node.shape(Sample::kHistory, 2)[1]},
               "the history");

  const Dim words = node.shape(Sample::kAllowed, 2)[1];
  if (words.is_known() && logits[1].is_known() && words.value() != 0 &&
      words.value() != ceil_div(logits[1].value(), Sample::kTokensInWord))
    reject("{} words cannot have a bit for each of {} tokens", words.value(), logits[1].value());
  expect_input(node, Sample::kAllowed, DType::kInt32, {logits[0], words}, "the allowed tokens");
  const Dims biased = {logits[0], node.shape(Sample::kBiased, 2)[1]};
  expect_input(node, Sample::kBiased, DType::kInt32, biased, "the biased tokens");
  expect_input(node, Sample::kBiases, DType::kFloat32, biased, "the biases");
  node.set_shape({logits[0]});
}

constexpr Schema kLanguageSchemas[] = {
    {.name = "doppio.BlockLinear",
     .inputs = {1, BlockLinear::kFirstWeight + BlockLinear::kMostWeights},
     .shapes = infer_block_linear,
     .expand = expand_block_linear},
    {.name = "doppio.BlockLinearGradient",
     .inputs = {2},
     .shapes = infer_block_linear_gradient,
     .expand = expand_block_linear_gradient},
    {.name = "doppio.BlockRows",
     .inputs = {1, 2},
     .types = gives<DType::kFloat32>,
     .shapes = infer_block_rows},
    {.name = "doppio.HeadNorm", .inputs = {2}, .shapes = same_shape, .expand = expand_head_norm},
    {.name = "doppio.PagedAttention",
     .inputs = {6, PagedAttention::kInputCount},
     .updates = inputs_at(PagedAttention::kCache),
     .shapes = infer_paged_attention},
    {.name = "doppio.Rotate", .inputs = {3}, .shapes = same_shape, .expand = expand_rotate},
    {.name = "doppio.Sample",
     .inputs = {Sample::kInputCount},
     .types = gives<DType::kInt32>,
     .shapes = infer_sample},
    {.name = "doppio.SelectPositions",
     .inputs = {6},
     .updates = inputs_at(SelectPositions::kCache),
     .types = gives<DType::kInt32>,
     .shapes = infer_select_positions},
};

}  // namespace

Family language() { return kLanguageSchemas; }

}  // namespace operators
}  // namespace doppio
