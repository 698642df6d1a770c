// One client's socket, with a bound on the time that a request may take.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <string_view>

#include "serve/http/descriptor.h"
#include "serve/http/messages.h"

namespace doppio::serve {

class Connection final : public Client {
 public:
  static constexpr size_t kBufferSize = 32 << 10;

  // The socket must not block.
  Connection(Descriptor socket, std::chrono::seconds timeout);

  // Waits for the start of another request.
  bool await_request();

  // Says that the request's head is read. False if the connection was dismissed before.
  bool accept_request();

  std::string_view unread() const { return unread_; }
  void consume(size_t count) { unread_.remove_prefix(count); }

  // Adds to unread(). False if the buffer is full, or the request has ended or comes too slowly.
  bool receive_more();

  // Sends both, in one packet if they fit.
  bool write(std::string_view bytes, std::string_view more = "");

  // Sends the end. Closing over unread bytes would reset the connection, and the client would miss why it was
  // refused, so they are first read for a while.
  void finish();

  std::chrono::seconds timeout() const { return timeout_; }
  bool is_late() const { return Clock::now() >= deadline_; }
  bool is_last_request() const { return is_last_request_; }

  // Any thread may call the rest.

  const std::string& address() const override { return address_; }
  uint64_t connection_number() const override { return number_; }
  bool has_left() override;
  bool can_receive() const override;
  std::chrono::steady_clock::duration stall() const override;
  void cut() override;

  // Ends it, if it is not within a request.
  bool dismiss();
  void dismiss_after_request();

 private:
  using Clock = std::chrono::steady_clock;
  enum class State { kIdle, kInRequest, kDismissed };

  bool wait_for(short event, Clock::time_point deadline);
  size_t receive();
  bool send_all(std::string_view bytes, int flags);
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
  std::array<char, kBufferSize> buffer_;
  std::string_view unread_;
};

}  // namespace doppio::serve
