#include "runtime/mapped_weights.h"

#include <atomic>
#include <set>

#include "core/file.h"

namespace doppio {
namespace {

using Watches = std::set<std::shared_ptr<const FileWatch>>;

void collect_watches(const Graph& graph, Watches& watches) {
  const auto add = [&](const Tensor& tensor) {
    if (tensor && tensor.file() != nullptr && tensor.file()->watch()) watches.insert(tensor.file()->watch());
  };
  for (const Value* output : graph.outputs()) add(output->constant);
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) {
      if (input != nullptr) add(input->constant);
    }
    for (const Attribute& attribute : node.attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.value())) add(*tensor);
      if (const Graph* subgraph = attribute.graph()) collect_watches(*subgraph, watches);
    }
  }
}

bool has_checksums(const Tensor& constant) {
  return constant && constant.file() != nullptr && constant.file()->check() != nullptr;
}

bool looks_up_rows(const Binding& binding) {
  return binding.node().is("Gather") && binding.attributes().integer("axis", 0) == 0 &&
         bit_count(binding.input(0).dtype) >= 8;
}

void verify_rows_when_read(const Binding& binding, Kernel& kernel) {
  const Tensor& table = binding.input(0).constant;
  const Operand& indices = binding.input(1);
  kernel.run = [table, is_wide = indices.dtype == DType::kInt64, count = indices.size(),
                gather = std::move(kernel.run)](const Frame& frame) {
    gather(frame);  // It rejects an index that is out of range.
    const int64_t rows = table.shape()[0];
    const size_t row_bytes = table.byte_count() / rows;
    for (int64_t position = 0; position < count; ++position) {
      const int64_t index = is_wide ? frame.input<int64_t>(1)[position] : frame.input<int32_t>(1)[position];
      const std::byte* row = table.bytes() + (index < 0 ? index + rows : index) * row_bytes;
      table.file()->check()->verify({row, row_bytes}, nullptr);
    }
  };
}

}  // namespace

std::vector<std::shared_ptr<const FileWatch>> watches_of(const Graph& graph) {
  Watches watches;
  collect_watches(graph, watches);
  return {watches.begin(), watches.end()};
}

void verify_constants(const Environment& environment, const Backend& backend, const Binding& binding,
                      Kernel& kernel) {
  for (size_t index = 0; index < binding.inputs().size(); ++index) {
    const Tensor& constant = binding.inputs()[index].constant;
    if (!has_checksums(constant)) continue;
    if (contains(kernel.captured, index) && environment.weights().has_array_of(constant)) continue;
    if (index == 0 && &backend == &environment.cpu() && looks_up_rows(binding)) {
      verify_rows_when_read(binding, kernel);
    } else {
      constant.verify(&environment.threads());
    }
  }
}

void verify_after_first_run(Tensors arrays, const Threads& threads, Kernel& kernel) {
  std::erase_if(arrays, [](const Tensor& array) { return !has_checksums(array); });
  if (arrays.empty()) return;
  kernel.run = [arrays = std::move(arrays), &threads, is_sound = std::make_shared<std::atomic<bool>>(),
                run = std::move(kernel.run)](const Frame& frame) {
    run(frame);
    if (*is_sound) return;
    for (const Tensor& array : arrays) array.verify(&threads);
    *is_sound = true;
  };
}

}  // namespace doppio
