// Whether a result is the expected one.
#pragma once

#include <doppio/doppio.hpp>
#include <optional>
#include <string>

namespace doppio::cli {

// A floating-point value may be off by absolute + relative * |expected| + scaled * (the largest finite
// |expected| in its tensor).
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  double relative_bfloat16 = 0;  // Takes the place of `relative` for that type.
  double scaled = 0;
};

// Says how the two differ, unless they agree.
std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           const Tolerance& tolerance);

}  // namespace doppio::cli
