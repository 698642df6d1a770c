#include "generate/sequence.h"

namespace doppio::generate {
namespace {

// A number in [0,1) that depends only on the seed and the token's place, so neither batching nor a repeated
// step changes a text. It is the SplitMix64 generator.
float draw(uint64_t seed, int64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return static_cast<float>((bits ^ bits >> 31) >> 40) * 0x1p-24F;
}

}  // namespace

Pools pools_for(const Decoder& decoder) {
  const nn::CacheShape& cache = decoder.budget().cache;
  return {PagePool(cache.pages), SlotPool(cache.slots), SlotPool(cache.window_pages), cache.window};
}

Sample Sequence::sample_for(int64_t index) const {
  Sample sample = request.sampling;
  sample.draw = draw(request.seed, index);
  return sample;
}

PagePool::Content Sequence::page_content(int64_t page) const {
  PagePool::Content content = {page > 0 ? pages[page - 1] : PagePool::kNone,
                               PagePool::Tokens(&tokens[page * kPageSize], kPageSize), request.cache_key};
  for (const PromptImage& image : request.images) {
    if (image.first < (page + 1) * kPageSize && image.end() > page * kPageSize)
      content.images += image.digest;
  }
  return content;
}

// Whether it finds all that must go with its pages.
bool Sequence::share_states(Pools& pools) {
  if (pools.slots.is_needed()) {
    slot = pools.slots.share(pools.pages.prefix_of(pages.back()));
    if (slot == SlotPool::kNone) return false;
  }
  if (!pools.windows.is_needed()) return true;
  window_pages.assign(pages.size(), SlotPool::kNone);
  for (int64_t index = std::ssize(pages); index-- > pools.first_in_window(std::ssize(pages) * kPageSize);) {
    window_pages[index] = pools.windows.share(pools.pages.prefix_of(pages[index]));
    if (window_pages[index] == SlotPool::kNone) return false;
  }
  return true;
}

void Sequence::release_states(Pools& pools) {
  for (; !window_pages.empty(); window_pages.pop_back()) pools.windows.release(window_pages.back());
  pools.slots.release(next_slot);
  pools.slots.release(slot);
}

void Sequence::share_prefix(Pools& pools) {
  for (int64_t index = 0; index < first_wanted() / kPageSize; ++index) {
    const PagePool::Page page = pools.pages.share(page_content(index));
    if (page == PagePool::kNone) break;
    pages.push_back(page);
  }
  for (; !pages.empty() && !share_states(pools); pages.pop_back()) {
    release_states(pools);
    pools.pages.release(pages.back());
  }
  cached = std::ssize(pages) * kPageSize;
}

// A reply's pages are the first to be reused, so that a long one does not drive out its prompt's.
void Sequence::move_window(int64_t end, Pools& pools) {
  for (int64_t index = cached / kPageSize; request.is_remembered && index < end / kPageSize; ++index)
    pools.windows.remember(window_pages[index], pools.pages.prefix_of(pages[index]));
  for (int64_t index = pools.first_in_window(cached); index < pools.first_in_window(end); ++index) {
    pools.windows.release(window_pages[index]);
    if (index * kPageSize >= std::ssize(request.prompt))
      pools.windows.demote(pools.pages.prefix_of(pages[index]));
  }
}

void Sequence::keep(int64_t end, Pools& pools) {
  for (int64_t index = cached / kPageSize; request.is_remembered && index < end / kPageSize; ++index)
    pools.pages.remember(pages[index], page_content(index));
  if (pools.windows.is_needed()) move_window(end, pools);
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
  release_states(pools);
  cached = 0;
}

}  // namespace doppio::generate
