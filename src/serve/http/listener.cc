#include "serve/http/listener.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace doppio::serve {
namespace {

std::atomic<int> signal_count = 0;

// Wakes the listener, after a signal or the end of a connection. It stays open, as the handlers stay set.
int doorbell = -1;

void ring() {
  const int saved = errno;
  eventfd_write(doorbell, 1);
  errno = saved;
}

void count_signal(int) {
  ++signal_count;
  ring();
}

void turn_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

[[noreturn]] void fail_to_listen(int error, const std::string& address) {
  throw std::system_error(error, std::generic_category(), "cannot listen on " + address);
}

}  // namespace

Listener::Guest::~Guest() {
  connection.cut();
  if (thread.joinable()) thread.join();
}

Listener::Listener(const std::string& host, uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw std::runtime_error(fmt::format("cannot listen on {}: {}", host, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, freeaddrinfo);

  int error = 0;
  for (const addrinfo* address = found; address != nullptr && error != EADDRINUSE;
       address = address->ai_next) {
    socket_ = Descriptor(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket_) turn_on(socket_, SOL_SOCKET, SO_REUSEADDR);
    if (socket_ && bind(socket_.get(), address->ai_addr, address->ai_addrlen) == 0) {
      describe_address();
      return;
    }
    error = errno;
  }
  fail_to_listen(error, fmt::format("{}, port {}", host, port));
}

void Listener::describe_address() {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "";
  getsockname(socket_.get(), address, &size);
  getnameinfo(address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);

  const std::string name = storage.ss_family == AF_INET6 ? fmt::format("[{}]", host) : host;
  url_ = fmt::format("http://{}:{}", name, port);
  port_ = static_cast<uint16_t>(std::stoi(port));
  is_loopback_ = name.starts_with("127.") || name == "[::1]" || name.starts_with("[::ffff:127.");
}

void Listener::open() {
  doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (doorbell < 0 || listen(socket_.get(), SOMAXCONN) != 0) fail_to_listen(errno, url_);

  struct sigaction action {};
  action.sa_handler = count_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
}

void Listener::serve(const Conversation& converse, const std::function<void()>& tidy, size_t most_connections,
                     std::chrono::seconds timeout) {
  constexpr int kTidyMilliseconds = 1000;
  while (socket_ || !guests_.empty()) {
    pollfd watched[] = {{doorbell, POLLIN, 0}, {socket_.get(), POLLIN, 0}};
    poll(watched, std::size(watched), kTidyMilliseconds);
    eventfd_t rings = 0;
    eventfd_read(doorbell, &rings);

    guests_.remove_if([](const Guest& guest) { return guest.is_done.load(); });
    obey_signals();
    if (socket_ && watched[1].revents != 0) admit(converse, most_connections, timeout);
    tidy();
  }
}

void Listener::obey_signals() {
  if (signal_count == 0) return;
  socket_ = Descriptor();
  for (Guest& guest : guests_) {
    guest.connection.dismiss_after_request();
    if (signal_count > 1) guest.connection.cut();
  }
}

// Clients that hold connections without using them must not keep others out. The oldest that is between
// requests goes, or else the one that has kept the server waiting longest.
bool Listener::make_room() {
  if (std::any_of(guests_.begin(), guests_.end(), [](Guest& guest) { return guest.connection.dismiss(); }))
    return true;
  const auto slowest =
      std::max_element(guests_.begin(), guests_.end(), [](const Guest& left, const Guest& right) {
        return left.connection.stall() < right.connection.stall();
      });
  if (slowest == guests_.end() || slowest->connection.stall().count() == 0) return false;
  slowest->connection.cut();
  return true;
}

void Listener::admit(const Conversation& converse, size_t most_connections, std::chrono::seconds timeout) {
  constexpr auto kPause = std::chrono::milliseconds(5);
  Descriptor socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    // Out of descriptors or memory.
    make_room();
    return std::this_thread::sleep_for(kPause);
  }
  if (guests_.size() >= most_connections && !make_room()) return;

  turn_on(socket, IPPROTO_TCP, TCP_NODELAY);
  Guest& guest = guests_.emplace_back(std::move(socket), timeout);
  try {
    guest.thread = std::thread([&converse, &guest] {
      converse(guest.connection);
      guest.is_done = true;
      ring();
    });
  } catch (const std::system_error&) {
    guests_.pop_back();
    make_room();
  }
}

}  // namespace doppio::serve
