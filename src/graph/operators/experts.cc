#include "graph/operators/experts.h"

#include <array>
#include <cmath>
#include <numeric>

#include "graph/operators/families.h"
#include "graph/operators/language.h"
#include "graph/operators/language_rules.h"
#include "graph/operators/term.h"

namespace doppio {
namespace {

// The first of the largest, which is then taken. A NaN counts as the largest, so that it shows in the result.
int32_t take_best(std::span<float> ranks) {
  constexpr float kTaken = -INFINITY;
  size_t best = 0;
  for (size_t index = 1; index < ranks.size() && !std::isnan(ranks[best]); ++index) {
    if (!(ranks[index] <= ranks[best])) best = index;
  }
  ranks[best] = kTaken;
  return static_cast<int32_t>(best);
}

void drop_worst_groups(const Routing& routing, std::span<float> ranks) {
  const int64_t size = routing.count / routing.groups;
  std::array<float, Routing::kMostExperts> sums;
  for (int64_t group = 0; group < routing.groups; ++group) {
    float first = -INFINITY;
    float second = -INFINITY;
    for (const float rank : ranks.subspan(group * size, size)) {
      second = std::max(second, std::min(first, rank));
      first = std::max(first, rank);
    }
    sums[group] = first + second;
  }
  for (int64_t kept = 0; kept < routing.used_groups; ++kept) take_best(std::span(sums).first(routing.groups));
  for (int64_t group = 0; group < routing.groups; ++group) {
    if (sums[group] != -INFINITY) std::fill_n(ranks.begin() + group * size, size, -INFINITY);
  }
}

}  // namespace

void Routing::check() const {
  if (count < 1 || count > kMostExperts) reject("there can be 1 to {} experts, not {}", kMostExperts, count);
  if (groups < 1 || count % groups != 0 || (groups > 1 && count == groups) || used_groups < 1 ||
      used_groups > groups)
    reject("{} experts cannot be in {} groups, of which {} are used", count, groups, used_groups);
  const int64_t most = std::min(kMostUsed, count / groups * used_groups);
  if (used < 1 || used > most) reject("a token can use 1 to {} of these experts, not {}", most, used);
}

void Routing::choose(const float* logits, const float* bias, int32_t* experts, float* weights) const {
  constexpr float kLeastSum = 1e-20F;
  std::array<float, kMostExperts> scores;
  std::array<float, kMostExperts> ranks;
  const float peak = *std::max_element(logits, logits + count);
  for (int64_t expert = 0; expert < count; ++expert)
    scores[expert] = is_sigmoid ? 1 / (1 + std::exp(-logits[expert])) : std::exp(logits[expert] - peak);
  const float total = is_sigmoid ? 1 : std::accumulate(scores.begin(), scores.begin() + count, 0.0F);
  for (int64_t expert = 0; expert < count; ++expert) {
    scores[expert] /= total;
    ranks[expert] = scores[expert] + (bias != nullptr ? bias[expert] : 0);
  }
  if (used_groups < groups) drop_worst_groups(*this, std::span(ranks).first(count));

  float sum = kLeastSum;
  for (int64_t choice = 0; choice < used; ++choice) {
    experts[choice] = take_best(std::span(ranks).first(count));
    sum += weights[choice] = scores[experts[choice]];
  }
  for (float& weight : std::span(weights, used)) weight *= normalizes ? scale / sum : scale;
}

Experts Experts::read(const Attributes& attributes) {
  Experts experts = {{attributes.integer("count"), attributes.integer("used"), attributes.flag("sigmoid"),
                      attributes.flag("normalizes"), attributes.real("scale"), attributes.integer("groups"),
                      attributes.integer("used_groups")},
                     {},
                     Activation::read(attributes),
                     attributes.flag("squared"),
                     attributes.real("limit"),
                     attributes.real("epsilon")};
  for (const int64_t number : attributes.integers("encodings"))
    experts.encodings.push_back(to_encoding(number));
  return experts;
}

Attributes Experts::write() const {
  Integers numbers;
  for (const Encoding encoding : encodings) numbers.push_back(static_cast<int64_t>(encoding));
  Attributes attributes = {{"count", routing.count},
                           {"used", routing.used},
                           {"sigmoid", int{routing.is_sigmoid}},
                           {"normalizes", int{routing.normalizes}},
                           {"scale", routing.scale},
                           {"groups", routing.groups},
                           {"used_groups", routing.used_groups},
                           {"encodings", numbers},
                           {"squared", int{is_squared}},
                           {"limit", limit},
                           {"epsilon", epsilon}};
  activation.write(attributes);
  return attributes;
}

std::optional<GroupedLinear> GroupedLinear::of(const Node& node, const Tensor& weights) {
  if (weights.size() == 0) return std::nullopt;
  if (!node.is("GroupedMatMul")) {
    const BlockRows rows = BlockRows::read(node.attributes);
    return GroupedLinear{node.attributes.integer("count"), {rows.encoding, {}, weights, rows.scale}};
  }
  if (weights.dtype() != DType::kFloat32) return std::nullopt;
  const Shape& shape = weights.shape();
  const Tensor bytes =
      weights.reinterpreted(DType::kUint8, {shape[0] * shape[1], row_bytes(Encoding::kF32, shape[2])});
  const EncodedTensor stored = {Encoding::kF32, shape, bytes};
  return GroupedLinear{shape[0], node.attributes.flag("transB") ? stored : stored.transposed()};
}

namespace operators {
namespace {

void infer_experts(Inference& node) {
  const Experts op = Experts::read(node.attributes());
  op.routing.check();
  const size_t roles = op.encodings.size();
  if (roles < 2 || roles > 3 || node.input_count() != op.input_of(roles))
    reject("each expert needs two or three matrices");

  const Dims& x = node.shape(Experts::kX, 2);
  const Dim hidden = node.shape(Experts::kFirstMatrix, 2)[0];
  expect_input(node, Experts::kX, DType::kFloat32, x, "the input");
  expect_input(node, Experts::kLogits, DType::kFloat32, {x[0], op.routing.count}, "the router's logits");
  expect_input(node, Experts::kBias, DType::kFloat32, {op.routing.count}, "the router's bias");
  expect_input(node, Experts::kResidual, DType::kFloat32, x, "the residual");
  expect_input(node, Experts::kNorm, DType::kFloat32, {x[1]}, "the norm");
  expect_input(node, Experts::kScales, DType::kFloat32, {std::ssize(op.encodings), op.routing.count},
               "the scales");
  if (op.limit != 0 && !op.is_gated()) reject("only gated experts can have a limit");
  for (size_t role = 0; role < roles; ++role) {
    const Dims matrix = decoded_shape(node, op.input_of(role), op.encodings[role]);
    expect_input(node, Experts::kFirstBias + role, DType::kFloat32, {op.routing.count, matrix[0]},
                 "the biases");
    unify(matrix[role == op.down_role() ? 0 : 1], x[1], "the input's and the experts' width");
    unify(matrix[role == op.down_role() ? 1 : 0], hidden, "the experts' hidden width");
    for (int64_t expert = 1; expert < op.routing.count; ++expert)
      expect_input(node, op.input_of(role, expert), DType::kUint8, node.shape(op.input_of(role)),
                   "an expert");
  }
  node.set_shape(x);
}

void infer_grouped_linear(Inference& node) {
  using Op = GroupedLinear;
  const int64_t count = node.attributes().integer("count");
  const Dims weights = decoded_shape(node, Op::kWeights, BlockRows::read(node.attributes()).encoding);
  if (count < 1 || !weights[0].is_known() || weights[0].value() % count != 0)
    reject("the weights are not {} matrices of one size", count);
  const Dims& groups = node.shape(Op::kGroups, 2);
  const int64_t columns = weights[0].value() / count;
  expect_input(node, Op::kX, DType::kFloat32, {groups[0], weights[1]}, "the input");
  expect_input(node, Op::kGroups, DType::kInt32, groups, "the groups");
  expect_input(node, Op::kBias, DType::kFloat32, {count, columns}, "the bias");
  node.set_shape({groups[0], groups[1], columns});
}

Values expand_grouped_linear(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term weights = in[1]
                           .op("doppio.BlockRows", {}, node.attributes)
                           .reshape({node.attributes.integer("count"), -1, in[0].size(1)});
  return {in[0].op("GroupedMatMul", {weights, in[2], in[3]}, {{"transB", 1}})};
}

constexpr Schema kExpertSchemas[] = {
    {.name = "doppio.Experts", .inputs = {2, kVariadic}, .shapes = infer_experts},
    {.name = "doppio.GroupedLinear",
     .inputs = {3, 4},
     .shapes = infer_grouped_linear,
     .expand = expand_grouped_linear}};

}  // namespace

Family experts() { return kExpertSchemas; }

}  // namespace operators
}  // namespace doppio
