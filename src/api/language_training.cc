// doppio_train_adapter().
#include <doppio/language.h>

#include "api/handles.h"
#include "api/hub.h"
#include "api/options.h"
#include "api/train.h"
#include "tasks/adapter_training.h"

namespace doppio::api {
namespace {

void check_adapter_options(const doppio_adapter_options& given, const doppio_train_options& training) {
  constexpr double kLargestAlpha = 1e9;
  if (!(given.alpha >= 0 && given.alpha <= kLargestAlpha))
    reject("alpha must be from 0 to {}, but is {}", kLargestAlpha, given.alpha);
  if (given.start != nullptr && (given.rank != 0 || given.alpha != 0 || given.module_count != 0))
    reject("the adapter to start from has its own rank, alpha and modules");
  if (training.frozen_count != 0 || training.new_classes != 0 || training.head_only != 0)
    reject("an adapter's weights are chosen by its modules, and there is no new head");
  if (training.label_count != 0 || training.preprocessor != nullptr)
    reject("a language model has no labels and no preprocessor");
  if (training.loss != DOPPIO_LOSS_AUTOMATIC && training.loss != DOPPIO_LOSS_CROSS_ENTROPY)
    reject("a language model's loss is the cross-entropy");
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
          .text = characters,
          .context = given.context,
          .notice = resolve(options).notice};
}

}  // namespace
}  // namespace doppio::api

doppio_status doppio_train_adapter(const char* path, const char* output_path, doppio_string text,
                                   const doppio_adapter_options* adapter, const doppio_train_options* options,
                                   const doppio_train_report** report) {
  using namespace doppio::api;
  return guard([&] {
    const doppio_adapter_options given = read_options(adapter);
    const doppio_train_options training = read_options(options);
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
