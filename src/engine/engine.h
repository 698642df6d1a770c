// An engine: a model's own files, which every release can run, and beside them a plan that only suits the
// release and the machine that made it.
#pragma once

#include "engine/source.h"
#include "formats/model_file.h"
#include "runtime/session.h"

namespace doppio::engine {

// The version, and a hash of the sources that a plan depends on.
const char* release();

struct Description {
  std::string source;  // The model's real path.
  Stamps stamps;
  std::string backend;  // "cpu", "cuda".
  Precision precision = Precision::kModel;
  std::string architecture;
  std::string made_with;  // See describe_tools().
  std::string shapes;     // Of the inputs that it was tuned on.
};

// All that must be the same for a plan to hold, besides the architecture and the precision.
std::string describe_tools(const Backend& backend, const ImportOptions& options);

// `file` has the model's ports, operators and files; the graph and what was found are the session's.
// `carried` has the files that are published with the model, by name.
void save(const std::string& path, const Description& description, const ModelFile& file,
          const Session& session, const std::map<std::string, std::string>& carried);

struct StoredPlan {
  ModelFile file;  // Its graph has been through the passes.
  Tuning::Findings findings;
  std::vector<PackedArray> arrays;
};

// Errors do not name the path.
class Engine {
 public:
  explicit Engine(const std::string& path);

  const Description& description() const { return description_; }
  bool is_built_from(SourceMatcher& model) const { return model.matches(container_, description_.stamps); }

  std::map<std::string, std::string> carried_files() const;

  // Reads all of the file.
  void check_every_section() const;

  // The original graph, which is checked.
  ModelFile import(const ImportOptions& options) const;

  // Only if it was made with the same tools. Large weights are checked when they are first used.
  StoredPlan read_plan(const ImportOptions& options) const;

 private:
  using Mapper = decltype(&Container::map);

  ModelFiles map_files(Mapper map) const;

  Container container_;
  Description description_;
};

}  // namespace doppio::engine
