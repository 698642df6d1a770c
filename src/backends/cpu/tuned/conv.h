// The ways to run a doppio.Conv.
#pragma once

#include "backends/cpu/tuned/geometry.h"
#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned {

// As a product with its patches. It packs its weights on each run unless `may_keep_weights`.
Kernel bind_direct_conv(const Binding& binding, const Geometry& geometry, bool may_keep_weights);

// A row of pixels at a time, for groups with too few outputs to fill a product's tile. It may decline.
Kernel bind_sliding_conv(const Binding& binding, const Geometry& geometry);

bool suits_winograd(const Binding& binding, const Geometry& geometry);

// Whether there are enough tiles, and full enough, to halve the work.
bool favors_winograd(const Binding& binding, const Geometry& geometry);

Kernel bind_winograd_conv(const Binding& binding, const Geometry& geometry);

}  // namespace doppio::cpu::tuned
