#include "runtime/arena.h"

#include <algorithm>
#include <map>

#include "core/shape.h"

namespace doppio {
namespace {

// Best fit, with neighbouring holes merged. Taking buffers in the order of their steps keeps this near
// linear, and tends to reuse memory while it is still in the cache.
class Holes {
 public:
  size_t take(size_t bytes) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->second >= bytes && (best == holes_.end() || hole->second < best->second)) best = hole;
    }
    if (best == holes_.end()) return grow(bytes);

    const auto [offset, size] = *best;
    holes_.erase(best);
    if (size > bytes) holes_.emplace(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (const auto next = holes_.find(offset + bytes); next != holes_.end()) {
      bytes += next->second;
      holes_.erase(next);
    }
    const auto after = holes_.lower_bound(offset);
    if (after != holes_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
      std::prev(after)->second += bytes;
    } else {
      holes_.emplace(offset, bytes);
    }
  }

  size_t end() const { return end_; }

 private:
  size_t grow(size_t bytes) {
    size_t offset = end_;
    if (!holes_.empty() && holes_.rbegin()->first + holes_.rbegin()->second == end_) {
      offset = holes_.rbegin()->first;
      holes_.erase(offset);
    }
    end_ = static_cast<size_t>(checked_add(static_cast<int64_t>(offset), static_cast<int64_t>(bytes)));
    return offset;
  }

  std::map<size_t, size_t> holes_;  // Offset to size.
  size_t end_ = 0;
};

size_t padded_size(const ArenaBuffer& buffer) {
  return static_cast<size_t>(
      round_up(std::max<int64_t>(static_cast<int64_t>(buffer.bytes), 1), kArenaAlignment));
}

}  // namespace

size_t lay_out_arena(std::span<ArenaBuffer* const> buffers) {
  Holes holes;
  std::multimap<size_t, const ArenaBuffer*> alive;  // By last step.
  for (ArenaBuffer* buffer : buffers) {
    while (!alive.empty() && alive.begin()->first < buffer->first_step) {
      holes.give_back(alive.begin()->second->offset, padded_size(*alive.begin()->second));
      alive.erase(alive.begin());
    }
    buffer->offset = holes.take(padded_size(*buffer));
    alive.emplace(buffer->last_step, buffer);
  }
  return holes.end();
}

}  // namespace doppio
