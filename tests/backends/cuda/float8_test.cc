// The precision fp8.
#include "../gpu/gpu_test.h"
#include "core/convert.h"
#include "graph/operators/language.h"
#include "random_weights.h"

namespace doppio::agreement {
namespace {

const Encoding kScaledBytes = GroupFormat{DType::kFloat8E4m3fn, 128, kFloat}.encoding();

class Float8 : public Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (IsSkipped()) return;
    options_.precision = Precision::kFp8;
    try {
      module().create(options_);
    } catch (const Error& error) {
      EXPECT_MENTIONS(error.what(), "fp8 needs compute capability 8.9");
      GTEST_SKIP() << error.what();
    }
  }

  static Network product_of(Encoding encoding, size_t count, bool is_gated = false) {
    const Activation activation = is_gated ? Activation{Activation::Kind::kSwish, 1} : Activation();
    return single("doppio.BlockLinear", BlockLinear{std::vector(count, encoding), std::vector(count, 0.1F), 0,
                                                    activation, false, is_gated}
                                            .write());
  }

  // As the kernel sees numbers whose largest is between 128 and 256.
  static Tensor rounded(const Tensor& x) {
    std::vector<uint8_t> codes(x.size());
    const Tensor result = Tensor::allocate(kFloat, x.shape());
    convert_elements(x.bytes(), kFloat, codes.data(), DType::kFloat8E4m3fn, x.size());
    convert_elements(codes.data(), DType::kFloat8E4m3fn, result.bytes(), kFloat, x.size());
    return result;
  }
};

TEST_F(Float8, RoundsTheActivationsAndNothingElse) {
  for (const Encoding encoding : {Encoding::kF8E4m3, kScaledBytes}) {
    for (const auto& [rows, depth] : {std::pair(37, 1664), std::pair(1100, 256)}) {
      const Input first = constant(random_weights(encoding, rows, depth));
      const Input second = constant(random_weights(encoding, rows, depth));
      for (const int64_t tokens : {33, 64, 700}) {
        SCOPED_TRACE(text("{} tokens by {} x {} of {}", tokens, rows, depth, info_of(encoding).name));
        const Network network = product_of(encoding, 2, tokens == 64);
        const Tensor x = random(kFloat, {tokens, depth}, -250, 250);
        const Tensor actual = run(network, {x, {}, {}, {}, first, second})[0];
        EXPECT_EQ(kernels_, std::vector<std::string>{"multiply_batch_fp8"});
        expect_close(actual, reference(network, {rounded(x), {}, {}, {}, first, second})[0], kHalfTolerance);
      }
    }
  }
}

TEST_F(Float8, AFewTokensStayInFloat16) {
  const Inputs inputs = {
      random(kFloat, {32, 256}), {}, {}, {}, constant(random_weights(kScaledBytes, 40, 256))};
  const Network network = product_of(kScaledBytes, 1);
  expect_close(run(network, inputs)[0], reference(network, inputs)[0], kHalfTolerance);
}

TEST_F(Float8, AModelWithoutSuchWeightsIsRefused) {
  for (const Encoding encoding :
       {Encoding::kQ8_0, GroupFormat{DType::kFloat8E4m3fn, 32, DType::kBfloat16}.encoding()}) {
    const Inputs inputs = {
        random(kFloat, {20, 256}), {}, {}, {}, constant(random_weights(encoding, 40, 256))};
    EXPECT_MENTIONS(message_of(Fault::kUnsupported, [&] { run(product_of(encoding, 1), inputs); }),
                    "fp8 is for models whose weights are FP8");
  }
}

}  // namespace
}  // namespace doppio::agreement
