// Who holds which slots of the recurrent layers' state. A step reads one slot and writes another, so a slot
// that was written at the end of a page is a snapshot: any sequence with the same prefix can go on from it.
// It stays findable after its last holder until it is reused.
//
// The pages of the layers with a window are such a pool too, since each is kept or reused by itself.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <vector>

namespace doppio::generate {

class SlotPool {
 public:
  using Slot = int32_t;
  static constexpr Slot kNone = -1;

  explicit SlotPool(int64_t slot_count) : capacity_(slot_count) {}

  // False for a model with no such layers.
  bool is_needed() const { return capacity_ > 0; }

  // A sequence holds two at most.
  int64_t most_sequences() const { return capacity_ / 2; }

  int64_t capacity() const { return capacity_; }
  int64_t available() const {
    return capacity_ - std::ssize(entries_) + std::ssize(empty_) + std::ssize(idle_);
  }

  // One that nobody holds, chosen as PagePool chooses.
  Slot take();

  // Leaves kNone in `slot`, which it may be already.
  void release(Slot& slot);

  // `prefix` is PagePool's name for the tokens that led to the state.
  void remember(Slot slot, uint64_t prefix);
  Slot share(uint64_t prefix);

  // Makes that snapshot the first to be reused, if nobody holds it.
  void demote(uint64_t prefix);

 private:
  struct Entry {
    int holders = 0;
    uint64_t prefix = 0;  // Zero unless it is a snapshot.
    std::list<Slot>::iterator in_idle = {};
  };

  int64_t capacity_;
  std::vector<Entry> entries_;
  std::vector<Slot> empty_;
  std::list<Slot> idle_;
  std::map<uint64_t, Slot> index_;
};

}  // namespace doppio::generate
