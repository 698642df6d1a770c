// The integer kernels against the reference path, which dequantises and computes in float or in int32.
#include <cstring>

#include "test_graph.h"

namespace doppio::testing {
namespace {

constexpr DType kByteTypes[] = {DType::kUint8, DType::kInt8};

// Two roundings of one number can land on neighbouring steps: one of 255, or of 127 if signed.
constexpr double kOneStep = 1.01 / 127;

void expect_kernel(const KernelCounts& counts, const char* kernel) {
  EXPECT_EQ(counts.contains(kernel), DOPPIO_USE_QNNPACK != 0);
}

Value* dequantized_input(TestGraph& graph, const Shape& shape, DType dtype, int zero = 101) {
  return graph.op("DequantizeLinear",
                  {graph.input(random_tensor(shape, dtype)), graph.number(0.01), graph.scalar(zero, dtype)});
}

// With a scale and, unless symmetric, a zero point for each channel along `axis`.
Value* dequantized_weight(TestGraph& graph, const Shape& shape, DType dtype, int axis, bool is_symmetric) {
  Value* scales = graph.op("Mul", {graph.weight({shape[axis]}), graph.number(0.002)});
  Value* zeros = is_symmetric ? nullptr : graph.constant(random_tensor({shape[axis]}, dtype));
  return graph.op("DequantizeLinear", {graph.constant(random_tensor(shape, dtype)), scales, zeros},
                  {{"axis", axis}});
}

Value* quantized(TestGraph& graph, Value* value, DType dtype) {
  return graph.op("QuantizeLinear",
                  {value, graph.number(0.004), graph.scalar(dtype == DType::kInt8 ? -3 : 120, dtype)});
}

TEST(Quantized, LinearMatchesForEveryTypeAndEdge) {
  const Shape sizes[] = {{1, 1, 1}, {5, 3, 9}, {7, 18, 64}, {33, 67, 65}, {150, 1100, 140}};
  for (const DType input_type : kByteTypes) {
    for (const DType weight_type : kByteTypes) {
      for (const Shape& size : sizes) {
        SCOPED_TRACE(describe(input_type, size));
        const auto recipe = [&](TestGraph& graph) -> Values {
          Value* weight =
              dequantized_weight(graph, {size[1], size[2]}, weight_type, 1, weight_type == DType::kInt8);
          Value* product =
              graph.op("MatMul", {dequantized_input(graph, {size[0], size[1]}, input_type), weight});
          product = graph.op(
              "Add", {graph.op("Add", {product, graph.weight({size[2]})}), graph.input({size[0], size[2]})});
          return {graph.op("Gelu", {product})};
        };
        expect_kernel(check_against_reference(recipe), "int8_gemm");
      }
    }
  }
}

TEST(Quantized, TheLargestProductsDoNotSaturate) {
  for (const double weight : {127, -128}) {
    const TestModel model = load([=](TestGraph& graph) -> Values {
      const Tensor input = Tensor::allocate(DType::kUint8, {4, 64});
      std::memset(input.bytes(), 255, input.byte_count());
      Value* weights = graph.op("Expand", {graph.scalar(weight, DType::kInt8), graph.integers({64, 16})});
      Value* sums = graph.cast(graph.op("MatMulInteger", {graph.input(input), weights}), DType::kFloat32);
      return {graph.op("Mul", {sums, graph.number(2)})};
    });
    KernelCounts counts;
    const Tensors results =
        model.session->run(model.feeds, {.observe = [&](const StepReport& step) { ++counts[step.kernel]; }});
    EXPECT_EQ(results[0].to_doubles(), std::vector<double>(64, 2 * 64 * 255 * weight));
    expect_kernel(counts, "int8_gemm");
  }
}

// Activations near their zero point, except for one in every `period`, which is any byte.
Tensor mostly_small_bytes(const Shape& shape, int zero, int64_t period) {
  constexpr int kSpread = 31;
  const Tensor bytes = random_tensor(shape, DType::kUint8);
  uint8_t* elements = bytes.data<uint8_t>();
  for (int64_t index = 0; index < bytes.size(); ++index) {
    if (index % period != 0)
      elements[index] = std::clamp(zero + elements[index] % (2 * kSpread) - kSpread, 0, 255);
  }
  return bytes;
}

void expect_exact_product(const Tensor& input, int zero, const Tensor& weights, int weight_zero = 0) {
  const auto recipe = [&](TestGraph& graph) -> Values {
    Value* sums = graph.op("MatMulInteger",
                           {graph.input(input), graph.constant(weights), graph.scalar(zero, DType::kUint8),
                            graph.scalar(weight_zero, DType::kInt8)});
    return {graph.op("Mul", {graph.cast(sums, DType::kFloat32), graph.number(2)})};
  };
  expect_kernel(check_against_reference(recipe, 0), "int8_gemm");
}

// AVX2 sums small activations in 16 bits, and sets a few large ones aside; with many, it widens them all.
TEST(Quantized, ProductsAreExactHoweverManyActivationsAreLarge) {
  const Shape sizes[] = {{1, 40, 3}, {3, 7, 16}, {41, 203, 150}, {150, 64, 17}};
  for (const int zero : {0, 40, 128, 255}) {
    for (const int64_t period : {1, 37, 101, 1009}) {
      for (const Shape& size : sizes) {
        SCOPED_TRACE(text("zero {}, period {}, {}", zero, period, describe(size)));
        expect_exact_product(mostly_small_bytes({size[0], size[1]}, zero, period), zero,
                             random_tensor({size[1], size[2]}, DType::kInt8), zero == 40 ? -9 : 0);
      }
    }
  }
}

// Each row has two activations away from the zero point, at every pair of places in one octet, and they total
// just under and just over what 16 bits hold with the largest weights.
TEST(Quantized, SumsAtTheEdgeOfSixteenBitsAreExact) {
  constexpr int64_t kOctet = 8;
  constexpr int64_t kDepth = 72;
  constexpr int kZero = 128;
  const Tensor weights = Tensor::allocate(DType::kInt8, {kDepth, 2});
  for (int64_t index = 0; index < weights.size(); ++index)
    weights.data<int8_t>()[index] = index % 2 == 0 ? 127 : -128;
  for (const int total : {127, 128, 129, 130, 254, -127, -128, -129, -130, -256}) {
    const Tensor input = Tensor::allocate(DType::kUint8, {kOctet * kOctet, kDepth});
    std::memset(input.bytes(), kZero, input.byte_count());
    for (int64_t row = 0; row < kOctet * kOctet; ++row) {
      uint8_t* octet = input.data<uint8_t>() + row * kDepth + row % (kDepth / kOctet) * kOctet;
      octet[row / kOctet] = kZero + total / 2;
      octet[row % kOctet] = kZero + total - total / 2;
    }
    SCOPED_TRACE(total);
    expect_exact_product(input, kZero, weights);
  }
}

struct ConvCase {
  const char* kernel;
  Shape input;
  Shape weight;
  Attributes attributes;
};

TEST(Quantized, ConvolutionsPadWithTheZeroPoint) {
  const Integers pads = {1, 2, 1, 0};
  const ConvCase cases[] = {
      {"int8_gemm", {2, 19, 5, 7}, {35, 19, 1, 1}, {}},
      {"int8_gemm", {1, 3, 17, 15}, {20, 3, 3, 3}, {{"pads", pads}, {"strides", Integers{2, 2}}}},
      {"int8_gemm",
       {2, 10, 9, 8},
       {6, 5, 3, 2},
       {{"pads", pads}, {"group", 2}, {"dilations", Integers{1, 2}}}},
      {"int8_depthwise", {2, 21, 9, 16}, {21, 1, 3, 3}, {{"pads", pads}, {"group", 21}}},
  };
  for (const ConvCase& conv : cases) {
    for (const DType dtype : kByteTypes) {
      for (const bool writes_bytes : {false, true}) {
        SCOPED_TRACE(describe(dtype, conv.weight));
        const auto recipe = [&](TestGraph& graph) -> Values {
          Value* result = graph.op(
              "Conv",
              {dequantized_input(graph, conv.input, dtype),
               dequantized_weight(graph, conv.weight, dtype, 0, false), graph.weight({conv.weight[0]})},
              conv.attributes);
          result = graph.op("Clip", {result, graph.number(-0.3), graph.number(6)});
          return {writes_bytes ? quantized(graph, result, dtype) : result};
        };
        expect_kernel(check_against_reference(recipe, writes_bytes ? kOneStep : 2e-5), conv.kernel);
      }
    }
  }
}

// The channels fill some groups of four vectors, and leave a part of one.
TEST(Quantized, RectifiedBytesConvolveToBytes) {
  for (const int64_t group : {1, 77}) {
    for (const DType dtype : kByteTypes) {
      const auto recipe = [&](TestGraph& graph) -> Values {
        Value* result = graph.op(
            "Conv",
            {dequantized_input(graph, {1, 77, 5, 9}, dtype, 0),
             dequantized_weight(graph, {77, 77 / group, 3, 3}, DType::kInt8, 0, true), graph.weight({77})},
            {{"pads", Integers{1, 1, 1, 1}}, {"group", group}});
        return {quantized(graph, graph.op("Clip", {result, graph.number(-0.3), graph.number(6)}), dtype)};
      };
      expect_kernel(check_against_reference(recipe, kOneStep), group == 1 ? "int8_gemm" : "int8_depthwise");
    }
  }
}

TEST(Quantized, ADynamicallyQuantisedProductIsTwoKernels) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    const Values input = graph.op("DynamicQuantizeLinear", {graph.input({3, 70, 90})}, {}, 3);
    Value* weight = graph.constant(random_tensor({90, 21}, DType::kUint8));
    Value* sums = graph.op("MatMulInteger", {input[0], weight, input[2], graph.scalar(131, DType::kUint8)});
    return {graph.op("Mul",
                     {graph.cast(sums, DType::kFloat32), graph.op("Mul", {input[1], graph.weight({21})})})};
  });
  EXPECT_EQ(counts.at("dynamic_quantize"), 1);
  expect_kernel(counts, "int8_gemm");
}

TEST(Quantized, SumsAndPoolsOfBytesMatch) {
  for (const DType dtype : kByteTypes) {
    const auto recipe = [=](TestGraph& graph) -> Values {
      Value* sum = graph.op("Add", {dequantized_input(graph, {1, 5, 9, 7}, dtype),
                                    dequantized_input(graph, {1, 5, 9, 7}, DType::kUint8)});
      return {graph.op("MaxPool", {quantized(graph, sum, dtype)}, {{"kernel_shape", Integers{2, 2}}})};
    };
    expect_kernel(check_against_reference(recipe, kOneStep), "quantized_add");
  }
}

// A zero point of 0 takes other kernels, and so do rows of four whole vectors.
TEST(Quantized, LongSumsOfBytesMatchAndSaturate) {
  for (const DType dtype : kByteTypes) {
    for (const int zero : {0, 101}) {
      const auto recipe = [=](TestGraph& graph) -> Values {
        Value* sum = graph.op("Add", {dequantized_input(graph, {3, 211}, dtype, zero),
                                      dequantized_input(graph, {3, 211}, DType::kUint8, 0)});
        return {graph.op("QuantizeLinear", {sum, graph.number(0.012), graph.scalar(zero, dtype)})};
      };
      expect_kernel(check_against_reference(recipe, kOneStep), "quantized_add");
    }
  }
}

TEST(Quantized, BytesArePooledAsTheyAreUnlessTheirScaleChanges) {
  for (const DType dtype : kByteTypes) {
    for (const int64_t channels : {5, 64, 150}) {
      for (const double scale : {0.01, 0.03}) {
        const KernelCounts counts = check_against_reference(
            [=](TestGraph& graph) -> Values {
              Value* pooled = graph.op("MaxPool", {dequantized_input(graph, {2, channels, 9, 8}, dtype)},
                                       {{"kernel_shape", Integers{3, 3}},
                                        {"strides", Integers{2, 2}},
                                        {"pads", Integers{1, 1, 1, 1}}});
              return {graph.op("QuantizeLinear", {pooled, graph.number(scale), graph.scalar(101, dtype)})};
            },
            0);
        EXPECT_EQ(counts.contains("dequantize"), scale != 0.01 || DOPPIO_USE_QNNPACK == 0);
      }
    }
  }
}

}  // namespace
}  // namespace doppio::testing
