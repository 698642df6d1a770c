// The back end as a whole: its errors, its threads and its replayed runs.
#include <thread>

#include "generate/gpus.h"
#include "gpu_test.h"

namespace doppio::agreement {
namespace {

// One step of each kind, from images [n,8,8,16] and indices into 10 classes.
struct Sampler {
  Inputs weights = {constant(random(kFloat, {16, 16, 3, 3}, -0.1, 0.1)), constant(random(kFloat, {16, 10}))};
  bool has_cpu_step = false;

  Inputs inputs(int64_t images) const {
    return {random(kFloat, {images, 8, 8, 16}), random(DType::kInt64, {4}, 0, 10), weights[0], weights[1]};
  }

  Values operator()(Builder& builder, const Values& in) const {
    Value* x = builder.op("doppio.Conv", {in[0], in[2]}, with({}, kRelu));
    x = builder.op("Pad", {x, builder.integers({0, 1, 0, 0, 0, 0, 1, 0})});
    x = builder.op("doppio.MaxPool", {x}, {{"kernel_shape", Integers{2, 2}}});
    x = builder.op("ReduceMean", {x, builder.integers({1, 2})}, {{"keepdims", 0}});
    if (has_cpu_step) x = builder.cast(builder.op("Atan", {builder.cast(x, DType::kFloat64)}), kFloat);
    x = builder.op("Softmax", {builder.op("Tanh", {builder.op("doppio.Linear", {x, in[3]})})});
    return {builder.op("Gather", {builder.op("Neg", {builder.op("Log", {x})}), in[1]}, {{"axis", 1}})};
  }
};

constexpr double kChainTolerance = 1e-5;

TEST_F(Gpu, ReplayedRunsSeeNewInputsAndAGrownArena) {
  for (const bool has_cpu_step : {false, true}) {
    const Sampler sampler = {.has_cpu_step = has_cpu_step};
    const auto session = load(sampler, sampler.inputs(1), options_);
    for (const int64_t images : {1, 1, 1, 1, 40, 1, 1, 40, 40, 1}) {
      const Inputs inputs = sampler.inputs(images);
      expect_close(session->run(variables(inputs))[0], reference(sampler, inputs)[0], kChainTolerance);
    }
  }
}

TEST_F(Gpu, EveryInputIsUploadedBeforeTheFirstKernelSoThatOneGraphHoldsThemAll) {
  const Sampler sampler;
  const Inputs inputs = sampler.inputs(1);
  std::vector<std::string> kernels;
  const auto observe = [&](const StepReport& step) { kernels.push_back(step.kernel); };
  load(sampler, inputs, options_)->run(variables(inputs), {.observe = observe});
  ASSERT_EQ(std::count(kernels.begin(), kernels.end(), "upload"), 2);
  EXPECT_EQ(std::count(kernels.begin(), kernels.begin() + 2, "upload"), 2);
}

TEST_F(Gpu, TensorsOnTheGpuGoInAndOutWhereverTheirStepsRun) {
  const Device& gpu = module().open_device(options_.device);
  // The first output is computed on the GPU from its shape input, the second on the CPU, and the last
  // nowhere.
  const Network network = [](Builder& builder, const Values& in) {
    return Values{builder.op("Expand", {builder.op("Exp", {in[0]}), in[1]}),
                  builder.cast(in[0], DType::kFloat64), in[0]};
  };
  const Inputs inputs = {random(kFloat, {5}), Tensor::from(Integers{3, 1})};
  const auto session = load(network, inputs, options_);
  const Tensors expected = reference(network, inputs);
  for (const bool stays : {false, true, true}) {
    const Tensors outputs = session->run({copy_to(&gpu, inputs[0].tensor), copy_to(&gpu, inputs[1].tensor)},
                                         {.outputs_on_device = stays});
    EXPECT_EQ(outputs[0].device(), stays ? &gpu : nullptr);
    for (size_t index = 0; index < outputs.size(); ++index)
      expect_close(on_host(outputs[index]), expected[index], kChainTolerance);
  }
  EXPECT_MENTIONS(message_of(Fault::kInvalidArgument, [&] { gpu.check_range(expected[0].bytes(), 4); }),
                  text("are not in the memory of {}:0", options_.device));
}

// CUDA copies them in lists of 128, but for those whose size is no multiple of 16 bytes.
TEST_F(Gpu, ManyTensorsOnTheDeviceEachReachTheirPlace) {
  const Device& gpu = module().open_device(options_.device);
  const Network network = [](Builder& builder, Values values) {
    for (Value*& value : values) value = builder.op("Neg", {value});
    return values;
  };
  Inputs inputs;
  Tensors resident;
  for (int index = 0; index < 150; ++index) {
    const int64_t size = index == 140 ? 7 : std::array{4, 4096, 9000}[index % 3];
    resident.push_back(copy_to(&gpu, inputs.emplace_back(random(kFloat, {size})).tensor));
  }
  const Tensors outputs = load(network, inputs, options_)->run(resident, {.outputs_on_device = true});
  const Tensors expected = reference(network, inputs);
  for (size_t index = 0; index < inputs.size(); ++index)
    expect_close(on_host(outputs[index]), expected[index], 0);
}

TEST_F(Gpu, LargeTensorsPassThroughPinnedMemoryInPieces) {
  options_.threads = 3;
  const Network network = single("Neg");
  const auto session = load(network, {random(kFloat, {1})}, options_);
  for (const int64_t size : {2'500'001, 2'500'001, 7, 1'100'000}) {
    const Tensor input = random(kFloat, {size});
    EXPECT_TRUE(is_identical(session->run({input})[0], reference(network, {input})[0])) << size;
  }
}

TEST_F(Gpu, WhatNoKernelOrExpansionTakesRunsOnTheCpuWithANotice) {
  std::string notices;
  options_.notice = [&](const std::string& message) { notices += message; };
  const Network network = single("Cast", {{"to", static_cast<int>(kFloat)}});
  const Inputs inputs = {random(DType::kFloat64, {5})};
  expect_close(load(network, inputs, options_)->run(variables(inputs))[0], reference(network, inputs)[0], 0);
  EXPECT_MENTIONS(notices, "Cast to the CPU");
}

TEST_F(Gpu, ThreadsShareAModel) {
  const Sampler sampler;
  const auto session = load(sampler, sampler.inputs(1), options_);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 6; ++thread) {
    const Inputs inputs = sampler.inputs(1 + thread % 3);
    threads.emplace_back([&session, inputs, expected = reference(sampler, inputs)[0]] {
      for (int run = 0; run < 50; ++run)
        expect_close(session->run(variables(inputs))[0], expected, kChainTolerance);
    });
  }
}

TEST_F(Gpu, AnIndexOutOfRangeIsAnErrorThatLeavesTheModelUsable) {
  const Sampler sampler;
  const Inputs good = sampler.inputs(1);
  const auto session = load(sampler, good, options_);
  for (const int64_t index : {int64_t{10}, int64_t{-11}, int64_t{1} << 32, int64_t{10}}) {
    const std::string message = message_of(Fault::kInvalidArgument, [&] {
      session->run({good[0].tensor, Tensor::from(Integers{0, index, 1, 2})});
    });
    EXPECT_MENTIONS(message, text("(Gather): index {} is out of range for an axis of 10", index));
    expect_close(session->run(variables(good))[0], reference(sampler, good)[0], kChainTolerance);
  }
}

TEST_F(Gpu, IntegerDivisionByZeroIsAnError) {
  const Inputs inputs = {Tensor::from(Integers{4, 5}), Tensor::from(Integers{2, 0})};
  EXPECT_MENTIONS(message_of(Fault::kInvalidArgument, [&] { run(single("Div"), inputs); }),
                  "division by zero");
}

TEST_F(Gpu, RunningOutOfMemoryLeavesTheGpuUsable) {
  const std::unique_ptr<Backend> backend = module().create(options_);
  EXPECT_MENTIONS(message_of(Fault::kLimit, [&] { backend->device()->allocate(size_t{1} << 42); }),
                  "4194304 MiB");
  expect_agreement("Relu", {random(kFloat, {5})});
}

TEST_F(Gpu, AnAbsentGpuIsAnError) {
  options_.device += ":99";
  EXPECT_MENTIONS(message_of(Fault::kDevice, [&] { module().create(options_); }),
                  "there is no " + options_.device);
}

TEST_F(Gpu, NarrowPrecisionsStayCloseToFloat32) {
  const Sampler sampler;
  const Inputs inputs = sampler.inputs(3);
  const Tensor expected = reference(sampler, inputs)[0];
  for (const auto& [precision, tolerance] :
       {std::pair(Precision::kFp16, 0x1p-8), {Precision::kBf16, 0x1p-5}}) {
    if (precision == Precision::kBf16 && !is_ampere()) continue;
    options_.precision = precision;
    const Tensor actual = run(sampler, inputs)[0];
    EXPECT_EQ(actual.dtype(), kFloat);
    EXPECT_FALSE(is_identical(actual, expected));
    expect_close(actual, expected, tolerance);
  }
}

}  // namespace
}  // namespace doppio::agreement

std::unique_ptr<doppio::Backend> doppio::generate::open_gpu(const ModelOptions& options, int /*number*/) {
  return agreement::module().list_devices().front().is_available ? agreement::module().create(options)
                                                                 : nullptr;
}
