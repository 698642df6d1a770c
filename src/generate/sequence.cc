#include "generate/sequence.h"

namespace doppio::generate {

void Sequence::share_prefix(Pools& pools) {
  for (int64_t index = 0; index < first_wanted() / kPageSize; ++index) {
    const PagePool::Page page = pools.pages.share(page_content(index));
    if (page == PagePool::kNone) break;
    pages.push_back(page);
  }
  for (; pools.slots.is_needed() && !pages.empty(); pages.pop_back()) {
    slot = pools.slots.share(pools.pages.prefix_of(pages.back()));
    if (slot != SlotPool::kNone) break;
    pools.pages.release(pages.back());
  }
  cached = std::ssize(pages) * kPageSize;
}

void Sequence::keep(int64_t end, Pools& pools) {
  for (int64_t index = cached / kPageSize; request.is_remembered && index < end / kPageSize; ++index)
    pools.pages.remember(pages[index], page_content(index));
  cached = end;
  if (!pools.slots.is_needed()) return;

  pools.slots.release(slot);
  std::swap(slot, next_slot);
  if (!request.is_remembered || end % kPageSize != 0) return;
  const uint64_t prefix = pools.pages.prefix_of(pages[end / kPageSize - 1]);
  pools.slots.remember(slot, prefix);
  pools.slots.demote(std::exchange(passing_snapshot, end == snapshot_place() ? 0 : prefix));
}

// The last pages go first, so they are also the first to be reused: a prefix is worth more than its end.
void Sequence::release(Pools& pools) {
  for (; !pages.empty(); pages.pop_back()) pools.pages.release(pages.back());
  pools.slots.release(next_slot);
  pools.slots.release(slot);
  cached = 0;
}

}  // namespace doppio::generate
