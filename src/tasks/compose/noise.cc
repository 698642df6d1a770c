#include "tasks/compose/noise.h"

#include <numbers>

#include "core/random.h"

namespace doppio::tasks::compose {
namespace {

// The bits are int32, which wraps, since no GPU back end takes uint32. So a shift clears its copies of the
// sign.
Term shifted_right(const Term& bits, int count) {
  const Term shifted = bits.op("BitShift", {bits.scalar(count)}, {{"direction", std::string("RIGHT")}});
  return shifted.op("BitwiseAnd", {bits.scalar(UINT32_MAX >> count)});
}

// MurmurHash3's finaliser.
Term scramble(const Term& bits) {
  const auto folded = [](const Term& x, int count) { return x.op("BitwiseXor", {shifted_right(x, count)}); };
  constexpr double kFirstFactor = static_cast<int32_t>(0x85ebca6b);
  constexpr double kSecondFactor = static_cast<int32_t>(0xc2b2ae35);
  return folded(folded(folded(bits, 16) * kFirstFactor, 13) * kSecondFactor, 16);
}

// Strictly between 0 and 1, and exact in float32.
Term to_uniform(const Term& bits) { return (shifted_right(bits, 9).cast(DType::kFloat32) + 0.5) * 0x1p-23; }

// Each element's position, as a sum of two vectors that are short enough for a plan to fold.
Term number_elements(const Term& like) {
  const Term shape = like.op("Shape");
  const Term columns = shape.gather(like.integer(-1), 0);
  const auto counting = [&](const Term& step, const Term& end) {
    return like.integer(0).op("Range", {end, step}).cast(DType::kInt32);
  };
  const Term starts = counting(columns, like.op("Size")).unsqueeze({1});
  return (starts + counting(like.integer(1), columns)).op("Reshape", {shape});
}

}  // namespace

Tensor noise_key(uint64_t seed, uint64_t draw) {
  const uint64_t bits = Random(seed, Random::kNoise, draw).next();
  return Tensor::from(std::vector{static_cast<int32_t>(bits), static_cast<int32_t>(bits >> 32)});
}

Term add_key_input(DerivedGraph& graph) {
  return graph.add_input("key", {.dtype = DType::kInt32, .shape = Dims{2}});
}

// Box and Muller's transform of two hashes of each position.
Term normal_noise(const Term& like, const Term& key) {
  const Term mixed = scramble(number_elements(like).op("BitwiseXor", {key.slice(0, 0, 1)}));
  const Term first = scramble(mixed + key.slice(0, 1, 2));
  const Term radius = (to_uniform(first).op("Log") * -2.0).op("Sqrt");
  return radius * (to_uniform(scramble(first + mixed)) * (2 * std::numbers::pi)).op("Cos");
}

void seed_random_nodes(Graph& graph, Value* key) {
  const Folding no_folding;
  double count = 0;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    if (!node->is("RandomNormalLike") || node->attributes.has("seed") || node->input(0)->rank() == 0)
      continue;
    Graph::refresh(*node);
    Builder builder(graph, node, no_folding, node->name);
    const Term standard = normal_noise({builder, node->input(0)}, Term(builder, key) + count++);
    const Term noise = standard * node->attributes.real("scale", 1) + node->attributes.real("mean", 0);
    graph.replace(node->outputs[0], noise.cast(node->outputs[0]->dtype));
  }
}

}  // namespace doppio::tasks::compose
