// Packed weights: BlockLinear, BlockRows and MatMulNBits.
#include <cmath>
#include <cstring>

#include "gpu_test.h"
#include "graph/operators/language.h"
#include "random_weights.h"

namespace doppio::agreement {
namespace {

using enum Encoding;

// One for each kernel, and for part of a group of tokens.
constexpr int64_t kTokenCounts[] = {1, 3, 8, 32, 45, 256};

template <typename... Arguments>
Input random_weight(Arguments... arguments) {
  return constant(random_weights(arguments...));
}

Network linear(std::vector<Encoding> encodings, BlockLinear op = {}) {
  op.scales.resize(encodings.size(), 1);
  op.encodings = std::move(encodings);
  return single("doppio.BlockLinear", op.write());
}

class GpuBlocks : public Gpu {
 protected:
  void expect_product(const Network& network, const Inputs& inputs) {
    SCOPED_TRACE(describe(inputs[0].tensor));
    const Tensor actual = run(network, inputs)[0];
    ASSERT_EQ(kernels_.size(), 1U);
    EXPECT_MENTIONS(kernels_[0], "multiply_");
    expect_close(actual, reference(network, inputs)[0], kHalfTolerance);
  }
};

TEST_F(GpuBlocks, AOneHotVectorPicksItsWeightInEveryEncodingAndKernel) {
  constexpr int64_t kDepth = 256;
  const Tensor identity = Tensor::zeros(kFloat, {kDepth, kDepth});
  for (int64_t index = 0; index < kDepth; ++index) identity.data<float>()[index * (kDepth + 1)] = 1;
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const Inputs inputs = {identity, {}, {}, {}, random_weight(encoding, 19, kDepth)};
    const Tensor expected = reference(linear({encoding}), inputs)[0];
    const auto session = load(linear({encoding}), inputs, options_);
    for (const int64_t tokens : {1, 8, 32, 256}) {
      const Tensor actual = Tensor::allocate(kFloat, expected.shape());
      for (int64_t first = 0; first < kDepth; first += tokens) {
        const Tensor part = session->run({identity.rows(first, first + tokens)})[0];
        std::memcpy(actual.rows(first, first + tokens).bytes(), part.bytes(), part.byte_count());
      }
      expect_close(actual, expected, kHalfTolerance);
    }
  }
}

TEST_F(GpuBlocks, EveryEncodingMultipliesRaggedSizes) {
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const int64_t depth = round_up(2309, info_of(encoding).block_size);
    const Input weight = random_weight(encoding, 37, depth);
    for (const int64_t tokens : kTokenCounts) {
      expect_product(linear({encoding}), {random(kFloat, {tokens, depth}), {}, {}, {}, weight});
    }
  }
}

// Random bytes have the fourth code too, which no quantiser writes, and which takes the general kernel.
TEST_F(GpuBlocks, WeightsThatAreTrulyTernaryAgreeToo) {
  const Input weight = random_weight(kI2S, 37, 1280);
  for (uint8_t& codes : std::span(weight.tensor.data<uint8_t>(), weight.tensor.size()))
    codes &= ~((codes & 0x55) << 1);
  for (const int64_t tokens : kTokenCounts) {
    expect_product(linear({kI2S}), {random(kFloat, {tokens, 1280}), {}, {}, {}, weight});
  }
  expect_agreement("doppio.BlockRows", {weight, random(DType::kInt32, {60}, 0, 37)}, BlockRows{kI2S}.write());
}

TEST_F(GpuBlocks, StackedWeightsMayDifferInEncodingAndShareANormABiasAndAResidual) {
  for (const auto& [first, second, third] :
       {std::array<int64_t, 3>{64, 16, 32}, std::array<int64_t, 3>{21, 3, 40}}) {
    const int64_t columns = first + second + third;
    for (const int64_t tokens : kTokenCounts) {
      expect_product(
          linear({kQ4K, kTernary2, kQ6K}, {.encodings = {}, .scales = {1, 0.5, 2}, .epsilon = 0.1F}),
          {random(kFloat, {tokens, 512}), constant(random(kFloat, {512})),
           constant(random(kFloat, {columns}, -9, 9)), random(kFloat, {tokens, columns}, -9, 9),
           random_weight(kQ4K, first, 512), random_weight(kTernary2, second, 512),
           random_weight(kQ6K, third, 512)});
    }
  }
}

TEST_F(GpuBlocks, AGateIsActivatedAndMultipliesTheOtherProduct) {
  const BlockLinear gates[] = {{{}, {0.2F, 0.1F}, 0, {Activation::Kind::kSwish, 1}, false, true},
                               {{}, {0.2F, 0.1F}, 0, {Activation::Kind::kGeluTanh}, false, true},
                               {{}, {0.2F, 0.1F}, 0, kRelu, true, true}};
  for (const BlockLinear& gate : gates) {
    for (const int64_t rows : {50, 96}) {
      for (const int64_t tokens : kTokenCounts) {
        expect_product(linear({kQ4_0, kQ8_0}, gate), {random(kFloat, {tokens, 96}),
                                                      constant(random(kFloat, {96})),
                                                      {},
                                                      random(kFloat, {tokens, rows}),
                                                      random_weight(kQ4_0, rows, 96),
                                                      random_weight(kQ8_0, rows, 96)});
      }
    }
  }
}

TEST_F(GpuBlocks, AMatrixMayNeedSeveralWavesOfBlocksOrSeveralSlabs) {
  for (const int64_t rows : {5000, 40001}) {
    const Input weight = random_weight(kQ4_0, rows, 256);
    for (const int64_t tokens : {1, 33})
      expect_product(linear({kQ4_0}), {random(kFloat, {tokens, 256}), {}, {}, {}, weight});
  }
  const Input half = random_weight(kTq2_0, 3 * 2048 + 5, 256);
  const Network gated = linear({kTq2_0, kTq2_0}, {.encodings = {}, .scales = {}, .is_gated = true});
  const Tensor x = random(kFloat, {5500, 256});
  expect_close(run(gated, {x, {}, {}, {}, half, half})[0].rows(5490, 5500),
               reference(gated, {x.rows(5490, 5500), {}, {}, {}, half, half})[0], kHalfTolerance);
}

// Between them, these take every size of block, and splits of the depth that are even and that are not.
TEST_F(GpuBlocks, ABatchAgreesHoweverItIsCut) {
  if (!is_cuda()) GTEST_SKIP() << "these sizes are for CUDA's planner";
  const BlockLinear gate = {{}, {0.2F, 0.1F}, 0, {Activation::Kind::kSwish, 1}, false, true};
  for (const auto& [rows, depth] : {std::pair(132, 5376), std::pair(1604, 1792), std::pair(6400, 512)}) {
    const Input first = random_weight(kQ4K, rows, depth);
    const Input second = random_weight(kQ6K, rows, depth);
    for (const int64_t tokens : {33, 64, 130, 600}) {
      SCOPED_TRACE(text("{} tokens by {} x {}", tokens, rows, depth));
      const Tensor x = random(kFloat, {tokens, depth});
      for (const bool is_gated : {false, true}) {
        const Network network = linear({kQ4K, kQ6K}, is_gated ? gate : BlockLinear());
        const Tensor residual = random(kFloat, {tokens, is_gated ? rows : 2 * rows});
        const Tensor actual = run(network, {x, {}, {}, residual, first, second})[0];
        ModelOptions exact = options_;
        exact.precision = Precision::kFp32;
        expect_close(actual,
                     load(network, {x, {}, {}, residual, first, second}, exact)->run({x, residual})[0],
                     kHalfTolerance);
      }
    }
  }
}

TEST_F(GpuBlocks, ATokenThatIsTooLongForSharedMemoryIsRoundedApart) {
  expect_product(linear({kQ4_0}), {random(kFloat, {1, 28672}), {}, {}, {}, random_weight(kQ4_0, 20, 28672)});
}

TEST_F(GpuBlocks, ActivationsAndWeightsBeyondTheRangeOfFloat16KeepTheirPrecision) {
  for (const int64_t tokens : kTokenCounts) {
    for (const float size : {1e-12F, 1e12F}) {
      expect_product(linear({kQ4_0}),
                     {random(kFloat, {tokens, 64}, -size, size), {}, {}, {}, random_weight(kQ4_0, 16, 64)});
      expect_product(
          linear({kBf16}),
          {random(kFloat, {tokens, 64}), {}, {}, {}, random_weight(kBf16, 16, 64, size / 4, size)});
    }
    for (const float size : {0.1F, 1e6F}) {
      expect_product(
          linear({kQ4K}),
          {random(kFloat, {tokens, 256}), {}, {}, {}, random_weight(kQ4K, 16, 256, size / 4, size)});
    }
  }
}

TEST_F(GpuBlocks, Fp32RoundsNeitherWeightsNorActivations) {
  options_.precision = Precision::kFp32;
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    expect_agreement(linear({encoding}), {random(kFloat, {3, 256}),
                                          constant(random(kFloat, {256})),
                                          {},
                                          {},
                                          random_weight(encoding, 70, 256)});
  }
}

TEST_F(GpuBlocks, RowsAreDecodedExactly) {
  options_.precision = Precision::kFp32;
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const Input weight = random_weight(encoding, 35, round_up(301, info_of(encoding).block_size));
    expect_agreement("doppio.BlockRows", {weight, random(DType::kInt32, {60}, 0, 35)},
                     BlockRows{encoding, 3}.write());
  }
}

TEST_F(GpuBlocks, ARowOutOfRangeIsAnError) {
  const Inputs inputs = {random_weight(kQ4_0, 5, 32), Tensor::from(std::vector<int32_t>{0, 5})};
  const Network rows = single("doppio.BlockRows", BlockRows{kQ4_0}.write());
  EXPECT_MENTIONS(message_of(Fault::kInvalidArgument, [&] { run(rows, inputs); }), "index 5 is out of range");
}

TEST_F(GpuBlocks, AChainOfOverlappingProductsIsReplayedWithNewInputs) {
  const Network chain = [](Builder& builder, const Values& in) {
    Value* x = in[0];
    for (int layer = 0; layer < 4; ++layer) {
      x = linear({kQ4_0}, {.encodings = {}, .scales = {0.01F}})(builder, {x, in[1], nullptr, x, in[2]})[0];
    }
    return Values{x};
  };
  Inputs inputs = {random(kFloat, {1, 2304}), constant(random(kFloat, {2304})),
                   random_weight(kQ4_0, 2304, 2304)};
  const auto session = load(chain, inputs, options_);
  const auto plain = load(chain, inputs, {});
  for (const int64_t tokens : {1, 1, 1, 1, 4, 4, 4, 16, 16, 16, 1}) {
    const Tensor x = random(kFloat, {tokens, 2304});
    expect_close(session->run({x})[0], plain->run({x})[0], kHalfTolerance);
  }
}

TEST_F(GpuBlocks, MatMulNBitsUsesTheSameKernelsUnlessItAsksForFloat32) {
  constexpr int64_t kRows = 41;
  constexpr int64_t kDepth = 330;
  for (const auto& [block, dtype] : {std::pair(32, kFloat), std::pair(64, kHalf), std::pair(256, kFloat)}) {
    const int64_t blocks = ceil_div(kDepth, block);
    const auto network = [block = block](int accuracy) {
      return single("com.microsoft.MatMulNBits",
                    {{"K", kDepth}, {"N", kRows}, {"block_size", block}, {"accuracy_level", accuracy}});
    };
    for (const Input& zeros : {Input(), constant(random(DType::kUint8, {kRows, ceil_div(blocks, 2)}, 0, 256)),
                               constant(random(dtype, {kRows, blocks}, 0, 15))}) {
      Inputs inputs = {{},
                       constant(random(DType::kUint8, {kRows, blocks, block / 2}, 0, 256)),
                       constant(random(dtype, {kRows, blocks})),
                       zeros,
                       {},
                       constant(random(dtype, {kRows}, -9, 9))};
      for (const int64_t tokens : kTokenCounts) {
        inputs[0] = random(dtype, {1, tokens, kDepth});
        // Vulkan leaves zero points that are fractions to the expansion.
        if (is_cuda() || !zeros.tensor || zeros.tensor.dtype() == DType::kUint8)
          expect_product(network(4), inputs);
      }
      if (dtype != kFloat) continue;
      expect_close(load(network(0), inputs, options_)->run(variables(inputs))[0],
                   reference(network(0), inputs)[0], 4e-6);
    }
  }
}

}  // namespace
}  // namespace doppio::agreement
