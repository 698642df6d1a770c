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

std::shared_ptr<const MappedFile> copy_file(const void* data, size_t size) {
  return MappedFile::copy_of(span_of(static_cast<const std::byte*>(data), size, "file's data"));
}

std::unique_ptr<doppio_model> load_source(const doppio_source& source, const doppio_model_options& given) {
  if ((source.path != nullptr) == (source.data != nullptr)) reject("a source has either a path or data");
  if (source.path != nullptr && source.folder != nullptr) reject("a source with a path takes no folder");
  Loader loader(given);
  for (const auto& [name, tensor] : span_of(source.weights, source.weight_count, "list of weights"))
    loader.import.weights[&required(name, "weight's name")] =
        copy_to(nullptr, required(tensor, "weight").value);

  ModelFiles files;
  for (const auto& [location, data, size] : span_of(source.files, source.file_count, "list of files"))
    files[&required(location, "file's location")] = copy_file(data, size);
  files[""] = source.path != nullptr ? MappedFile::open(source.path) : copy_file(source.data, source.size);
  const std::string path = source.path != nullptr ? source.path : "";
  const bool has_folder = source.folder != nullptr && *source.folder != '\0';
  return loader.finish(path,
                       import_onnx(files, loader.import, has_folder ? text("{}/", source.folder) : path));
}

}  // namespace

Loader::Loader(const doppio_model_options& given)
    : options(resolve(given, Workload::kGraph)),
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
  model->overrides.emplace(file, options, import, *model->custom_operators);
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

doppio_status doppio_model_load_from(const doppio_source* source, const doppio_model_options* options,
                                     doppio_model** model) {
  using namespace doppio::api;
  const auto body = [&] {
    doppio_model*& result = required(model, "result");
    auto loaded = load_source(read_options(&required(source, "source")), read_options(options));
    doppio::FileLedger::expect_inputs_unchanged();
    result = loaded.release();
  };
  return guard(body, source != nullptr ? source->path : nullptr);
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
  return api::guard(body, subject_of(model));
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

size_t doppio_model_default_count(const doppio_model* model) {
  return model != nullptr ? model->overrides->defaults().size() : 0;
}

const doppio_port* doppio_model_default(const doppio_model* model, size_t index) {
  return model != nullptr ? model->overrides->defaults().view(index) : nullptr;
}

const doppio_metadata* doppio_model_metadata(const doppio_model* model) {
  return model != nullptr ? model->metadata.get() : nullptr;
}

int doppio_model_threads(const doppio_model* model) { return model != nullptr ? model->threads : 0; }

const char* doppio_model_device(const doppio_model* model) {
  return model != nullptr ? model->device.c_str() : "";
}

const char* doppio_model_engine(const doppio_model* model) {
  return model != nullptr && !model->engine.empty() ? model->engine.c_str() : nullptr;
}
