#include "backends/cuda/phase_list.h"

#include "backends/cuda/driver.h"
#include "runtime/scratch.h"

namespace doppio::cuda {
namespace {

size_t mailbox_size(int64_t floats) {
  return round_up(floats * int64_t{sizeof(float)}, ScratchLayout::kAlignment);
}

}  // namespace

bool PhaseList::Floats::overlaps(const Floats& other) const {
  return first != nullptr && other.first != nullptr &&
         address_of(first) < address_of(other.first) + other.count * sizeof(float) &&
         address_of(other.first) < address_of(first) + count * sizeof(float);
}

bool PhaseList::Floats::overlaps(const std::vector<Floats>& others) const {
  return std::ranges::any_of(others, [&](const Floats& other) { return overlaps(other); });
}

PhaseList::Operands::Operands(const ProductPhase& product)
    : input{product.input.x, product.input.depth},
      output{product.ending.output, product.ending.columns},
      is_whole(product.units == units_of(product.stack)),
      late{{product.ending.bias, output.count}, {product.ending.residual, output.count}},
      early{{product.input.norm, input.count}} {}

PhaseList::Operands::Operands(const PagedArguments& attention)
    : input{attention.projections, int64_t{attention.vectors} * attention.depth},
      output{attention.output, int64_t{attention.heads} * attention.depth},
      late{{attention.sinks, attention.heads},
           {attention.selected, attention.table_width},
           {attention.block_table, attention.table_width}},
      early{{attention.cache, 1},
            {attention.cosines, attention.pairs},
            {attention.sines, attention.pairs},
            {attention.query_norm, attention.depth},
            {attention.key_norm, attention.depth},
            {attention.value_norm, attention.depth}},
      attends(true) {}

// A product has seen all the results of the phase before by the time that it writes, so that one has read its
// inputs. A block of attention sees only some.
bool PhaseList::Operands::may_follow(const Operands& last) const {
  if (!last.is_whole || input.first != last.output.first || input.count != last.output.count) return false;
  if (last.output.overlaps(output) || last.output.overlaps(late)) return false;
  return !attends ||
         !(output.overlaps(last.input) || output.overlaps(last.late) || output.overlaps(last.early));
}

PhaseList::PhaseList(std::byte* mailboxes, int64_t most_phases)
    : mailboxes_(mailboxes), used_(mailbox_size(most_phases)) {}

bool PhaseList::add(Phase phase) {
  const Operands own = phase.attention_blocks != 0 ? Operands(phase.attention) : Operands(phase.product);
  const int64_t partials = own.attends ? int64_t{phase.attention_blocks} *
                                             partial_floats(phase.attention.group, phase.attention.depth)
                                       : 0;
  const auto is_read_too_soon = [&](const Floats& tensor) { return tensor.overlaps(own.early); };
  if (!phases_.empty() && (used_ + mailbox_size(own.input.count) + mailbox_size(partials) > kMailboxBytes ||
                           std::ranges::any_of(written_, is_read_too_soon)))
    return false;

  if (own.attends) phase.attention.partials = reserve(partials);
  phase.follows = !phases_.empty() && own.may_follow(operands_.back());
  if (phase.follows) {
    const float* mailbox = phases_.back().mailbox = reserve(own.input.count);
    phase.follows_attention = operands_.back().attends;
    if (own.attends) phase.attention.projections = mailbox;
    if (!own.attends) phase.product.input.x = mailbox;
  }
  phases_.push_back(phase);
  operands_.push_back(own);
  written_.push_back(own.output);
  if (own.attends && phase.attention.vectors != phase.attention.heads)
    written_.push_back({phase.attention.cache, 1});
  return true;
}

float* PhaseList::reserve(int64_t floats) {
  return reinterpret_cast<float*>(mailboxes_ + std::exchange(used_, used_ + mailbox_size(floats)));
}

}  // namespace doppio::cuda
