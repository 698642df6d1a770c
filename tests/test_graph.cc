#include "test_graph.h"

#include <cmath>
#include <random>

#include "backends/cpu/backend.h"
#include "core/convert.h"

namespace doppio::testing {
namespace {

std::mt19937& generator() {
  thread_local std::mt19937 instance;
  return instance;
}

}  // namespace

void expect_close(const Tensor& found, const Tensor& wanted, double tolerance) {
  ASSERT_EQ(describe(found), describe(wanted));
  const std::vector<double> actual = found.to_doubles();
  const std::vector<double> expected = wanted.to_doubles();
  double largest = 0;
  for (const double value : expected)
    largest = std::max(largest, std::isfinite(value) ? std::fabs(value) : 0);
  for (size_t index = 0; index < actual.size(); ++index) {
    if (actual[index] == expected[index] || (std::isnan(actual[index]) && std::isnan(expected[index])))
      continue;
    ASSERT_NEAR(actual[index], expected[index], tolerance * largest)
        << "element " << index << " of " << describe(found);
  }
}

Tensor random_tensor(const Shape& shape, DType dtype) {
  const auto count = static_cast<size_t>(element_count(shape));
  if (is_integer(dtype)) {
    Integers elements(count);
    for (int64_t& element : elements) element = static_cast<int64_t>(generator()());
    return convert(Tensor::from(elements, shape), dtype);
  }
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> elements(count);
  for (float& element : elements) element = uniform(generator());
  return convert(Tensor::from(elements, shape), dtype);
}

const Folding& TestGraph::no_folding() {
  static const Folding folding;
  return folding;
}

Value* TestGraph::input(const Tensor& tensor) {
  feeds_.push_back(tensor);
  Dims shape = unknown_dims(tensor.rank());
  if (!shape.empty()) shape.back() = tensor.shape().back();
  return graph_.add_input(text("input{}", feeds_.size()), {.dtype = tensor.dtype(), .shape = shape});
}

TestModel load(const Recipe& recipe, const ModelOptions& options, std::unique_ptr<Backend> cpu) {
  if (!cpu) cpu = cpu::create_backend(options);
  generator() = std::mt19937();
  const auto graph = std::make_shared<Graph>();
  TestGraph builder(*graph);
  for (Value* output : recipe(builder)) graph->add_output(output);
  return {std::make_unique<Session>(graph, options, Backends{std::move(cpu), nullptr}), builder.feeds()};
}

KernelCounts check_against_reference(const Recipe& recipe, double tolerance, Precision precision) {
  const TestModel reference = load(recipe, {.reference = true});
  const Tensors expected = reference.session->run(reference.feeds);

  KernelCounts counts;
  for (const int threads : {1, 3}) {
    counts.clear();
    const TestModel model = load(recipe, {.threads = threads, .precision = precision});
    const Tensors results =
        model.session->run(model.feeds, {.observe = [&](const StepReport& step) { ++counts[step.kernel]; }});
    for (size_t index = 0; index < results.size(); ++index)
      expect_close(results[index], expected[index], tolerance);
  }
  return counts;
}

}  // namespace doppio::testing
