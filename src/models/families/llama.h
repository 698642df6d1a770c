// Llama's graph, which other families have too.
#pragma once

#include "models/decoder_graph.h"

namespace doppio::models::llama {

Head build_with(DecoderGraph& model, const nn::Rotation& rotate);

Family family();

}  // namespace doppio::models::llama
