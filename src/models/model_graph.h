// The graph of a model that takes its whole input at once. Its inputs and outputs are named as in
// transformers and in its ONNX export, so whatever runs one runs the other.
#pragma once

#include <deque>

#include "formats/model_file.h"
#include "models/config.h"
#include "models/dimensions.h"
#include "models/family.h"

namespace doppio::models {

using nn::Term;

// A size, or the name of a dynamic one.
using Axis = std::variant<int64_t, std::string>;

// What a family's `whole` works with.
class ModelGraph {
 public:
  // Fails if the checkpoint has a tensor or a setting that the family does not use.
  static ModelFile build(const Checkpoint& checkpoint, Part part);

  // The family's `sound_encoder` and `text_step`. The step's inputs are nn::StepInput, and then the family's.
  // Without `fuses`, the layers stay as the family wrote them.
  static ModelFile build_encoder(const Checkpoint& checkpoint, bool fuses);
  static ModelFile build_step(const Checkpoint& checkpoint, const nn::CacheShape& cache, bool fuses);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  Part part() const { return part_; }
  nn::StoredWeights& weights() { return weights_; }
  const nn::Scope& root() const { return root_; }

  // For a family that has no `convert`: config.json with the family's defaults, and one of its members.
  const Config& config();
  const Config& config(const char* member, const char* defaults);

  Term input(const std::string& name, DType dtype, const std::vector<Axis>& axes);

  // Its dynamic axes are named as the first input's are.
  void output(const std::string& name, const Term& value);

 private:
  ModelGraph(const Checkpoint& checkpoint, Part part, nn::Blocks blocks = nn::Blocks::kQuantized);

  ModelFile finish(bool fuses = false);

  const Checkpoint& checkpoint_;
  const Family& family_;
  Part part_;
  nn::StoredWeights weights_;
  ModelFile file_ = {std::make_shared<Graph>(), {}, {}, {}, {}};
  Folding no_folding_;
  Builder builder_{*file_.graph, file_.graph->nodes().end(), no_folding_};
  nn::Scope root_{builder_, weights_};
  std::deque<Config> configs_;
};

}  // namespace doppio::models
