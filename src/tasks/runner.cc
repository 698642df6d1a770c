#include "tasks/runner.h"

#include "core/convert.h"

namespace doppio::tasks {
namespace {

const Port* find_port(const std::vector<Port>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found != ports.end() ? &*found : nullptr;
}

}  // namespace

const Port* Runner::input(std::string_view name) const { return find_port(inputs_, name); }
const Port* Runner::output(std::string_view name) const { return find_port(outputs_, name); }

Tensors Runner::arrange(const NamedTensors& inputs) const {
  Tensors ordered;
  for (const Port& port : inputs_) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end() && !port.facts.is_optional)
      fail(Fault::kUnsupported, "this task cannot give its input \"{}\", {}", port.name, describe(port));
    if (found == inputs.end()) {
      ordered.push_back(Tensor::none());
      continue;
    }
    const DType dtype = port.facts.dtype;
    ordered.push_back(dtype == DType::kUndefined ? found->second : convert(found->second, dtype));
    if (!suits(port.facts, ordered.back()))
      reject("input \"{}\" must be {}, but would be {}", port.name, describe(port), describe(ordered.back()));
  }
  return ordered;
}

NamedTensors Runner::run(const NamedTensors& inputs, const RunOptions& options) const {
  const Tensors results = session_->run(arrange(inputs), options);
  NamedTensors named;
  for (size_t index = 0; index < results.size(); ++index)
    named[outputs_[index].name] = on_host(results[index]);
  return named;
}

}  // namespace doppio::tasks
