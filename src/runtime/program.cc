#include "runtime/program.h"

#include "runtime/evaluate.h"

namespace doppio {
namespace {

class BorrowedLists {
 public:
  explicit BorrowedLists(Context& context) : context_(context), lists_(context.push_lists()) {}
  BorrowedLists(const BorrowedLists&) = delete;
  BorrowedLists& operator=(const BorrowedLists&) = delete;
  ~BorrowedLists() { context_.pop_lists(); }

  Context::Lists& get() const { return lists_; }

 private:
  Context& context_;
  Context::Lists& lists_;
};

}  // namespace

Program::Program(const Environment& environment, const Graph& graph, std::vector<bool> wanted)
    : environment_(environment), graph_(graph), wanted_(std::move(wanted)) {
  for (Stage& stage : split_into_stages(graph, environment.placement(), wanted_))
    units_.emplace_back().stage = std::move(stage);
  assign_slots();
  for (const Node& node : graph.nodes()) {
    for (const Attribute& attribute : node.attributes) {
      if (const Graph* subgraph = attribute.graph())
        subprograms_.try_emplace(subgraph, environment, *subgraph);
    }
  }
}

void Program::assign_slots() {
  std::unordered_map<const Value*, size_t> slots;
  const auto slot_of = [&](const Value* value) {
    return slots.try_emplace(value, slots.size()).first->second;
  };
  for (const Value* input : graph_.inputs()) slot_of(input);

  std::unordered_map<size_t, Unit*> last_readers;
  std::unordered_set<size_t> fresh;
  for (Unit& unit : units_) {
    for (const Value* input : unit.stage.inputs) {
      last_readers[unit.input_slots.emplace_back(slot_of(input))] = &unit;
    }
    for (const Value* output : unit.stage.outputs) {
      unit.output_slots.push_back(slot_of(output));
      const bool is_new = unit.stage.is_planned ? output->dtype != DType::kUndefined
                                                : output->producer != nullptr &&
                                                      output->producer->schema->has(kMakesNewOutputs);
      if (is_new) fresh.insert(unit.output_slots.back());
    }
  }

  for (const Value* output : graph_.outputs()) {
    const size_t slot = output_slots_.emplace_back(slot_of(output));
    const bool is_given = is_wanted(private_outputs_.size());
    private_outputs_.push_back(is_given && fresh.erase(slot) == 1);
    if (is_given) last_readers.erase(slot);
  }
  for (const auto& [slot, unit] : last_readers) unit->expiring_slots.push_back(slot);

  reader_counts_.resize(slots.size());
  for (const Unit& unit : units_) {
    for (const size_t slot : unit.input_slots) ++reader_counts_[slot];
  }
  for (size_t index = 0; index < output_slots_.size(); ++index)
    reader_counts_[output_slots_[index]] += is_wanted(index) ? 1 : 0;
}

// `shared_input` is the plan's, for this output.
bool Program::would_spoil_input(const Tensor& output, std::span<const Tensor> inputs, const Unit& unit,
                                size_t shared_input) const {
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (!inputs[slot] || inputs[slot].address() != output.address() || !reads(slot)) continue;
    if (shared_input == Plan::kNoInput || unit.input_slots[shared_input] != slot || reader_counts_[slot] > 1)
      return true;
  }
  return false;
}

void Program::run(Context& context, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  bool prefers_device) const {
  const BorrowedLists borrowed(context);
  Context::Lists& lists = borrowed.get();
  lists.slots.resize(reader_counts_.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (graph_.inputs()[index]->constant) continue;
    if (!inputs[index]) reject("input {} of a subgraph is omitted", index);
    inputs[index].verify(&environment_.threads());
    lists.slots[index] = inputs[index].aligned();
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (is_private(index)) lists.slots[output_slots_[index]] = outputs[index];
  }

  for (const Unit& unit : units_) {
    for (const size_t slot : unit.input_slots) lists.inputs.push_back(lists.slots[slot]);
    // Where the file does not give a value's type, only the run shows that it is a string or a sequence.
    const auto holds_objects = [](const Tensor& input) { return is_boxed(input.dtype()); };
    if (unit.stage.is_planned && std::none_of(lists.inputs.begin(), lists.inputs.end(), holds_objects)) {
      run_planned(context, unit, inputs, lists, prefers_device);
    } else {
      run_unplanned(context, unit, lists);
    }
    lists.inputs.clear();
    for (const size_t slot : unit.expiring_slots) lists.slots[slot] = {};
  }

  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!is_wanted(index)) continue;
    const Tensor& constant = graph_.outputs()[index]->constant;
    if (constant) constant.verify(&environment_.threads());
    outputs[index] = constant ? constant : lists.slots[output_slots_[index]];
  }
}

void Program::run_planned(Context& context, const Unit& unit, std::span<const Tensor> given,
                          Context::Lists& lists, bool prefers_device) const {
  Tensors& inputs = lists.inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].device() != nullptr && unit.stage.shaping.contains(unit.stage.inputs[index])) {
      inputs[index] = context.to_host(inputs[index]);
    }
  }
  const auto plan = unit.plans.find_or_make(environment_, unit.stage, inputs, lists.key);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].device() != nullptr && !plan->is_for_device[index])
      inputs[index] = context.to_host(inputs[index]);
  }

  for (size_t index = 0; index < plan->outputs.size(); ++index) {
    const Operand& type = plan->outputs[index];
    const bool is_for_device = plan->uses_device && plan->is_for_device[inputs.size() + index];
    Tensor& output = lists.slots[unit.output_slots[index]];
    if (!output || output.dtype() != type.dtype || output.shape() != type.shape || !output.is_aligned() ||
        (output.device() != nullptr && !is_for_device) ||
        would_spoil_input(output, given, unit, plan->shared_inputs[index])) {
      output = prefers_device && is_for_device
                   ? allocate_on(environment_.preferred(plan->device).device(), type.dtype, type.shape)
                   : context.allocate_output(type);
    }
    lists.outputs.push_back(output);
  }
  context.execute(*plan, lists.inputs, lists.outputs);
  lists.outputs.clear();
}

void Program::run_unplanned(Context& context, const Unit& unit, Context::Lists& lists) const {
  Bindings bindings;
  for (size_t index = 0; index < lists.inputs.size(); ++index) {
    bindings[unit.stage.inputs[index]] = context.to_host(lists.inputs[index]);
  }
  for (const Node* node : unit.stage.nodes) {
    const Tensors inputs = inputs_of(*node, bindings);
    const Tensors results = context.execute(*node, inputs, [&] {
      return node->schema->has(kControlFlow) ? run_control_flow(*this, context, *node, inputs)
                                             : evaluate(environment_, *node, inputs);
    });
    bind_outputs(*node, results, bindings);
  }
  for (size_t index = 0; index < unit.output_slots.size(); ++index) {
    // A result may be a view of an input, and a planned stage's typed outputs are counted on to be private.
    const bool is_counted_on = unit.stage.is_planned && unit.stage.outputs[index]->dtype != DType::kUndefined;
    const Tensor& result = bindings[unit.stage.outputs[index]];
    result.verify(&environment_.threads());
    lists.slots[unit.output_slots[index]] = is_counted_on ? result.clone() : result.aligned();
  }
}

}  // namespace doppio
