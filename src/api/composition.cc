// doppio_composer.
#include <doppio/composition.h>

#include "api/options.h"
#include "api/task_loader.h"
#include "core/file_ledger.h"
#include "tasks/compose/composer.h"

struct doppio_composer {
  std::string name;
  doppio::tasks::compose::Composer task;
};

namespace doppio::api {
namespace {

static_assert(tasks::compose::kSampleRate == DOPPIO_COMPOSE_SAMPLE_RATE);
static_assert(tasks::compose::kMostSeconds == DOPPIO_COMPOSE_MOST_SECONDS);

// The result points to `given` and `run`.
tasks::compose::Request composition_of(const doppio_compose_options& given, const doppio_run_options& run) {
  tasks::compose::Request request = {.seed = given.seed};
  if (given.seconds != 0) request.seconds = given.seconds;
  if (given.steps != 0) request.steps = given.steps;
  if (given.progress != nullptr) {
    request.progress = [&given](double fraction) {
      if (given.progress(given.user, fraction) != 0) fail(Fault::kCancelled, "the run was cancelled");
    };
  }
  request.run = resolve_callbacks(run);
  return request;
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_composer_load(const char* model, const doppio_model_options* options,
                                   doppio_composer** composer) {
  const auto body = [&] {
    doppio_composer*& result = required(composer, "result");
    const TaskLoader loader(options);
    const hub::Resolved found = loader.locate(&required(model, "model"), hub::Need::kPipeline);
    std::unique_ptr<doppio_composer> loaded(new doppio_composer{model, {found, loader}});
    FileLedger::expect_inputs_unchanged();
    result = loaded.release();
  };
  return guard(body, model);
}

void doppio_composer_release(doppio_composer* composer) { delete composer; }

doppio_status doppio_compose(const doppio_composer* composer, doppio_string prompt,
                             const doppio_compose_options* options, doppio_tensor** sound) {
  const auto body = [&] {
    doppio_tensor*& result = required(sound, "result");
    const doppio_compose_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    const auto characters = span_of(prompt.data, prompt.size, "prompt");
    result = new doppio_tensor{
        required(composer, "composer")
            .task.compose({characters.data(), characters.size()}, composition_of(given, run))};
  };
  return guard(body, composer != nullptr ? composer->name.c_str() : nullptr);
}
