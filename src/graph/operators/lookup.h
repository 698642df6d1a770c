// Finding elements among constant keys.
#pragma once

#include "graph/operators/term.h"

namespace doppio::operators {

// The position in `keys` of each element of `x`, as int64: the last if there are several, and the number of
// keys if there is none. NaN finds NaN.
Term find_among(const Term& x, const Tensor& keys);

}  // namespace doppio::operators
