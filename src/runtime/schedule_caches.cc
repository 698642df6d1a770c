// The parts of Schedule that keep the CPU's tensors in its caches.
#include <unordered_map>

#include "runtime/chain.h"

namespace doppio {

// A tensor that all its readers round is written rounded. That halves it, and changes no result.
void Schedule::round_early() {
  constexpr size_t kLeastBytes = size_t{32} << 10;
  if (std::ranges::all_of(plan_.steps, [](const Step& step) { return step.kernel.rounded == 0; })) return;
  std::unordered_map<const Buffer*, bool> may_round;
  for (size_t index = 0; index < plan_.steps.size(); ++index) {
    const Step& step = plan_.steps[index];
    const std::vector<Buffer*>& buffers = step_buffers_[index];
    for (size_t input = 0; !may_round.empty() && input < step.input_count; ++input) {
      const auto entry = may_round.find(buffers[input]);
      if (entry != may_round.end()) entry->second &= contains(step.kernel.rounded, input);
    }
    const Buffer* output = buffers[step.input_count];
    if (step.kernel.can_round_output && output->address.region == Address::kHostArena &&
        output->bytes >= kLeastBytes)
      may_round[output] = true;
  }
  std::erase_if(may_round, [](const auto& entry) { return !entry.second; });

  for (size_t index = 0; !may_round.empty() && index < plan_.steps.size(); ++index) {
    Step& step = plan_.steps[index];
    const std::vector<Buffer*>& buffers = step_buffers_[index];
    if (std::ranges::none_of(buffers, [&](const Buffer* buffer) { return may_round.contains(buffer); }))
      continue;
    std::vector<Operand> types(step.types.begin(), step.types.end());
    for (size_t operand = 0; operand < types.size(); ++operand) {
      if (!may_round.contains(buffers[operand])) continue;
      types[operand].dtype = DType::kBfloat16;
      buffers[operand]->bytes = types[operand].byte_count();
    }
    step.types = keep(std::move(types));
    step.kernel = bind_again(environment_, *step.node, step.types, environment_.threads());
    step_buffers_[index].back() = replace_scratch(buffers.back(), index, step.kernel.scratch_bytes);
  }
}

Schedule::Buffer* Schedule::replace_scratch(Buffer* old, size_t step, size_t bytes) {
  if (old != nullptr) old->bytes = 0;
  return bytes > 0 ? &buffers_.emplace_back(Buffer{{bytes, step, step}, {Address::kHostArena}}) : nullptr;
}

void Schedule::chain_steps() {
  const Core core = environment_.cpu().core();
  const int threads = environment_.threads().count();
  const auto is_large = [&](const Buffer& buffer) { return buffer.bytes / threads > core.cache_bytes / 4; };
  if (core.cache_bytes == 0 || std::ranges::none_of(buffers_, is_large)) return;
  std::vector<std::optional<BandRule>> rules;
  rules.reserve(plan_.steps.size());
  for (const Step& step : plan_.steps)
    rules.push_back(step.backend == &environment_.cpu() ? BandRule::of(step) : std::nullopt);
  for (const Chain& chain : find_chains(plan_.steps, rules, step_buffers_, core, threads))
    replace_chain(chain);
}

// The chain takes its last step's place, and the others lose their back end.
void Schedule::replace_chain(const Chain& chain) {
  BoundChain bound = bind_chain(environment_, chain);
  if (!bound.kernel) return;
  const size_t last = chain.first_step + chain.links.size() - 1;
  Step step;
  step.backend = &environment_.cpu();
  step.node = plan_.steps[last].node;
  step.input_count = bound.inputs.size();
  std::vector<Operand> types;
  std::vector<Buffer*> buffers;
  for (const std::vector<Chain::Reader>* operands : {&bound.inputs, &bound.outputs}) {
    for (const auto& [index, operand] : *operands) {
      const Chain::Link& link = chain.links[index];
      Buffer* buffer = buffers.emplace_back(link.buffers[operand]);
      buffer->last_step = std::max(buffer->last_step, last);
      types.push_back(link.step->types[operand]);
      step.names.push_back(link.step->names[operand]);
    }
  }
  step.types = keep(std::move(types));
  buffers.push_back(replace_scratch(nullptr, last, bound.kernel.scratch_bytes));
  step.kernel = std::move(bound.kernel);

  for (const Chain::Result& result : chain.results) {
    if (!result.leaves) result.buffer->bytes = 0;
  }
  for (size_t index = chain.first_step; index <= last; ++index) {
    replace_scratch(step_buffers_[index].back(), index, 0);
    plan_.steps[index] = {};
    step_buffers_[index] = {};
  }
  plan_.steps[last] = std::move(step);
  step_buffers_[last] = std::move(buffers);
}

}  // namespace doppio
