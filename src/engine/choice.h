// Finding an engine whose plan suits a model on this machine.
#pragma once

#include "engine/engine.h"
#include "engine/folders.h"

namespace doppio::engine {

// What a model is to be planned for.
struct Target {
  const Backend& backend;
  const ModelOptions& options;  // Its notice is told why an engine is not used.
  const ImportOptions& import;
  std::string folder;  // Of the engines. Empty for the usual ones.
  bool checks_weights;

  bool has_engines() const { return !backend.tuned_for().architecture.empty(); }
  Shelf shelf_for(const std::string& model_path) const;

  // Why an engine's plan cannot be used; empty if it can.
  std::string find_obstacle(const Description& built) const;
};

// The precision that an engine was built with if `device` can have it, and otherwise the model's own.
Precision precision_on(std::string_view device, const Description& built);

// Absent, after a notice, if the model must be planned again.
std::optional<StoredPlan> read_plan(const Engine& engine, const std::string& engine_path,
                                    const Target& target);

// Calls `use` with each engine that was built from the model, until it returns true.
void visit_engines(const std::string& model_path, const Target& target,
                   FunctionRef<bool(const Engine&, const std::string& engine_path)> use);

struct FoundPlan {
  std::string engine_path;
  StoredPlan plan;
};

std::optional<FoundPlan> find_plan(const std::string& model_path, const Target& target);

// Gives a session of the plan's graph the plan's choices of kernels and its packed weights.
void adopt(StoredPlan plan, const Session& session);

}  // namespace doppio::engine
