// Finding, loading and building engines.
#include "api/engine.h"

#include <doppio/engine.h>

#include <filesystem>

#include "api/checkpoint.h"
#include "api/hub.h"
#include "api/modules.h"
#include "core/convert.h"
#include "core/file_ledger.h"
#include "engine/engine.h"
#include "engine/folders.h"
#include "formats/printable.h"
#include "hub/companions.h"

namespace doppio::api {
namespace {

using engine::Engine;

void tell(const doppio_model_options& given, const std::string& message) {
  if (given.notice != nullptr) given.notice(given.user, printable(message).c_str());
}

engine::Shelf shelf_for(const std::string& path, const Loader& loader, const doppio_model_options& given) {
  return {given.engine_dir != nullptr ? given.engine_dir : "", loader.backend().tuned_for().architecture,
          path, loader.options.precision};
}

// Why an engine's plan cannot be used; empty if it can.
std::string find_obstacle(const engine::Description& built, const Loader& loader) {
  const std::string architecture = loader.backend().tuned_for().architecture;
  const std::string tools = engine::describe_tools(loader.backend(), loader.import);
  if (built.architecture != architecture) {
    return text("it was built for {}, not {}", built.architecture,
                architecture.empty() ? loader.backend().name() : architecture);
  }
  if (built.precision != loader.options.precision) {
    return text("its precision is {}, not {}", name_of(built.precision), name_of(loader.options.precision));
  }
  return built.made_with == tools ? "" : text("it was built with {}, not {}", built.made_with, tools);
}

std::unique_ptr<doppio_model> load_plan(const std::string& path, const std::string& engine_path,
                                        engine::StoredPlan plan, Loader& loader) {
  std::unique_ptr<doppio_model> model = loader.finish(path, plan.file, true);
  model->engine = engine_path;
  const Environment& environment = model->session->environment();
  environment.tuning().adopt(std::move(plan.findings));
  for (PackedArray& array : plan.arrays) environment.weights().adopt(std::move(array));
  return model;
}

// Absent, after a notice, if the model must be planned again.
std::optional<engine::StoredPlan> read_plan(const Engine& engine, const std::string& path,
                                            const Loader& loader, const doppio_model_options& given) {
  std::string obstacle = find_obstacle(engine.description(), loader);
  try {
    if (obstacle.empty()) return engine.read_plan(loader.import);
  } catch (const Error& error) {
    obstacle = error.what();
  }
  tell(given,
       text("{}: {}; the model is planned again, until `doppio build` makes a new engine", path, obstacle));
  return std::nullopt;
}

// What the caller leaves open is as the engine was built, if this machine can do that.
Loader loader_for(const engine::Description& built, doppio_model_options given) {
  const auto adopt_precision = [&] {
    const bool is_on_cpu = given.device == nullptr || std::string_view(given.device) == "cpu";
    const bool is_possible =
        built.precision == Precision::kFp32 ||
        (!is_on_cpu && built.backend != "cpu" && std::string_view(given.device).starts_with(built.backend));
    doppio_model_options options = given;
    if (given.precision == DOPPIO_PRECISION_MODEL && is_possible)
      options.precision = static_cast<doppio_precision>(built.precision);
    return options;
  };
  if (given.device == nullptr && built.backend != "cpu") {
    try {
      given.device = built.backend.c_str();
      return Loader(adopt_precision());
    } catch (const Error& error) {
      tell(given, text("the engine runs on the CPU, since {}", error.what()));
      given.device = nullptr;
    }
  }
  return Loader(adopt_precision());
}

std::unique_ptr<doppio_model> load_engine(const std::string& path, const doppio_model_options& given) {
  const Engine engine(path);
  if (given.check_weights != 0) engine.check_every_section();
  Loader loader = loader_for(engine.description(), given);
  if (!loader.options.reference) {
    if (auto plan = read_plan(engine, path, loader, given))
      return load_plan(path, path, std::move(*plan), loader);
  }
  return loader.finish(path, engine.import(loader.import));
}

// Calls `use` with each engine of this model, until it returns true.
void visit_engines(const engine::Shelf& shelf, const std::string& path, const doppio_model_options& given,
                   FunctionRef<bool(const Engine&, const std::string& engine_path)> use) {
  engine::SourceMatcher source(path);
  for (const std::string& candidate : shelf.candidates()) {
    std::optional<Engine> engine;
    try {
      engine.emplace(candidate);
      if (!engine->is_built_from(source)) continue;
      if (given.check_weights != 0) engine->check_every_section();
    } catch (const Error& error) {
      tell(given, text("{} is not used: {}", candidate, error.what()));
      continue;
    }
    if (use(*engine, candidate)) return;
  }
}

class Build {
 public:
  Build(std::string path, const doppio_build_options& options)
      : path_(std::move(path)), options_(options), given_(read_options(options.model)), loader_(given_) {
    if (options.sample_count > 0) required(options.samples, "list of samples");
    if (given_.reference != 0) reject("an engine cannot be built with the reference kernels");
    if (loader_.backend().tuned_for().architecture.empty())
      fail(Fault::kUnsupported, "{} has no engines", loader_.backend().name());
    loader_.allows_unsupported = false;
  }

  // Returns the engine's path.
  std::string run(bool& was_up_to_date) {
    const engine::Shelf shelf = shelf_for(path_, loader_, given_);
    engine::Description description = describe_build();
    const hub::CarriedFiles carried = hub::Companions(path_).collect();
    std::string target = options_.force == 0 ? find_current(shelf, description, carried) : "";
    was_up_to_date = !target.empty();
    if (was_up_to_date) return target;

    const ModelFile file = import_stamped(description.stamps);
    target =
        shelf.claim([&](const std::string& other) { return belongs_elsewhere(other, description.source); });
    const std::unique_ptr<doppio_model> model = loader_.finish(path_, file);
    tune(*model);
    engine::save(target, description, file, *model->session, carried);
    return target;
  }

 private:
  std::span<const doppio_sample> samples() const { return {options_.samples, options_.sample_count}; }

  engine::Description describe_build() const {
    const std::string backend = loader_.backend().name();
    std::string shapes;
    for (const doppio_sample& sample : samples()) {
      if (sample.input_count > 0) required(sample.inputs, "list of inputs");
      for (const doppio_input& input : std::span(sample.inputs, sample.input_count)) {
        if (input.tensor != nullptr)
          shapes +=
              text("{}{} ", input.name != nullptr ? input.name : "", describe(input.tensor->value.shape()));
      }
      shapes += '\n';
    }
    std::error_code failure;
    return {std::filesystem::canonical(path_, failure),
            {},
            backend.substr(0, backend.find(':')),
            loader_.options.precision,
            loader_.backend().tuned_for().architecture,
            engine::describe_tools(loader_.backend(), loader_.import),
            shapes};
  }

  std::string find_current(const engine::Shelf& shelf, const engine::Description& wanted,
                           const hub::CarriedFiles& carried) const {
    const FileLedger::OwnState engines;
    doppio_model_options checking = given_;
    checking.check_weights = 1;
    std::string found;
    visit_engines(shelf, path_, checking, [&](const Engine& engine, const std::string& path) {
      if (engine.description().shapes == wanted.shapes && engine.carried_files() == carried &&
          find_obstacle(engine.description(), loader_).empty())
        found = path;
      return !found.empty();
    });
    return found;
  }

  // The stamps must be older than what is read, so a first reading only finds the files.
  ModelFile import_stamped(engine::Stamps& stamps) const {
    for (const auto& [location, mapped] : import_onnx(path_, loader_.import).files)
      stamps[location] = engine::stamp_of(path_, location);
    return import_onnx(path_, loader_.import);
  }

  bool belongs_elsewhere(const std::string& engine_path, const std::string& source) const {
    try {
      const FileLedger::OwnState engines;
      const Engine other(engine_path);
      engine::SourceMatcher model(path_);
      return other.description().source != source && !other.is_built_from(model);
    } catch (const Error&) {
      return false;
    }
  }

  static Tensor ones_for(const Port& port) {
    if (port.facts.is_optional) return Tensor::none();
    if (!port.facts.shape || bit_count(port.facts.dtype) == 0) {
      reject("input \"{}\" is {}, so it needs a sample", port.name, describe(port));
    }
    Shape shape;
    for (const Dim& dim : *port.facts.shape) shape.push_back(dim.is_known() ? dim.value() : 1);
    if (port.facts.dtype == DType::kString) return Tensor::zeros(DType::kString, shape);
    return convert(Tensor::from(std::vector<uint8_t>(element_count(shape), 1), shape), port.facts.dtype);
  }

  void tune(const doppio_model& model) const {
    const size_t count = std::max<size_t>(samples().size(), 1);
    size_t done = 0;
    double reached = 0;
    model.session->environment().tuning().start_timing([&](double fraction) {
      // A model with several plans starts again for each.
      reached = std::max(reached, (static_cast<double>(done) + fraction) / static_cast<double>(count));
      if (options_.progress != nullptr && options_.progress(options_.user, reached) != 0)
        fail(Fault::kCancelled, "the build was cancelled");
    });
    for (; done < count; ++done) {
      Tensors inputs(model.inputs.size());
      if (samples().empty()) {
        for (size_t index = 0; index < inputs.size(); ++index) inputs[index] = ones_for(model.inputs[index]);
      } else {
        model.inputs.match({samples()[done].inputs, samples()[done].input_count}, inputs);
        for (Tensor& input : inputs) input = on_host(input);
      }
      model.session->run(inputs);
      model.session->environment().tuning().report(1);
    }
  }

  std::string path_;
  const doppio_build_options& options_;
  doppio_model_options given_;
  Loader loader_;
};

}  // namespace

std::unique_ptr<doppio_model> load_model_or_engine(const hub::Resolved& found,
                                                   const doppio_model_options& given, models::Part part) {
  const std::string& path = found.path;
  if (found.format == hub::Format::kEngine) return load_engine(path, given);

  Loader loader(given);
  if (found.is_checkpoint()) return loader.finish(path, import_checkpoint(path, part));
  std::unique_ptr<doppio_model> model;
  if (given.ignore_engines == 0 && given.reference == 0 &&
      !loader.backend().tuned_for().architecture.empty()) {
    visit_engines(shelf_for(path, loader, given), path, given,
                  [&](const Engine& engine, const std::string& engine_path) {
                    if (auto plan = read_plan(engine, engine_path, loader, given))
                      model = load_plan(path, engine_path, std::move(*plan), loader);
                    return model != nullptr;
                  });
  }
  return model ? std::move(model) : loader.finish(path, import_onnx(path, loader.import));
}

}  // namespace doppio::api

doppio_status doppio_build(const char* path, const doppio_build_options* options,
                           const doppio_build_result** result) {
  using namespace doppio::api;
  const auto body = [&] {
    thread_local std::string engine_path;
    thread_local doppio_build_result outcome;
    const doppio_build_result*& destination = required(result, "result");
    const doppio_build_options given = read_options(options);
    bool was_up_to_date = false;
    const auto found =
        locate(&required(path, "path"), doppio::hub::Need::kOnnxFile, read_options(given.model));
    engine_path = Build(found.path, given).run(was_up_to_date);
    outcome = {engine_path.c_str(), was_up_to_date ? 1 : 0};
    destination = &outcome;
  };
  return guard(body, path);
}
