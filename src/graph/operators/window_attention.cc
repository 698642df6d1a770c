// samel.diff_attn_swa(query, key, value [batch,length,2 heads,depth]) -> [batch,length,heads,depth]
//   The TensorRT plugin of Stable Audio 3's large autoencoder. Each position attends to those within 17 of
//   it, and the second half of the heads is subtracted from the first.
#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

constexpr int64_t kWindowReach = 17;

// With a reach on each side, a block has 96 keys: whole vectors and tiles on every back end.
constexpr int64_t kBlockQueries = 96 - 2 * kWindowReach;

void infer_window_attention(Inference& node) {
  Dims shape = node.shape(0, 4);
  for (const size_t index : {1, 2}) expect_shape(node, index, shape);
  const int64_t heads = positive_attribute(node.attributes(), "num_heads");
  if (shape[2].is_known() && (shape[2].value() % 2 != 0 || shape[2].value() / 2 != heads))
    reject("num_heads is {}, but the query does not have twice as many", heads);
  shape[2] = heads;
  node.set_shape(shape);
}

// Each block of queries becomes a batch of its own, with a copy of the keys in its reach. So the work is
// linear in the length.
Values expand_window_attention(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term query = in[0];
  const Shape shape = query.shape();
  const int64_t batch = shape[0];
  const int64_t length = shape[1];
  const int64_t blocks = ceil_div(length, kBlockQueries);

  const Term starts = (query.positions(blocks) * query.integer(kBlockQueries)).unsqueeze({1});
  const auto clipped = [&](const Term& places) {
    return places.op("Max", {query.integer(0)}).op("Min", {query.integer(length - 1)});
  };
  const Term query_places = clipped(starts + query.positions(kBlockQueries));
  const Term key_places =
      starts + query.positions(kBlockQueries + 2 * kWindowReach) - query.integer(kWindowReach);
  const Term real_key_places = clipped(key_places);
  const auto in_blocks = [&](const Term& x, const Term& places) {
    return x.gather(places, 1).reshape({batch * blocks, places.size(1), shape[2], shape[3]});
  };

  const Term distances = (query_places.unsqueeze({2}) - key_places.unsqueeze({1})).op("Abs");
  const Term exists = key_places.op("Equal", {real_key_places}).unsqueeze({1});
  const Term is_visible = distances.op("LessOrEqual", {query.integer(kWindowReach)}).op("And", {exists});
  const Term mask = is_visible.where(query.scalar(0), query.scalar(-HUGE_VAL))
                        .expand({batch, blocks, kBlockQueries, key_places.size(1)})
                        .reshape({batch * blocks, 1, kBlockQueries, key_places.size(1)});

  const Integers heads_inside = {0, 2, 1, 3};
  const Term both = in_blocks(query, query_places)
                        .op("doppio.Attention",
                            {in_blocks(in[1], real_key_places), in_blocks(in[2], real_key_places), mask},
                            {{"scale", static_cast<float>(1 / std::sqrt(shape[3]))},
                             {"query_perm", heads_inside},
                             {"key_perm", heads_inside},
                             {"value_perm", heads_inside},
                             {"output_perm", heads_inside}})
                        .reshape({batch, blocks * kBlockQueries, shape[2], shape[3]})
                        .slice(1, 0, length);
  return {both.slice(2, 0, shape[2] / 2) - both.slice(2, shape[2] / 2, shape[2])};
}

constexpr Schema kWindowAttentionSchemas[] = {
    {.name = "samel.diff_attn_swa",
     .inputs = {3},
     .traits = kReplaceable,
     .shapes = infer_window_attention,
     .expand = expand_window_attention},
};

}  // namespace

Family window_attention() { return kWindowAttentionSchemas; }

}  // namespace doppio::operators
