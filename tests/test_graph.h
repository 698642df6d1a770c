// Graphs built by hand, run with and without the passes and the tuned kernels.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>

#include "failures.h"
#include "graph/builder.h"
#include "runtime/session.h"

namespace doppio::testing {

// Seeded, uniform in [-1, 1); for integers, over the type's range.
Tensor random_tensor(const Shape& shape, DType dtype = DType::kFloat32);

// A builder that also makes inputs and weights.
class TestGraph : public Builder {
 public:
  explicit TestGraph(Graph& graph) : Builder(graph, graph.nodes().end(), no_folding()), graph_(graph) {}

  // An input whose sizes are all symbols but the last, as exporters declare them.
  Value* input(const Tensor& tensor);
  Value* input(const Shape& shape) { return input(random_tensor(shape)); }
  Value* weight(const Shape& shape) { return constant(random_tensor(shape)); }
  Value* any_input(DType dtype, size_t rank) {
    return graph_.add_input({}, {.dtype = dtype, .shape = unknown_dims(rank)});
  }
  Value* state(const Shape& shape) { return graph_.add_state("state", DType::kUint8, shape); }
  Value* number(double value) { return scalar(value, DType::kFloat32); }

  const Tensors& feeds() const { return feeds_; }

 private:
  static const Folding& no_folding();

  Graph& graph_;
  Tensors feeds_;
};

// Returns the graph's outputs.
using Recipe = std::function<Values(TestGraph&)>;

struct TestModel {
  std::unique_ptr<Session> session;
  Tensors feeds;
};

// With the usual back end, unless one is given.
TestModel load(const Recipe& recipe, const ModelOptions& options = {},
               std::unique_ptr<Backend> cpu = nullptr);

// How often each kernel ran.
using KernelCounts = std::map<std::string, int>;

// Runs the recipe on 1 and on 3 threads, and holds each output to the reference path's, within `tolerance`
// of its largest magnitude.
KernelCounts check_against_reference(const Recipe& recipe, double tolerance = 2e-5,
                                     Precision precision = Precision::kModel);
void expect_close(const Tensor& found, const Tensor& wanted, double tolerance);

}  // namespace doppio::testing
