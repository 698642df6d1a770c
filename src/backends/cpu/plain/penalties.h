// The first step of doppio.Sample, which touches too few logits to need a tuned kernel.
#pragma once

#include "graph/operators/language.h"

namespace doppio::cpu::plain {

// It sorts the history.
void penalize(const Sample& settings, std::span<int32_t> history, std::span<float> logits);

}  // namespace doppio::cpu::plain
