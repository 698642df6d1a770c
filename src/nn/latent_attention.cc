#include "nn/latent_attention.h"

#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::nn {

Term latent_attention(Step& step, const Scope& layer, const Term& x, const LatentAttention& sizes,
                      const Rotation& rotate) {
  constexpr float kEpsilon = 1e-6F;  // Whatever the other norms have.
  const int64_t plain = sizes.key_depth - sizes.rotated;
  const int64_t depth = sizes.rotated + sizes.rank;
  const bool has_rank = sizes.query_rank != 0;
  const Term narrow =
      has_rank ? rms_norm(layer / "attn_q_a_norm", linear(layer / "attn_q_a", x, sizes.query_rank), kEpsilon)
               : x;
  const Term heads = linear(layer / (has_rank ? "attn_q_b" : "attn_q"), narrow, sizes.heads * sizes.key_depth)
                         .reshape_keeping({0, sizes.heads, sizes.key_depth});
  const Term queries = heads.slice(2, plain, sizes.key_depth)
                           .concat(head_linears(layer / "attn_k_b", heads.slice(2, 0, plain), sizes.rank), 2)
                           .reshape_keeping({0, sizes.heads * depth});

  const Term both = linear(layer / "attn_kv_a_mqa", x, depth);
  const Term keys =
      both.slice(1, sizes.rank, depth)
          .concat(rms_norm(layer / "attn_kv_a_norm", both.slice(1, 0, sizes.rank), kEpsilon), 1);
  const Term mixed =
      step.attend(layer, {rotate(queries), rotate(keys), x.with(nullptr)}, {depth, sizes.scale})
          .reshape_keeping({0, sizes.heads, depth});
  return head_linears(layer / "attn_v_b", mixed.slice(2, sizes.rotated, depth), sizes.value_depth)
      .reshape_keeping({0, sizes.heads * sizes.value_depth});
}

}  // namespace doppio::nn
