// Fuzzes the files of the models that embed, classify, transcribe and generate. An input names a case of
// tests/expected, whose weights are used, and then has the folder's other files, with a separator before
// each.
#include <doppio/doppio.hpp>

#include <fstream>

#include "scratch_file.h"

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparator = "\n--\n";
constexpr uint64_t kMemoryLimit = 16 << 20;
constexpr int kMostPolls = 2000;
constexpr const char* kFiles[] = {"config.json",
                                  "tokenizer.json",
                                  "tokenizer_config.json",
                                  "vocab.txt",
                                  "vocab.json",
                                  "merges.txt",
                                  "modules.json",
                                  "sentence_bert_config.json",
                                  "config_sentence_transformers.json",
                                  "1_Pooling/config.json",
                                  "2_Dense/config.json",
                                  "preprocessor_config.json",
                                  "processor_config.json",
                                  "generation_config.json",
                                  "chat_template.jinja"};

std::string_view take_part(std::string_view& rest) {
  const std::string_view part = rest.substr(0, rest.find(kSeparator));
  rest.remove_prefix(std::min(rest.size(), part.size() + kSeparator.size()));
  return part;
}

// An empty part is no file.
bool write_folder(const fs::path& folder, std::string_view rest) {
  const std::string_view name = take_part(rest);
  fs::path source;
  for (const fs::directory_entry& entry : fs::directory_iterator(DOPPIO_CASES))
    source = entry.path().filename() == name ? entry.path() / "model" : source;
  if (source.empty()) return false;

  fs::remove_all(folder);
  for (const char* inner : {"1_Pooling", "2_Dense"}) fs::create_directories(folder / inner);
  for (const char* weights : {"model.safetensors", "2_Dense/model.safetensors"}) {
    if (fs::exists(source / weights)) fs::copy_file(source / weights, folder / weights);
  }
  for (const char* file : kFiles) {
    if (const std::string_view part = take_part(rest); !part.empty()) std::ofstream(folder / file) << part;
  }
  return true;
}

// Bad input may be an error, but never an internal one.
template <typename Function>
void attempt(Function use) {
  try {
    use();
  } catch (const doppio::Error& error) {
    if (error.status() == DOPPIO_ERROR_INTERNAL) throw;
  }
}

template <typename Task, typename OnTexts, typename OnImages>
void use_task(const Task& task, OnTexts on_texts, OnImages on_images) {
  const std::vector<std::string> texts = {"the Cat sat", "", "a dog \u00E9\U0001F642 on a mat"};
  const std::vector<doppio::Tensor> images = {doppio::Tensor::zeros(DOPPIO_UINT8, {9, 14, 3})};
  if (task.info().takes_text != 0) attempt([&] { on_texts(task, texts); });
  if (task.info().takes_images != 0) attempt([&] { on_images(task, images); });
}

void use_encoder(const std::string& folder, const doppio::ModelOptions& model) {
  attempt([&] {
    use_task(
        doppio::Embedder::load(folder, {model}),
        [](const auto& task, const auto& texts) { task.embed(texts); },
        [](const auto& task, const auto& images) { task.embed_images(images); });
  });
  for (const std::vector<std::string>& labels : {std::vector<std::string>(), {"a cat", "a dog"}}) {
    attempt([&] {
      use_task(
          doppio::Classifier::load(folder, {.model = model, .labels = labels}),
          [](const auto& task, const auto& texts) { task.classify_pairs(texts, texts); },
          [](const auto& task, const auto& images) { task.classify_images(images); });
    });
  }
}

void use_transcriber(const std::string& folder, const doppio::ModelOptions& model, bool timestamps) {
  constexpr int64_t kSamples = 4000;
  doppio::Tensor sound = doppio::Tensor::zeros(DOPPIO_FLOAT32, {kSamples});
  for (int64_t index = 0; index < kSamples; ++index)
    sound.data<float>()[index] = index % 40 < 20 ? 0.5F : -0.5F;
  doppio::TranscribeOptions options = {.timestamps = timestamps};
  options.run.cancelled = [polls = 0]() mutable { return ++polls > kMostPolls; };
  doppio::Transcriber::load(folder, {model}).transcribe(sound, 16000, options).write(DOPPIO_TRANSCRIPT_VTT);
}

void use_language_model(const std::string& folder, const doppio::ModelOptions& options) {
  const auto model = doppio::LanguageModel::load(folder, {.model = options, .context = 512});
  model.logits(std::vector<int32_t>{1, 2, 3});
  model.prepare({{"user", {doppio::Tensor::zeros(DOPPIO_UINT8, {9, 14, 3}), "Why?"}}}).logits();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile scratch("unused");
  const std::string folder = fs::path(scratch.holding(nullptr, 0)).replace_filename("model");
  if (!write_folder(folder, {reinterpret_cast<const char*>(data), size})) return 0;

  doppio::ModelOptions model;
  model.threads = 1;
  model.memory_limit = kMemoryLimit;
  use_encoder(folder, model);
  attempt([&] { use_transcriber(folder, model, size % 2 == 0); });
  attempt([&] { use_language_model(folder, model); });
  return 0;
}
