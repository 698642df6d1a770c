// Running several requests' rows as one batch, where the graph proves that none affects another.
#pragma once

#include <doppio/model.hpp>
#include <map>
#include <mutex>
#include <span>

namespace doppio::serve {

// A set of inputs, in the model's order, as joining sees it.
struct RowShape {
  static RowShape of(const Tensors& inputs);

  bool fits(const RowShape& other, int64_t room) const {
    return rows > 0 && rows <= room && sizes == other.sizes;
  }

  int64_t rows = 0;            // Zero if it cannot be joined.
  std::vector<int64_t> sizes;  // Each input's type, rank and sizes after the first.
};

// Any number of threads may use one at once.
class Joiner {
 public:
  using Note = std::function<void(const std::string&)>;

  // If `axis` is not empty, it joins only along a dimension of that name. It calls `note` for the first
  // reason that it has not to join.
  Joiner(Model model, int64_t most_rows, const std::string& axis, Note note);

  const Model& model() const { return model_; }
  int64_t most_rows() const { return most_rows_; }

  // False if it is known that such inputs cannot be joined. It takes no time.
  bool may_join(const RowShape& shape) const;

  // Looks for a proof, once for each shape.
  bool can_join(const Tensors& inputs);

  // Each part's outputs. The parts must have rows of one shape.
  std::vector<Tensors> run(std::span<const Tensors* const> parts, const RunOptions& options) const;

 private:
  std::string find_obstacle(const std::string& axis) const;
  void try_usual_inputs();
  void explain(const std::string& reason);
  bool remember(const RowShape& shape, bool verdict);

  Model model_;
  int64_t most_rows_;
  mutable std::mutex mutex_;
  Note note_;
  std::map<std::vector<int64_t>, bool> verdicts_;
};

}  // namespace doppio::serve
