// The places for requests in progress, which bound the memory that they take.
#pragma once

#include <list>
#include <mutex>

#include "serve/http/messages.h"

namespace doppio::serve {

// Beyond its limit it has spare places, which are for short requests, so a client that fills it does not shut
// those out. Any number of threads may use it at once.
class Queue {
 public:
  explicit Queue(size_t limit) : limit_(limit) {}

  // How many spare places a queue has; one address may hold half of them.
  static size_t spare_places(size_t limit) { return limit / 8 * 2; }

  // If it is full, a client that has stalled is cut off, and gives up its place. `client` must outlive the
  // place.
  bool enter(Client& client);
  bool enter_spare(Client& client);
  void leave(Client& client);

  size_t size() const;
  Refusal refusal() const;

 private:
  size_t limit_;
  mutable std::mutex mutex_;
  std::list<Client*> holders_;
  std::list<Client*> spare_holders_;
};

}  // namespace doppio::serve
