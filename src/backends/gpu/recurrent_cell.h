// The cases of doppio.Recurrence that the GPUs' kernels take.
#pragma once

#include "runtime/kernel.h"

namespace doppio::gpu {

enum RecurrenceInput { kProjected, kWeights, kBiases, kLengths, kHidden, kCell, kPeepholes };

// Whether it is an RNN, a GRU that resets after its product, or an LSTM, in float32 with the usual
// activations.
bool has_usual_cell(const Binding& binding);

}  // namespace doppio::gpu
