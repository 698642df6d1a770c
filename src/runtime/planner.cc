// The operator side of planning: works out each node's sizes, then folds it, aliases it, or finds it a
// kernel.
#include "runtime/evaluate.h"
#include "runtime/mapped_weights.h"
#include "runtime/schedule.h"

namespace doppio {
namespace {

using Item = Schedule::Item;
using Items = std::vector<Item>;

// Results that depend only on shapes are computed once for the plan, unless keeping them costs more than
// this.
constexpr size_t kMostFoldedBytes = size_t{64} << 10;

class Planner {
 public:
  Planner(const Environment& environment, const Stage& stage)
      : environment_(environment),
        stage_(stage),
        preferred_(environment.preferred(stage.device)),
        schedule_(environment, stage) {}

  Plan plan(std::span<const Tensor> inputs) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Value* value = stage_.inputs[index];
      const Tensor& input = inputs[index];
      items_[value] = stage_.shaping.contains(value)
                          ? schedule_.add_constant(input.clone(), false)
                          : schedule_.add_input(index, {input.dtype(), input.shape()}, value->name);
    }
    for (size_t index = 0; index < stage_.nodes.size(); ++index) {
      look_ahead(index);
      environment_.tuning().report(static_cast<double>(index) / static_cast<double>(stage_.nodes.size()));
      const Node& node = *stage_.nodes[index];
      add(node);
      if (const auto action = environment_.followers().find(&node); action != environment_.followers().end())
        schedule_.add_step(node, environment_.cpu(), action->second, {}, {});
    }
    for (const Value* output : stage_.outputs) {
      const Item item = item_of(output);
      if (item.operand.constant) item.operand.constant.verify(&environment_.threads());
      schedule_.add_output(item);
    }
    return schedule_.finish();
  }

 private:
  Item item_of(const Value* value) {
    if (value == nullptr) return {};
    const auto [entry, is_new] = items_.try_emplace(value);
    if (is_new) {
      entry->second = value->is_state ? schedule_.add_state(*value)
                                      : schedule_.add_constant(value->constant, expansion_depth_ == 0);
    }
    return entry->second;
  }

  static bool streams(const Place& place, const Operand& rows) {
    return place.streamed_rows > 0 && rows.shape[0] >= place.streamed_rows;
  }

  // As soon as the next node on the host has its inputs, they start on their way there.
  void look_ahead(size_t index) {
    const auto is_on_host = [&](const Node* node) {
      const Place* place = environment_.placement().find(*node);
      return place != nullptr && place->is_on_host();
    };
    const std::vector<const Node*>& nodes = stage_.nodes;
    if (next_on_host_ < static_cast<ptrdiff_t>(index)) {
      next_on_host_ = std::find_if(nodes.begin() + static_cast<ptrdiff_t>(index), nodes.end(), is_on_host) -
                      nodes.begin();
      is_awaited_ = next_on_host_ < std::ssize(nodes);
    }
    if (!is_awaited_ || next_on_host_ == static_cast<ptrdiff_t>(index)) return;

    const Node& node = *nodes[next_on_host_];
    Items inputs;
    for (const Value* input : node.inputs) {
      if (input == nullptr || input->constant || input->is_state) continue;
      if (!items_.contains(input)) return;
      inputs.push_back(items_[input]);
    }
    is_awaited_ = false;
    if (!inputs.empty() && !streams(*environment_.placement().find(node), inputs[0].operand))
      schedule_.download_early(inputs);
  }

  void add(const Node& node) {
    Items inputs;
    std::vector<Facts> facts;
    inputs.reserve(node.inputs.size());
    facts.reserve(node.inputs.size());
    for (const Value* value : node.inputs) {
      const Operand& operand = inputs.emplace_back(item_of(value)).operand;
      facts.push_back(
          {.dtype = operand.dtype, .shape = to_dims(operand.shape), .constant = operand.constant});
    }

    const std::vector<const Facts*> pointers = present(facts);
    Items results;
    try {
      results = place(node, inputs, pointers);
    } catch (const Error& error) {
      if (expansion_depth_ > 0) throw;
      rethrow_at(error, node, pointers);
    }
    for (size_t index = 0; index < results.size(); ++index)
      items_[node.outputs[index]] = std::move(results[index]);
  }

  Items place(const Node& node, const Items& inputs, std::span<const Facts* const> facts) {
    const std::vector<Operand> outputs = infer_operands(environment_, node, facts);
    if (outputs[0].constant) return {schedule_.add_constant(outputs[0].constant, false)};
    if (node.schema->has(kView)) return {view(inputs[0], outputs[0].shape)};

    size_t bytes = 0;
    for (const Operand& output : outputs) bytes += output.byte_count();
    if (bytes == 0) return empty_results(outputs);
    if (should_fold(node, inputs, bytes)) return fold(node, inputs);

    std::vector<Operand> operands;
    operands.reserve(inputs.size());
    for (const Item& input : inputs) operands.push_back(input.operand);
    Tensors unverified;
    const Binding binding(node, operands, outputs, environment_.threads(), environment_.weights(),
                          environment_.tuning(), &unverified);
    return bind(binding, inputs, facts);
  }

  Items bind(const Binding& binding, const Items& inputs, std::span<const Facts* const> facts) {
    const Node& node = binding.node();
    const Backend& cpu = environment_.cpu();
    const Place* place = environment_.placement().find(node);
    const bool is_on_host = place != nullptr && place->is_on_host();
    if (is_on_host && streams(*place, binding.input(0))) {
      const std::vector<HostPanels> weights = cpu.share_weights(binding);
      if (Kernel kernel = weights.empty() ? Kernel() : preferred_.bind_streamed(binding, weights))
        return add_step(preferred_, binding, std::move(kernel), inputs);
    }
    const Backend& preferred = is_on_host ? cpu : preferred_;
    if (Kernel kernel = environment_.tuning().bind(preferred, binding)) {
      return add_step(preferred, binding, std::move(kernel), inputs);
    }

    // The parts of an expansion are likely to stay on a device, which beats copying to the host and back.
    const bool can_expand = node.schema->expand != nullptr;
    if (can_expand && preferred.device() != nullptr) {
      if (const std::optional<Expansion> expansion = try_to_expand(node, facts)) {
        return add_parts(node, *expansion, inputs);
      }
    }
    if (&preferred != &cpu) {
      if (Kernel kernel = cpu.bind(binding)) {
        environment_.notice(text("{} left a {} to the CPU", preferred.name(), node.op()));
        return add_step(cpu, binding, std::move(kernel), inputs);
      }
    }
    if (!can_expand) fail(Fault::kUnsupported, "there is no kernel for these types");
    return add_parts(node, expand(node, facts), inputs);
  }

  Items add_step(const Backend& backend, const Binding& binding, Kernel kernel, const Items& inputs) {
    verify_constants(environment_, backend, binding, kernel);
    verify_after_first_run(binding.unverified(), environment_.threads(), kernel);
    return schedule_.add_step(binding.node(), backend, std::move(kernel), inputs, binding.outputs());
  }

  struct Expansion {
    std::shared_ptr<Graph> graph;
    Values results;
  };

  Expansion expand(const Node& node, std::span<const Facts* const> facts) const {
    const auto graph = std::make_shared<Graph>();
    return {graph, expand_node(environment_, node, facts, *graph)};
  }

  // Some expansions cover only the cases that the CPU has no kernel for.
  std::optional<Expansion> try_to_expand(const Node& node, std::span<const Facts* const> facts) const {
    try {
      return expand(node, facts);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  Items add_parts(const Node& node, const Expansion& expansion, const Items& inputs) {
    const auto& [graph, results] = expansion;
    schedule_.retain(graph);

    auto formal = graph->inputs().begin();
    for (const Item& input : inputs) {
      if (input.storage != nullptr) items_[*formal++] = input;
    }
    name_values(*graph, node, results);

    ++expansion_depth_;
    for (const Node& part : graph->nodes()) add(part);
    Items items;
    for (const Value* result : results) items.push_back(item_of(result));
    --expansion_depth_;
    return items;
  }

  // Gives the values of an expansion names that a drawing of the plan can tell apart.
  static void name_values(Graph& graph, const Node& node, const Values& results) {
    int serial = 0;
    for (const Node& part : graph.nodes()) {
      for (Value* output : part.outputs) output->name = text("{}/{}", node.outputs[0]->name, serial++);
    }
    for (size_t index = 0; index < results.size(); ++index) {
      if (results[index] != nullptr) results[index]->name = node.outputs[index]->name;
    }
  }

  static Item view(Item item, const Shape& shape) {
    if (element_count(shape) != item.operand.size()) reject("it cannot be viewed as {}", describe(shape));
    item.operand.shape = shape;
    if (item.operand.constant) item.operand.constant = item.operand.constant.reshaped(shape);
    return item;
  }

  Items empty_results(const std::vector<Operand>& outputs) {
    Items results;
    for (const Operand& output : outputs) {
      results.push_back(schedule_.add_constant(Tensor::allocate(output.dtype, output.shape), false));
    }
    return results;
  }

  bool should_fold(const Node& node, const Items& inputs, size_t output_bytes) const {
    const auto is_known = [](const Item& input) {
      return input.storage == nullptr || input.operand.constant;
    };
    const auto is_shaping = [&](const Value* output) { return stage_.shaping.contains(output); };
    if (node.schema->has(kRandom) || !std::all_of(inputs.begin(), inputs.end(), is_known)) return false;
    return output_bytes <= kMostFoldedBytes ||
           std::any_of(node.outputs.begin(), node.outputs.end(), is_shaping);
  }

  Items fold(const Node& node, const Items& inputs) {
    Tensors tensors;
    for (const Item& input : inputs) tensors.push_back(input.operand.constant);
    Items results;
    for (const Tensor& result : evaluate(environment_, node, tensors)) {
      results.push_back(result ? schedule_.add_constant(result, false) : Item());
    }
    return results;
  }

  const Environment& environment_;
  const Stage& stage_;
  const Backend& preferred_;
  Schedule schedule_;
  std::unordered_map<const Value*, Item> items_;
  int expansion_depth_ = 0;
  ptrdiff_t next_on_host_ = -1;
  bool is_awaited_ = false;  // Whether that node still lacks an input.
};

}  // namespace

Plan make_plan(const Environment& environment, const Stage& stage, std::span<const Tensor> inputs) {
  return Planner(environment, stage).plan(inputs);
}

}  // namespace doppio
