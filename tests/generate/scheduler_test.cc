// Batching, sharing and pre-emption must change nothing but the time that a request takes.
#include "generate/scheduler.h"

#include <numeric>
#include <set>
#include <thread>

#include "backends/cpu/backend.h"
#include "random_weights.h"
#include "test_graph.h"
#include "text/text_stream.h"

namespace doppio::generate {
namespace {

using models::Checkpoint;
using testing::expect_close;
using Tokens = std::vector<int32_t>;

constexpr int64_t kWidth = 32;
constexpr int32_t kVocabulary = 101;

Checkpoint make_llama() {
  Checkpoint checkpoint;
  checkpoint.metadata.set_string("general.architecture", "llama");
  checkpoint.metadata.set_real("llama.attention.layer_norm_rms_epsilon", 1e-5);
  const std::pair<const char*, int64_t> sizes[] = {{"block_count", 2},
                                                   {"embedding_length", kWidth},
                                                   {"feed_forward_length", kWidth},
                                                   {"attention.head_count", 2},
                                                   {"context_length", 4096}};
  for (const auto& [key, size] : sizes) checkpoint.metadata.set_integer(text("llama.{}", key), size);

  const auto add = [&](const std::string& name, const Shape& shape, float largest) {
    const int64_t rows = shape.size() == 2 ? shape[0] : 1;
    checkpoint.tensors[name + ".weight"] = {
        Encoding::kF16, shape, random_weights(Encoding::kF16, rows, kWidth, largest / 4, largest)};
  };
  add("token_embd", {kVocabulary, kWidth}, 1);
  add("output_norm", {kWidth}, 1);
  for (const int layer : {0, 1}) {
    for (const char* name : {"attn_norm", "ffn_norm"}) add(text("blk.{}.{}", layer, name), {kWidth}, 2);
    for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}) {
      add(text("blk.{}.{}", layer, name), {kWidth, kWidth}, 0.4F);
    }
  }
  return checkpoint;
}

// That Llama as an LFM2, whose first layer has a short convolution in place of attention.
Checkpoint make_hybrid() {
  const Checkpoint dense = make_llama();
  Checkpoint checkpoint = {{}, dense.tensors};
  for (const auto& [key, value] : dense.metadata.entries()) {
    if (key.starts_with("llama.")) checkpoint.metadata.set("lfm2" + key.substr(key.find('.')), value);
  }
  checkpoint.metadata.set_string("general.architecture", "lfm2");
  checkpoint.metadata.set_integer("lfm2.shortconv.l_cache", 8);
  for (const char* name :
       {"output_norm", "blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v", "blk.0.attn_output"})
    checkpoint.tensors.erase(text("{}.weight", name));
  const std::pair<const char*, Shape> added[] = {
      {"token_embd_norm", {kWidth}},         {"blk.0.shortconv.in_proj", {3 * kWidth, kWidth}},
      {"blk.0.shortconv.conv", {kWidth, 8}}, {"blk.0.shortconv.out_proj", {kWidth, kWidth}},
      {"blk.1.attn_q_norm", {kWidth / 2}},   {"blk.1.attn_k_norm", {kWidth / 2}}};
  for (const auto& [name, shape] : added) {
    checkpoint.tensors[text("{}.weight", name)] = {
        Encoding::kF16, shape,
        random_weights(Encoding::kF16, element_count(shape) / shape.back(), shape.back(), 0.2F, 0.8F)};
  }
  return checkpoint;
}

const Checkpoint& hybrid() {
  static const Checkpoint checkpoint = make_hybrid();
  return checkpoint;
}

// That Llama with a window in its first layer.
const Checkpoint& windowed() {
  static const Checkpoint checkpoint = [] {
    Checkpoint made = make_llama();
    made.metadata.set_integer("llama.attention.sliding_window", 40);
    made.metadata.set_integers("llama.attention.sliding_layers", {1, 0});
    return made;
  }();
  return checkpoint;
}

const Checkpoint& llama() {
  static const Checkpoint checkpoint = make_llama();
  return checkpoint;
}

// Whatever this machine's are.
constexpr RowPrices kPrices = {0.1, 0.1, 0.6, 0.6};

struct Engine {
  explicit Engine(int64_t context, int64_t batch = 1, const Checkpoint& checkpoint = llama(),
                  bool makes_drafts = false, const Decoder* draft_model = nullptr)
      : decoder(checkpoint, {context, batch, DType::kFloat32}, {}, {cpu::create_backend({}), nullptr}),
        scheduler(decoder,
                  makes_drafts ? std::make_unique<Drafter>(decoder, kPrices, draft_model) : nullptr) {}

  Tokens collect(const Scheduler::Handle& sequence, const RunOptions& options = {}) {
    Tokens tokens;
    for (bool is_last = false; !is_last;) {
      last = scheduler.token(sequence, std::ssize(tokens), options);
      tokens.push_back(last.id);
      is_last = last.finish != Finish::kNot;
    }
    return tokens;
  }

  Tokens generate(const Request& request) { return collect(scheduler.submit(request)); }
  Tensor logits(const Tokens& prompt, int64_t first) {
    return scheduler.logits(scheduler.submit({.prompt = prompt, .logits_from = first}), {});
  }

  Decoder decoder;
  Scheduler scheduler;
  static inline thread_local Scheduler::Token last;
};

Tokens prompt_of(size_t length, unsigned seed) {
  std::minstd_rand generator(seed + 1);
  Tokens prompt(length);
  std::generate(prompt.begin(), prompt.end(), [&] { return generator() % kVocabulary; });
  return prompt;
}

Request sampled(Tokens prompt, int64_t max_tokens) {
  const uint64_t seed = prompt.size();
  return {std::move(prompt), max_tokens, {.temperature = 1, .top_k = 5, .repeat_penalty = 1.2F}, 16, seed};
}

TEST(Scheduler, GivesTheSameLogitsAloneOrInABatch) {
  const size_t lengths[] = {1, 700, 33, 64, 190};
  Engine together(1024, 2);
  std::vector<Scheduler::Handle> sequences;
  const Scheduler::Handle generating = together.scheduler.submit(sampled({1, 2}, 0));
  for (const size_t length : lengths) {
    sequences.push_back(
        together.scheduler.submit({.prompt = prompt_of(length, length), .logits_from = length / 3}));
  }
  for (size_t index = 0; index < sequences.size(); ++index) {
    const size_t length = lengths[index];
    expect_close(together.scheduler.logits(sequences[index], {}),
                 Engine(1024).logits(prompt_of(length, length), static_cast<int64_t>(length / 3)), 1e-5);
  }
}

// Allows the tokens that leave the remainder `count` by 3, after `count` tokens.
class Remainders : public TokenConstraint {
 public:
  explicit Remainders(int limit = INT32_MAX) : limit_(limit) {}

  std::span<const uint32_t> allowed() override {
    if (count_ == limit_) fail(Fault::kLimit, "too long");
    words_ = {};
    for (int token = count_ % 3; token < 64; token += 3) words_[token / 32] |= 1U << token % 32;
    return words_;
  }

  void accept(int32_t) override { ++count_; }

 private:
  int limit_;
  int count_ = 0;
  std::array<uint32_t, 2> words_ = {};
};

TEST(Scheduler, HoldsOnlyItsOwnSequenceToAConstraintAndToBiases) {
  Engine engine(128, 4);
  Request held = {.prompt = prompt_of(20, 0), .max_tokens = 40, .constraint = std::make_shared<Remainders>()};
  held.biases = {{7, -INFINITY}, {30, 2}, {30, 1}, {99, 100}};
  const Request plain = sampled(prompt_of(9, 1), 40);
  const Scheduler::Handle sequences[] = {
      engine.scheduler.submit(plain), engine.scheduler.submit(held),
      engine.scheduler.submit({.prompt = {1}, .constraint = std::make_shared<Remainders>(5)})};
  EXPECT_EQ(engine.collect(sequences[0]), Engine(128).generate(plain));
  EXPECT_EQ(message_of(Fault::kLimit, [&] { engine.collect(sequences[2]); }), "too long");

  Tokens text = held.prompt;
  for (const int32_t token : engine.collect(sequences[1])) {
    const Tensor row = engine.logits(text, std::ssize(text) - 1);
    float* logits = row.data<float>();
    logits[7] = -INFINITY;
    logits[30] += 3;
    int32_t best = static_cast<int32_t>(text.size() - held.prompt.size()) % 3;
    for (int32_t other = best; other < 64; other += 3) best = logits[other] > logits[best] ? other : best;
    ASSERT_EQ(token, best);
    text.push_back(token);
  }
}

TEST(Scheduler, SaysWhenBiasesLeaveNoToken) {
  Request request = {.prompt = {1}};
  for (int32_t token = 0; token < kVocabulary; ++token) request.biases.push_back({token, -INFINITY});
  EXPECT_TRUE(message_of(Fault::kInvalidArgument, [&] {
                Engine(64).generate(request);
              }).starts_with("no token can follow token 1"));
  request.biases = {{kVocabulary, 1}};
  EXPECT_EQ(message_of(Fault::kInvalidArgument, [&] { Engine(64).generate(request); }),
            "there is no token 101 in a vocabulary of 101");
}

// The prompts are longer than a step's rows, and the cache cannot hold them all at once.
TEST(Scheduler, ScoresEachTokenOnceThroughChunksAndPreemptions) {
  for (const Checkpoint* checkpoint : {&llama(), &hybrid(), &windowed()}) {
    Engine engine(512, 1, *checkpoint);
    std::vector<Scheduler::Handle> sequences;
    for (const size_t length : {220, 1, 130, 200}) {
      Request request = sampled(prompt_of(length, 0), 150);
      request.scores_tokens = request.scores_prompt = true;
      request.top_count = 3;
      sequences.push_back(engine.scheduler.submit(request));
    }
    for (const Scheduler::Handle& sequence : sequences) {
      Tokens text = sequence->request.prompt;
      std::vector<Score> scores;
      for (int index = 0; index < 150; ++index) {
        const Scheduler::Token token = engine.scheduler.token(sequence, index, {});
        scores.insert(scores.end(), token.prompt_scores.begin(), token.prompt_scores.end());
        scores.push_back(token.score.value_or(Score{}));
        text.push_back(token.id);
      }
      ASSERT_EQ(scores.size(), text.size() - 1);
      const Tensor logits = Engine(512, 1, *checkpoint).logits(text, 0);
      for (size_t index = 0; index < scores.size(); ++index) {
        const std::span row(logits.data<float>() + index * kVocabulary, kVocabulary);
        double total = 0;
        for (const float logit : row) total += std::exp(double{logit});
        ASSERT_EQ(scores[index].own.token, text[index + 1]);
        ASSERT_NEAR(scores[index].own.value, row[text[index + 1]] - std::log(total), 1e-4);
        std::ranges::sort(row, std::greater());
        ASSERT_EQ(scores[index].top.size(), 3);
        for (const int rank : {0, 1, 2})
          ASSERT_NEAR(scores[index].top[rank].value, row[rank] - std::log(total), 1e-4);
      }
    }
    EXPECT_GT(engine.scheduler.activity().preemptions, 0);
  }
}

// Biases leave few tokens, so that the text repeats itself and some guesses are right.
Request repetitive(float temperature, uint64_t seed) {
  Request request = {.prompt = prompt_of(40, seed),
                     .max_tokens = 300,
                     .sampling = {.temperature = temperature},
                     .seed = seed,
                     .scores_tokens = true,
                     .top_count = 2};
  request.biases = {{3, 30}, {4, 30}, {5, 30}};
  return request;
}

// Each token, and the log probabilities that came with it.
std::vector<float> transcript(Engine& engine, const Request& request) {
  const Scheduler::Handle sequence = engine.scheduler.submit(request);
  std::vector<float> numbers;
  for (int64_t index = 0;; ++index) {
    const Scheduler::Token token = engine.scheduler.token(sequence, index, {});
    const Score score = token.score.value_or(Score{});
    numbers.insert(numbers.end(), {static_cast<float>(token.id), score.own.value, score.top.at(1).value});
    if (token.finish != Finish::kNot) return numbers;
  }
}

TEST(Drafts, ChangeNoTokenAndNoBitOfAScore) {
  for (const Checkpoint* checkpoint : {&llama(), &hybrid(), &windowed()}) {
    Engine drafting(320, 1, *checkpoint, true);
    Engine plain(320, 1, *checkpoint);
    for (uint64_t seed = 0; seed < 12; ++seed) {
      Request request = repetitive(static_cast<float>(seed % 4) * 0.3F, seed);
      request.max_tokens = seed % 2 == 0 ? 0 : 201;
      request.spares_prompt = seed % 3 == 1;
      request.penalty_window = seed % 3 == 0 ? 0 : 9;
      request.sampling.frequency_penalty = 0.2F;
      request.is_end = [seed, count = 0](int32_t) mutable { return seed == 8 && ++count == 100; };
      ASSERT_EQ(transcript(drafting, request), transcript(plain, request)) << seed;
    }
    const DraftCounts counts = drafting.scheduler.activity().drafts;
    EXPECT_GT(counts.accepted, 200);
    EXPECT_GT(counts.drafted - counts.accepted, 30);
    EXPECT_EQ(plain.scheduler.activity().drafts.drafted, 0);
  }
}

// Forbids one of the biased tokens at every seventh place, and nothing at the others.
class Seldom : public TokenConstraint {
 public:
  std::span<const uint32_t> allowed() override {
    word_ = ~(8U << count_ % 3);
    return {&word_, count_ % 7 == 0 ? 1U : 0U};
  }

  void accept(int32_t) override { ++count_; }

 private:
  int count_ = 0;
  uint32_t word_ = 0;
};

TEST(Drafts, KeepToAConstraint) {
  for (const Checkpoint* checkpoint : {&llama(), &hybrid()}) {
    Engine drafting(384, 1, *checkpoint, true);
    Engine plain(384, 1, *checkpoint);
    for (uint64_t seed = 0; seed < 8; ++seed) {
      Request request = repetitive(static_cast<float>(seed % 2) * 0.2F, seed);
      request.constraint = std::make_shared<Seldom>();
      const std::vector<float> expected = transcript(plain, request);
      request.constraint = std::make_shared<Seldom>();
      ASSERT_EQ(transcript(drafting, request), expected) << seed;
    }
    EXPECT_GT(drafting.scheduler.activity().drafts.accepted, 100);
  }
}

TEST(Drafts, SurviveBatchesAndPreemptionAndLeaveAPrefixToShare) {
  for (const Checkpoint* checkpoint : {&llama(), &hybrid(), &windowed()}) {
    Engine drafting(448, 1, *checkpoint, true);
    std::vector<Scheduler::Handle> sequences;
    for (uint64_t seed = 0; seed < 3; ++seed)
      sequences.push_back(drafting.scheduler.submit(repetitive(0.1F, seed)));
    Tokens text;
    for (const Scheduler::Handle& sequence : sequences) {
      const Tokens generated = drafting.collect(sequence);
      EXPECT_EQ(generated, Engine(448, 1, *checkpoint).generate(sequence->request));
      text = sequence->tokens;
    }
    EXPECT_GT(drafting.scheduler.activity().preemptions, 0);
    EXPECT_GT(drafting.scheduler.activity().drafts.accepted, 50);

    const Tokens next = drafting.generate({text, 20});
    EXPECT_EQ(Engine::last.reused, 320);
    EXPECT_EQ(next, Engine(448, 1, *checkpoint).generate({text, 20}));
  }
}

// The same model but for many more layers, whose results count for `weight`.
Checkpoint deepened(const Checkpoint& small, float weight = 0) {
  constexpr int64_t kLayers = 16;
  Checkpoint deep = small;
  const std::string architecture = small.metadata.string("general.architecture");
  deep.metadata.set_integer(architecture + ".block_count", kLayers);
  if (small.metadata.has("llama.attention.sliding_layers")) {
    Integers sliding(kLayers);
    sliding[0] = 1;
    deep.metadata.set_integers("llama.attention.sliding_layers", sliding);
  }
  for (int64_t layer = 2; layer < kLayers; ++layer) {
    for (auto [name, tensor] : small.tensors) {
      if (name.ends_with("attn_output.weight") || name.ends_with("ffn_down.weight")) tensor.scale = weight;
      if (name.starts_with("blk.1."))
        deep.tensors[text("blk.{}{}", layer, name.substr(name.find('.', 4)))] = tensor;
    }
  }
  return deep;
}

Request varied(uint64_t seed) {
  Request request = sampled(prompt_of(20 + 300 * (seed % 3), seed), 150);
  request.scores_tokens = true;
  request.top_count = 2;
  return request;
}

TEST(DraftModel, ThatAgreesHasAllItsGuessesAcceptedWhateverItsKindOfState) {
  for (const Checkpoint* checkpoint : {&llama(), &hybrid(), &windowed()}) {
    const Checkpoint deep = deepened(*checkpoint);
    const Engine small(1024, 1, *checkpoint);
    Engine drafting(1024, 1, deep, true, &small.decoder);
    Engine plain(1024, 1, deep);
    for (uint64_t seed = 0; seed < 4; ++seed) {
      Request request = varied(seed);
      request.sampling.temperature = 3;
      request.sampling.top_k = 0;
      ASSERT_EQ(transcript(drafting, request), transcript(plain, request)) << seed;
    }
    const DraftCounts counts = drafting.scheduler.activity().drafts;
    EXPECT_GT(counts.accepted, 300);
    EXPECT_GE(counts.accepted, counts.drafted - 5);  // Rounding may tip a draw.
  }
}

TEST(DraftModel, ThatIsSometimesWrongChangesNothing) {
  for (const Checkpoint* checkpoint : {&llama(), &hybrid(), &windowed()}) {
    const Checkpoint deep = deepened(*checkpoint, 0.01F);
    const Engine small(512, 1, *checkpoint);
    Engine drafting(1024, 1, deep, true, &small.decoder);
    Engine plain(1024, 1, deep);
    for (uint64_t seed = 0; seed < 4; ++seed)
      ASSERT_EQ(transcript(drafting, varied(seed)), transcript(plain, varied(seed))) << seed;
    const DraftCounts counts = drafting.scheduler.activity().drafts;
    EXPECT_GT(counts.accepted, 50);
    EXPECT_GT(counts.drafted, counts.accepted);
  }
}

TEST(DraftModel, ThatIsUnrelatedIsSoonLeftOut) {
  const Checkpoint deep = deepened(llama());
  const Engine other(1024, 1, hybrid());
  Engine drafting(1024, 1, deep, true, &other.decoder);
  int64_t convolutions = 0;
  const Scheduler::Handle sequence = drafting.scheduler.submit({prompt_of(20, 1), 600, {.temperature = 2}});
  drafting.collect(sequence, {.observe = [&](const StepReport& step) {
                     convolutions += step.op == "doppio.ShortConvolution" ? 1 : 0;
                   }});
  EXPECT_GT(convolutions, 10);
  EXPECT_LT(convolutions, 100);
}

TEST(DraftModel, FollowsSequencesThatTakeTurnsOrAreCancelled) {
  const Checkpoint deep = deepened(hybrid());
  const Engine small(1024, 1, hybrid());
  Engine drafting(1024, 2, deep, true, &small.decoder);
  Request brief = varied(1);
  brief.max_tokens = 20;
  const Scheduler::Handle first = drafting.scheduler.submit(varied(0));
  int polls = 0;
  for (int64_t index = 0; index < 60;) {
    try {
      drafting.scheduler.token(first, index, {.cancelled = [&] { return ++polls % 331 == 0; }});
      ++index;
    } catch (const Error& error) {
      ASSERT_EQ(error.fault(), Fault::kCancelled);
    }
  }
  EXPECT_EQ(drafting.generate(brief), Engine(1024, 1, deep).generate(brief));
  EXPECT_EQ(drafting.collect(first), Engine(1024, 1, deep).generate(varied(0)));
  EXPECT_GT(first->drafts.accepted, 40);
}

TEST(Drafts, StopUnderLoadAndWhereTheyDoNotPay) {
  Engine loaded(128, 8, llama(), true);
  std::vector<Scheduler::Handle> sequences;
  for (int index = 0; index < kMostDraftRows; ++index)
    sequences.push_back(
        loaded.scheduler.submit({.prompt = Tokens(40, 3), .max_tokens = 50, .biases = {{3, 100}}}));
  for (const Scheduler::Handle& sequence : sequences) loaded.collect(sequence);
  EXPECT_EQ(loaded.scheduler.activity().drafts.drafted, 0);

  Engine unlucky(384, 1, llama(), true);
  unlucky.generate(repetitive(100, 0));
  Request coin = repetitive(20, 0);
  coin.biases = {{3, 1000}, {4, 1000}, {5, 1000}, {6, 1000}};
  unlucky.generate(coin);
  EXPECT_LT(unlucky.scheduler.activity().drafts.drafted, 15);
}

TEST(Scheduler, DecodesWhatThePrefillOfTheWholeTextPredicts) {
  Tokens text = prompt_of(30, 0);
  const Tokens generated = Engine(128).generate({text, 70});
  text.insert(text.end(), generated.begin(), generated.end());
  const Tensor logits = Engine(128).logits(text, 29);
  for (size_t index = 0; index < generated.size(); ++index) {
    const float* row = logits.data<float>() + index * kVocabulary;
    EXPECT_EQ(std::max_element(row, row + kVocabulary) - row, generated[index]);
  }
}

TEST(Scheduler, RunsOneStepForEveryGeneratingSequence) {
  Engine engine(64, 8);
  std::vector<Scheduler::Handle> sequences(8);
  for (Scheduler::Handle& sequence : sequences) sequence = engine.scheduler.submit(sampled({1, 2, 3}, 10));
  int steps = 0;
  const RunOptions counting = {
      .observe = [&](const StepReport& step) { steps += step.op == "doppio.Sample" ? 1 : 0; }};
  for (const Scheduler::Handle& sequence : sequences)
    EXPECT_EQ(engine.collect(sequence, counting).size(), 10U);
  EXPECT_EQ(steps, 10);
}

TEST(Scheduler, SharesOnlyThePagesOfAnEqualPrefix) {
  Engine engine(256, 4);
  Tokens prompt = prompt_of(100, 1);
  engine.generate(sampled(prompt, 3));

  // The pages after a changed token hold the same tokens as before, but other keys.
  for (const auto& [changed, reused] : {std::pair(99, 96), std::pair(70, 64), std::pair(3, 0)}) {
    prompt[changed] = (prompt[changed] + 1) % kVocabulary;
    const Tokens alone = Engine(256).generate(sampled(prompt, 20));
    EXPECT_EQ(engine.generate(sampled(prompt, 20)), alone);
    EXPECT_EQ(Engine::last.reused, reused);
  }
}

TEST(Scheduler, PreemptsWhenPagesRunOutAndLosesNothing) {
  Engine engine(160);
  std::vector<Request> requests;
  std::vector<Scheduler::Handle> sequences;
  for (const size_t length : {20, 31, 40, 5, 100, 20}) {
    sequences.push_back(engine.scheduler.submit(requests.emplace_back(sampled(prompt_of(length, 2), 60))));
  }
  for (size_t index = sequences.size(); index-- > 0;) {
    EXPECT_EQ(engine.collect(sequences[index]), Engine(160).generate(requests[index]));
  }
  EXPECT_GT(engine.scheduler.activity().preemptions, 0);
}

TEST(Scheduler, ServesManyThreadsAndFreesWhatTheyAbandon) {
  Engine engine(128, 2);
  const Tokens expected = Engine(128).generate(sampled(prompt_of(40, 3), 50));
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (unsigned round = 0; round < 3; ++round) {
        engine.scheduler.token(engine.scheduler.submit(sampled(prompt_of(90, round), 0)), 1, {});
        EXPECT_EQ(engine.generate(sampled(prompt_of(40, 3), 50)), expected);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(engine.scheduler.activity().held_pages, 0);
}

TEST(Scheduler, CountsWhoRunsAndWhoWaitsForPages) {
  Engine engine(128);
  const Scheduler::Handle first = engine.scheduler.submit(sampled(prompt_of(70, 1), 0));
  const Scheduler::Handle second = engine.scheduler.submit(sampled(prompt_of(70, 2), 0));
  engine.scheduler.token(first, 0, {});
  const Scheduler::Activity now = engine.scheduler.activity();
  EXPECT_EQ(std::tuple(now.running, now.waiting, now.pages, now.held_pages), std::tuple(1, 1, 4, 3));
}

// Counts steps.
struct Stopwatch {
  int steps = 0;
  RunOptions options = {.observe = [this](const StepReport& step) { steps += step.op == "doppio.Sample"; }};
};

struct Load {
  int64_t context;
  int64_t contexts;  // In the cache.
  int sequences;
  size_t prompt_length;
  uint64_t group;
  int head_start;  // In steps.
};

class SchedulerUnderLoad : public ::testing::TestWithParam<Load> {};

TEST_P(SchedulerUnderLoad, GivesAShortRequestATokenInEveryStepOrTwo) {
  const Load& load = GetParam();
  Engine engine(load.context, load.contexts);
  std::vector<Scheduler::Handle> others;
  for (int index = 0; index < load.sequences; ++index) {
    Request request = sampled(prompt_of(load.prompt_length, index), 0);
    request.group = load.group;
    others.push_back(engine.scheduler.submit(request));
  }
  Stopwatch lead;
  for (int index = 0; lead.steps < load.head_start; ++index)
    engine.scheduler.token(others[0], index, lead.options);

  const Request request = sampled(prompt_of(20, 1000), 4);
  Stopwatch watch;
  EXPECT_EQ(engine.collect(engine.scheduler.submit(request), watch.options), Engine(64).generate(request));
  EXPECT_LE(watch.steps, 8);
}

INSTANTIATE_TEST_SUITE_P(, SchedulerUnderLoad,
                         ::testing::Values(Load{256, 128, 128, 2, 1, 5},  // Every row of a step.
                                           Load{256, 128, 200, 2, 0, 5},  // The same, from many callers.
                                           Load{4096, 8, 8, 4000, 1, 0},  // Every token of a step.
                                           Load{4096, 8, 8, 4000, 0, 1},  // The same, from many callers.
                                           Load{4096, 1, 1, 4090, 0, 0},  // One prompt for the whole cache.
                                           Load{256, 1, 128, 255, 1, 0},  // Many such prompts.
                                           Load{256, 1, 128, 2, 1, 5},    // Every page, with a line for them.
                                           Load{256, 2, 50, 100, 0, 20}));  // The same, from many callers.

TEST(Scheduler, KeepsLikeRequestsInTheirOrderWhenPagesAreShort) {
  Engine engine(128);
  std::vector<Scheduler::Handle> sequences;
  for (const size_t length : {70, 100, 20, 40})
    sequences.push_back(engine.scheduler.submit(sampled(prompt_of(length, length), 10)));
  engine.collect(sequences[0]);
  EXPECT_EQ(engine.scheduler.activity().waiting, 3);
  EXPECT_EQ(engine.scheduler.activity().preemptions, 0);
}

TEST(Scheduler, EndsALongRequestAmongShortOnesThatKeepComing) {
  Engine engine(1024);
  const Request request = sampled(prompt_of(1000, 1), 20);
  const Scheduler::Handle sequence = engine.scheduler.submit(request);
  std::list<Scheduler::Handle> others;
  Stopwatch watch;
  watch.options.cancelled = [&] {
    while (std::ssize(others) < 64 * (watch.steps + 1))
      others.push_back(engine.scheduler.submit(sampled(prompt_of(10, others.size()), 2)));
    return watch.steps > 200;
  };
  EXPECT_EQ(engine.collect(sequence, watch.options), Engine(1024).generate(request));
}

TEST(Scheduler, LetsCallersThatLeaveCancelOnlyEveryOtherStep) {
  Engine engine(64, 2);
  const Scheduler::Handle patient = engine.scheduler.submit(sampled({1, 2}, 4));
  for (int turn = 0; turn < 8; ++turn) {
    const auto leave = [&] {
      engine.collect(engine.scheduler.submit(sampled({3}, 0)), {.cancelled = [] { return true; }});
    };
    message_of(Fault::kCancelled, leave);
  }
  Stopwatch watch;
  EXPECT_EQ(engine.collect(patient, watch.options).size(), 4U);
  EXPECT_EQ(watch.steps, 0);
}

TEST(Scheduler, SharesPagesOnlyUnderOneCacheKey) {
  Engine engine(128, 4);
  Request request = sampled(prompt_of(100, 1), 1);
  for (const auto& [key, reused] : {std::pair("a", 0), {"b", 0}, {"", 0}, {"a", 96}, {"", 96}}) {
    request.cache_key = key;
    engine.generate(request);
    EXPECT_EQ(Engine::last.reused, reused) << key;
  }
}

TEST(Scheduler, CanSpareThePromptFromPenalties) {
  Request request = {Tokens(kVocabulary - 1), 30, {.presence_penalty = 1000}, 1000};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  EXPECT_EQ(Engine(256).generate(request)[0], kVocabulary - 1);

  request.spares_prompt = true;
  const Tokens spared = Engine(256).generate(request);
  EXPECT_EQ(spared[0], Engine(256).generate({request.prompt, 1})[0]);
  EXPECT_NE(spared[0], kVocabulary - 1);
  EXPECT_EQ(std::set(spared.begin(), spared.end()).size(), spared.size());
}

TEST(Scheduler, GoesOnAfterACancellation) {
  Engine engine(128);
  const Request request = sampled(prompt_of(40, 4), 20);
  const Scheduler::Handle sequence = engine.scheduler.submit(request);
  int polls = 0;
  message_of(Fault::kCancelled,
             [&] { engine.collect(sequence, {.cancelled = [&] { return ++polls == 100; }}); });
  EXPECT_EQ(engine.collect(sequence), Engine(128).generate(request));
}

TEST(Scheduler, EndsAtTheContextAndRefusesALongerPrompt) {
  Engine engine(40);
  EXPECT_EQ(engine.generate({prompt_of(30, 5)}).size(), 11U);
  EXPECT_EQ(Engine::last.finish, Finish::kContextFull);
  EXPECT_EQ(message_of(Fault::kLimit, [&] { engine.generate({prompt_of(41, 5)}); }),
            "the prompt has 41 tokens, but the context holds 40");
  EXPECT_EQ(message_of(Fault::kInvalidArgument, [&] { engine.generate({{101}}); }),
            "there is no token 101 in a vocabulary of 101");
}

TEST(Scheduler, ReportsWeightsThatAreNotFinite) {
  Checkpoint damaged = llama();
  Tensor& bytes = damaged.tensors["blk.1.ffn_up.weight"].bytes;
  bytes = bytes.clone();
  bytes.data<uint8_t>()[1] = 0x7F;
  EXPECT_NE(
      message_of(Fault::kInvalidFile, [&] { Engine(40, 1, damaged).generate({{1}}); }).find("not finite"),
      std::string::npos);
}

TEST(RecurrentState, SurvivesBatchesPreemptionAndTooFewSlots) {
  Engine engine(160, 1, hybrid());
  std::vector<Request> requests;
  std::vector<Scheduler::Handle> sequences;
  for (const size_t length : {20, 31, 40, 5, 100, 20, 1, 64, 41})
    sequences.push_back(engine.scheduler.submit(requests.emplace_back(sampled(prompt_of(length, 2), 60))));
  for (size_t index = sequences.size(); index-- > 0;)
    EXPECT_EQ(engine.collect(sequences[index]), Engine(160, 1, hybrid()).generate(requests[index]));
  EXPECT_GT(engine.scheduler.activity().preemptions, 0);
}

TEST(RecurrentState, LetsEachTurnOfAChatReadOnlyItsNewTokens) {
  Engine engine(2048, 1, hybrid());
  Tokens history;
  for (unsigned turn = 0; turn < 10; ++turn) {
    const auto earlier = std::ssize(history);
    const Tokens question = prompt_of(50, turn);
    history.insert(history.end(), question.begin(), question.end());
    const Tokens alone = Engine(2048, 1, hybrid()).generate(sampled(history, 70));
    EXPECT_EQ(engine.generate(sampled(history, 70)), alone);
    // A template may keep the reply as it was, or rewrite it and the tokens before it.
    const bool was_rewritten = turn % 2 == 0;
    EXPECT_GE(Engine::last.reused, earlier - kPageSize - (was_rewritten ? 8 : 0));
    if (turn % 2 == 0) {
      history.insert(history.end(), alone.begin(), alone.end());
    } else {
      history.back() = (history.back() + 1) % kVocabulary;
    }
  }
}

TEST(RecurrentState, IsNotSharedPastAChangedTokenOrWithAnotherKey) {
  Engine engine(256, 4, hybrid());
  Request request = sampled(prompt_of(110, 1), 5);
  engine.generate(request);
  request.prompt[70] = (request.prompt[70] + 1) % kVocabulary;
  for (const auto& [key, reused] : {std::pair("", 0), std::pair("", 96), std::pair("other", 0)}) {
    request.cache_key = key;
    const Tokens alone = Engine(256, 1, hybrid()).generate(request);
    EXPECT_EQ(engine.generate(request), alone);
    EXPECT_EQ(Engine::last.reused, reused);
  }
}

TEST(RecurrentState, IsUnharmedByAStepThatIsCancelledAtAnyKernel) {
  const Request request = sampled(prompt_of(45, 3), 40);
  const Tokens alone = Engine(128, 1, hybrid()).generate(request);
  Engine engine(128, 1, hybrid());
  const Scheduler::Handle sequence = engine.scheduler.submit(request);
  int cancellations = 0;
  for (int64_t index = 0; index < std::ssize(alone); ++index) {
    int polls = 0;
    try {
      engine.scheduler.token(sequence, index, {.cancelled = [&] { return ++polls > index; }});
    } catch (const Error&) {
      ++cancellations;
    }
    EXPECT_EQ(engine.scheduler.token(sequence, index, {}).id, alone[index]);
  }
  EXPECT_GT(cancellations, 8);
}

// A context of 1024 is too short for the windows to have pages of their own, so it is the reference.
TEST(Windows, FreeTheirPagesAndLoseNothingInABatch) {
  Engine engine(4096, 1, windowed());
  const nn::CacheShape& cache = engine.decoder.budget().cache;
  EXPECT_GT(cache.window_pages, 0);
  EXPECT_LT(cache.window_pages, cache.pages / 2);
  EXPECT_EQ(Engine(1024, 1, windowed()).decoder.budget().cache.window_pages, 0);

  std::vector<Request> requests;
  std::vector<Scheduler::Handle> sequences;
  for (const size_t length : {700, 31, 64, 5, 900, 20, 1, 640, 41, 100, 90, 80, 70, 60, 50, 900, 33, 34, 35})
    sequences.push_back(
        engine.scheduler.submit(requests.emplace_back(sampled(prompt_of(length, length % 3), 110))));
  for (size_t index = sequences.size(); index-- > 0;)
    EXPECT_EQ(engine.collect(sequences[index]), Engine(1024, 1, windowed()).generate(requests[index]));
  EXPECT_EQ(engine.scheduler.activity().held_pages, 0);
}

TEST(Windows, KeepAPromptsEndThroughAReplyThatIsLongerThanAllTheirPages) {
  Engine engine(4096, 1, windowed());
  Request request = sampled(prompt_of(300, 1), 2000);
  ASSERT_LT(engine.decoder.budget().cache.window_pages * kPageSize, request.max_tokens);
  engine.generate(request);
  request.prompt.resize(400, 3);
  request.max_tokens = 20;
  const Tokens alone = Engine(1024, 1, windowed()).generate(request);
  EXPECT_EQ(engine.generate(request), alone);
  EXPECT_EQ(Engine::last.reused, 288);
}

TEST(Windows, AreComputedAgainOnceTheyWereReused) {
  Engine engine(4096, 1, windowed());
  Request request = sampled(prompt_of(3000, 1), 1);
  engine.generate(request);
  request = sampled(prompt_of(200, 1), 20);
  const Tokens alone = Engine(1024, 1, windowed()).generate(request);
  EXPECT_EQ(engine.generate(request), alone);
  EXPECT_EQ(Engine::last.reused, 0);
}

TEST(Budget, ShortensOnlyADefaultContextToFit) {
  const models::Dimensions sizes{32,     4096,          14336,         32,           8, 128, 128256, 131072,
                                 131072, 8'000'000'000, 4'500'000'000, 4'800'000'000};
  constexpr uint64_t kFree = uint64_t{8} << 30;
  const auto plan = [&](const CacheOptions& options) {
    const PagedAttention attention{.kv_heads = 8, .depth = 128, .cache_dtype = options.dtype};
    const std::vector<nn::LayerState> states(32, {attention.page_bytes()});
    return make_budget(sizes, states, options, {2048, 128}, demand_on_host(sizes, {2048, 128}),
                       {kFree, "this machine"});
  };
  const Budget chosen = plan({});
  EXPECT_GT(chosen.cache.context, 16384);
  EXPECT_LT(chosen.cache_bytes + sizes.weight_bytes, kFree);
  EXPECT_EQ(chosen.cache_bytes, static_cast<uint64_t>(chosen.cache.context) * 32 * 8 * 128 * 2 * 2);
  EXPECT_NE(chosen.choice.find("the model's 131072 do not fit"), std::string::npos);
  EXPECT_GT(plan({.dtype = DType::kInt8}).cache.context, chosen.cache.context * 19 / 10);
  EXPECT_EQ(plan({.context = 1000, .batch = 3}).cache.pages, 96);
  EXPECT_NE(
      message_of(Fault::kLimit, [&] { plan({.context = 65536}); }).find("this machine has 8589934592 free"),
      std::string::npos);
}

TEST(Budget, LeavesRoomForAnImageEncoder) {
  constexpr uint64_t kFree = uint64_t{8} << 30;
  models::Dimensions sizes{32, 4096, 14336, 32, 8, 128, 128256, 131072, 131072, 0, 0, 4'000'000'000};
  const std::vector<nn::LayerState> states(32, {PagedAttention{.kv_heads = 8, .depth = 128}.page_bytes()});
  const auto cache_bytes = [&] {
    return make_budget(sizes, states, {}, {2048, 128}, demand_on_host(sizes, {2048, 128}),
                       {kFree, "this machine"})
        .cache_bytes;
  };
  const uint64_t alone = cache_bytes();
  sizes.encoder_bytes = 800'000'000;
  EXPECT_LT(cache_bytes() + sizes.encoder_bytes, alone);
  sizes.encoder_bytes = kFree;
  EXPECT_GT(cache_bytes(), alone / 5);
}

TEST(TextStream, HoldsBackPartsOfCharactersAndOfStopStrings) {
  TextStream stream({"END", "é!"}, true);
  EXPECT_EQ(stream.add(" a\xE2\x82", false), "a");
  EXPECT_EQ(stream.add("\xAC E", false), "€ ");
  EXPECT_EQ(stream.add("N", false), "");
  EXPECT_EQ(stream.add("E\xC3", false), "ENE");
  EXPECT_EQ(stream.add("\xA9", false), "");
  EXPECT_EQ(stream.add("? ENDé!", false), "é? ");
  EXPECT_EQ(stream.stop(), "END");
  EXPECT_EQ(TextStream({"END"}, false).add(" EN\xE2", true), " EN\uFFFD");
}

}  // namespace
}  // namespace doppio::generate
