// doppio_train_adapter(), doppio_train_language_model() and doppio_train_classifier().
#include <doppio/language.h>

#include "api/handles.h"
#include "api/hub.h"
#include "api/options.h"
#include "api/task_loader.h"
#include "api/train.h"
#include "models/new_model.h"
#include "tasks/adapter_training.h"
#include "tasks/classifier_training.h"
#include "tasks/language_training.h"

namespace doppio::api {
namespace {

doppio_train_options read_language_options(const doppio_train_options* options) {
  const doppio_train_options training = read_options(options);
  if (training.label_count != 0 || training.preprocessor != nullptr)
    reject("a language model has no labels and no preprocessor");
  if (training.loss != DOPPIO_LOSS_AUTOMATIC && training.loss != DOPPIO_LOSS_CROSS_ENTROPY)
    reject("a language model's loss is the cross-entropy");
  return training;
}

// The usual rate would undo what a model has learnt. This one is transformers' own.
void prefer_tuning_rate(doppio_train_options& training) {
  constexpr double kTuningRate = 5e-5;
  if (training.learning_rate == 0 && training.optimizer == DOPPIO_OPTIMIZER_ADAMW)
    training.learning_rate = kTuningRate;
}

// For either kind of options.
template <typename Options>
tasks::TrainingText read_training_text(std::string_view characters, const Options& given,
                                       const doppio_model_options& options) {
  return {characters, given.has_conversations != 0, given.context,
          resolve(options, Workload::kTraining).notice};
}

void check_adapter_options(const doppio_adapter_options& given, const doppio_train_options& training) {
  constexpr double kLargestAlpha = 1e9;
  if (!(given.alpha >= 0 && given.alpha <= kLargestAlpha))
    reject("alpha must be from 0 to {}, but is {}", kLargestAlpha, given.alpha);
  if (given.start != nullptr && (given.rank != 0 || given.alpha != 0 || given.module_count != 0))
    reject("the adapter to start from has its own rank, alpha and modules");
  if (training.frozen_count != 0 || training.new_classes != 0 || training.head_only != 0)
    reject("an adapter's weights are chosen by its modules, and there is no new head");
}

tasks::AdapterTraining read_adapter_training(const std::string& model, std::string_view characters,
                                             const doppio_adapter_options& given,
                                             const doppio_model_options& options) {
  std::vector<std::string> modules;
  for (const char* module : span_of(given.modules, given.module_count, "list of modules"))
    modules.emplace_back(&required(module, "module's name"));
  return {.checkpoint_path = locate(model, hub::Need::kCheckpoint, options).path,
          .start = given.start != nullptr ? locate_path(given.start, hub::Need::kAdapter, options) : "",
          .rank = given.rank,
          .alpha = given.alpha,
          .modules = std::move(modules),
          .samples = read_training_text(characters, given, options)};
}

tasks::LabelledTexts read_labelled_texts(const doppio_classifier_data& data) {
  if (data.table != nullptr) {
    if (data.count != 0) reject("give a table or lists of texts and labels, not both");
    const tasks::TableColumns columns = {data.text_column != nullptr ? data.text_column : "",
                                         data.label_column != nullptr ? data.label_column : ""};
    return within(data.table, [&] {
      return tasks::read_table(characters_of(MappedFile::open(data.table)->bytes()), columns);
    });
  }
  if (data.text_column != nullptr || data.label_column != nullptr) reject("only a table has columns");
  tasks::LabelledTexts samples;
  for (const doppio_string& words : span_of(data.texts, data.count, "list of texts"))
    samples.texts.push_back(string_of(words));
  for (const char* label : span_of(data.labels, data.count, "list of labels"))
    samples.labels.emplace_back(&required(label, "label"));
  return samples;
}

doppio_train_options read_classifier_options(const doppio_train_options* options) {
  doppio_train_options training = read_options(options);
  if (training.loss != DOPPIO_LOSS_AUTOMATIC || training.new_classes != 0 || training.label_count != 0 ||
      training.preprocessor != nullptr)
    reject(
        "a classifier's loss, classes and labels follow from its texts' labels, and it has no preprocessor");
  if (training.head_only == 0) prefer_tuning_rate(training);
  return training;
}

}  // namespace
}  // namespace doppio::api

doppio_status doppio_train_adapter(const char* path, const char* output_path, doppio_string text,
                                   const doppio_adapter_options* adapter, const doppio_train_options* options,
                                   const doppio_train_report** report) {
  using namespace doppio::api;
  return guard([&] {
    const doppio_adapter_options given = read_options(adapter);
    const doppio_train_options training = read_language_options(options);
    check_adapter_options(given, training);
    const std::string characters = string_of(text);

    doppio::train::Job job = {&required(path, "path"), &required(output_path, "output's path")};
    job.open = [&](doppio::train::Job& running) {
      return doppio::tasks::open_adapted(
          running, read_adapter_training(path, characters, given, read_options(training.model)));
    };
    const doppio_train_report* result = train_model(std::move(job), training);
    if (report != nullptr) *report = result;
  });
}

doppio_status doppio_train_language_model(const char* path, const char* output_path, doppio_string text,
                                          const doppio_language_training_options* language,
                                          const doppio_train_options* options,
                                          const doppio_train_report** report) {
  using namespace doppio::api;
  return guard([&] {
    const doppio_language_training_options given = read_options(language);
    doppio_train_options training = read_language_options(options);
    if (training.new_classes != 0 || training.head_only != 0)
      doppio::reject("a language model has no head of classes; freeze the weights that are to stay");
    const std::string characters = string_of(text);

    doppio::train::Job job = {&required(path, "path"), &required(output_path, "output's path")};
    const bool is_new = doppio::models::is_config(job.model_path);
    if (!is_new) prefer_tuning_rate(training);
    job.open = [&](doppio::train::Job& running) {
      const doppio_model_options model = read_options(training.model);
      return doppio::tasks::open_language_model(
          running, {is_new ? path : locate(path, doppio::hub::Need::kCheckpoint, model).path,
                    given.ternary != 0, read_training_text(characters, given, model)});
    };
    const doppio_train_report* result = train_model(std::move(job), training);
    if (report != nullptr) *report = result;
  });
}

doppio_status doppio_train_classifier(const char* path, const char* output_path,
                                      const doppio_classifier_data* data, const doppio_train_options* options,
                                      const doppio_train_report** report) {
  using namespace doppio::api;
  return guard([&] {
    const doppio_classifier_data given = read_options(&required(data, "data"));
    const doppio_train_options training = read_classifier_options(options);
    const doppio::tasks::LabelledTexts samples = read_labelled_texts(given);

    doppio::train::Job job = {&required(path, "path"), &required(output_path, "output's path")};
    job.open = [&](doppio::train::Job& running) {
      doppio_model_options on_host = read_options(training.model);
      on_host.device = nullptr;
      on_host.precision = DOPPIO_PRECISION_FP32;
      on_host.ignore_engines = 1;
      const TaskLoader loader(&on_host);
      return doppio::tasks::open_classifier(running, loader,
                                            {loader.locate(path), samples, given.max_tokens});
    };
    const doppio_train_report* result = train_model(std::move(job), training);
    if (report != nullptr) *report = result;
  });
}
