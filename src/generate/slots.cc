#include "generate/slots.h"

#include <utility>

#include "core/error.h"

namespace doppio::generate {

SlotPool::Slot SlotPool::take() {
  Slot slot = kNone;
  if (!empty_.empty()) {
    slot = empty_.back();
    empty_.pop_back();
  } else if (std::ssize(entries_) < capacity_) {
    slot = static_cast<Slot>(entries_.size());
    entries_.emplace_back();
  } else if (!idle_.empty()) {
    slot = idle_.front();
    idle_.pop_front();
    index_.erase(entries_[slot].prefix);
  } else {
    fail(Fault::kInternal, "the recurrent state has no slot left");
  }
  entries_[slot] = {.holders = 1};
  return slot;
}

void SlotPool::release(Slot& slot) {
  const Slot old = std::exchange(slot, kNone);
  if (old == kNone || --entries_[old].holders > 0) return;
  if (entries_[old].prefix != 0) {
    entries_[old].in_idle = idle_.insert(idle_.end(), old);
  } else {
    empty_.push_back(old);
  }
}

void SlotPool::remember(Slot slot, uint64_t prefix) {
  if (index_.emplace(prefix, slot).second) entries_[slot].prefix = prefix;
}

SlotPool::Slot SlotPool::share(uint64_t prefix) {
  const auto match = index_.find(prefix);
  if (match == index_.end()) return kNone;
  Entry& entry = entries_[match->second];
  if (entry.holders++ == 0) idle_.erase(entry.in_idle);
  return match->second;
}

void SlotPool::demote(uint64_t prefix) {
  const auto match = index_.find(prefix);
  if (match != index_.end() && entries_[match->second].holders == 0)
    idle_.splice(idle_.begin(), idle_, entries_[match->second].in_idle);
}

}  // namespace doppio::generate
