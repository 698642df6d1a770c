// How a value depends on the rows of a graph's inputs. The number of rows is the only symbol in its shape.
#pragma once

#include "core/function_ref.h"
#include "graph/schema.h"

namespace doppio::rows {

enum class Dependence {
  kShared,   // Neither on the rows nor on their number.
  kSizes,    // On their number alone. Its content is known, in terms of that.
  kRows,     // Each row has its own part of one axis, which is a function of that row alone.
  kUnknown,  // Nothing is proved about its elements.
};

// The elements of an integer tensor that may be used as indices, as in x[arange(batch), argmax(y, 1)]. Each
// is its row's number times `stride`, plus an offset that is a function of that row alone.
struct Indices {
  int64_t stride = 0;
  std::optional<std::pair<int64_t, int64_t>> offsets = {};  // The least and the greatest.
  bool is_tuple =
      false;  // This describes only the first element on the last axis; the others have no stride.
};

struct RowFacts : Facts {
  Dependence dependence = Dependence::kUnknown;

  // With kRows, `axis` is [outer, rows, any] flattened.
  int axis = -1;
  int64_t outer = 1;
  Indices indices = {};

  const Node* cause = nullptr;  // With kUnknown, the first node that had no proof.

  bool has_rows() const { return dependence == Dependence::kRows; }
};

// A node that reads the elements of no kUnknown input. Its outputs have their shapes, and are kUnknown until
// a rule proves more.
struct Site {
  const Node& node;
  std::span<const RowFacts* const> inputs;  // An omitted one is null.
  std::span<RowFacts> outputs;
  Dim rows;

  bool has(size_t index) const { return index < inputs.size() && inputs[index] != nullptr; }
  const RowFacts& input(size_t index) const { return *inputs[index]; }
  int rank(size_t index) const { return input(index).rank(); }

  // Gives an output rows on `axis`, if that has this size and no other depends on the number of rows.
  void place(size_t output, int axis, int64_t outer, const Dim& size) const;
  void place_like(size_t output, int axis, const RowFacts& source) const {
    place(output, axis, source.outer, source.dim(source.axis));
  }
};

// Nothing unless it is a positive whole number.
std::optional<int64_t> exact_quotient(const Dim& dividend, const Dim& divisor);

// ---- The rules. One that does not apply leaves the outputs alone. ----

// For a node with no rows in its inputs: arithmetic on sizes, and tensors that are made to a size.
void follow_sizes(const Site& site);

// For a node that treats each position on the rows' axis alike.
void follow_axes(const Site& site);

// After either, for the output's Indices. An operator that reads the rows' numbers as data loses its proof.
void follow_indices(const Site& site);

// For a gather or scatter whose indices send each row to itself.
void follow_own_rows(const Site& site);

}  // namespace doppio::rows
