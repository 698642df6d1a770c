// The rules that make one kernel of each product of a language model, with all that surrounds it.
#include "graph/operators/experts.h"
#include "graph/operators/language.h"
#include "graph/passes/pattern.h"

namespace doppio {
namespace {

using pattern::made_by;
using pattern::made_only_for_this;

// A doppio.BlockLinear that is being extended.
struct BlockProduct {
  BlockLinear linear;
  Values inputs;
  std::string name;

  // Nothing unless `value` is such a product, and has no other readers than the `readers` that will go.
  static std::optional<BlockProduct> of(const Value* value, int readers = 1) {
    const Node* node = made_by(value, "doppio.BlockLinear");
    if (node == nullptr || value->reader_count != readers) return {};
    return BlockProduct{BlockLinear::read(node->attributes), node->inputs, node->name};
  }

  bool has(BlockLinear::Input input) const { return inputs[input] != nullptr; }
  bool is_activated() const { return linear.activation.kind != Activation::Kind::kNone; }
  bool is_open() const { return !linear.is_gated && !has(BlockLinear::kResidual); }
  bool is_plain() const { return is_open() && !is_activated() && linear.encodings.size() == 1; }

  bool shares_input(const BlockProduct& other) const {
    return inputs[BlockLinear::kX] == other.inputs[BlockLinear::kX];
  }

  void append(const BlockProduct& other) {
    linear.encodings.push_back(other.linear.encodings[0]);
    linear.scales.push_back(other.linear.scales[0]);
    inputs.push_back(other.inputs[BlockLinear::kFirstWeight]);
  }

  Values emit(Builder& builder) const {
    builder.rename(name);
    return {builder.op("doppio.BlockLinear", inputs, linear.write())};
  }
};

// x w + bias, or anything + residual
Values absorb_block_addend(Builder& builder, const Node& node) {
  if (!node.is("Add")) return {};
  for (const size_t side : {1, 0}) {
    std::optional<BlockProduct> product = BlockProduct::of(node.input(side));
    Value* addend = node.input(1 - side);
    if (!product || product->has(BlockLinear::kResidual)) continue;
    const bool is_bias = product->linear.is_bare(product->inputs) && addend->constant &&
                         addend->shape == Dims{node.input(side)->dim(1)};
    if (!is_bias && addend->shape != node.input(side)->shape) continue;
    product->inputs[is_bias ? BlockLinear::kBias : BlockLinear::kResidual] = addend;
    return product->emit(builder);
  }
  return {};
}

// (x w) number
Values absorb_block_scale(Builder& builder, const Node& node) {
  if (!node.is("Mul")) return {};
  std::optional<BlockProduct> product = BlockProduct::of(node.input(0));
  const std::optional<double> factor = pattern::scalar_beside(node.input(1), node.input(0));
  if (!product || !factor || !product->linear.is_bare(product->inputs)) return {};
  product->linear.scales[0] *= static_cast<float>(*factor);
  return product->emit(builder);
}

// activation(x w)
Values absorb_block_activation(Builder& builder, const Node& node) {
  const std::optional<Activation> activation = Activation::of(node);
  std::optional<BlockProduct> product = BlockProduct::of(node.input(0));
  if (!activation || !product || !product->is_plain()) return {};
  product->linear.activation = *activation;
  return product->emit(builder);
}

// activation(x w)^2
Values absorb_square(Builder& builder, const Node& node) {
  if (!node.is("Mul") || node.input(0) != node.input(1)) return {};
  std::optional<BlockProduct> product = BlockProduct::of(node.input(0), 2);
  if (!product || !product->is_open() || !product->is_activated() || product->linear.is_squared) return {};
  product->linear.is_squared = true;
  return product->emit(builder);
}

// activation(x gate) (x up)
Values absorb_gate(Builder& builder, const Node& node) {
  if (!node.is("Mul")) return {};
  std::optional<BlockProduct> gate = BlockProduct::of(node.input(0));
  const std::optional<BlockProduct> up = BlockProduct::of(node.input(1));
  if (!gate || !gate->is_open() || gate->has(BlockLinear::kBias) || gate->linear.encodings.size() != 1 ||
      !up || !up->linear.is_bare(up->inputs) || !gate->shares_input(*up) ||
      node.input(0)->shape != node.input(1)->shape) {
    return {};
  }
  gate->append(*up);
  gate->linear.is_gated = true;
  return gate->emit(builder);
}

// concat(x q, x k, x v)
Values stack_products(Builder& builder, const Node& node) {
  if (!node.is("Concat") || node.attributes.integer("axis") != 1 ||
      node.inputs.size() > BlockLinear::kMostWeights)
    return {};
  std::optional<BlockProduct> stack;
  std::vector<float> biases;
  bool has_bias = false;
  for (const Value* part : node.inputs) {
    const std::optional<BlockProduct> product = BlockProduct::of(part);
    if (!product || !product->is_plain() || (stack && !stack->shares_input(*product))) return {};
    if (stack) {
      stack->append(*product);
    } else {
      stack = product;
    }
    const Value* bias = product->inputs[BlockLinear::kBias];
    const std::vector<float> numbers =
        bias != nullptr ? bias->constant.to_floats() : std::vector<float>(part->dim(1).value());
    biases.insert(biases.end(), numbers.begin(), numbers.end());
    has_bias |= bias != nullptr;
  }
  if (has_bias) stack->inputs[BlockLinear::kBias] = builder.constant(Tensor::from(biases));
  return stack->emit(builder);
}

// rms_norm(x) w. Normalising again for each reader costs less than a kernel of its own.
Values absorb_input_norm(Builder& builder, const Node& node) {
  const bool has_experts = node.is("doppio.Experts");
  const size_t index = has_experts ? size_t{Experts::kNorm} : size_t{BlockLinear::kNorm};
  if ((!has_experts && !node.is("doppio.BlockLinear")) || node.input(index) != nullptr) return {};
  const Node* norm = made_by(node.input(0), "RMSNormalization");
  if (norm == nullptr) return {};
  Values inputs = node.inputs;
  inputs[0] = norm->input(0);
  inputs[index] = norm->input(1);
  Attributes attributes = node.attributes;
  attributes.set({"epsilon", norm->attributes.real("epsilon")});
  return {builder.op(node.op(), std::move(inputs), std::move(attributes))};
}

// If each of `parts` is made by `op` for this reader alone, those nodes.
std::vector<const Node*> makers_of(std::span<Value* const> parts, std::string_view op) {
  std::vector<const Node*> makers;
  for (const Value* part : parts) {
    makers.push_back(made_only_for_this(part, op));
    if (makers.back() == nullptr) return {};
  }
  return makers;
}

// attention(concat(rotate(norm(q)), rotate(norm(k)), norm(v))), with or without the rotations and the norms,
// and with as many of the three parts as the node takes
Values absorb_head_steps(Builder& builder, const Node& node) {
  using Op = PagedAttention;
  if (!node.is("doppio.PagedAttention") || node.input(Op::kCosines) != nullptr ||
      node.input(Op::kQueryNorm) != nullptr)
    return {};
  Op attention = Op::read(node.attributes);
  const Node* joined = made_only_for_this(node.input(Op::kProjections), "Concat");
  const bool only_reads = attention.role == Op::kRead;
  if (!only_reads && (attention.role != Op::kBoth || joined == nullptr ||
                      joined->inputs.size() != (attention.is_latent ? 2 : 3)))
    return {};
  const Values given = only_reads ? Values{node.input(Op::kProjections)} : joined->inputs;
  Values parts = given;
  const std::span<Value*> turned = std::span(parts).first(only_reads ? 1 : 2);
  Values inputs = node.inputs;
  inputs.resize(Op::kInputCount);

  if (const auto turns = makers_of(turned, "doppio.Rotate"); !turns.empty()) {
    const Rotate rotate = Rotate::read(turns[0]->attributes);
    if (turns[0]->input(1) != turns.back()->input(1) || turns[0]->input(2) != turns.back()->input(2) ||
        rotate != Rotate::read(turns.back()->attributes) || rotate.depth != attention.depth)
      return {};
    attention.is_interleaved = rotate.is_interleaved;
    inputs[Op::kCosines] = turns[0]->input(1);
    inputs[Op::kSines] = turns[0]->input(2);
    for (size_t index = 0; index < turns.size(); ++index) parts[index] = turns[index]->input(0);
  }

  std::vector<const Node*> norms = makers_of(parts, "doppio.HeadNorm");
  if (norms.empty()) norms = makers_of(turned, "doppio.HeadNorm");
  const auto fits = [&](const Node* norm) {
    return norm->input(1)->dim(0).is(attention.depth) &&
           norm->attributes.real("epsilon") == norms[0]->attributes.real("epsilon");
  };
  for (size_t index = 0; index < norms.size() && std::all_of(norms.begin(), norms.end(), fits); ++index) {
    attention.epsilon = norms[index]->attributes.real("epsilon");
    inputs[Op::kQueryNorm + index] = norms[index]->input(1);
    parts[index] = norms[index]->input(0);
  }
  if (parts == given) return {};
  inputs[Op::kProjections] = only_reads ? parts[0] : builder.op("Concat", parts, joined->attributes);
  return {builder.op("doppio.PagedAttention", std::move(inputs), attention.write())};
}

}  // namespace

void fuse_blocks(Graph& graph, const Folding& folding) {
  const Rule around_products[] = {absorb_block_scale, absorb_block_addend, absorb_block_activation,
                                  absorb_square,      absorb_gate,         absorb_head_steps};
  rewrite(graph, folding, around_products);
  // Each of these finds what the sweep before it has left with one reader.
  for (const Rule& rule : {Rule(stack_products), Rule(absorb_input_norm)})
    rewrite(graph, folding, {&rule, 1});
}

}  // namespace doppio
