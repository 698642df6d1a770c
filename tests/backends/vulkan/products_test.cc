// What only this back end has: its tilings, its split weights, and its kernels for TopK and a long Concat.
#include "../gpu/products.h"

#include "core/convert.h"
#include "graph/operators/language.h"
#include "random_weights.h"

namespace doppio::agreement {
namespace {

TEST_F(Gpu, EveryTilingThatAnEngineMayChooseAgrees) {
  for (const DType dtype : {kFloat, kHalf}) {
    check_variants(single("doppio.Conv", with({{"pads", Integers{1, 1, 1, 1}}}, kRelu)),
                   {random(dtype, {1, 7, 6, 64}), constant(random(dtype, {36, 64, 3, 3})),
                    constant(random(dtype, {36})), random(dtype, {1, 7, 6, 36})},
                   options_);
  }
}

// It takes 272 MiB, and a part has at most 256.
TEST_F(Gpu, ALargeMatrixIsSplitOverBuffers) {
  constexpr int64_t kRows = 17 * 4096 + 3;
  constexpr int64_t kDepth = 1024;
  const Tensor period = random_weights(Encoding::kF32, 4099, kDepth);
  const Input weight = constant(Tensor::allocate(DType::kUint8, {kRows, period.shape()[1]}));
  for (int64_t row = 0; row < kRows; ++row)
    copy_elements(weight.tensor.rows(row, row + 1), period.rows(row % 4099, row % 4099 + 1));

  const Network network = [](Builder& builder, const Values& in) {
    return Values{builder.op("doppio.BlockLinear", {in[0], nullptr, in[1], nullptr, in[2]},
                             BlockLinear{{Encoding::kF32}, {1}}.write()),
                  builder.op("doppio.BlockRows", {in[2], in[3]}, BlockRows().write())};
  };
  expect_agreement(network, {random(kFloat, {1, kDepth}), constant(random(kFloat, {kRows})), weight,
                             Tensor::from(std::vector<int32_t>{kRows - 1, 0, 65535, 65536})});
}

TEST_F(Gpu, TopKKeepsTheFirstAmongEquals) {
  const Tensor ties = convert(random(DType::kInt32, {3, 70, 5}, -9, 9), kFloat);
  for (const int largest : {0, 1}) {
    expect_agreement("TopK", {ties, integers({11})}, {{"axis", 1}, {"largest", largest}}, 2);
    expect_agreement("TopK", {random(kHalf, {2, 300}), integers({300})}, {{"largest", largest}}, 2);
  }
}

TEST_F(Gpu, AConcatMayHaveAnyNumberOfInputs) {
  for (const DType dtype : {DType::kUint8, kFloat, DType::kInt64}) {
    Inputs inputs;
    for (int64_t width = 0; width < 40; ++width) inputs.push_back(random(dtype, {3, width % 9}, 0, 200));
    expect_agreement("Concat", inputs, {{"axis", 1}});
  }
}

}  // namespace
}  // namespace doppio::agreement
