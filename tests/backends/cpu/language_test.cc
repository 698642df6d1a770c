// The kernels of language models against the plain ones. It runs once for each instruction set.
#include "graph/operators/language.h"

#include <numeric>

#include "random_weights.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

// Past the few rows that are multiplied one by one, and every size of tile.
constexpr int64_t kMostRows = 8;

// What rounding the activations to 8 bits may cost, of the largest result.
constexpr double kRounding = 0.015;

// Whole numbers with a 127 in every 16, which 8-bit rounding leaves as they are.
Tensor whole_activations(int64_t rows, int64_t depth) {
  Tensor x = random_tensor({rows, depth});
  for (int64_t index = 0; index < x.size(); ++index) {
    float& number = x.data<float>()[index];
    number = index % 16 == 5 ? std::copysign(127.0F, number) : std::round(127 * number);
  }
  return x;
}

Recipe product_of(const Tensor& x, const Tensor& weight, Encoding encoding) {
  return [=](TestGraph& graph) -> Values {
    return {graph.op("doppio.BlockLinear",
                     {graph.input(x), nullptr, nullptr, nullptr, graph.constant(weight)},
                     BlockLinear{{encoding}, {1}}.write())};
  };
}

TEST(BlockLinear, IsExactInEveryEncodingAndTileWhereRoundingChangesNothing) {
  constexpr int64_t kDepth = 768;  // A slice and a half.
  for (const Encoding encoding : every_encoding()) {
    const Tensor x = whole_activations(kMostRows, kDepth);
    const Recipe recipe = product_of(x, random_weights(encoding, 37, kDepth), encoding);
    const Tensor expected = load(recipe, {.reference = true}).session->run({x})[0];
    const TestModel model = load(recipe);
    for (int64_t rows = 1; rows <= kMostRows; ++rows) {
      SCOPED_TRACE(text("{}, {} rows", info_of(encoding).name, rows));
      int steps = 0;
      const RunOptions counting = {.observe = [&](const StepReport&) { ++steps; }};
      expect_close(model.session->run({x.rows(0, rows)}, counting)[0], expected.rows(0, rows), 2e-5);
      ASSERT_EQ(steps, 1);
    }
  }
}

TEST(BlockLinear, AOneHotVectorPicksItsWeight) {
  constexpr int64_t kDepth = 256;
  const Tensor identity = Tensor::zeros(DType::kFloat32, {kDepth, kDepth});
  for (int64_t index = 0; index < kDepth; ++index) identity.data<float>()[index * (kDepth + 1)] = 1;
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const Recipe recipe = product_of(identity, random_weights(encoding, 3, kDepth), encoding);
    const Tensor all = load(recipe, {.reference = true}).session->run({identity})[0];
    const TestModel model = load(recipe);
    expect_close(model.session->run({identity})[0], all, 1e-6);
    for (int64_t row = 0; row < kDepth; ++row) {
      const std::vector<float> found = model.session->run({identity.rows(row, row + 1)})[0].to_floats();
      for (size_t column = 0; column < found.size(); ++column) {
        ASSERT_NEAR(found[column], all.data<float>()[row * 3 + column], 2e-6) << "weight " << row;
      }
    }
  }
}

TEST(BlockLinear, TheLargestCodesAndActivationsDoNotOverflow) {
  constexpr int64_t kDepth = 256;
  for (const Encoding encoding : every_encoding()) {
    const EncodingInfo& info = info_of(encoding);
    if (info.is_float() || info.float_type == DType::kFloat8E4m3fn) continue;
    // Each byte that changes no scale holds codes.
    const Tensor weight = random_weights(encoding, 3, kDepth);
    const uint8_t extremes[] = {0x00, 0xFF, 0x80};
    for (int64_t index = 0; index < weight.size(); ++index) {
      Unpacked before;
      Unpacked after;
      uint8_t& byte = weight.data<uint8_t>()[index];
      unpack(encoding, weight.bytes(), 3 * kDepth, before);
      const uint8_t old = std::exchange(byte, extremes[index / weight.shape()[1]]);
      unpack(encoding, weight.bytes(), 3 * kDepth, after);
      if (before.scales != after.scales || before.minimums != after.minimums ||
          before.zero_points != after.zero_points)
        byte = old;
    }
    for (const int64_t rows : {2, 4}) {
      SCOPED_TRACE(text("{}, {} rows", info.name, rows));
      std::vector<float> x(rows * kDepth, 127);
      std::fill_n(x.begin(), kDepth, -127);
      check_against_reference(product_of(Tensor::from(x, {rows, kDepth}), weight, encoding));
    }
  }
}

TEST(BlockLinear, RoundsNothingInFp32) {
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    for (const auto& [rows, columns] : {std::pair(7, 37), std::pair(50, 165), std::pair(515, 9)}) {
      const Recipe recipe =
          product_of(random_tensor({rows, 768}), random_weights(encoding, columns, 768), encoding);
      EXPECT_EQ(check_against_reference(recipe, 2e-5, Precision::kFp32),
                (KernelCounts{{"narrow_product", 1}}));
    }
  }
}

TEST(BlockLinear, FusesTheNormBiasGateAndResidualAcrossEncodings) {
  constexpr int64_t kDepth = 256;
  constexpr int64_t kColumns = 45;
  using enum Activation::Kind;
  const std::vector<BlockLinear> cases = {
      {{Encoding::kQ4K, Encoding::kQ4_0, Encoding::kQ6K}, {1, 0.5, 2}, 1e-5},
      {{Encoding::kQ8_0, Encoding::kF16, Encoding::kQ8_0}, {1, 1, 1}, 1e-5, {kGeluTanh}},
      {{Encoding::kQ4_0, Encoding::kTq2_0}, {0.5, 3}, 1e-5, {kSwish, 1}, false, true},
      {{Encoding::kBf16, Encoding::kF32}, {1, 2}, 1e-5, {kClip, 0, INFINITY}, true, true}};
  for (const BlockLinear& linear : cases) {
    Tensors weights;
    for (const Encoding encoding : linear.encodings)
      weights.push_back(random_weights(encoding, kColumns, kDepth));
    for (const int64_t rows : {1, 263}) {
      const Recipe recipe = [&](TestGraph& graph) -> Values {
        const int64_t columns = linear.is_gated ? kColumns : 3 * kColumns;
        Values inputs = {graph.input({rows, kDepth}), graph.weight({kDepth}),
                         linear.is_gated ? nullptr : graph.weight({columns}),
                         graph.op("Neg", {graph.input({rows, columns})})};
        for (const Tensor& weight : weights) inputs.push_back(graph.constant(weight));
        return {graph.op("doppio.BlockLinear", inputs, linear.write())};
      };
      EXPECT_EQ(check_against_reference(recipe, kRounding).size(), 2U);
      check_against_reference(recipe, 2e-5, Precision::kFp32);
    }
  }
}

TEST(BlockLinear, Float32WeightsLoseNothingWhetherOrNotFloat16HoldsThem) {
  constexpr int64_t kDepth = 40;
  const Tensor identity = Tensor::zeros(DType::kFloat32, {kDepth, kDepth});
  for (int64_t index = 0; index < kDepth; ++index) identity.data<float>()[index * (kDepth + 1)] = 1;
  for (const float last : {0x1p-24F, 0x1p-25F, 65504.0F, 65536.0F, 1 + 0x1p-11F}) {
    std::vector<float> numbers(kDepth, 0.375F);
    numbers.back() = last;
    const Tensor weight = Tensor::from(numbers).reinterpreted(DType::kUint8, {1, 4 * kDepth});
    EXPECT_EQ(load(product_of(identity, weight, Encoding::kF32)).session->run({identity})[0].to_floats(),
              numbers);
  }
}

TEST(BlockLinear, RefusesAnEightBitWeightThatIsNotANumber) {
  const Tensor x = whole_activations(1, 32);
  const Tensor weight = random_weights(Encoding::kF8E4m3, 5, 32);
  weight.data<uint8_t>()[70] = 0xFF;
  EXPECT_THROW(load(product_of(x, weight, Encoding::kF8E4m3)).session->run({x}), Error);
}

TEST(BlockLinear, PassesOnANaN) {
  const Tensor x = whole_activations(3, 32);
  x.data<float>()[40] = NAN;
  check_against_reference(product_of(x, random_weights(Encoding::kQ4_0, 5, 32), Encoding::kQ4_0));
}

TEST(BlockRows, ReadsRowsOfEveryEncodingFromThePackedCopy) {
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const Tensor weight = random_weights(encoding, 37, 768);
    const Recipe recipe = [&](TestGraph& graph) -> Values {
      return {graph.op("doppio.BlockRows",
                       {graph.constant(weight), graph.input(Tensor::from<int32_t>({36, 0, 17}))},
                       BlockRows{encoding, 3}.write())};
    };
    EXPECT_EQ(check_against_reference(recipe, 1e-6), (KernelCounts{{"panel_rows", 1}}));
    message_of(Fault::kInvalidArgument, [&] {
      load(recipe).session->run({Tensor::from<int32_t>({1, 37, 1})});
    });
  }
}

TEST(MatMulNBits, UsesTheBlockKernelsAndRoundsOnlyIfItsAccuracyLevelAllows) {
  constexpr int64_t kDepth = 192;
  constexpr int64_t kColumns = 21;
  for (const int bits : {2, 4, 8}) {
    for (const int variant : {0, 1, 2, 3}) {
      const bool has_zeros = variant % 2 == 1;
      const int level = variant / 2 * 4;
      for (const int64_t rows : {1, 5}) {
        const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
          const auto bytes = [&](const Shape& shape) {
            return graph.constant(random_tensor(shape, DType::kUint8));
          };
          return {graph.op(
              "com.microsoft.MatMulNBits",
              {graph.input(whole_activations(rows, kDepth)), bytes({kColumns, 2, 16 * int64_t{bits}}),
               graph.weight({kColumns, 2}), has_zeros ? bytes({kColumns, ceil_div(bits, 4)}) : nullptr},
              {{"K", kDepth},
               {"N", kColumns},
               {"bits", bits},
               {"block_size", 128},
               {"accuracy_level", level}})};
        });
        EXPECT_EQ(counts, (KernelCounts{{level == 4 ? "matmul_4bit" : "narrow_product", 1}}));
      }
    }
  }
}

// Steps of two sequences whose pages are out of order: long prompts, single tokens, a mixture, and padding.
// With `has_extras` there are sinks, and each token sees the rest of its run of 50.
void check_attention(const PagedAttention& op, int64_t pairs, double tolerance, bool has_extras = false) {
  constexpr int64_t kPagesEach = 10;
  const int64_t width = op.vector_count() * op.depth;
  const Recipe recipe = [&](TestGraph& graph) -> Values {
    const auto integers = [&](size_t rank) { return graph.any_input(DType::kInt32, rank); };
    const auto norm = [&] { return op.epsilon > 0 ? graph.weight({op.depth}) : nullptr; };
    return {graph.op(
        "doppio.PagedAttention",
        {graph.input({1, width}), graph.state({2 * kPagesEach, op.page_bytes()}), integers(1), integers(1),
         integers(1), integers(2), graph.input({1, pairs}), graph.input({1, pairs}), norm(), norm(),
         has_extras ? norm() : nullptr, has_extras ? graph.weight({op.heads}) : nullptr, integers(1)},
        op.write())};
  };
  const TestModel reference = load(recipe, {.reference = true});
  const TestModel models[] = {load(recipe), load(recipe, {.threads = 3})};

  std::vector<int32_t> table(2 * kPagesEach);
  for (size_t index = 0; index < table.size(); ++index)
    table[index] = static_cast<int32_t>((index * 7 + 3) % table.size());
  int32_t lengths[2] = {};
  const std::array<int32_t, 3> steps[] = {{1, 0, 0},   {150, 33, 0}, {1, 1, 0},
                                          {130, 1, 3}, {0, 1, 1},    {1, 0, 0}};
  for (const std::array<int32_t, 3>& counts : steps) {
    std::vector<int32_t> positions;
    std::vector<int32_t> sequences;
    std::vector<int32_t> last_seen;
    for (int32_t sequence = 0; sequence < 3; ++sequence) {
      for (int32_t token = 0; token < counts[sequence]; ++token)
        positions.push_back(sequence < 2 ? lengths[sequence]++ : -1);
      sequences.resize(positions.size(), sequence % 2);
      for (const int32_t own : std::span(positions).subspan(last_seen.size()))
        last_seen.push_back(has_extras ? std::min(own / 50 * 50 + 49, positions.back()) : own);
    }
    const int64_t tokens = std::ssize(positions);
    const Tensors feeds = {random_tensor({tokens, width}),
                           Tensor::from(positions),
                           Tensor::from(sequences),
                           Tensor::from<int32_t>({0, counts[0], counts[0] + counts[1]}),
                           Tensor::from(table, {2, kPagesEach}),
                           random_tensor({tokens, pairs}),
                           random_tensor({tokens, pairs}),
                           Tensor::from(last_seen)};
    const Tensor expected = reference.session->run(feeds)[0];
    for (const TestModel& model : models) expect_close(model.session->run(feeds)[0], expected, tolerance);
  }
}

TEST(PagedAttention, MatchesForEachShapeOfHeadAndWindow) {
  constexpr DType kExact = DType::kFloat32;
  check_attention({4, 2, 64, 0.5, 0, 0, true, 0, kExact}, 32, 2e-5);
  check_attention({3, 3, 20, 0.5, 40, 0, false, 1e-6, kExact}, 9, 2e-5);
  check_attention({7, 1, 48, 2, 200, 5, false, 0, kExact}, 24, 2e-5);
  check_attention({26, 1, 6, 1, 1, 0, true, 1e-6, kExact}, 1, 2e-5);
}

// A key that is rotated with one rounding fewer can land on the neighbouring step of the cache's type.
TEST(PagedAttention, MatchesWithSmallCaches) {
  check_attention({4, 2, 40, 0.5, 0, 0, true, 0, DType::kFloat16}, 20, 1.0 / 2048);
  check_attention({4, 2, 40, 0.5, 70, 0, false, 0, DType::kInt8}, 20, 1.0 / 254);
}

TEST(PagedAttention, TakesSinksAValueNormAndTokensThatSeeAhead) {
  check_attention({4, 2, 24, 0.5, 20, 0, true, 1e-6, DType::kFloat32}, 12, 2e-5, true);
  check_attention({4, 2, 24, 0.5, 0, 0, true, 0, DType::kFloat32}, 12, 2e-5, true);
}

TEST(PagedAttention, ALatentCacheHoldsEachKeyOnce) {
  PagedAttention op = {
      .heads = 35, .depth = 44, .scale = 0.5, .cache_dtype = DType::kFloat32, .is_latent = true};
  EXPECT_EQ(op.page_bytes(), PagedAttention::kPageSize * 44 * 4);
  check_attention(op, 4, 2e-5);
  op.heads = 5;
  op.cache_dtype = DType::kFloat16;
  check_attention(op, 4, 1.0 / 2048);
  op.cache_dtype = DType::kInt8;
  check_attention(op, 4, 1.0 / 254);
}

TEST(PagedAttention, OneNodeMayWriteWhatAnotherReads) {
  constexpr int64_t kLength = 150;
  constexpr int64_t kDepth = 20;
  const Tensor keys = random_tensor({kLength, kDepth});
  const Tensor values = random_tensor({kLength, kDepth});
  for (const int64_t tokens : {1, 3, 30}) {
    const Tensor queries = random_tensor({tokens, kDepth});
    const TestModel textbook = load(
        [&](TestGraph& graph) -> Values {
          Value* scores = graph.op("Gemm", {graph.input(queries), graph.input(keys)}, {{"transB", 1}});
          return {graph.op("MatMul", {graph.op("Softmax", {scores}), graph.input(values)})};
        },
        {.reference = true});
    const Recipe recipe = [&](TestGraph& graph) -> Values {
      PagedAttention op = {.depth = kDepth, .cache_dtype = DType::kFloat32};
      Value* cache = graph.state({5, op.page_bytes()});
      const auto add = [&](PagedAttention::Role role, Value* rows, const std::vector<int32_t>& positions) {
        op.role = role;
        const auto count = static_cast<int32_t>(positions.size());
        return graph.op("doppio.PagedAttention",
                        {rows, cache, graph.input(Tensor::from(positions)),
                         graph.input(Tensor::zeros(DType::kInt32, {count})),
                         graph.input(Tensor::from<int32_t>({0, count})),
                         graph.input(Tensor::from<int32_t>({3, 0, 4, 1, 2}, {1, 5}))},
                        op.write());
      };
      std::vector<int32_t> each(kLength);
      std::iota(each.begin(), each.end(), 0);
      add(PagedAttention::kWrite, graph.op("Concat", {graph.input(keys), graph.input(values)}, {{"axis", 1}}),
          each);
      return {add(PagedAttention::kRead, graph.input(queries), std::vector<int32_t>(tokens, kLength - 1))};
    };
    for (const TestModel& model :
         {load(recipe, {.reference = true}), load(recipe), load(recipe, {.threads = 3})})
      expect_close(model.session->run(model.feeds)[0], textbook.session->run(textbook.feeds)[0], 2e-5);
  }
}

Tensor run_sample(const Tensor& logits, const std::vector<Sample>& settings,
                  const std::vector<int32_t>& history, bool is_plain) {
  const int64_t rows = std::ssize(settings);
  const Recipe recipe = [&](TestGraph& graph) -> Values {
    const Tensor table = Tensor::allocate(DType::kFloat32, {rows, Sample::kSettingCount});
    std::memcpy(table.bytes(), settings.data(), table.byte_count());
    const auto repeated = [&](const Tensor& row) {
      return graph.op("Expand", {graph.input(row), graph.integers({rows, row.size()})});
    };
    Value* none = graph.input(Tensor::zeros(DType::kInt32, {rows, 0}));
    return {graph.op("doppio.Sample", {repeated(logits), graph.input(table), repeated(Tensor::from(history)),
                                       none, none, graph.input(Tensor::zeros(DType::kFloat32, {rows, 0}))})};
  };
  const TestModel model = load(recipe, {.threads = 2, .reference = is_plain});
  return model.session->run(model.feeds)[0];
}

TEST(Sample, PicksThePlainKernelsTokenWithEveryFilter) {
  const Tensor logits = random_tensor({1003});
  for (int64_t index = 0; index < logits.size(); ++index) logits.data<float>()[index] *= 6;
  logits.data<float>()[7] = -INFINITY;
  std::vector<int32_t> history(900, -1);
  std::iota(history.begin() + 400, history.end(), 0);
  std::iota(history.begin(), history.begin() + 300, 100);

  std::vector<Sample> settings;
  for (Sample row : {Sample{}, Sample{1}, Sample{0.7, 40}, Sample{1.5, 0, 0.6}, Sample{1, 0, 1, 0.3},
                     Sample{2, 300, 0.9, 0.5}, Sample{1, 1}, Sample{1, 5000, 1e-9},
                     Sample{1, 20, 1, 0, 1.3, 0.2, 0.4}, Sample{0, 0, 1, 0, 2}}) {
    for (int draw = 0; draw < 20; ++draw) {
      row.draw = static_cast<float>(draw) / 20;
      settings.push_back(row);
    }
  }
  EXPECT_EQ(run_sample(logits, settings, history, false).to_integers(),
            run_sample(logits, settings, history, true).to_integers());
}

TEST(Sample, RefusesLogitsThatAreNotFinite) {
  for (const bool is_plain : {false, true}) {
    for (const float bad : {NAN, INFINITY}) {
      EXPECT_EQ(run_sample(Tensor::from<float>({1, bad, 2}), {{}, {1}}, {-1}, is_plain).to_integers(),
                (Integers{-1, -1}));
    }
  }
}

}  // namespace
}  // namespace doppio::testing
