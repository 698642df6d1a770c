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

TextInputNames Runner::text_inputs() const {
  TextInputNames names;
  for (const Port& port : inputs_) names.consider(port.name, port.facts.rank(), is_integer(port.facts.dtype));
  return names;
}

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
    named[outputs_[index].name] = options.outputs_on_device ? results[index] : on_host(results[index]);
  return named;
}

media::Input input_of(const Port& port, media::MemoryLimit limit) {
  const Facts& facts = port.facts;
  media::Input input = {text("input \"{}\" is {}", port.name, describe(port)),
                        facts.dtype == DType::kUndefined ? DType::kFloat32 : facts.dtype, std::nullopt,
                        limit};
  if (facts.rank() < 0) return input;
  input.shape.emplace();
  for (int axis = 0; axis < facts.rank(); ++axis)
    input.shape->push_back(facts.dim(axis).is_known() ? facts.dim(axis).value() : -1);
  return input;
}

}  // namespace doppio::tasks
