#include "serve/http/queue.h"

#include <fmt/format.h>

#include <algorithm>

namespace doppio::serve {
namespace {

// Longer than a network's hiccup.
constexpr auto kLongestStall = std::chrono::seconds(2);

// Whether there is room among `holders`, or it can be made.
bool make_room(std::list<Client*>& holders, size_t limit) {
  if (holders.size() < limit) return true;
  const auto stalled = std::find_if(holders.begin(), holders.end(),
                                    [](Client* holder) { return holder->stall() > kLongestStall; });
  if (stalled == holders.end()) return false;
  (*stalled)->cut();
  holders.erase(stalled);
  return true;
}

}  // namespace

bool Queue::enter(Client& client) {
  const std::lock_guard lock(mutex_);
  if (!make_room(holders_, limit_)) return false;
  holders_.push_back(&client);
  return true;
}

bool Queue::enter_spare(Client& client) {
  const std::lock_guard lock(mutex_);
  const size_t own = std::count_if(spare_holders_.begin(), spare_holders_.end(),
                                   [&](Client* holder) { return holder->address() == client.address(); });
  if (spare_holders_.size() >= spare_places(limit_) || own >= spare_places(limit_) / 2) return false;
  spare_holders_.push_back(&client);
  return true;
}

void Queue::leave(Client& client) {
  const std::lock_guard lock(mutex_);
  holders_.remove(&client);
  spare_holders_.remove(&client);
}

size_t Queue::size() const {
  const std::lock_guard lock(mutex_);
  return holders_.size() + spare_holders_.size();
}

Refusal Queue::refusal() const {
  return {kTooManyRequests, fmt::format("the queue of {} requests is full; try again", limit_), "",
          "rate_limit_exceeded"};
}

}  // namespace doppio::serve
