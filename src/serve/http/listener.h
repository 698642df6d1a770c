// The listening socket, a thread for each connection, and the signals that end them.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <thread>

#include "serve/http/connection.h"

namespace doppio::serve {

class Listener {
 public:
  using Conversation = std::function<void(Connection&)>;

  // Takes the address, but refuses connections until open().
  Listener(const std::string& host, uint16_t port);

  const std::string& url() const { return url_; }
  uint16_t port() const { return port_; }
  bool is_loopback() const { return is_loopback_; }

  // From now on, SIGTERM and SIGINT are for serve().
  void open();

  // At the first signal it stops listening, and lets the requests in progress end. The second cuts them off.
  // Meanwhile it calls `tidy` at least once a second.
  void serve(const Conversation& converse, const std::function<void()>& tidy, size_t most_connections,
             std::chrono::seconds timeout);

 private:
  struct Guest {
    Guest(Descriptor socket, std::chrono::seconds timeout) : connection(std::move(socket), timeout) {}
    ~Guest();

    Connection connection;
    std::atomic<bool> is_done = false;
    std::thread thread;
  };

  void describe_address();
  void admit(const Conversation& converse, size_t most_connections, std::chrono::seconds timeout);
  bool make_room();
  void obey_signals();

  Descriptor socket_;
  std::string url_;
  uint16_t port_ = 0;
  bool is_loopback_ = false;
  std::list<Guest> guests_;  // The oldest first.
};

}  // namespace doppio::serve
