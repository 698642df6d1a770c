// Products whose weights are streamed from the CPU's packed copy.
#include "../gpu/expert_matrices.h"
#include "../gpu/gpu_test.h"
#include "backends/cpu/backend.h"
#include "graph/operators/experts.h"
#include "graph/operators/language.h"
#include "random_weights.h"

namespace doppio::agreement {
namespace {

using enum Encoding;

constexpr Activation kSwish = {Activation::Kind::kSwish, 1};

class CudaStreaming : public Gpu {
 protected:
  // The second run is recorded, and the third replayed.
  void expect_streamed(const Network& network, const Inputs& inputs, const Tensor& expected,
                       double tolerance) {
    const auto session = load(network, inputs, options_, Place{Place::kHost, 1});
    std::string kernel;
    session->run(variables(inputs), {.observe = [&](const StepReport& step) {
                   kernel += step.op == "Copy" ? "" : step.kernel;
                 }});
    EXPECT_MENTIONS(kernel, "streamed");
    for (int run = 0; run < 3; ++run) expect_close(session->run(variables(inputs))[0], expected, tolerance);
  }

  static Inputs mixture_inputs(const Experts& op, int64_t tokens, int64_t width, int64_t hidden) {
    Inputs inputs = {random(kFloat, {tokens, width}), random(kFloat, {tokens, op.routing.count}, -3, 3)};
    add_expert_matrices(inputs, op, width, hidden);
    return inputs;
  }
};

TEST_F(CudaStreaming, EveryEncodingMultipliesStackedAndRaggedMatrices) {
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const int64_t depth = round_up(549, info_of(encoding).block_size);
    const Inputs inputs = {random(kFloat, {33, depth}),
                           {},
                           {},
                           {},
                           constant(random_weights(encoding, 37, depth)),
                           constant(random_weights(kF16, 70, depth))};
    const Network network = single("doppio.BlockLinear", BlockLinear{{encoding, kF16}, {0.5F, 1}}.write());
    expect_streamed(network, inputs, reference(network, inputs)[0], kHalfTolerance);
  }
}

TEST_F(CudaStreaming, ExpertsAgreeInEverySizeOfGroup) {
  const Experts op = {{.count = 5, .used = 2}, {kQ4_0, kQ8_0, kF16}, kSwish};
  for (const int64_t tokens : {1, 5, 40, 300}) {
    const Inputs inputs = mixture_inputs(op, tokens, 160, 40);
    const Network network = single("doppio.Experts", op.write());
    expect_streamed(network, inputs, reference(network, inputs)[0], 2 * kHalfTolerance);
  }
}

TEST_F(CudaStreaming, ExpertsThatTheLastRunDidNotUseAreFetched) {
  for (const Encoding encoding : {kQ6K, kMxfp4, kBf16}) {
    const Experts op = {{.count = 40, .used = 2}, std::vector(3, encoding), kSwish};
    Inputs inputs = mixture_inputs(op, 9, 256, 512);
    const Network network = single("doppio.Experts", op.write());
    const auto session = load(network, inputs, options_, Place{Place::kHost, 1});
    for (int run = 0; run < 4; ++run) {
      inputs[Experts::kLogits] = random(kFloat, {9, op.routing.count}, -3, 3);
      expect_close(session->run(variables(inputs))[0], reference(network, inputs)[0], 2 * kHalfTolerance);
    }
  }
}

// The plain kernels would take minutes.
TEST_F(CudaStreaming, WeightsThatAreLargerThanTheRingAgreeWithResidentOnes) {
  constexpr int64_t kDepth = 8192;
  for (const bool is_gated : {false, true}) {
    const Inputs inputs = {random(kFloat, {200, kDepth}),
                           {},
                           {},
                           {},
                           constant(random_weights(kQ8_0, 25000, kDepth)),
                           constant(random_weights(kQ6K, 25000, kDepth))};
    const Network network =
        single("doppio.BlockLinear",
               BlockLinear{.encodings = {kQ8_0, kQ6K}, .scales = {1, 1}, .is_gated = is_gated}.write());
    expect_streamed(network, inputs, run(network, inputs)[0], 2 * kHalfTolerance);
  }
  const Experts op = {{.count = 70, .used = 4}, {kQ8_0, kQ8_0, kQ4K}, kSwish};
  const Inputs inputs = mixture_inputs(op, 400, 2048, 1024);
  const Network network = single("doppio.Experts", op.write());
  const Tensor expected = run(network, inputs)[0];
  expect_streamed(network, inputs, expected, 2 * kHalfTolerance);

  // After a token that uses four experts, all of the others are fetched.
  const auto session = load(network, inputs, options_, Place{Place::kHost, 1});
  session->run({inputs[0].tensor.rows(0, 1), inputs[1].tensor.rows(0, 1)});
  expect_close(session->run(variables(inputs))[0], expected, 2 * kHalfTolerance);
}

}  // namespace
}  // namespace doppio::agreement
