// From a request to its route's function, through the checks of its sender, the API key and the queue.
#pragma once

#include "serve/call.h"
#include "serve/http/access.h"

namespace doppio::serve {

class Routes {
 public:
  Routes(Models& models, const Settings& settings, Access access)
      : models_(models), settings_(settings), access_(std::move(access)), queue_(settings.queue_limit) {}

  // A failure becomes a response. Any number of threads may call it at once.
  Response respond(const Request& request);

  // Frees what no request needs any more.
  void tidy();

 private:
  class Ticket;

  Response dispatch(Request request, Ticket& ticket);
  Refusal explain_failure(const std::string& path) const;

  Models& models_;
  const Settings& settings_;
  Access access_;
  Queue queue_;
  Metrics metrics_;
  std::atomic<Metrics::Clock::time_point> untidy_since_ = Metrics::Clock::time_point::max();
};

}  // namespace doppio::serve
