// The models that are served, by name. Those of a folder are loaded on demand, and unloaded to make room.
#pragma once

#include <list>

#include "serve/models/served_model.h"

namespace doppio::serve {

// Any number of threads may use it at once.
class Models {
 public:
  using Clock = std::chrono::steady_clock;
  using Poll = std::function<void()>;  // Called during a wait, which it may end with a Refusal.

  static constexpr Clock::duration kForever = Clock::duration::max();

  struct Resident {
    Lease model;
    Clock::duration time_left;
  };

  explicit Models(const Settings& settings);

  const std::vector<const ModelCard*>& cards() const { return cards_; }
  std::vector<Resident> residents() const;

  // Throws a Refusal that lists the names.
  const ModelCard& named(std::string_view name) const;

  Lease acquire(const ModelCard& card, const Poll& poll);

  // Unloads a folder's model once it has been idle for so long, unless it is acquired again.
  void keep_for(const ModelCard& card, Clock::duration time);
  void unload_expired();

  // The library's errors have models' paths, which are not a client's business.
  std::string without_path(std::string message) const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  // For the requests that wait for one load.
  struct Loading {
    Lease model;
    std::optional<std::string> failure;
  };

  struct Entry {
    explicit Entry(const Source& source) : card(source) {}

    bool has_expired() const { return loaded && users == 0 && Clock::now() - last_use >= keep_alive; }

    ModelCard card;
    Lease loaded;
    std::shared_ptr<Loading> loading;
    uint64_t bytes = 0;  // What it took last time, or a guess. Only the thread that loads it uses this.
    size_t users = 0;
    Clock::time_point last_use;
    Clock::duration keep_alive = kForever;
  };

  void load_all();
  Entry& entry_of(const ModelCard& card);
  void release(Entry& entry);
  static Lease await_load(Lock& lock, const Entry& entry, const Poll& poll);
  Lease start_load(Lock& lock, Entry& entry, const Poll& poll);
  Lease load(Entry& entry, const Poll& poll);
  uint64_t open_within_budget(ServedModel& model) const;
  bool try_to_reserve(ServedModel& model, uint64_t bytes);
  void make_room(ServedModel& model, uint64_t bytes, const Poll& poll);
  Entry* choose_victim(uint64_t bytes);
  static void unload(Lock& lock, Entry& entry);

  const Settings& settings_;
  uint64_t budget_;                 // Zero: one model at a time.
  std::atomic<uint64_t> used_ = 0;  // Also by models that are on their way in or out.
  mutable std::mutex mutex_;
  std::list<const ServedModel*> awaiting_room_;
  std::list<Entry> entries_;
  std::vector<const ModelCard*> cards_;
};

}  // namespace doppio::serve
