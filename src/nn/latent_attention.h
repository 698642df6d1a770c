// DeepSeek's attention, with GGUF's names for its matrices.
#pragma once

#include "nn/step.h"

namespace doppio::nn {

struct LatentAttention {
  int64_t heads;
  int64_t query_rank;  // Zero if the queries come from one matrix.
  int64_t rank;
  int64_t rotated;
  int64_t key_depth;  // With the rotated part.
  int64_t value_depth;
  float scale = 0;
};

// The cache holds one vector for each token: its rotated key, then the latent one that every head's key and
// value are made from. They never are. The queries pass through the keys' matrices instead, and the results
// through the values'. `rotate` is for such a vector.
Term latent_attention(Step& step, const Scope& layer, const Term& x, const LatentAttention& sizes,
                      const Rotation& rotate);

}  // namespace doppio::nn
