// OrtIoBinding.
#include <algorithm>

#include "onnxruntime/entry.h"
#include "onnxruntime/run.h"

namespace doppio::ort {
namespace {

struct Bound {
  std::string name;
  Value value = {};
  std::optional<MemoryInfo> memory = {};  // With it, each run makes a new value there.
};

// The lists are in the order of first binding.
struct Binding {
  std::vector<Bound> inputs;
  std::vector<Bound> outputs;
};

void rebind(std::vector<Bound>& list, Bound bound) {
  const auto found =
      std::find_if(list.begin(), list.end(), [&](const Bound& old) { return old.name == bound.name; });
  (found != list.end() ? *found : list.emplace_back()) = std::move(bound);
}

void create_binding(Session& /*session*/, Binding*& result) { result = new Binding(); }

void bind_input(Binding& binding, std::string_view name, const Value& value) {
  rebind(binding.inputs, {std::string(name), value});
}

void bind_output(Binding& binding, std::string_view name, const Value& value) {
  rebind(binding.outputs, {std::string(name), value});
}

void bind_output_to_device(Binding& binding, std::string_view name, const MemoryInfo& memory) {
  rebind(binding.outputs, {std::string(name), {}, memory});
}

template <std::vector<Bound> Binding::*list>
void clear_bound(Binding* binding) noexcept {
  if (binding != nullptr) (binding->*list).clear();
}

// A run fills the outputs of a binding that the C API calls constant.
void run_with_binding(const Session& session, const RunSettings* settings, Binding& binding) {
  Run run(session, binding.inputs.size(), binding.outputs.size());
  for (const Bound& input : binding.inputs) run.add_input(input.name.c_str(), input.value);
  for (Bound& output : binding.outputs) {
    run.add_output(output.name.c_str(), output.memory ? nullptr : &output.value,
                   output.memory ? *output.memory : output.value.memory);
  }

  std::vector<Value> results = run.finish(settings);
  for (size_t index = 0; index < results.size(); ++index) {
    Bound& output = binding.outputs[index];
    if (output.memory) output.value = {};
    store_result(output.value, std::move(results[index]));
  }
}

// The names are joined, with no NULs.
void bound_names(const Binding& binding, Allocator& allocator, char*& text, size_t*& lengths, size_t& count) {
  Allocation<size_t> sizes = allocate_array<size_t>(allocator, binding.outputs.size());
  std::string joined;
  for (size_t index = 0; index < binding.outputs.size(); ++index) {
    joined += binding.outputs[index].name;
    sizes[index] = binding.outputs[index].name.size();
  }
  text = binding.outputs.empty() ? nullptr : copy_text(allocator, joined);
  lengths = sizes.release();
  count = binding.outputs.size();
}

void bound_values(const Binding& binding, Allocator& allocator, Value**& result, size_t& count) {
  std::vector<std::unique_ptr<Value>> values;
  for (const Bound& output : binding.outputs) values.push_back(std::make_unique<Value>(output.value));

  result = allocate_array<Value*>(allocator, values.size()).release();
  for (size_t index = 0; index < values.size(); ++index) result[index] = values[index].release();
  count = values.size();
}

}  // namespace

void add_binding_entries(Table& table) {
  table.add<create_binding>("CreateIoBinding");
  table.add_destructor<Binding>("ReleaseIoBinding");
  table.add<bind_input>("BindInput");
  table.add<bind_output>("BindOutput");
  table.add<bind_output_to_device>("BindOutputToDevice");
  table.add_plain("ClearBoundInputs", clear_bound<&Binding::inputs>);
  table.add_plain("ClearBoundOutputs", clear_bound<&Binding::outputs>);
  table.add<run_with_binding>("RunWithBinding");
  table.add<bound_names>("GetBoundOutputNames");
  table.add<bound_values>("GetBoundOutputValues");
  // A run starts after what is queued on the session's stream, and returns when it has ended.
  table.accept({"SynchronizeBoundInputs", "SynchronizeBoundOutputs"});
}

}  // namespace doppio::ort
