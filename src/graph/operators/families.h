// Each family of operators has a file in this folder, and a row in the registry.
#pragma once

#include <span>

#include "graph/schema.h"

namespace doppio::operators {

using Family = std::span<const Schema>;

Family attention();
Family backward();
Family backward_windows();
Family cached_attention();
Family containers();
Family contrib_attention();
Family contrib_experts();
Family contrib_fused();
Family contrib_recurrent();
Family control_flow();
Family convolution();
Family einsum();
Family elementwise();
Family experts();
Family forest();
Family fused();
Family generators();
Family indexing();
Family language();
Family legacy();
Family linear_algebra();
Family linear_attention();
Family linear_models();
Family lookup();
Family movement();
Family normalization();
Family packing();
Family pooling();
Family preprocessing();
Family quantization();
Family recurrent();
Family reduction();
Family reshaping();
Family resize();
Family retired();
Family sampling();
Family signals();
Family slots();
Family ttt();
Family training();
Family updates();
Family window_attention();

}  // namespace doppio::operators
