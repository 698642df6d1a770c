#include "engine/choice.h"

namespace doppio::engine {
namespace {

void tell(const Target& target, const std::string& message) {
  if (target.options.notice) target.options.notice(message);
}

}  // namespace

Shelf Target::shelf_for(const std::string& model_path) const {
  return {folder, backend.tuned_for().architecture, model_path, options.precision};
}

std::string Target::find_obstacle(const Description& built) const {
  const std::string architecture = backend.tuned_for().architecture;
  const std::string tools = describe_tools(backend, import);
  if (built.architecture != architecture) {
    return text("it was built for {}, not {}", built.architecture,
                architecture.empty() ? backend.name() : architecture);
  }
  if (built.precision != options.precision)
    return text("its precision is {}, not {}", name_of(built.precision), name_of(options.precision));
  return built.made_with == tools ? "" : text("it was built with {}, not {}", built.made_with, tools);
}

Precision precision_on(std::string_view device, const Description& built) {
  const bool is_possible =
      built.precision == Precision::kFp32 || (built.backend != "cpu" && device.starts_with(built.backend));
  return is_possible ? built.precision : Precision::kModel;
}

std::optional<StoredPlan> read_plan(const Engine& engine, const std::string& engine_path,
                                    const Target& target) {
  if (target.options.reference) return std::nullopt;
  std::string obstacle = target.find_obstacle(engine.description());
  try {
    if (obstacle.empty()) return engine.read_plan(target.import);
  } catch (const Error& error) {
    obstacle = error.what();
  }
  tell(target, text("{}: {}; the model is planned again, until `doppio build` makes a new engine",
                    engine_path, obstacle));
  return std::nullopt;
}

void visit_engines(const std::string& model_path, const Target& target,
                   FunctionRef<bool(const Engine&, const std::string&)> use) {
  SourceMatcher source(model_path);
  for (const std::string& candidate : target.shelf_for(model_path).candidates()) {
    std::optional<Engine> engine;
    try {
      engine.emplace(candidate);
      if (!engine->is_built_from(source)) continue;
      if (target.checks_weights) engine->check_every_section();
    } catch (const Error& error) {
      tell(target, text("{} is not used: {}", candidate, error.what()));
      continue;
    }
    if (use(*engine, candidate)) return;
  }
}

std::optional<FoundPlan> find_plan(const std::string& model_path, const Target& target) {
  std::optional<FoundPlan> found;
  if (target.options.reference || !target.has_engines()) return found;
  visit_engines(model_path, target, [&](const Engine& engine, const std::string& engine_path) {
    if (auto plan = read_plan(engine, engine_path, target)) found = {engine_path, std::move(*plan)};
    return found.has_value();
  });
  return found;
}

void adopt(StoredPlan plan, const Session& session) {
  const Environment& environment = session.environment();
  environment.tuning().adopt(std::move(plan.findings));
  for (PackedArray& array : plan.arrays) environment.weights().adopt(std::move(array));
}

}  // namespace doppio::engine
