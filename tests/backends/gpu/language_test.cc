// PagedAttention and Sample.
#include "graph/operators/language.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "gpu_test.h"

namespace doppio::agreement {
namespace {

using Numbers = std::vector<int32_t>;

// The new tokens of each sequence in a step, and then the tokens of padding.
using Steps = std::vector<Numbers>;

// Prompts, chunks, single tokens and empty sequences together; then steps that repeat a plan.
const Steps kMixedSteps = {{37, 1, 0, 5, 21}, {1, 1, 1, 1, 0},  {1, 2, 0, 1, 0}, {0, 1, 0, 0, 0},
                           {0, 0, 0, 0, 1},   {1, 70, 2, 1, 6}, {1, 1, 1, 1, 0}, {0, 1, 1, 1, 1},
                           {1, 0, 0, 0, 0},   {0, 0, 1, 0, 0}};

class GpuAttention : public Gpu {
 protected:
  // Runs the steps on the GPU and on the CPU, each with a cache of its own, whose pages are in no order.
  void expect_steps(PagedAttention op, const Steps& steps, double tolerance = kHalfTolerance) {
    SCOPED_TRACE(text("{} heads of {} on {}, {}", op.heads, op.depth, op.kv_heads, name_of(op.cache_dtype)));
    op.scale = 4 / std::sqrt(static_cast<float>(op.depth));
    lengths_.assign(steps[0].size() - 1, 0);
    table_.resize(lengths_.size() * table_width_);
    std::iota(table_.begin(), table_.end(), 0);
    std::shuffle(table_.begin(), table_.end(), std::mt19937());

    const Network network = single("doppio.PagedAttention", op.write());
    std::unique_ptr<Session> device;
    std::unique_ptr<Session> plain;
    for (const Numbers& step : steps) {
      SCOPED_TRACE(testing::PrintToString(step));
      const Inputs inputs = inputs_of(op, step);
      if (!device) {
        run(network, inputs);
        device = load(network, inputs, options_);
        plain = load(network, inputs, {});
      }
      expect_close(device->run(variables(inputs))[0], plain->run(variables(inputs))[0], tolerance);
    }
  }

  int64_t table_width_ = 4;
  double rotated_share_ = 1;
  bool has_norms_ = false;
  bool has_extras_ = false;  // Sinks, a norm for the values, and tokens that see the rest of their run of 20.
  bool has_selection_ = false;
  bool has_drafts_ = false;  // Whether a few tokens of a sequence each come as a sequence of their own.
  double largest_value_ = 1;

 private:
  Inputs inputs_of(const PagedAttention& op, const Numbers& step) {
    Numbers positions;
    Numbers sequences;
    Numbers starts = {0};
    Numbers last_seen;
    for (int32_t sequence = 0; sequence < std::ssize(lengths_); ++sequence) {
      for (int token = 0; token < step[sequence]; ++token) positions.push_back(lengths_[sequence]++);
      sequences.resize(positions.size(), sequence);
      for (const int32_t own : std::span(positions).subspan(last_seen.size()))
        last_seen.push_back(std::min(own / 20 * 20 + 19, positions.back()));
      starts.push_back(static_cast<int32_t>(positions.size()));
    }
    Numbers table = table_;
    if (has_drafts_ && positions.size() <= 8) {
      table.clear();
      for (const int32_t sequence : sequences)
        std::copy_n(&table_[sequence * table_width_], table_width_, std::back_inserter(table));
      starts.resize(sequences.size() + 1);
      std::iota(sequences.begin(), sequences.end(), 0);
      std::iota(starts.begin(), starts.end(), 0);
    }
    const int64_t tokens = std::ssize(positions) + step.back();
    positions.resize(tokens, -1);
    sequences.resize(tokens, 0);
    last_seen.resize(tokens, -1);

    const int64_t width = op.vector_count() * op.depth;
    const Tensor projections = random(kFloat, {tokens, width});
    for (int64_t index = 0; index < projections.size(); ++index) {
      if (index % width >= width - op.kv_heads * op.depth) projections.data<float>()[index] *= largest_value_;
    }
    const auto pairs = static_cast<int64_t>(rotated_share_ * static_cast<double>(op.depth) / 2);
    const auto angles = [&] { return pairs > 0 ? Input(random(kFloat, {tokens, pairs})) : Input(); };
    const auto norm = [&] { return has_norms_ ? Input(random(kFloat, {op.depth})) : Input(); };
    return {projections,
            state(DType::kUint8, {std::ssize(table_), op.page_bytes()}),
            Tensor::from(positions),
            Tensor::from(sequences),
            Tensor::from(starts),
            Tensor::from(table, {std::ssize(starts) - 1, table_width_}),
            angles(),
            angles(),
            norm(),
            norm(),
            has_extras_ ? norm() : Input(),
            has_extras_ ? Input(random(kFloat, {op.heads}, -2, 4)) : Input(),
            has_extras_ ? Input(Tensor::from(last_seen)) : Input(),
            has_selection_ ? Input(selection(positions)) : Input()};
  }

  // Every third word hides its whole page, but a token always sees itself.
  Tensor selection(const Numbers& positions) const {
    std::mt19937 bits(positions.size());
    Numbers words;
    for (const int32_t position : positions) {
      for (int32_t page = 0; page < table_width_; ++page) {
        const uint32_t own = position >= 0 && position / 32 == page ? 1U << position % 32 : 0;
        words.push_back(static_cast<int32_t>((words.size() % 3 == 0 ? 0 : bits()) | own));
      }
    }
    return Tensor::from(words, {std::ssize(positions), table_width_});
  }

  Numbers lengths_;
  Numbers table_;
};

TEST_F(GpuAttention, ASequenceMayGoOnWhereTheOneBeforeItEnds) {
  const Steps steps = {{70, 33, 0}, {8, 0, 0}, {3, 4, 1}, {1, 1, 0}, {0, 5, 3}};
  has_drafts_ = true;
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    expect_steps({.heads = 8, .kv_heads = 2, .depth = 64, .cache_dtype = dtype}, steps);
    expect_steps({.heads = 4, .kv_heads = 4, .depth = 128, .window = 20, .cache_dtype = dtype}, steps);
  }
}

TEST_F(GpuAttention, TheUsualDepthsRunOnTensorCoresWithEitherNarrowCache) {
  for (const DType dtype : {kHalf, DType::kInt8}) {
    for (const int64_t depth : {64, 96, 128, 256, 512}) {
      expect_steps({.heads = 6, .kv_heads = 2, .depth = depth, .cache_dtype = dtype}, kMixedSteps);
      EXPECT_EQ(kernels_, std::vector<std::string>{"paged_attention"});
    }
  }
}

TEST_F(GpuAttention, ALatentCacheHoldsEachKeyOnce) {
  rotated_share_ = 1.0 / 8;
  for (const DType dtype : {kHalf, DType::kInt8}) {
    expect_steps({.heads = 5, .depth = 48, .cache_dtype = dtype, .is_latent = true}, kMixedSteps);
    expect_steps({.heads = 20, .depth = 576, .cache_dtype = dtype, .is_latent = true}, kMixedSteps);
    EXPECT_EQ(kernels_, std::vector<std::string>{"paged_attention"});
  }
  table_width_ = 40;
  expect_steps({.heads = 3, .depth = 576, .is_latent = true}, {{700, 0}, {1, 0}, {1, 0}});
}

TEST_F(GpuAttention, TakesSinksAValueNormAndTokensThatSeeAhead) {
  has_norms_ = has_extras_ = true;
  for (const int64_t depth : {40, 64}) {
    for (const int64_t window : {0, 9})
      expect_steps({.heads = 6, .kv_heads = 2, .depth = depth, .window = window, .epsilon = 0.1F},
                   kMixedSteps);
  }
}

TEST_F(GpuAttention, SeesOnlyTheSelectedPositions) {
  has_selection_ = true;
  for (const int64_t depth : {40, 64, 256})
    expect_steps({.heads = 6, .kv_heads = 2, .depth = depth}, kMixedSteps);
  table_width_ = 40;
  expect_steps({.heads = 4, .kv_heads = 2, .depth = 64}, {{1100, 0}, {1, 0}, {1, 0}});
}

// Small integers make the scores exact, and many of them equal.
TEST_F(Gpu, SelectsThePositionsThatTheCpuSelects) {
  constexpr int64_t kDepth = 24;
  constexpr int32_t kPages = 40;
  const auto integers = [&](const Shape& shape) {
    const Tensor numbers = random(kFloat, shape, -3, 3);
    for (float& number : std::span(numbers.data<float>(), numbers.size())) number = std::round(number);
    return numbers;
  };
  Numbers table(size_t{2} * kPages);
  std::iota(table.rbegin(), table.rend(), 0);
  for (const SelectPositions op : {SelectPositions{1, 50}, {3, 7}, {4, 280}, {64, 2}}) {
    const Network network = [&](Builder& builder, Values inputs) {
      for (const int64_t index : {0, 1}) {
        Value* shape = builder.constant(Tensor::from(Integers{-1, (3 - 2 * index) * kDepth}));
        inputs[index] = builder.op("Reshape", {inputs[index], shape}, {}, 1)[0];
      }
      return builder.op("doppio.SelectPositions", inputs, op.write(), 1);
    };
    std::unique_ptr<Session> device;
    std::unique_ptr<Session> plain;
    int32_t lengths[2] = {};
    for (const Numbers& step : Steps{{1200, 5}, {1, 1}, {0, 70}, {1, 1}}) {
      Numbers positions;
      Numbers sequences;
      for (const int32_t sequence : {0, 1}) {
        for (int token = 0; token < step[sequence]; ++token) positions.push_back(lengths[sequence]++);
        sequences.resize(positions.size(), sequence);
      }
      const Inputs inputs = {integers({std::ssize(positions), 3 * kDepth}),
                             integers({std::ssize(positions), kDepth}),
                             state(kFloat, {std::ssize(table), op.keys_in_page() * kDepth}),
                             Tensor::from(positions),
                             Tensor::from(sequences),
                             Tensor::from(table, {2, kPages})};
      if (!device) {
        device = load(network, inputs, options_);
        plain = load(network, inputs, {});
      }
      EXPECT_EQ(device->run(variables(inputs))[0].to_integers(),
                plain->run(variables(inputs))[0].to_integers());
    }
  }
}

TEST_F(GpuAttention, AnyNumberOfHeadsMayShareAKeyHead) {
  for (const int64_t group : {1, 7, 8, 9, 20}) {
    expect_steps({.heads = 2 * group, .kv_heads = 2, .depth = 64}, kMixedSteps);
  }
}

TEST_F(GpuAttention, AnyOtherDepthIsRight) {
  for (const DType dtype : {kFloat, kHalf, DType::kInt8}) {
    for (const int64_t depth : {7, 80, 300}) {
      expect_steps({.heads = 4, .kv_heads = 2, .depth = depth, .cache_dtype = dtype}, kMixedSteps);
    }
  }
}

TEST_F(GpuAttention, AFloat32CacheRoundsNothing) {
  has_norms_ = true;
  expect_steps({.heads = 4, .kv_heads = 2, .depth = 64, .window = 40, .soft_cap = 3, .cache_dtype = kFloat},
               kMixedSteps, 4e-6);
}

TEST_F(GpuAttention, HeadsAreNormalisedAndPartlyRotatedInEitherPairing) {
  has_norms_ = true;
  for (const bool is_interleaved : {false, true}) {
    for (const double share : {0.0, 0.4, 1.0}) {
      rotated_share_ = share;
      expect_steps(
          {.heads = 4, .kv_heads = 2, .depth = 128, .is_interleaved = is_interleaved, .epsilon = 0.1F},
          kMixedSteps);
    }
  }
}

TEST_F(GpuAttention, AWindowHidesOldKeysAndASoftCapBoundsScores) {
  for (const int64_t window : {1, 5, 32, 50}) {
    expect_steps({.heads = 4, .kv_heads = 1, .depth = 64, .window = window, .soft_cap = 1.5}, kMixedSteps);
  }
}

TEST_F(GpuAttention, ALongContextIsSplitAndMerged) {
  table_width_ = 40;
  const Steps steps = {{1100, 255, 0}, {1, 1, 0}, {1, 1, 0}, {1, 1, 0}, {1, 1, 0}, {1, 0, 0}, {3, 1, 0}};
  expect_steps({.heads = 2, .kv_heads = 2, .depth = 64}, steps);
  expect_steps({.heads = 2, .kv_heads = 1, .depth = 128, .window = 700, .cache_dtype = DType::kInt8}, steps);
}

// More blocks of rows than a GPU has multiprocessors, and more sequences than a warp has lanes.
TEST_F(GpuAttention, LongPromptsAndManySequencesShareAStep) {
  if (!is_cuda()) GTEST_SKIP() << "these sizes are for CUDA's kernels";
  table_width_ = 24;
  for (const DType dtype : {kHalf, DType::kInt8}) {
    expect_steps({.heads = 40, .kv_heads = 8, .depth = 64, .cache_dtype = dtype},
                 {{450, 3, 0}, {150, 129, 5}});
    expect_steps({.heads = 2, .kv_heads = 1, .depth = 128, .window = 300, .cache_dtype = dtype},
                 {{257, 600, 1}, {400, 1, 0}});
  }
  Numbers many(75, 1);
  many[2] = many[5] = 70;
  many[60] = 2;
  expect_steps({.heads = 4, .kv_heads = 2, .depth = 64}, {many, many});
  table_width_ = 8;
  expect_steps({.heads = 16, .kv_heads = 8, .depth = 128}, {many, Numbers(many.size(), 1)});
}

TEST_F(GpuAttention, OneNodeMayWriteWhatAnotherReads) {
  constexpr int32_t kLength = 1500;
  constexpr int64_t kPages = 47;
  Numbers each(kLength);
  std::iota(each.begin(), each.end(), 0);
  const Tensor table = Tensor::from(each).rows(0, kPages).reshaped({1, kPages});
  for (const DType dtype : {kFloat, kHalf}) {
    for (const int32_t tokens : {1, 3, 40}) {
      SCOPED_TRACE(text("{} tokens, {}", tokens, name_of(dtype)));
      PagedAttention op = {.heads = 3, .kv_heads = 3, .depth = 64, .scale = 0.5, .cache_dtype = dtype};
      const Network network = [&](Builder& builder, const Values& in) -> Values {
        op.role = PagedAttention::kWrite;
        builder.op("doppio.PagedAttention", {in[2], in[0], in[3], in[4], in[5], in[1]}, op.write());
        op.role = PagedAttention::kRead;
        return {builder.op("doppio.PagedAttention", {in[6], in[0], in[7], in[8], in[9], in[1]}, op.write())};
      };
      const Inputs inputs = {state(DType::kUint8, {kPages, op.page_bytes()}),
                             table,
                             random(kFloat, {kLength, 2 * op.heads * op.depth}),
                             Tensor::from(each),
                             Tensor::from(Numbers(kLength)),
                             Tensor::from(Numbers{0, kLength}),
                             random(kFloat, {tokens, op.heads * op.depth}),
                             Tensor::from(Numbers(tokens, kLength - 1)),
                             Tensor::from(Numbers(tokens)),
                             Tensor::from(Numbers{0, tokens})};
      expect_close(run(network, inputs)[0], load(network, inputs, {})->run(variables(inputs))[0],
                   kHalfTolerance);
    }
  }
}

TEST_F(GpuAttention, AValueBeyondFloat16Saturates) {
  largest_value_ = 1e5;
  expect_steps({.heads = 2, .kv_heads = 2, .depth = 64}, kMixedSteps);
}

// Every row has the same logits and settings, and another draw.
Inputs sampling_inputs(const Tensor& logits, Sample settings, const Numbers& history = {-1},
                       const Numbers& allowed = {}, const Numbers& biased = {},
                       const std::vector<float>& biases = {}) {
  constexpr int64_t kRows = 12;
  const Inputs inputs = {Tensor::allocate(kFloat, {kRows, logits.size()}),
                         Tensor::allocate(kFloat, {kRows, Sample::kSettingCount}),
                         Tensor::allocate(DType::kInt32, {kRows, std::ssize(history)}),
                         Tensor::allocate(DType::kInt32, {kRows, std::ssize(allowed)}),
                         Tensor::allocate(DType::kInt32, {kRows, std::ssize(biased)}),
                         Tensor::allocate(kFloat, {kRows, std::ssize(biases)})};
  for (int64_t row = 0; row < kRows; ++row) {
    settings.draw = static_cast<float>(row) * 0.0893F;
    const void* sources[] = {logits.bytes(), &settings,     history.data(),
                             allowed.data(), biased.data(), biases.data()};
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Tensor target = inputs[index].tensor.rows(row, row + 1);
      std::copy_n(static_cast<const std::byte*>(sources[index]), target.byte_count(), target.bytes());
    }
  }
  return inputs;
}

TEST_F(Gpu, SamplingChoosesTheTokenThatTheCpuDoes) {
  const Sample cases[] = {{},
                          {.temperature = 1},
                          {.temperature = 0.7F, .top_k = 1},
                          {.temperature = 3, .top_k = 40},
                          {.temperature = 9, .top_k = 2000},
                          {.temperature = 1, .top_p = 0.9F},
                          {.temperature = 1, .top_p = 1e-9F},
                          {.temperature = 1, .min_p = 0.2F},
                          {.temperature = 2, .top_k = 50, .top_p = 0.8F, .min_p = 0.05F},
                          {.temperature = 1e-30F}};
  for (const int64_t vocabulary : {1, 33, 1500, 50257}) {
    // A few likely tokens and a long tail, as a model gives.
    const Tensor logits = random(kFloat, {vocabulary}, 1e-6, 1);
    for (float& logit : std::span(logits.data<float>(), vocabulary)) logit = -2 * std::log(logit) - 5;
    for (const Sample& settings : cases) {
      SCOPED_TRACE(&settings - cases);
      expect_agreement("doppio.Sample", sampling_inputs(logits, settings));
    }
  }
}

TEST_F(Gpu, TopPCutsAFlatDistribution) {
  for (const auto& [low, high] : {std::pair(-1.0, 1.0), std::pair(-1e-30, 1e-30), std::pair(7.0, 7.00001)}) {
    for (const float top_p : {0.3F, 0.9F})
      expect_agreement("doppio.Sample", sampling_inputs(random(kFloat, {50257}, low, high),
                                                        {.temperature = 1, .top_p = top_p}));
  }
}

TEST_F(Gpu, SamplingKeepsTiesAndPenalisesEachRepeat) {
  const Tensor logits = floats({1, 3, -0.0F, 3, 0, -INFINITY, 2.5, -1}, {8});
  for (const Sample& settings :
       {Sample{}, Sample{.temperature = 1, .top_k = 1}, Sample{.temperature = 9, .top_k = 5},
        Sample{.temperature = 1, .top_p = 0.1F}, Sample{.repeat_penalty = 1.5},
        Sample{.temperature = 2, .repeat_penalty = 3, .presence_penalty = -1},
        Sample{.frequency_penalty = 0.2F}}) {
    expect_agreement("doppio.Sample", sampling_inputs(logits, settings, {1, 3, -1, 1, 7, 99, 1}));
  }
}

TEST_F(Gpu, SamplingKeepsToTheAllowedTokensAndAddsBiases) {
  constexpr int64_t kVocabulary = 50257;
  const Tensor logits = random(kFloat, {kVocabulary}, -4, 4);
  Numbers many(ceil_div(kVocabulary, Sample::kTokensInWord), static_cast<int32_t>(0x90F30A11));
  Numbers few(many.size());
  few.front() = 0x11;
  few.back() = 0x10001;
  for (const Numbers& allowed : {many, few, Numbers(many.size()), Numbers()}) {
    for (const Sample& settings : {Sample{}, Sample{.temperature = 1}, Sample{.temperature = 3, .top_k = 40},
                                   Sample{.temperature = 1, .top_p = 0.9F, .repeat_penalty = 2}}) {
      expect_agreement("doppio.Sample", sampling_inputs(logits, settings, {4, 4, 9}, allowed));
      expect_agreement("doppio.Sample", sampling_inputs(logits, settings, {4, 4, 9}, allowed, {0, 4, -1, 1},
                                                        {-INFINITY, 9, 50, 12}));
    }
  }
}

TEST_F(Gpu, SamplingFromLogitsThatAreNotNumbersGivesNoToken) {
  for (const float bad : {NAN, INFINITY}) {
    const Tensor tokens = run(single("doppio.Sample"), sampling_inputs(floats({1, bad, 2}, {3}), {}))[0];
    EXPECT_EQ(tokens.to_integers(), Integers(tokens.size(), -1));
  }
}

}  // namespace
}  // namespace doppio::agreement
