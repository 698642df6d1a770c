#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "../agreement.h"

namespace doppio::agreement {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr double kTolerance = 4e-6;

const Activation kActivations[] = {
    {}, kRelu, {Activation::Kind::kClip, -1, 2}, {Activation::Kind::kHardSwish}};

class Xnnpack : public AgreementTest {
 protected:
  Xnnpack() : AgreementTest("xnnpack") { options_.threads = 2; }
};

TEST_F(Xnnpack, ConvolutionsAgree) {
  struct Case {
    Shape input;
    Shape weight;
    Attributes attributes;
  };
  const Attribute strided("strides", Integers{2, 2});
  const Case cases[] = {
      {{2, 7, 7, 32}, {24, 32, 1, 1}, {}},
      {{1, 8, 8, 5}, {3, 5, 1, 1}, {strided}},
      {{1, 9, 9, 10}, {7, 10, 3, 2}, {{"pads", Integers{0, 1, 2, 0}}, {"dilations", Integers{2, 1}}}},
      {{2, 10, 9, 24}, {24, 1, 3, 3}, {{"pads", Integers{1, 1, 1, 1}}, strided, {"group", 24}}},
      {{1, 8, 8, 6}, {4, 3, 3, 3}, {{"group", 2}}},
      {{2, 20, 4}, {8, 4, 2}, {{"auto_pad", "SAME_UPPER"}, {"dilations", Integers{3}}}}};
  for (const auto& [shape, weight_shape, attributes] : cases) {
    Inputs inputs = {random(kFloat, shape), constant(random(kFloat, weight_shape))};
    const Shape output = reference(single("doppio.Conv", attributes), inputs)[0].shape();
    expect_agreement("doppio.Conv", inputs, attributes);
    for (const Input& addend : {constant(random(kFloat, {weight_shape[0]})), Input(random(kFloat, output))}) {
      inputs.push_back(addend);
      for (const Activation& activation : kActivations)
        expect_agreement("doppio.Conv", inputs, with(attributes, activation));
    }
  }
}

TEST_F(Xnnpack, LinearTakesEitherWeightLayout) {
  const Tensor input = random(kFloat, {3, 21});
  expect_agreement("doppio.Linear", {input, constant(random(kFloat, {21, 10}))});
  expect_agreement(
      "doppio.Linear",
      {input, constant(random(kFloat, {10, 21})), constant(random(kFloat, {10})), random(kFloat, {3, 10})},
      with({{"transposed", 1}}, kRelu));
}

TEST_F(Xnnpack, PoolsIgnoreTheirPadding) {
  const Tensor negative = random(kFloat, {2, 10, 9, 5}, -9, -1);
  for (const int ceil_mode : {0, 1}) {
    const Attributes window = {{"kernel_shape", Integers{3, 3}},
                               {"strides", Integers{2, 2}},
                               {"pads", Integers{1, 0, 1, 1}},
                               {"ceil_mode", ceil_mode}};
    expect_agreement("doppio.MaxPool", {negative}, window);
    expect_agreement("doppio.AveragePool", {negative}, window);
  }
  expect_agreement("ReduceMean", {negative, integers({1, 2})}, {{"keepdims", 0}});
}

TEST_F(Xnnpack, ElementwiseOperatorsAgree) {
  for (const char* op : {"Add", "Sub", "Mul"}) {
    expect_agreement(op, {random(kFloat, {2, 1, 7}), random(kFloat, {5, 1})});
    expect_agreement(op, {constant(random(kFloat, {})), random(kFloat, {33})});
  }
  for (const char* op : {"Relu", "HardSwish", "Sigmoid"})
    expect_agreement(op, {random(kFloat, {3, 33}, -5, 5)});
}

TEST_F(Xnnpack, WhatItLacksIsLeftToTheCpuWithANotice) {
  std::string notices;
  options_.notice = [&](const std::string& message) { notices += message; };
  const Network network =
      single("doppio.AveragePool",
             {{"kernel_shape", Integers{3, 3}}, {"pads", Integers{1, 1, 1, 1}}, {"count_include_pad", 1}});
  const Inputs inputs = {random(kFloat, {1, 4, 4, 3})};
  expect_close(load(network, inputs, options_)->run(variables(inputs))[0], reference(network, inputs)[0],
               kTolerance);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "to the CPU", notices);
}

TEST_F(Xnnpack, ReadsNothingPastTheCallersLastPage) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* pages = static_cast<std::byte*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + page, page, PROT_NONE), 0);
  const Tensor source = random(kFloat, {1, 4, 4, 3});
  void* last = std::memcpy(pages + page - source.byte_count(), source.bytes(), source.byte_count());
  expect_agreement("doppio.MaxPool", {Tensor::wrap(kFloat, source.shape(), last)},
                   {{"kernel_shape", Integers{2, 2}}});
  munmap(pages, 2 * page);
}

TEST_F(Xnnpack, ThreadsShareAModel) {
  const Network network = single("doppio.Conv");
  const Input weight = constant(random(kFloat, {16, 16, 3, 3}));
  const auto session = load(network, {random(kFloat, {1, 20, 20, 16}), weight}, options_);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    const Tensor image = random(kFloat, {1, 20, 20, 16});
    threads.emplace_back([&session, image, expected = reference(network, {image, weight})[0]] {
      for (int run = 0; run < 20; ++run) expect_close(session->run({image})[0], expected, kTolerance);
    });
  }
}

TEST_F(Xnnpack, ARunAfterForkFailsClearly) {
  const Inputs inputs = {random(kFloat, {100000})};
  const auto session = load(single("Relu"), inputs, options_);
  session->run(variables(inputs));
  const auto run_in_child = [&] {
    try {
      session->run(variables(inputs));
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
    }
    _exit(0);
  };
  EXPECT_EXIT(run_in_child(), testing::ExitedWithCode(0), "did not survive fork");
}

TEST_F(Xnnpack, NarrowPrecisionIsRefused) {
  options_.precision = Precision::kFp16;
  EXPECT_THROW(module().create(options_), Error);
}

}  // namespace
}  // namespace doppio::agreement
