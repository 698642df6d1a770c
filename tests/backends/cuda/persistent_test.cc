// Several layers for one token, which from compute capability 9.0 are one kernel.
#include <bit>
#include <cstring>
#include <future>
#include <numeric>

#include "../gpu/gpu_test.h"
#include "graph/operators/language.h"
#include "random_weights.h"

namespace doppio::agreement {
namespace {

using enum Encoding;
using Numbers = std::vector<int32_t>;

constexpr int32_t kPages = 48;

class Layers : public Gpu {
 protected:
  Layers() : inputs_(kFirstWeight) {}

  // Adds `input` to the graph's, and returns how to find it there.
  size_t add(Input input) {
    inputs_.push_back(std::move(input));
    return inputs_.size() - 1;
  }

  // Its results are about as large as its normalised input. It may add the latest input that was kept.
  void add_product(const std::vector<std::pair<Encoding, int64_t>>& weights, BlockLinear op = {},
                   bool adds_kept = false) {
    std::vector<size_t> operands = {add(constant(random(kFloat, {depth_}, 0.5, 1.5)))};
    int64_t columns = 0;
    for (const auto& [encoding, rows] : weights) {
      operands.push_back(add(constant(random_weights(encoding, rows, depth_, 0.5F))));
      op.encodings.push_back(encoding);
      op.scales.push_back(1 / std::sqrt(static_cast<float>(depth_)));
      columns = op.is_gated ? rows : columns + rows;
    }
    op.epsilon = 1e-3F;
    const size_t bias = op.is_gated ? kOmitted : add(constant(random(kFloat, {columns})));
    steps_.emplace_back([=](Builder& builder, const Values& given, Value* x, Value*& kept) {
      Values all = {x, given[operands[0]], given[bias], adds_kept ? kept : nullptr};
      for (const size_t weight : std::span(operands).subspan(1)) all.push_back(given[weight]);
      Value* y = builder.op("doppio.BlockLinear", all, op.write());
      return adds_kept ? kept = y : y;
    });
    depth_ = columns;
  }

  void add_layer(PagedAttention op, int64_t hidden, Encoding first, Encoding second) {
    const int64_t width = depth_;
    op.scale = 1 / std::sqrt(static_cast<float>(op.depth));
    add_product(
        {{first, op.heads * op.depth}, {first, op.kv_heads * op.depth}, {second, op.kv_heads * op.depth}});
    const size_t cache = add(state(DType::kUint8, {kPages, op.page_bytes()}));
    const auto extra = [&](int64_t size) {
      return has_extras_ ? add(constant(random(kFloat, {size}, 0.5, 1.5))) : kOmitted;
    };
    const size_t extras[] = {extra(op.depth), extra(op.depth), extra(op.depth), extra(op.heads)};
    steps_.emplace_back([=](Builder& builder, const Values& given, Value* x, Value*&) {
      Values all = {x, given[cache]};
      all.insert(all.end(), given.begin() + kPositions, given.begin() + kOmitted);
      for (const size_t index : extras) all.push_back(given[index]);
      return builder.op("doppio.PagedAttention", all, op.write());
    });
    depth_ = op.heads * op.depth;
    add_product({{first, width}}, {}, true);
    add_product(
        {{first, hidden}, {first, hidden}},
        {.encodings = {}, .scales = {}, .activation = {Activation::Kind::kSwish, 1}, .is_gated = true});
    add_product({{second, width}}, {}, true);
  }

  std::unique_ptr<Session> load_on(const ModelOptions& options) {
    const Network network = [&](Builder& builder, const Values& given) {
      Value* x = given[kX];
      Value* kept = x;
      for (const auto& step : steps_) x = step(builder, given, x, kept);
      return Values{x};
    };
    set_tokens(0, 1);
    return load(network, inputs_, options);
  }

  // A profile runs the kernels one by one.
  Tensor run_apart(const Session& session) const {
    return session.run(variables(inputs_), {.observe = [](const StepReport&) {}})[0];
  }

  // Runs prompts of these lengths, one after another, on the GPU and on the CPU. Zero is a token of padding.
  void expect_steps(const Numbers& lengths) {
    // The errors of independent roundings add in squares.
    const double tolerance = kHalfTolerance * std::sqrt(steps_.size());
    const auto device = load_on(options_);
    const auto plain = load_on({});
    int32_t position = 0;
    for (const int32_t length : lengths) {
      SCOPED_TRACE(position);
      set_tokens(std::exchange(position, position + length), length);
      const Tensor joined = device->run(variables(inputs_))[0];
      expect_close(joined, plain->run(variables(inputs_))[0], tolerance);
      if (length != 1) continue;
      const Tensor apart = run_apart(*device);
      expect_close(joined, apart, tolerance);
      // The two sum in different orders.
      EXPECT_TRUE(!can_join() || std::memcmp(joined.bytes(), apart.bytes(), apart.byte_count()) != 0);
    }
  }

  void start(int64_t width) { width_ = depth_ = width; }

  enum : size_t { kX, kPositions, kSequences, kStarts, kTable, kCosines, kSines, kOmitted, kFirstWeight };

  bool can_join() const {
    const std::string description = module().list_devices().front().description;
    return description.find("capability 9.0") != std::string::npos &&
           std::string_view(DOPPIO_CUDA_ARCHS).find("9.0") != std::string::npos;
  }

  void set_tokens(int32_t first, int32_t length) {
    const int64_t count = std::max(length, 1);
    Numbers positions(count);
    std::iota(positions.begin(), positions.end(), length > 0 ? first : -1);
    Numbers table(kPages);
    std::iota(table.rbegin(), table.rend(), 0);
    inputs_[kX] = random(kFloat, {count, width_});
    inputs_[kPositions] = Tensor::from(positions);
    inputs_[kSequences] = Tensor::from(Numbers(count));
    inputs_[kStarts] = Tensor::from(Numbers{0, length});
    inputs_[kTable] = Tensor::from(table, {1, kPages});
    inputs_[kCosines] = random(kFloat, {count, 32});
    inputs_[kSines] = random(kFloat, {count, 32});
  }

  Inputs inputs_;
  std::vector<std::function<Value*(Builder&, const Values& given, Value* x, Value*& kept)>> steps_;
  int64_t width_ = 0;
  int64_t depth_ = 0;
  bool has_extras_ = false;  // Norms of the heads, and sinks.
};

TEST_F(Layers, AttendInShortAndSplitContexts) {
  start(256);
  add_layer({.heads = 8, .kv_heads = 2, .depth = 64}, 512, kQ4_0, kQ6K);
  add_layer({.heads = 6, .kv_heads = 2, .depth = 128, .cache_dtype = DType::kInt8}, 256, kQ4K, kQ8_0);
  add_layer({.heads = 12, .kv_heads = 1, .depth = 128, .window = 40}, 768, kF16, kF16);
  add_layer({.heads = 4, .kv_heads = 4, .depth = 64, .cache_dtype = DType::kInt8}, 256, kQ8_0, kQ5K);
  expect_steps({1, 1, 0, 1, 12, 1, 1, 14, 1, 1, 221, 1, 1, 1, 254, 1, 1});
}

TEST_F(Layers, AttendWithNormsSinksAndInterleavedPairs) {
  has_extras_ = true;
  start(256);
  add_layer({.heads = 5, .kv_heads = 1, .depth = 64, .is_interleaved = true, .epsilon = 0.1F}, 256, kF16,
            kF16);
  add_layer({.heads = 4, .kv_heads = 2, .depth = 128, .soft_cap = 2, .is_interleaved = true, .epsilon = 0.1F},
            256, kQ8_0, kQ8_0);
  add_layer({.heads = 2, .kv_heads = 2, .depth = 128, .epsilon = 0.1F, .cache_dtype = DType::kInt8}, 256,
            kQ4_0, kQ4_0);
  expect_steps({1, 1, 70, 1, 1300, 1, 1});
}

// Each block's weights go round its ring several times.
TEST_F(Layers, MayBeWideAndEndInMoreResultsThanABlockHasThreads) {
  start(2304);
  for (int layer = 0; layer < 2; ++layer)
    add_layer({.heads = 16, .kv_heads = 4, .depth = 128}, 8448, kQ4K, kQ6K);
  add_product({{kQ4_0, 70001}});
  expect_steps({1, 1, 1});
}

TEST_F(Layers, MultiplyRaggedSizesInEveryEncoding) {
  start(256);
  std::vector<Encoding> encodings = every_encoding();
  std::stable_partition(encodings.begin(), encodings.end(),
                        [](Encoding encoding) { return info_of(encoding).grid == nullptr; });
  for (const Encoding encoding : encodings) {
    add_product({{encoding, 37}, {encoding, 3}, {encoding, 2264}});
    add_product({{encoding, 256}}, {}, true);
    add_product({{encoding, 256}}, {}, true);
  }
  expect_steps({1, 1, 1});
}

// The first product reads the input as it is, and the others each normalise the last one's result.
class ProductRun : public Layers {
 protected:
  ProductRun() {
    start(1024);
    const size_t weight = add(constant(random_weights(kQ4K, 1024, 1024)));
    steps_.emplace_back([=](Builder& builder, const Values& given, Value* x, Value*&) {
      return builder.op("doppio.BlockLinear", {x, nullptr, nullptr, nullptr, given[weight]},
                        BlockLinear{.encodings = {kQ4K}, .scales = {1}}.write());
    });
    for (int count = 0; count < 5; ++count) {
      add_product({{kQ6K, 1024}});
      add_product({{kQ4_0, 1024}});
    }
  }

  static double distance(const Tensor& first, const Tensor& second) {
    return std::sqrt(std::transform_reduce(
        first.data<float>(), first.data<float>() + first.size(), second.data<float>(), 0.0, std::plus(),
        [](double one, double other) { return (one - other) * (one - other); }));
  }
};

TEST_F(ProductRun, IsNoLessExactJoinedWhateverTheActivations) {
  const auto plain = load_on({});
  const auto device = load_on(options_);
  for (const auto& [usual, outlier] :
       {std::pair{1.0, 1.0F}, {1.0, 1e4F}, {1e12, 1e12F}, {1e-3, 1e-3F}, {0.0, 0.0F}}) {
    SCOPED_TRACE(outlier);
    inputs_[kX] = random(kFloat, {1, width_}, -usual, usual);
    inputs_[kX].tensor.data<float>()[77] = outlier;
    const Tensor exact = plain->run(variables(inputs_))[0];
    EXPECT_LE(distance(device->run(variables(inputs_))[0], exact), distance(run_apart(*device), exact));
  }
}

// One of them has the bits that mark a mailbox as empty.
TEST_F(ProductRun, PassesOnWhatIsNotANumber) {
  const auto device = load_on(options_);
  for (const float number : {NAN, INFINITY, std::bit_cast<float>(UINT32_MAX)}) {
    inputs_[kX].tensor.data<float>()[300] = number;
    const Tensor result = device->run(variables(inputs_))[0];
    EXPECT_TRUE(std::all_of(result.data<float>(), result.data<float>() + result.size(),
                            [](float x) { return std::isnan(x); }));
  }
}

TEST_F(ProductRun, GivesTheSameBitsOnSeveralThreadsAtOnce) {
  const auto device = load_on(options_);
  const Tensor expected = device->run(variables(inputs_))[0];
  const auto repeat = [&] {
    for (int count = 0; count < 300; ++count) expect_close(device->run(variables(inputs_))[0], expected, 0);
  };
  std::vector<std::future<void>> threads(4);
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, repeat);
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace
}  // namespace doppio::agreement
