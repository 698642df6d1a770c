// The sizes of the tiles in attention_tiles.glsl.
#pragma once

#include "backends/vulkan/shader.h"

namespace doppio::vulkan {

struct AttentionTiles {
  // Nothing if rows of these depths are not whole pieces, or do not fit. `may_round` allows float16.
  static std::optional<AttentionTiles> find(const Capabilities& can, int64_t depth, int64_t value_depth,
                                            bool may_round);

  // With its constants, but for DEPTH and VALUE_DEPTH.
  Shader shader(std::string_view file) const;

  int queries;
  int keys;
  int lanes;
  bool uses_matrices;
};

}  // namespace doppio::vulkan
