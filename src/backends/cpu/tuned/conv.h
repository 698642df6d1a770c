// The ways to run a doppio.Conv.
#pragma once

#include "backends/cpu/tuned/geometry.h"
#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned {

// As a product with its patches. It packs its weights on each run unless `may_keep_weights`.
Kernel bind_direct_conv(const Binding& binding, const Geometry& geometry, bool may_keep_weights);

// Empty unless it applies and pays.
Kernel bind_winograd_conv(const Binding& binding, const Geometry& geometry);

}  // namespace doppio::cpu::tuned
