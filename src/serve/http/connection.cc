#include "serve/http/connection.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace doppio::serve {
namespace {

using namespace std::chrono_literals;

constexpr auto kLookInterval = 20ms;
constexpr auto kLinger = 5s;

// What arrives earns more time, so a large body may take long, but not a trickle: the least is 100 kB/s.
constexpr auto kTimeForByte = 10us;

std::atomic<uint64_t> connection_count = 0;

std::string peer_address(const Descriptor& socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  char host[NI_MAXHOST] = "";
  getpeername(socket.get(), address, &size);
  getnameinfo(address, size, host, sizeof host, nullptr, 0, NI_NUMERICHOST);
  return host;
}

}  // namespace

Connection::Connection(Descriptor socket, std::chrono::seconds timeout)
    : socket_(std::move(socket)),
      timeout_(timeout),
      address_(peer_address(socket_)),
      number_(++connection_count) {}

bool Connection::wait_for(short event, Clock::time_point deadline) {
  constexpr std::chrono::milliseconds kLongestPoll = 1min;
  stalled_since_ = deadline - timeout_;
  bool is_ready = false;
  for (auto now = Clock::now(); !is_ready && now < deadline; now = Clock::now()) {
    const auto left = std::min(std::chrono::ceil<std::chrono::milliseconds>(deadline - now), kLongestPoll);
    pollfd watched = {socket_.get(), event, 0};
    is_ready = poll(&watched, 1, static_cast<int>(left.count())) > 0;
  }
  stalled_since_ = Clock::time_point::max();
  return is_ready;
}

Connection::Clock::duration Connection::stall() const {
  const Clock::time_point now = Clock::now();
  return now - std::min(now, stalled_since_.load());
}

// Returns how many bytes came.
size_t Connection::receive() {
  const size_t kept = unread_.size();
  if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
  unread_ = {buffer_.data(), kept};
  while (kept < buffer_.size() && wait_for(POLLIN, deadline_)) {
    const ssize_t count = recv(socket_.get(), buffer_.data() + kept, buffer_.size() - kept, 0);
    if (count >= 0) unread_ = {buffer_.data(), kept + count};
    if (count >= 0 || (errno != EAGAIN && errno != EINTR)) break;
  }
  return unread_.size() - kept;
}

void Connection::become_idle() {
  State expected = State::kInRequest;
  state_.compare_exchange_strong(expected, State::kIdle);
}

bool Connection::await_request() {
  become_idle();
  deadline_ = Clock::now() + timeout_;
  if (is_last_request_ || (unread_.empty() && receive() == 0)) return false;
  deadline_ = Clock::now() + timeout_;
  return true;
}

bool Connection::accept_request() {
  next_look_ = Clock::now() + kLookInterval;
  State expected = State::kIdle;
  return state_.compare_exchange_strong(expected, State::kInRequest);
}

bool Connection::receive_more() {
  const auto count = static_cast<int64_t>(receive());
  deadline_ = std::min(deadline_ + count * kTimeForByte, Clock::now() + timeout_);
  return count > 0;
}

bool Connection::write(std::string_view bytes, std::string_view more) {
  return send_all(bytes, more.empty() ? 0 : MSG_MORE) && send_all(more, 0);
}

bool Connection::send_all(std::string_view bytes, int flags) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_.get(), bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if ((errno != EAGAIN && errno != EINTR) || !wait_for(POLLOUT, Clock::now() + timeout_)) {
      cut();
      return false;
    }
  }
  return true;
}

void Connection::finish() {
  become_idle();
  shutdown(socket_.get(), SHUT_WR);
  deadline_ = Clock::now() + kLinger;
  unread_ = {};
  while (!is_last_request_ && receive() > 0) unread_ = {};
}

bool Connection::has_left() {
  const auto now = Clock::now();
  if (has_left_ || now < next_look_.load()) return has_left_;
  next_look_ = now + kLookInterval;
  pollfd watched = {socket_.get(), POLLRDHUP, 0};
  if (poll(&watched, 1, 0) > 0) has_left_ = true;
  return has_left_;
}

bool Connection::can_receive() const {
  pollfd watched = {socket_.get(), POLLOUT, 0};
  return poll(&watched, 1, 0) > 0;
}

bool Connection::dismiss() {
  State expected = State::kIdle;
  if (!state_.compare_exchange_strong(expected, State::kDismissed)) return false;
  is_last_request_ = true;
  shutdown(socket_.get(), SHUT_RD);
  return true;
}

void Connection::dismiss_after_request() {
  is_last_request_ = true;
  dismiss();
}

void Connection::cut() {
  has_left_ = true;
  is_last_request_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
}

}  // namespace doppio::serve
