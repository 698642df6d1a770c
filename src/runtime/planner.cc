// The operator side of planning: works out each node's sizes, then folds it, aliases it, or finds it a
// kernel.
#include "runtime/evaluate.h"
#include "runtime/mapped_weights.h"
#include "runtime/schedule.h"

namespace doppio {

struct Decision {
  enum Kind { kConstants, kView, kKernel, kExpansion };

  Kind kind = kConstants;
  std::vector<Operand> outputs = {};
  Kernel kernel = {};
  const Backend* backend = nullptr;
  std::shared_ptr<Graph> parts = nullptr;
  Values results = {};                 // Of the parts.
  std::vector<Operand> operands = {};  // The inputs that it was made for, and then a kernel's outputs.
};

namespace {

using Item = Schedule::Item;
using Items = std::vector<Item>;
using Inputs = std::span<const Item>;

// Results that depend only on shapes are computed once for the plan, unless keeping them costs more than
// this.
constexpr size_t kMostFoldedBytes = size_t{64} << 10;

bool is_unchanged(const Operand& before, const Item& item) {
  const Operand& now = item.operand;
  if (before.dtype != now.dtype || before.shape != now.shape || before.is_weight != now.is_weight)
    return false;
  if (!before.constant || !now.constant) return !before.constant && !now.constant;
  return before.constant.address() == now.constant.address() ||
         (!now.is_weight && is_identical(before.constant, now.constant));
}

class Planner {
 public:
  Planner(const Environment& environment, const Stage& stage, const Plan* earlier)
      : environment_(environment),
        stage_(stage),
        preferred_(environment.preferred(stage.device)),
        // Another back end's kernels may belong to their plan, as a workspace does.
        earlier_(earlier != nullptr && &preferred_ == &environment.cpu() ? &earlier->decisions : nullptr),
        schedule_(environment, stage) {
    items_.reserve(4 * stage.nodes.size());
    decisions_.reserve(stage.nodes.size());
  }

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
      const Item& item = item_of(output);
      if (item.operand.constant) item.operand.constant.verify(&environment_.threads());
      schedule_.add_output(item);
    }
    Plan plan = schedule_.finish();
    plan.decisions = std::move(decisions_);
    return plan;
  }

 private:
  const Item& item_of(const Value* value) {
    const auto [entry, is_new] = items_.try_emplace(value);
    if (is_new && value != nullptr) {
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
    // Assigning to the last node's items reuses their memory.
    if (std::ssize(spare_items_) == expansion_depth_) spare_items_.emplace_back();
    Items& items = spare_items_[expansion_depth_];
    items.resize(std::max(items.size(), node.inputs.size()));
    for (size_t index = 0; index < node.inputs.size(); ++index) items[index] = item_of(node.inputs[index]);
    const Inputs inputs = std::span(items).first(node.inputs.size());

    Items results;
    try {
      std::shared_ptr<const Decision> decision = recall(node, inputs);
      if (!decision) decision = decide(node, inputs);
      results = carry_out(node, *decision, inputs);
      decisions_.emplace(&node, std::move(decision));
    } catch (const Error& error) {
      if (expansion_depth_ > 0) throw;
      rethrow_at(error, node, present(facts_about(inputs)));
    }
    for (size_t index = 0; index < results.size(); ++index)
      items_[node.outputs[index]] = std::move(results[index]);
  }

  static std::vector<Facts> facts_about(Inputs inputs) {
    std::vector<Facts> facts;
    facts.reserve(inputs.size());
    for (const auto& [operand, storage] : inputs)
      facts.push_back(
          {.dtype = operand.dtype, .shape = to_dims(operand.shape), .constant = operand.constant});
    return facts;
  }

  std::shared_ptr<const Decision> recall(const Node& node, Inputs inputs) const {
    if (earlier_ == nullptr) return nullptr;
    const auto match = earlier_->find(&node);
    if (match == earlier_->end()) return nullptr;
    const auto before = std::span(match->second->operands).first(inputs.size());
    return std::ranges::equal(before, inputs, is_unchanged) ? match->second : nullptr;
  }

  std::shared_ptr<const Decision> decide(const Node& node, Inputs inputs) const {
    std::vector<Operand> operands;
    operands.reserve(inputs.size());
    for (const Item& input : inputs) operands.push_back(input.operand);
    const std::vector<Facts> facts = facts_about(inputs);
    const auto decision = std::make_shared<Decision>(place(node, operands, present(facts)));
    if (decision->kind == Decision::kKernel)
      operands.insert(operands.end(), decision->outputs.begin(), decision->outputs.end());
    decision->operands = std::move(operands);
    return decision;
  }

  Items carry_out(const Node& node, const Decision& decision, Inputs inputs) {
    if (decision.kind == Decision::kView) return {view(inputs[0], decision.outputs[0].shape)};
    if (decision.kind == Decision::kExpansion) return add_parts(decision, inputs);
    if (decision.kind == Decision::kKernel)
      return schedule_.add_step(node, *decision.backend, decision.kernel, inputs, decision.operands);
    Items results;
    for (const Operand& output : decision.outputs)
      results.push_back(output.constant ? schedule_.add_constant(output.constant, false) : Item());
    return results;
  }

  Decision place(const Node& node, std::span<const Operand> inputs,
                 std::span<const Facts* const> facts) const {
    std::vector<Operand> outputs = infer_operands(environment_, node, facts);
    if (outputs[0].constant) return {Decision::kConstants, std::move(outputs)};
    if (node.schema->has(kView)) return {Decision::kView, std::move(outputs)};

    size_t bytes = 0;
    for (const Operand& output : outputs) bytes += output.byte_count();
    if (bytes == 0) return empty_results(std::move(outputs));
    if (should_fold(node, inputs, bytes)) return fold(node, inputs);

    Tensors unverified;
    const Binding binding(node, inputs, outputs, environment_.threads(), environment_.weights(),
                          environment_.tuning(), &unverified);
    Decision decision = bind(binding, facts);
    decision.outputs = std::move(outputs);
    return decision;
  }

  Decision bind(const Binding& binding, std::span<const Facts* const> facts) const {
    const Node& node = binding.node();
    const Backend& cpu = environment_.cpu();
    const Place* place = environment_.placement().find(node);
    const bool is_on_host = place != nullptr && place->is_on_host();
    if (is_on_host && streams(*place, binding.input(0))) {
      const std::vector<HostPanels> weights = cpu.share_weights(binding);
      if (Kernel kernel = weights.empty() ? Kernel() : preferred_.bind_streamed(binding, weights))
        return with_kernel(preferred_, binding, std::move(kernel));
    }
    const Backend& preferred = is_on_host ? cpu : preferred_;
    if (Kernel kernel = environment_.tuning().bind(preferred, binding))
      return with_kernel(preferred, binding, std::move(kernel));

    // The parts of an expansion are likely to stay on a device, which beats copying to the host and back.
    const bool can_expand = node.schema->expand != nullptr;
    if (can_expand && preferred.device() != nullptr) {
      if (std::optional<Decision> expansion = try_to_expand(node, facts)) return std::move(*expansion);
    }
    if (&preferred != &cpu) {
      if (Kernel kernel = cpu.bind(binding)) {
        environment_.notice(text("{} left a {} to the CPU", preferred.name(), node.op()));
        return with_kernel(cpu, binding, std::move(kernel));
      }
    }
    if (!can_expand) fail(Fault::kUnsupported, "there is no kernel for these types");
    return expand(node, facts);
  }

  Decision with_kernel(const Backend& backend, const Binding& binding, Kernel kernel) const {
    verify_constants(environment_, backend, binding, kernel);
    verify_after_first_run(binding.unverified(), environment_.threads(), kernel);
    if (kernel.run) {
      // Plans that take the decision over copy the kernel, and must not copy its tables.
      kernel.run = [run = std::make_shared<decltype(kernel.run)>(std::move(kernel.run))](const Frame& frame) {
        (*run)(frame);
      };
    }
    return {.kind = Decision::kKernel, .kernel = std::move(kernel), .backend = &backend};
  }

  Decision expand(const Node& node, std::span<const Facts* const> facts) const {
    Decision decision = {.kind = Decision::kExpansion, .parts = std::make_shared<Graph>()};
    decision.results = expand_node(environment_, node, facts, *decision.parts);
    name_values(*decision.parts, node, decision.results);
    return decision;
  }

  // Some expansions cover only the cases that the CPU has no kernel for.
  std::optional<Decision> try_to_expand(const Node& node, std::span<const Facts* const> facts) const {
    try {
      return expand(node, facts);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  Items add_parts(const Decision& expansion, Inputs inputs) {
    auto formal = expansion.parts->inputs().begin();
    for (const Item& input : inputs) {
      if (input.storage != nullptr) items_[*formal++] = input;
    }

    ++expansion_depth_;
    for (const Node& part : expansion.parts->nodes()) add(part);
    Items items;
    for (const Value* result : expansion.results) items.push_back(item_of(result));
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

  static Decision empty_results(std::vector<Operand> outputs) {
    for (Operand& output : outputs) output.constant = Tensor::allocate(output.dtype, output.shape);
    return {Decision::kConstants, std::move(outputs)};
  }

  bool should_fold(const Node& node, std::span<const Operand> inputs, size_t output_bytes) const {
    const auto is_known = [](const Operand& input) {
      return input.dtype == DType::kUndefined || input.constant;
    };
    const auto is_shaping = [&](const Value* output) { return stage_.shaping.contains(output); };
    if (node.schema->has(kRandom) || !std::all_of(inputs.begin(), inputs.end(), is_known)) return false;
    return output_bytes <= kMostFoldedBytes ||
           std::any_of(node.outputs.begin(), node.outputs.end(), is_shaping);
  }

  Decision fold(const Node& node, std::span<const Operand> inputs) const {
    Tensors tensors;
    for (const Operand& input : inputs) tensors.push_back(input.constant);
    Decision decision;
    for (const Tensor& result : evaluate(environment_, node, tensors))
      decision.outputs.push_back({.constant = result});
    return decision;
  }

  const Environment& environment_;
  const Stage& stage_;
  const Backend& preferred_;
  const Decisions* earlier_;
  Decisions decisions_;
  Schedule schedule_;
  std::unordered_map<const Value*, Item> items_;
  std::deque<Items> spare_items_;  // For each depth of expansion.
  int expansion_depth_ = 0;
  ptrdiff_t next_on_host_ = -1;
  bool is_awaited_ = false;  // Whether that node still lacks an input.
};

}  // namespace

Plan make_plan(const Environment& environment, const Stage& stage, std::span<const Tensor> inputs,
               const Plan* earlier) {
  return Planner(environment, stage, earlier).plan(inputs);
}

}  // namespace doppio
