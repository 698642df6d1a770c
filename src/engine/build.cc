#include "engine/build.h"

#include <filesystem>

#include "core/convert.h"
#include "core/file_ledger.h"

namespace doppio::engine {
namespace {

Description describe_build(const BuildJob& job, const Target& target) {
  const std::string backend = target.backend.name();
  std::error_code failure;
  return {std::filesystem::canonical(job.model_path, failure),
          {},
          backend.substr(0, backend.find(':')),
          target.options.precision,
          target.backend.tuned_for().architecture,
          describe_tools(target.backend, target.import),
          job.shapes};
}

// Empty if there is none.
std::string find_current(const BuildJob& job, Target target) {
  const FileLedger::OwnState engines;
  target.checks_weights = true;
  std::string found;
  visit_engines(job.model_path, target, [&](const Engine& engine, const std::string& path) {
    if (engine.description().shapes == job.shapes && engine.carried_files() == job.carried &&
        target.find_obstacle(engine.description()).empty())
      found = path;
    return !found.empty();
  });
  return found;
}

// The stamps must be older than what is read, so a first reading only finds the files.
ModelFile import_stamped(const std::string& path, const ImportOptions& options, Stamps& stamps) {
  for (const auto& [location, mapped] : import_onnx(path, options).files)
    stamps[location] = stamp_of(path, location);
  return import_onnx(path, options);
}

bool belongs_elsewhere(const std::string& engine_path, const std::string& model_path,
                       const std::string& source) {
  try {
    const FileLedger::OwnState engines;
    const Engine other(engine_path);
    SourceMatcher model(model_path);
    return other.description().source != source && !other.is_built_from(model);
  } catch (const Error&) {
    return false;
  }
}

Tensor ones_for(const Port& port) {
  if (port.facts.is_optional) return Tensor::none();
  if (!port.facts.shape || bit_count(port.facts.dtype) == 0)
    reject("input \"{}\" is {}, so it needs a sample", port.name, describe(port));
  Shape shape;
  for (const Dim& dim : *port.facts.shape) shape.push_back(dim.is_known() ? dim.value() : 1);
  if (port.facts.dtype == DType::kString) return Tensor::zeros(DType::kString, shape);
  return convert(Tensor::from(std::vector<uint8_t>(element_count(shape), 1), shape), port.facts.dtype);
}

Tensors tuning_inputs(const BuildJob& job, const ModelFile& file, size_t index) {
  Tensors inputs;
  if (job.sample_count == 0) {
    for (const Port& port : file.inputs) inputs.push_back(ones_for(port));
  } else {
    for (const Tensor& input : job.sample(index)) inputs.push_back(on_host(input));
  }
  return inputs;
}

void tune(const BuildJob& job, const ModelFile& file, const Session& session) {
  const size_t count = std::max<size_t>(job.sample_count, 1);
  size_t done = 0;
  double reached = 0;
  session.environment().tuning().start_timing([&](double fraction) {
    // A model with several plans starts again for each.
    reached = std::max(reached, (static_cast<double>(done) + fraction) / static_cast<double>(count));
    if (job.progress(reached)) fail(Fault::kCancelled, "the build was cancelled");
  });
  for (; done < count; ++done) {
    session.run(tuning_inputs(job, file, done));
    session.environment().tuning().report(1);
  }
}

}  // namespace

BuiltEngine build(const BuildJob& job, const Target& target) {
  if (target.options.reference) reject("an engine cannot be built with the reference kernels");
  if (!target.has_engines()) fail(Fault::kUnsupported, "{} has no engines", target.backend.name());
  if (std::string current = job.is_forced ? "" : find_current(job, target); !current.empty())
    return {std::move(current), true};

  Description description = describe_build(job, target);
  const ModelFile file = import_stamped(job.model_path, target.import, description.stamps);
  const std::string path = target.shelf_for(job.model_path).claim([&](const std::string& other) {
    return belongs_elsewhere(other, job.model_path, description.source);
  });
  const Session& session = job.open(file);
  tune(job, file, session);
  save(path, description, file, session, job.carried);
  return {path, false};
}

}  // namespace doppio::engine
