// From a request to its route's function, through the API key and the queue's limit.
#pragma once

#include <atomic>

#include "serve/call.h"

namespace doppio::serve {

class Routes {
 public:
  Routes(const Models& models, const Settings& settings) : models_(models), settings_(settings) {}

  // A failure becomes a response. Any number of threads may call it at once.
  Response respond(const Request& request);

 private:
  class Ticket;

  Response dispatch(const Request& request, Ticket& ticket);
  Refusal explain_failure(const std::string& path) const;

  const Models& models_;
  const Settings& settings_;
  Metrics metrics_;
  std::atomic<size_t> in_progress_ = 0;
};

}  // namespace doppio::serve
