// One client's socket, with bounds on the bytes and the time that a request may take.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <span>
#include <string_view>

#include "serve/http/descriptor.h"
#include "serve/http/messages.h"

namespace doppio::serve {

class Connection final : public Client {
 public:
  // The socket must not block.
  Connection(Descriptor socket, std::chrono::seconds timeout);

  // Waits for the start of another request, of which `allowance` bytes may then be read.
  bool await_request(size_t allowance);

  // Says that the request's head is read, and allows so many more bytes. False if it was dismissed before.
  bool accept_request(size_t allowance);

  // Like recv(), but it ends with the allowance, and fails if the request comes too slowly.
  ssize_t read(std::span<char> bytes);
  bool write(std::string_view bytes);

  // Sends the end. Closing over unread bytes would reset the connection, and the client would miss why it was
  // refused, so they are first read for a while.
  void finish();

  bool has_buffered() const { return !unread_.empty(); }
  bool is_late() const { return Clock::now() >= deadline_; }
  bool is_last_request() const { return is_last_request_; }

  // Any thread may call the rest.

  const std::string& address() const override { return address_; }
  uint64_t connection_number() const override { return number_; }
  bool has_left() override;
  std::chrono::steady_clock::duration stall() const override;
  void cut() override;

  // Ends it, if it is not within a request.
  bool dismiss();
  void dismiss_after_request();

 private:
  using Clock = std::chrono::steady_clock;
  enum class State { kIdle, kInRequest, kDismissed };

  bool wait_for(short event, Clock::time_point deadline);
  ssize_t receive();
  void become_idle();

  Descriptor socket_;
  std::chrono::seconds timeout_;
  std::string address_;
  uint64_t number_;
  std::atomic<State> state_ = State::kIdle;
  std::atomic<bool> is_last_request_ = false;
  std::atomic<bool> has_left_ = false;
  std::atomic<Clock::time_point> next_look_ = {};
  std::atomic<Clock::time_point> stalled_since_ = Clock::time_point::max();

  Clock::time_point deadline_;
  size_t allowance_ = 0;
  std::array<char, 1 << 15> buffer_;
  std::string_view unread_;
};

}  // namespace doppio::serve
