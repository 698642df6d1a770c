// Norms, with a module's "weight" and "bias".
#pragma once

#include "nn/scope.h"

namespace doppio::nn {

// These two work on the last axis.
Term layer_norm(const Scope& module, const Term& x, float epsilon);
Term rms_norm(const Scope& module, const Term& x, float epsilon);

// An RMS norm of each head of `depth` numbers, where the heads lie side by side on the last axis.
Term head_norm(const Scope& module, const Term& x, int64_t depth, float epsilon);

// The same with no weights.
Term bare_norm(const Term& x, int64_t depth, float epsilon);

// Of axis 1, with PyTorch's names and its meaning of `momentum`.
Term batch_norm(const Scope& module, const Term& x, float epsilon, float momentum = 0.1F);

}  // namespace doppio::nn
