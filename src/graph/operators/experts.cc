#include "graph/operators/experts.h"

#include <array>
#include <cmath>
#include <numeric>

#include "graph/operators/families.h"
#include "graph/operators/language_rules.h"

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

void Routing::choose(const float* logits, const float* bias, Choice* choices) const {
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
  for (Choice& choice : std::span(choices, used)) {
    choice.expert = take_best(std::span(ranks).first(count));
    sum += choice.weight = scores[choice.expert];
  }
  for (Choice& choice : std::span(choices, used)) choice.weight *= normalizes ? scale / sum : scale;
}

Experts Experts::read(const Attributes& attributes) {
  Experts experts = {{attributes.integer("count"), attributes.integer("used"), attributes.flag("sigmoid"),
                      attributes.flag("normalizes"), attributes.real("scale"), attributes.integer("groups"),
                      attributes.integer("used_groups")},
                     {},
                     Activation::read(attributes),
                     attributes.flag("squared")};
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
                           {"squared", int{is_squared}}};
  activation.write(attributes);
  return attributes;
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
  for (size_t role = 0; role < roles; ++role) {
    const Dims matrix = decoded_shape(node, op.input_of(role), op.encodings[role]);
    unify(matrix[role == op.down_role() ? 0 : 1], x[1], "the input's and the experts' width");
    unify(matrix[role == op.down_role() ? 1 : 0], hidden, "the experts' hidden width");
    for (int64_t expert = 1; expert < op.routing.count; ++expert)
      expect_input(node, op.input_of(role, expert), DType::kUint8, node.shape(op.input_of(role)),
                   "an expert");
  }
  node.set_shape(x);
}

constexpr Schema kExpertSchemas[] = {
    {.name = "doppio.Experts", .inputs = {2, kVariadic}, .shapes = infer_experts}};

}  // namespace

Family experts() { return kExpertSchemas; }

}  // namespace operators
}  // namespace doppio
