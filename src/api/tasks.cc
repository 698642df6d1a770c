// doppio_embedder and doppio_classifier.
#include <doppio/tasks.h>

#include "api/language_model.h"
#include "api/options.h"
#include "api/task_loader.h"
#include "core/convert.h"
#include "core/file_ledger.h"
#include "tasks/classifier.h"
#include "tasks/embedder.h"
#include "tasks/probabilities.h"

namespace doppio::api {

// What both handles have beside their tasks.
struct TaskFacts {
  std::string path;
  const doppio_model* loaded;
  std::vector<const char*> labels = {};
  doppio_task_info info = {};
};

}  // namespace doppio::api

struct doppio_embedder : doppio::api::TaskFacts {
  doppio_embedder(TaskFacts facts, const doppio::tasks::Loader& loader,
                  const doppio::tasks::ModelSource& source)
      : TaskFacts(std::move(facts)), task(loader, source) {}

  doppio::tasks::Embedder task;
};

struct doppio_classifier : doppio::api::TaskFacts {
  template <typename... Arguments>
  explicit doppio_classifier(TaskFacts facts, const Arguments&... arguments)
      : TaskFacts(std::move(facts)), task(arguments...) {}

  doppio::tasks::Classifier task;
};

namespace doppio::api {
namespace {

using Texts = std::vector<std::string_view>;

std::optional<std::string> optional_text(const char* characters) {
  return characters != nullptr ? std::optional<std::string>(characters) : std::nullopt;
}

Texts view_texts(const doppio_string* texts, size_t count) {
  Texts views;
  for (const doppio_string& one : span_of(texts, count, "list of texts"))
    views.emplace_back(span_of(one.data, one.size, "text").data(), one.size);
  return views;
}

Tensors host_tensors(const doppio_tensor* const* tensors, size_t count) {
  Tensors list;
  for (const doppio_tensor* one : span_of(tensors, count, "list of tensors"))
    list.push_back(on_host(required(one, "tensor").value));
  return list;
}

void describe_towers(const tasks::Towers& towers, doppio_task_info& info) {
  info.takes_text = towers.takes_text() ? 1 : 0;
  info.takes_images = towers.takes_images() ? 1 : 0;
  if (!towers.takes_text()) return;
  info.max_tokens = static_cast<uint32_t>(towers.text().max_tokens());
  info.vocabulary_size = towers.text().tokenizer().size();
}

template <typename Handle>
doppio_status load_task(
    const char* path, const doppio_task_options* options, Handle** handle,
    FunctionRef<Handle*(const TaskLoader&, const tasks::ModelSource&, const doppio_task_options&)> make) {
  const auto body = [&] {
    Handle*& result = required(handle, "result");
    const doppio_task_options given = read_options(options);
    const TaskLoader loader(given.model, given.images, given.loaded);
    // A model that is loaded already came from the ONNX file, if its folder has one.
    const hub::Need need = given.loaded != nullptr ? hub::Need::kGraph : hub::Need::kAnyModel;
    const tasks::ModelSource source(loader.locate(&required(path, "path"), need));
    if (given.loaded != nullptr && (source.has_towers() || source.is_causal()))
      reject("the task must load this model itself");
    std::unique_ptr<Handle> loaded(make(loader, source, given));
    FileLedger::expect_inputs_unchanged();
    result = loaded.release();
  };
  return guard(body, path);
}

std::vector<Tensors> run_elsewhere(const doppio_model& model, const doppio_batch_options& given,
                                   const std::vector<Tensors>& batches) {
  std::deque<doppio_tensor> tensors;
  std::vector<std::vector<doppio_input>> inputs(batches.size());
  std::vector<doppio_sample> samples;
  for (const Tensors& batch : batches) {
    std::vector<doppio_input>& list = inputs[samples.size()];
    for (size_t index = 0; index < batch.size(); ++index)
      list.push_back({model.inputs[index].name.c_str(), &tensors.emplace_back(doppio_tensor{batch[index]})});
    samples.push_back({list.data(), list.size()});
  }
  std::vector<doppio_tensor*> outputs(batches.size() * model.outputs.size());
  const int failed = given.run_model(given.user, samples.data(), samples.size(), outputs.data());
  const std::vector<std::unique_ptr<doppio_tensor>> owned(outputs.begin(), outputs.end());
  if (failed != 0) fail(Fault::kCancelled, "the run was cancelled");

  std::vector<Tensors> results(batches.size());
  for (size_t index = 0; index < owned.size(); ++index)
    results[index / model.outputs.size()].push_back(
        required(owned[index].get(), "output of run_model").value);
  return results;
}

// Runs `work` with the call's options, and hands over what it gives.
template <typename Handle>
doppio_status call_task(const Handle* handle, const doppio_batch_options* options, doppio_tensor** rows,
                        FunctionRef<Tensor(const tasks::EmbedOptions&)> work) {
  const auto body = [&] {
    doppio_tensor*& result = required(rows, "result");
    const doppio_model* loaded = required(handle, "task").loaded;
    const doppio_batch_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    if (std::is_same_v<Handle, doppio_classifier> && (given.dimensions != 0 || given.normalizes != 0))
      reject("only an embedding has dimensions, and can be normalised");
    if (given.run_model != nullptr && loaded == nullptr)
      reject("run_model needs a model that was loaded already");

    tasks::EmbedOptions resolved;
    resolved.run = resolve(run);
    resolved.prompt = optional_text(given.prompt);
    resolved.prompt_name = optional_text(given.prompt_name);
    resolved.max_tokens = given.max_tokens;
    resolved.dimensions = given.dimensions;
    resolved.normalizes = given.normalizes != 0;
    resolved.progress = [&](size_t done) {
      if (given.progress != nullptr && given.progress(given.user, done) != 0)
        fail(Fault::kCancelled, "the run was cancelled");
    };
    if (given.run_model != nullptr)
      resolved.run_model = [&](const std::vector<Tensors>& batches) {
        return run_elsewhere(*loaded, given, batches);
      };
    result = new doppio_tensor{work(resolved)};
  };
  return guard(body, handle != nullptr ? handle->path.c_str() : nullptr);
}

// The same for texts. `work` gets them encoded.
template <typename Handle, typename Work>
doppio_status call_on_texts(const Handle* handle, FunctionRef<std::pair<Texts, Texts>()> read,
                            const doppio_batch_options* options, doppio_tensor** rows,
                            doppio_tensor** lengths, Work work) {
  return call_task(handle, options, rows, [&](const tasks::EmbedOptions& resolved) {
    const auto [texts, seconds] = read();
    const std::vector<tasks::EncodedText> encoded =
        handle->task.towers().text().encode(texts, seconds, resolved);
    Tensor result = work(encoded, resolved);
    Integers counts;
    for (const tasks::EncodedText& one : encoded) counts.push_back(static_cast<int64_t>(one.whole_length));
    if (lengths != nullptr) *lengths = new doppio_tensor{Tensor::from(counts)};
    return result;
  });
}

tasks::EncodedText read_tokens(const Tensor& tensor, const tasks::TextModel& model, int64_t limit) {
  if (tensor.rank() != 1 || !is_integer(tensor.dtype()))
    reject("a list of tokens cannot be {}", describe(tensor));
  if (tensor.size() > limit)
    fail(Fault::kLimit, "a text has {} tokens, but the most is {}", tensor.size(), limit);
  tasks::EncodedText encoded;
  for (const int64_t token : tensor.to_integers()) {
    if (token < 0 || token >= model.tokenizer().size())
      reject("there is no token {} in a vocabulary of {}", token, model.tokenizer().size());
    encoded.tokens.push_back(static_cast<int32_t>(token));
  }
  encoded.types.resize(encoded.tokens.size());
  return encoded;
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

int doppio_is_embedding_model(const char* path) {
  bool result = false;
  guard([&] {
    result =
        tasks::is_embedding_model(TaskLoader(nullptr).locate(&required(path, "path"), hub::Need::kSettings));
  });
  return result ? 1 : 0;
}

doppio_status doppio_embedder_load(const char* path, const doppio_task_options* options,
                                   doppio_embedder** embedder) {
  return load_task<doppio_embedder>(path, options, embedder,
                                    [&](const auto& loader, const auto& files, const auto& given) {
                                      if (given.label_count != 0 || given.label_template != nullptr)
                                        reject("an embedder has no labels");
                                      auto* result = new doppio_embedder({path, given.loaded}, loader, files);
                                      describe_towers(result->task.towers(), result->info);
                                      return result;
                                    });
}

void doppio_embedder_release(doppio_embedder* embedder) { delete embedder; }

const doppio_task_info* doppio_embedder_get_info(const doppio_embedder* embedder) {
  return embedder != nullptr ? &embedder->info : nullptr;
}

doppio_status doppio_embed_texts(const doppio_embedder* embedder, const doppio_string* texts, size_t count,
                                 const doppio_batch_options* options, doppio_tensor** embeddings,
                                 doppio_tensor** lengths) {
  return call_on_texts(
      embedder, [&] { return std::pair(view_texts(texts, count), Texts()); }, options, embeddings, lengths,
      [&](const auto& encoded, const auto& resolved) { return embedder->task.embed(encoded, resolved); });
}

doppio_status doppio_embed_images(const doppio_embedder* embedder, const doppio_tensor* const* images,
                                  size_t count, const doppio_batch_options* options,
                                  doppio_tensor** embeddings) {
  return call_task(embedder, options, embeddings, [&](const tasks::EmbedOptions& resolved) {
    return embedder->task.embed(host_tensors(images, count), resolved);
  });
}

doppio_status doppio_embedder_encode(const doppio_embedder* embedder, doppio_string text,
                                     const doppio_batch_options* options, doppio_tensor** tokens) {
  return call_task(embedder, options, tokens, [&](const tasks::EmbedOptions& resolved) {
    const tasks::TextModel& model = embedder->task.towers().text();
    return Tensor::from(model.tokenizer().encode(model.prompt(resolved) + string_of(text), {}).tokens);
  });
}

doppio_status doppio_embed_tokens(const doppio_embedder* embedder, const doppio_tensor* const* tokens,
                                  size_t count, const doppio_batch_options* options,
                                  doppio_tensor** embeddings) {
  return call_task(embedder, options, embeddings, [&](const tasks::EmbedOptions& resolved) {
    const tasks::TextModel& model = embedder->task.towers().text();
    std::vector<tasks::EncodedText> texts;
    for (const Tensor& one : host_tensors(tokens, count))
      texts.push_back(read_tokens(one, model, model.max_tokens(resolved.max_tokens)));
    return embedder->task.embed(texts, resolved);
  });
}

doppio_status doppio_classifier_load(const char* path, const doppio_task_options* options,
                                     doppio_classifier** classifier) {
  return load_task<doppio_classifier>(
      path, options, classifier, [&](const auto& loader, const auto& files, const auto& given) {
        const Texts labels = view_texts(given.labels, given.label_count);
        auto* result = new doppio_classifier({path, given.loaded}, loader, files,
                                             std::vector<std::string>(labels.begin(), labels.end()),
                                             optional_text(given.label_template));
        describe_towers(result->task.towers(), result->info);
        if (result->task.compares()) result->info.takes_text = 0;
        for (const std::string& label : result->task.labels()) result->labels.push_back(label.c_str());
        result->info.labels = result->labels.data();
        result->info.label_count = result->labels.size();
        return result;
      });
}

void doppio_classifier_release(doppio_classifier* classifier) { delete classifier; }

const doppio_task_info* doppio_classifier_get_info(const doppio_classifier* classifier) {
  return classifier != nullptr ? &classifier->info : nullptr;
}

doppio_status doppio_classify_texts(const doppio_classifier* classifier, const doppio_string* texts,
                                    const doppio_string* seconds, size_t count,
                                    const doppio_batch_options* options, doppio_tensor** scores,
                                    doppio_tensor** lengths) {
  return call_on_texts(
      classifier,
      [&] {
        return std::pair(view_texts(texts, count), view_texts(seconds, seconds != nullptr ? count : 0));
      },
      options, scores, lengths,
      [&](const auto& encoded, const auto& resolved) {
        return classifier->task.classify(encoded, resolved);
      });
}

doppio_status doppio_classify_images(const doppio_classifier* classifier, const doppio_tensor* const* images,
                                     size_t count, const doppio_batch_options* options,
                                     doppio_tensor** scores) {
  return call_task(classifier, options, scores, [&](const tasks::EmbedOptions& resolved) {
    tasks::expect_no_text_options(resolved);
    return classifier->task.classify(host_tensors(images, count), resolved);
  });
}

doppio_status doppio_rerank(const doppio_classifier* classifier, doppio_string query,
                            const doppio_string* texts, size_t count, const doppio_batch_options* options,
                            doppio_tensor** scores, doppio_tensor** lengths) {
  return call_on_texts(
      classifier, [&] { return std::pair(Texts(count, view_texts(&query, 1)[0]), view_texts(texts, count)); },
      options, scores, lengths,
      [&](const auto& encoded, const auto& resolved) { return classifier->task.rerank(encoded, resolved); });
}

doppio_status doppio_to_probabilities(const doppio_tensor* scores, int are_independent,
                                      doppio_tensor** probabilities) {
  return guard([&] {
    doppio_tensor*& result = required(probabilities, "result");
    const Tensor rows = convert(on_host(required(scores, "tensor").value), DType::kFloat64).clone();
    if (rows.rank() == 0) reject("scores need an axis of classes");
    for (int64_t first = 0; first < rows.size(); first += rows.shape().back())
      tasks::to_probabilities({rows.data<double>() + first, static_cast<size_t>(rows.shape().back())},
                              are_independent != 0);
    result = new doppio_tensor{rows};
  });
}
