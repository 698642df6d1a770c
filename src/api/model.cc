// Loading a model, and what can be asked of it.
#include "api/model.h"

#include "api/engine.h"
#include "api/hub.h"
#include "api/modules.h"
#include "api/options.h"
#include "backends/cpu/backend.h"
#include "core/file_ledger.h"
#include "graph/rows/independence.h"
#include "runtime/evaluate.h"

namespace doppio::api {
namespace {

constexpr uint32_t kDefaultNesting = 32;

// Each level takes a few frames of the caller's stack, at load and in a run.
constexpr uint32_t kMostNesting = 256;

}  // namespace

Loader::Loader(const doppio_model_options& given)
    : options(resolve(given)),
      allows_unsupported(given.allow_unsupported != 0),
      custom(std::make_unique<CustomOperators>(given)),
      cpu(custom->add_to(cpu::create_backend(options))),
      preferred(create_backend(options)),
      import{options.memory_limit, given.nesting_limit != 0 ? given.nesting_limit : kDefaultNesting,
             custom->schemas()} {
  if (given.nesting_limit > kMostNesting) reject("the nesting limit can be at most {}", kMostNesting);
}

std::unique_ptr<doppio_model> Loader::finish(const std::string& path, const ModelFile& file,
                                             bool is_optimized) {
  auto model = std::make_unique<doppio_model>(path, file);
  model->custom_operators = std::move(custom);
  model->threads = options.threads;
  model->device = backend().name();
  bool is_supported = true;
  for (const OperatorUse& use : model->operators) {
    model->operator_views.push_back({use.name.c_str(), use.count, use.is_supported ? 1 : 0});
    is_supported &= use.is_supported;
  }

  if (!allows_unsupported) model->check_supported();
  if (is_supported)
    model->session.emplace(file.graph, options, Backends{std::move(cpu), std::move(preferred)}, Placement(),
                           is_optimized);
  return model;
}

std::unique_ptr<doppio_model> load_model(const std::string& path, const doppio_model_options& given,
                                         const std::vector<std::string>& extra_outputs) {
  Loader loader(given);
  loader.import.extra_outputs = extra_outputs;
  return loader.finish(path, import_onnx(path, loader.import));
}

}  // namespace doppio::api

void doppio_model::check_supported() const {
  std::string list;
  for (const doppio::OperatorUse& use : operators) {
    if (use.is_supported) continue;
    list += doppio::text("{}{} ({} node{})", list.empty() ? "" : ", ", use.name, use.count,
                         use.count == 1 ? "" : "s");
  }
  if (!list.empty()) doppio::fail(doppio::Fault::kUnsupported, "unsupported operators: {}", list);
}

doppio_status doppio_model_load(const char* path, const doppio_model_options* options, doppio_model** model) {
  using namespace doppio::api;
  const auto body = [&] {
    doppio_model*& result = required(model, "result");
    const doppio_model_options given = read_options(options);
    auto loaded =
        load_model_or_engine(locate(&required(path, "path"), doppio::hub::Need::kGraph, given), given);
    doppio::FileLedger::expect_inputs_unchanged();
    result = loaded.release();
  };
  return guard(body, path);
}

void doppio_model_release(doppio_model* model) { delete model; }

doppio_status doppio_model_check_rows(const doppio_model* model, const doppio_input* inputs,
                                      size_t input_count) {
  using namespace doppio;
  const auto body = [&] {
    if (!api::required(model, "model").session) model->check_supported();
    if (input_count > 0) api::required(inputs, "list of inputs");
    Tensors tensors(model->inputs.size());
    model->inputs.match({inputs, input_count}, tensors);
    const Session& session = *model->session;
    check_row_independence(session.graph(), tensors, load_time_folding(session.environment()).evaluate);
  };
  return api::guard(body, model != nullptr ? model->path.c_str() : nullptr);
}

size_t doppio_model_input_count(const doppio_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}

const doppio_port* doppio_model_input(const doppio_model* model, size_t index) {
  return model != nullptr ? model->inputs.view(index) : nullptr;
}

size_t doppio_model_output_count(const doppio_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const doppio_port* doppio_model_output(const doppio_model* model, size_t index) {
  return model != nullptr ? model->outputs.view(index) : nullptr;
}

size_t doppio_model_operator_count(const doppio_model* model) {
  return model != nullptr ? model->operator_views.size() : 0;
}

const doppio_operator_use* doppio_model_operator(const doppio_model* model, size_t index) {
  return index < doppio_model_operator_count(model) ? &model->operator_views[index] : nullptr;
}

int doppio_model_threads(const doppio_model* model) { return model != nullptr ? model->threads : 0; }

const char* doppio_model_device(const doppio_model* model) {
  return model != nullptr ? model->device.c_str() : "";
}

const char* doppio_model_engine(const doppio_model* model) {
  return model != nullptr && !model->engine.empty() ? model->engine.c_str() : nullptr;
}
