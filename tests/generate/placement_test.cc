// However a model is divided between GPUs and the host, it gives transformers' logits, and the text of one
// device.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "backends/cpu/backend.h"
#include "formats/tensor_file.h"
#include "generate/scheduler.h"
#include "gpus.h"
#include "random_weights.h"

namespace doppio::generate {
namespace {

using Tokens = std::vector<int32_t>;

const std::string kCases = "tests/expected/cases/";
const ModelOptions kExact = {.precision = Precision::kFp32};

struct Split {
  int gpus = 1;
  int64_t cpu_layers = 0;
  std::vector<uint64_t> gpu_memory = {};
};

Backends backends_for(const Split& split, const ModelOptions& options) {
  Backends backends = {cpu::create_backend(options), split.gpus > 0 ? open_gpu(options, 0) : nullptr};
  for (int number = 1; number < split.gpus; ++number) backends.further.push_back(open_gpu(options, number));
  return backends;
}

class DividedModel {
 public:
  DividedModel(const std::string& name, const Split& split, const ModelOptions& options = kExact,
               const models::Adapter& adapter = {})
      : decoder_(models::open_checkpoint(kCases + name + "/model"),
                 {.context = name == "gpt2" ? 80 : 320,
                  .batch = 2,
                  .dtype = DType::kFloat32,
                  .gpu_memory = split.gpu_memory,
                  .cpu_layers = split.cpu_layers},
                 options, backends_for(split, options), adapter),
        scheduler_(decoder_, std::make_unique<Drafter>(decoder_, RowPrices::of(decoder_))) {}

  const Division& division() const { return decoder_.division(); }

  Tensor logits(const Tokens& prompt, int64_t first = 0, const RunOptions& options = {}) {
    return scheduler_.logits(scheduler_.submit({.prompt = prompt, .logits_from = first}), options);
  }

  // Of a batch, in which the later prompts share the first one's start.
  std::vector<Tokens> texts(const Tokens& prompt) {
    std::vector<Scheduler::Handle> sequences;
    std::vector<Tokens> texts;
    for (const int length : {45, 41, 5}) {
      sequences.push_back(
          scheduler_.submit({.prompt = Tokens(prompt.begin(), prompt.begin() + length), .max_tokens = 12}));
      scheduler_.token(sequences.back(), 0, {});
    }
    for (const Scheduler::Handle& sequence : sequences) {
      scheduler_.token(sequence, 11, {});
      texts.push_back(sequence->tokens);
    }
    return texts;
  }

  // Each step's "kernel on device", for the nodes whose names contain `part`.
  std::vector<std::string> steps(const Tokens& prompt, std::string_view part) {
    std::vector<std::string> steps;
    logits(prompt, 0, {.observe = [&](const StepReport& step) {
             if (step.node.find(part) != std::string::npos)
               steps.push_back(step.kernel + " on " + step.device);
           }});
    return steps;
  }

 private:
  Decoder decoder_;
  Scheduler scheduler_;
};

Tensor stored(const std::string& name, const char* file) {
  return load_tensor(TensorPath::parse(kCases + name + "/" + file), {});
}

Tokens stored_prompt(const std::string& name) {
  const Integers tokens = stored(name, "tokens.npy").to_integers();
  return {tokens.begin(), tokens.end()};
}

// Relative to the largest.
double largest_error(const Tensor& actual, const Tensor& expected) {
  const std::vector<float> found = actual.to_floats();
  const std::vector<float> wanted = expected.to_floats();
  double error = found.size() == wanted.size() ? 0 : INFINITY;
  double largest = 0;
  for (size_t index = 0; index < std::min(found.size(), wanted.size()); ++index) {
    error =
        std::isnan(found[index]) ? INFINITY : std::max<double>(error, std::abs(found[index] - wanted[index]));
    largest = std::max<double>(largest, std::abs(wanted[index]));
  }
  return error / largest;
}

// The least that a GPU must give, which holds no weight or cache but what happens to fit in the rounding.
uint64_t least_memory(const std::string& name) {
  uint64_t refused = 0;
  uint64_t enough = uint64_t{1} << 29;
  while (enough - refused > 1024) {
    const uint64_t middle = (refused + enough) / 2;
    try {
      const DividedModel model(name, {.gpu_memory = {middle}});
      enough = middle;
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::kLimit) << error.what();
      refused = middle;
    }
  }
  return enough;
}

class Dividing : public ::testing::Test {
 protected:
  void SetUp() override {
    if (open_gpu(kExact, 0) == nullptr) GTEST_SKIP() << "there is no GPU";
  }
};

class DividingAFamily : public Dividing, public ::testing::WithParamInterface<const char*> {};

TEST_P(DividingAFamily, ChangesNoResult) {
  const std::string name = GetParam();
  const Tokens prompt = stored_prompt(name);
  const Tensor expected = stored(name, "expected-0-logits.npy");
  const std::vector<Tokens> texts = DividedModel(name, {.gpus = 0}).texts(prompt);
  const uint64_t least = least_memory(name);
  const MemoryUse whole = DividedModel(name, {}).division().memories[0];
  const uint64_t held = whole.weight_bytes + whole.cache_bytes;

  for (const Split& split : {Split{.cpu_layers = 1}, Split{.gpus = 2}, Split{.gpu_memory = {least}},
                             Split{.gpus = 2, .gpu_memory = {least + held / 4, least + held / 8}}}) {
    DividedModel model(name, split);
    SCOPED_TRACE(model.division().description);
    EXPECT_LT(largest_error(model.logits(prompt), expected), 1e-4);
    EXPECT_EQ(model.texts(prompt), texts);
    ASSERT_GT(model.division().memories.size(), 1U);
    EXPECT_GT(model.division().memories[1].weight_bytes + model.division().memories[1].cache_bytes, 1024U);
    for (size_t gpu = 0; gpu < split.gpu_memory.size(); ++gpu)
      EXPECT_LE(model.division().memories[gpu].total(), split.gpu_memory[gpu]);
  }
}

INSTANTIATE_TEST_SUITE_P(, DividingAFamily,
                         ::testing::Values("llama", "gpt2", "gemma4-shared", "gemma4-moe", "gpt-oss-limited",
                                           "deepseek", "qwen3.5-moe", "nemotron-h-latent", "lfm2-moe",
                                           "flash-next"));

TEST_F(Dividing, ExpertsLeaveBeforeAttentionAndTheCache) {
  const MemoryUse whole = DividedModel("qwen3.5-moe", {}).division().memories[0];
  const uint64_t least = least_memory("qwen3.5-moe");
  const uint64_t held = whole.weight_bytes + whole.cache_bytes;
  std::set<int> stages;
  for (uint64_t bytes = least; bytes < least + held; bytes += held / 100) {
    const std::string description =
        DividedModel("qwen3.5-moe", {.gpu_memory = {bytes}}).division().description;
    const auto has = [&](const char* part) { return description.find(part) != std::string::npos; };
    EXPECT_TRUE(!has("experts") || has("1 of 1 embedding tables")) << description;
    EXPECT_TRUE(!has("other products") || has("2 of 2 layers of experts")) << description;
    EXPECT_TRUE(!has("caches") || has("13 of 13 other products")) << description;
    stages.insert(has("caches") ? 3 : has("other products") ? 2 : has("experts") ? 1 : 0);
  }
  EXPECT_TRUE(stages.contains(1) && stages.contains(2) && stages.contains(3));
}

TEST_F(Dividing, ALongPromptStreamsTheWeightsThatAShortOneLeavesToTheCpu) {
  if (open_gpu(kExact, 0)->name().starts_with("vulkan")) GTEST_SKIP() << "Vulkan streams no weights";
  DividedModel model("llama", {.cpu_layers = 99}, {});
  const std::vector<std::string> few = model.steps(Tokens(3, 5), "ffn_");
  const std::vector<std::string> many = model.steps(Tokens(100, 5), "ffn_");
  ASSERT_FALSE(few.empty() || many.empty());
  for (const std::string& step : few) EXPECT_TRUE(step.ends_with(" on cpu")) << step;
  for (const std::string& step : many) EXPECT_NE(step.find("streamed on"), std::string::npos) << step;
  const Tensor expected = stored("llama", "expected-0-logits.npy");
  EXPECT_LT(largest_error(model.logits(stored_prompt("llama")), expected), 1e-2);
}

TEST_F(Dividing, AnAdapterChangesTheLogitsAsOnOneDevice) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  const auto draw = [&] { return uniform(weights_generator()); };
  models::Adapter adapter =
      models::make_adapter(models::open_checkpoint(kCases + "llama/model"), {"", 2, 1, {}}, draw);
  for (auto& [module, update] : adapter.updates)
    std::generate_n(update.up.data<float>(), update.up.size(), draw);
  const Tokens prompt = stored_prompt("llama");
  const Tensor expected = DividedModel("llama", {.gpus = 0}, kExact, adapter).logits(prompt);
  EXPECT_GT(largest_error(expected, stored("llama", "expected-0-logits.npy")), 0.05);
  EXPECT_LT(largest_error(DividedModel("llama", {.gpus = 2, .cpu_layers = 1}, kExact, adapter).logits(prompt),
                          expected),
            1e-4);
}

TEST_F(Dividing, ASharedExpertIsQueuedBetweenTheCopiesAndTheCpusExperts) {
  DividedModel model("deepseek", {.cpu_layers = 99});
  std::vector<std::string> nodes;
  model.logits({1, 2, 3}, 0, {.observe = [&](const StepReport& step) {
                 nodes.push_back(step.op == "Copy" ? step.kernel : step.node);
               }});
  const auto experts =
      std::ranges::find_if(nodes, [](const std::string& node) { return node.ends_with(".experts"); });
  ASSERT_NE(experts, nodes.end());
  const auto copy = std::find(std::make_reverse_iterator(experts), nodes.rend(), "download").base();
  EXPECT_TRUE(
      std::any_of(copy, experts, [](const std::string& node) { return node.ends_with("ffn_down_shexp"); }));
}

TEST_F(Dividing, MemoryThatIsTakenAfterLoadingIsAnErrorThatPasses) {
  DividedModel model("llama", {.cpu_layers = 1});
  const Tokens prompt = stored_prompt("llama");
  const std::unique_ptr<Backend> other = open_gpu(kExact, 0);
  std::vector<std::shared_ptr<std::byte>> taken;
  for (uint64_t bytes = other->device()->free_bytes(); bytes > 1024;) {
    try {
      taken.push_back(other->device()->allocate(bytes));
    } catch (const Error&) {
      bytes /= 2;
    }
  }
  try {
    model.logits(prompt);
    ADD_FAILURE() << "there was no error";
  } catch (const Error& error) {
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, "out of memory", error.what());
  }
  taken.clear();
  EXPECT_LT(largest_error(model.logits(prompt), stored("llama", "expected-0-logits.npy")), 1e-4);
}

// Its layer is the last one's copy.
models::Checkpoint with_draft_head(const std::string& name) {
  models::Checkpoint checkpoint =
      models::open_checkpoint(kCases + name + "/model", models::Part::kWithDraftHead);
  nn::StoredTensors& tensors = checkpoint.tensors;
  for (const auto& [key, tensor] : nn::StoredTensors(tensors)) {
    if (key.starts_with("blk.1.")) tensors["blk.2" + key.substr(key.find('.', 4))] = tensor;
  }
  const int64_t width = tensors["output_norm.weight"].shape[0];
  tensors["blk.2.nextn.enorm.weight"] = tensors["blk.2.nextn.hnorm.weight"] = tensors["output_norm.weight"];
  tensors["blk.2.nextn.eh_proj.weight"] = {
      Encoding::kF16, {width, 2 * width}, random_weights(Encoding::kF16, width, 2 * width)};
  return checkpoint;
}

TEST_F(Dividing, ChangesNoGuessOfADraftHeadOrADraftModel) {
  for (const char* name : {"deepseek", "qwen3.5-moe"}) {
    const models::Checkpoint checkpoint = with_draft_head(name);
    const auto transcript = [&](const Split& split) {
      const CacheOptions cache = {.context = 256, .dtype = DType::kFloat32, .cpu_layers = split.cpu_layers};
      const Decoder decoder(checkpoint, cache, kExact, backends_for(split, kExact), {},
                            models::Part::kWithDraftHead);
      const Decoder twin(checkpoint, cache, kExact, backends_for(split, kExact));
      Scheduler plain(decoder);
      Request request = {.prompt = stored_prompt(name), .max_tokens = 40, .sampling = {.temperature = 0.3F}};
      request.prompt.resize(40);
      Tokens guesses;
      const Scheduler::Handle first = plain.submit(request);
      for (int64_t index = 0; index < request.max_tokens; ++index) {
        plain.token(first, index, {});
        guesses.push_back(first->head_guess.value_or(-1));
      }
      const std::vector<DraftToken> draft =
          ModelDrafter(twin).propose({request, request.prompt}, {},
                                     [](std::span<const DraftToken> so_far) { return so_far.size() < 7; });
      EXPECT_TRUE(std::ranges::equal(draft, std::span(first->tokens).subspan(40, 7), {}, &DraftToken::token));
      return guesses;
    };
    const Tokens expected = transcript({.gpus = 0});
    EXPECT_GT(std::set(expected.begin(), expected.end()).size(), 3U);
    EXPECT_EQ(transcript({}), expected);
    EXPECT_EQ(transcript({.gpus = 2, .cpu_layers = 1}), expected);
  }
}

TEST_F(Dividing, SizesThatCannotHoldAreRefused) {
  EXPECT_THROW(DividedModel("llama", {.gpu_memory = {1000}}), Error);
  EXPECT_THROW(DividedModel("llama", {.gpu_memory = {1 << 28, 1 << 28}}), Error);
  EXPECT_THROW(DividedModel("llama", {.gpus = 0, .cpu_layers = 1}), Error);
}

}  // namespace
}  // namespace doppio::generate
