// Builds the code for elements of a group's values, on demand: an element of a step's output asks for
// elements of its inputs, until it reaches memory.
#pragma once

#include <optional>
#include <set>

#include "backends/generator/generator.h"
#include "backends/generator/index.h"

namespace doppio::generator {

// A thread works on a few elements at once, so that it can load neighbours together.
using Places = std::vector<Place>;

// An expression for each place.
using Results = std::vector<Expression>;

// How a kernel's threads share its work. Without a reduction, every element is a row.
struct Layout {
  int64_t rows = 0;
  int64_t columns = 1;
  int row_width = 1;  // A thread takes this many neighbouring rows, or columns. One of the two is 1.
  int column_width = 1;
  int lanes = 1;  // Threads that share a row.
  int threads = 0;
  bool lanes_adjacent = true;
  int64_t splits = 1;  // Blocks that share a row. Then a second kernel combines their results.

  // If the rows are [any, across, along] and the input has `across` innermost, neighbouring threads take a
  // few of `along` and then go across, so that reads and writes both use whole sectors. It counts a thread's
  // stretches.
  struct {
    int64_t across = 1;
    int64_t along = 1;
    int few = 1;
  } turn = {};

  int64_t teams() const { return rows / row_width / turn.along * round_up(turn.along, turn.few); }
};

// An associative way to combine numbers of the identity's type.
struct Fold {
  Expression identity;
  Expression (*combine)(const Expression&, const Expression&);
};

class Emitter {
 public:
  // The terms for each row at its column.
  using Terms = FunctionRef<Results(const Places& rows, const std::vector<Index>& columns)>;

  // `members` are the steps that are computed, and `tensors` the buffers that are read from memory.
  Emitter(const Machine& machine, const Layout& layout, std::map<BufferId, const StepOutline*> members,
          std::map<BufferId, size_t> tensors)
      : machine_(machine), layout_(layout), members_(std::move(members)), tensors_(std::move(tensors)) {}

  Results output(const StepOutline& step, const Places& places);
  Results input(const StepOutline& step, size_t position, const Places& places);

  // The same, for places in an output that the input is broadcast to.
  Results broadcast_input(const StepOutline& step, size_t position, const Places& places);

  // Each thread combines `length` terms for each of its places.
  Results loop(const Fold& fold, int64_t length, const Places& places, Terms terms);

  // The same, but if these are the thread's own rows then its lanes share the work. A step that has several
  // numbers them by `serial`.
  Results reduce(const StepOutline& step, int serial, const Fold& fold, int64_t length, const Places& rows,
                 Terms terms);

  // Reports bad data where `condition` holds.
  void report(const StepOutline& step, const Guard& condition, DataError error, const Expression& index = 0,
              int64_t extent = 0);

  // ---- For the kernel's frame ----

  // Declares the thread's rows, and gives the places of their results.
  Places begin();

  // A spare thread must not store. Of those that share a row, one stores its result.
  const Guard& is_active() const { return is_active_; }
  Guard is_first_lane() const { return is_active_ && lane_ == 0; }

  // Calls `visit` with each of the thread's stretches of columns.
  void for_columns(FunctionRef<void(const std::vector<Index>& columns, const Guard&)> visit);

  // The stores wait for flush(), or for the end of a loop.
  void store(size_t tensor, DType dtype, const Places& places, const Results& values);
  void flush();

  // Where this block's share of split rows goes.
  Places partial_places(Places rows);

  // From now on, reduce() combines the results that split blocks left in a tensor.
  void gather_partials(size_t tensor, int64_t splits) { partials_ = {tensor, splits}; }

  // The first reduction's results, before anything is done with them.
  const Results& reduced() const { return reduced_; }

  // Whether a tensor is only read where this thread writes.
  bool is_read_in_place(size_t tensor) const { return !read_elsewhere_.contains(tensor); }

  const std::string& names() const { return names_; }

  Source source;
  Indices indices{source};

 private:
  Results load(size_t tensor, DType dtype, const Places& places);
  bool are_neighbors(const Places& places) const;
  Results load_neighbors(size_t tensor, DType dtype, const Place& first, size_t count);
  Expression combine_lanes(const Fold& fold, Expression value);

  const Machine& machine_;
  Layout layout_;
  std::map<BufferId, const StepOutline*> members_;
  std::map<BufferId, size_t> tensors_;
  std::vector<Index> own_rows_;
  std::set<Index> own_elements_;
  std::set<size_t> read_elsewhere_;
  Expression split_;
  Expression lane_;
  Guard is_active_;
  std::vector<Statement> stores_;
  std::string names_;
  std::optional<std::pair<size_t, int64_t>> partials_;
  Results reduced_;
};

}  // namespace doppio::generator
