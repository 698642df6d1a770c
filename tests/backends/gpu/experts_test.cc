// Mixtures of experts.
#include "graph/operators/experts.h"

#include "expert_matrices.h"
#include "gpu_test.h"
#include "graph/operators/language.h"
#include "random_weights.h"

namespace doppio::agreement {
namespace {

constexpr Activation kSilu = {Activation::Kind::kSwish, 1};

class GpuExperts : public Gpu {
 protected:
  // There are two products, each with its roundings.
  void expect_mixture(const Experts& op, int64_t tokens, int64_t width, int64_t hidden,
                      double tolerance = 2 * kHalfTolerance) {
    SCOPED_TRACE(text("{} tokens, {} of {} experts in {}", tokens, op.routing.used, op.routing.count,
                      info_of(op.encodings[0]).name));
    const Input bias =
        op.routing.is_sigmoid ? constant(random(kFloat, {op.routing.count}, -0.1, 0.1)) : Input();
    Inputs inputs = {random(kFloat, {tokens, width}), random(kFloat, {tokens, op.routing.count}, -3, 3), bias,
                     random(kFloat, {tokens, width})};
    if (op.limit != 0) {
      const int64_t count = op.routing.count;
      for (const Shape& shape :
           {Shape{width}, Shape{3, count}, Shape{count, hidden}, Shape{count, hidden}, Shape{count, width}})
        inputs.push_back(constant(random(kFloat, shape)));
    }
    add_expert_matrices(inputs, op, width, hidden);
    const Network network = single("doppio.Experts", op.write());
    expect_close(run(network, inputs)[0], reference(network, inputs)[0], tolerance);
  }
};

TEST_F(GpuExperts, AgreeInEveryEncodingAndSizeOfGroup) {
  for (const Encoding encoding : every_encoding()) {
    for (const int64_t tokens : {1, 5, 25, 170}) {
      expect_mixture({{.count = 4, .used = 2}, {encoding, encoding, Encoding::kQ6K}, kSilu}, tokens, 256,
                     256);
      EXPECT_EQ(kernels_, std::vector<std::string>{"experts"});
    }
  }
}

TEST_F(GpuExperts, FollowEveryRoutingRuleWithRaggedSizes) {
  const std::vector encodings(3, Encoding::kF16);
  for (const Routing& routing :
       {Routing{.count = 70, .used = 10}, Routing{.count = 5, .used = 5, .normalizes = false, .scale = 2},
        Routing{.count = 256, .used = 8, .is_sigmoid = true, .scale = 2.5, .groups = 8, .used_groups = 3},
        Routing{.count = 1024, .used = 32}}) {
    for (const int64_t tokens : {1, 3, 40, 300}) expect_mixture({routing, encodings, kSilu}, tokens, 36, 20);
  }
}

TEST_F(GpuExperts, TakeANormScalesBiasesAndALimit) {
  const Experts op = {{.count = 8, .used = 2},
                      std::vector(3, Encoding::kMxfp4),
                      {Activation::Kind::kSwish, 1.702F},
                      false,
                      2,
                      1e-5F};
  for (const int64_t tokens : {1, 5, 50, 300}) expect_mixture(op, tokens, 288, 160);
  options_.precision = Precision::kFp32;
  expect_mixture(op, 9, 288, 160, 1e-5);
}

TEST_F(GpuExperts, MultiplyGivenGroups) {
  constexpr int64_t kCount = 6;
  const Input weights = constant(random_weights(Encoding::kQ8_0, kCount * 40, 128));
  Attributes attributes = BlockRows{Encoding::kQ8_0, 0.5}.write();
  attributes.set({"count", kCount});
  for (const int64_t rows : {1, 3, 9, 40, 200}) {
    std::vector<int32_t> groups(2 * rows);
    for (size_t index = 0; index < groups.size(); ++index)
      groups[index] = static_cast<int32_t>(index * index % kCount);
    const Inputs inputs = {random(kFloat, {rows, 128}), weights, Tensor::from(groups, {rows, 2}),
                           constant(random(kFloat, {kCount, 40}))};
    const Network network = single("doppio.GroupedLinear", attributes);
    expect_close(run(network, inputs)[0], reference(network, inputs)[0], kHalfTolerance);
    EXPECT_EQ(kernels_, std::vector<std::string>{"grouped_linear"});
  }
}

TEST_F(GpuExperts, NeedNoGatesAndCanBeExact) {
  const Experts op = {{.count = 6, .used = 2}, {Encoding::kF32, Encoding::kQ4_0}, kRelu, true};
  expect_mixture(op, 9, 40, 64);
  expect_mixture(op, 9, 32, 32);
  options_.precision = Precision::kFp32;
  expect_mixture(op, 9, 32, 64, 1e-5);
  EXPECT_EQ(kernels_, std::vector<std::string>{is_cuda() ? "experts_f32" : "experts"});
}

}  // namespace
}  // namespace doppio::agreement
