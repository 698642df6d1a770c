// The fixture of the tests that CUDA and Vulkan share.
#pragma once

#include "../../failures.h"
#include "../agreement.h"

namespace doppio::agreement {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kHalf = DType::kFloat16;

// Of the largest result: four roundings to float16, as of a scale, a minimum, a weight and an activation.
constexpr double kHalfTolerance = 0x1p-9;

class Gpu : public AgreementTest {
 protected:
  Gpu() : AgreementTest(DOPPIO_DEVICE) {}

  bool is_cuda() const { return options_.device == "cuda"; }

  // Only CUDA, from compute capability 8.0, has the precisions bf16 and tf32.
  bool is_ampere() const {
    ModelOptions options = options_;
    options.precision = Precision::kBf16;
    try {
      return module().create(options) != nullptr;
    } catch (const Error&) {
      return false;
    }
  }

  std::vector<DType> float_types() const {
    return is_ampere() || !is_cuda() ? std::vector{kFloat, kHalf, DType::kBfloat16}
                                     : std::vector{kFloat, kHalf};
  }
};

#define EXPECT_MENTIONS(message, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, message)

}  // namespace doppio::agreement
