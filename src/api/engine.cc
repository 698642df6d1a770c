// Loading a model through an engine, and doppio_build().
#include "api/engine.h"

#include <doppio/engine.h>

#include "api/checkpoint.h"
#include "api/hub.h"
#include "api/options.h"
#include "engine/build.h"
#include "hub/companions.h"

namespace doppio::api {
namespace {

engine::Target target_of(const Loader& loader, const doppio_model_options& given) {
  return {loader.backend(), loader.options, loader.import,
          given.engine_dir != nullptr ? given.engine_dir : "", given.check_weights != 0};
}

std::unique_ptr<doppio_model> load_plan(const std::string& path, engine::FoundPlan found, Loader& loader) {
  std::unique_ptr<doppio_model> model = loader.finish(path, found.plan.file, true);
  model->engine = found.engine_path;
  engine::adopt(std::move(found.plan), *model->session);
  return model;
}

// What the caller leaves open is as the engine was built, if this machine can do that.
Loader loader_for(const engine::Description& built, const doppio_model_options& given) {
  const auto loader_on = [&](const char* device) {
    doppio_model_options options = given;
    options.device = device;
    if (given.precision == DOPPIO_PRECISION_MODEL)
      options.precision = static_cast<doppio_precision>(engine::precision_on(device, built));
    return Loader(options);
  };
  if (given.device != nullptr && given.device != kAutomaticDevice) return loader_on(given.device);
  try {
    if (built.backend != "cpu") return loader_on(built.backend.c_str());
  } catch (const Error& error) {
    doppio_model_options on_host = given;
    on_host.device = nullptr;
    if (const auto notice = resolve(on_host, Workload::kGraph).notice)
      notice(text("the engine runs on the CPU, since {}", error.what()));
  }
  return loader_on("cpu");
}

std::unique_ptr<doppio_model> load_engine(const std::string& path, const doppio_model_options& given) {
  const engine::Engine engine(path);
  if (given.check_weights != 0) engine.check_every_section();
  Loader loader = loader_for(engine.description(), given);
  if (auto plan = engine::read_plan(engine, path, target_of(loader, given)))
    return load_plan(path, {path, std::move(*plan)}, loader);
  return loader.finish(path, engine.import(loader.import));
}

std::span<const doppio_input> inputs_of(const doppio_sample& sample) {
  return span_of(sample.inputs, sample.input_count, "list of inputs");
}

std::string describe_shapes(std::span<const doppio_sample> samples) {
  std::string shapes;
  for (const doppio_sample& sample : samples) {
    for (const auto& [name, tensor] : inputs_of(sample)) {
      if (tensor != nullptr)
        shapes += text("{}{} ", name != nullptr ? name : "", describe(tensor->value.shape()));
    }
    shapes += '\n';
  }
  return shapes;
}

engine::BuiltEngine build_engine(const std::string& path, const doppio_build_options& options) {
  const auto samples = span_of(options.samples, options.sample_count, "list of samples");
  const doppio_model_options given = read_options(options.model);
  Loader loader(given);
  loader.allows_unsupported = false;

  std::unique_ptr<doppio_model> model;
  const auto open = [&](const ModelFile& file) -> const Session& {
    model = loader.finish(path, file);
    return *model->session;
  };
  const auto sample = [&](size_t index) {
    Tensors inputs(model->inputs.size());
    model->inputs.match(inputs_of(samples[index]), inputs);
    return inputs;
  };
  const auto progress = [&](double fraction) {
    return options.progress != nullptr && options.progress(options.user, fraction) != 0;
  };
  return engine::build({path, hub::Companions(path).collect(), options.force != 0, samples.size(),
                        describe_shapes(samples), open, sample, progress},
                       target_of(loader, given));
}

}  // namespace

std::unique_ptr<doppio_model> load_model_or_engine(const hub::Resolved& found,
                                                   const doppio_model_options& given, models::Part part) {
  const std::string& path = found.path;
  if (found.format == hub::Format::kEngine) return load_engine(path, given);

  if (found.format == hub::Format::kOnnxParts)
    reject("it is several ONNX files; give the path of one, such as {}", found.parts[0]);

  Loader loader(given);
  if (found.is_checkpoint()) return loader.finish(path, import_checkpoint(path, part));
  if (given.ignore_engines == 0) {
    if (auto plan = engine::find_plan(path, target_of(loader, given)))
      return load_plan(path, std::move(*plan), loader);
  }
  return loader.finish(path, import_onnx(path, loader.import));
}

}  // namespace doppio::api

doppio_status doppio_build(const char* path, const doppio_build_options* options,
                           const doppio_build_result** result) {
  using namespace doppio::api;
  const auto body = [&] {
    thread_local doppio::engine::BuiltEngine built;
    thread_local doppio_build_result outcome;
    const doppio_build_result*& destination = required(result, "result");
    const doppio_build_options given = read_options(options);
    const auto found =
        locate(&required(path, "path"), doppio::hub::Need::kOnnxFile, read_options(given.model));
    built = build_engine(found.path, given);
    outcome = {built.path.c_str(), built.was_up_to_date ? 1 : 0};
    destination = &outcome;
  };
  return guard(body, path);
}
