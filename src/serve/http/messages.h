// Requests, responses and refusals, as the protocols see them.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::serve {

enum Status {
  kOk = 200,
  kNoContent = 204,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kWrongMethod = 405,
  kTooSlow = 408,
  kTooLarge = 413,
  kTooManyRequests = 429,
  kClientLeft = 499,  // As nginx logs it.
  kServerError = 500,
  kUnavailable = 503,
  kRunTimedOut = 504,
};

struct Refusal : std::runtime_error {
  Refusal(int status, const std::string& message, std::string parameter = "", std::string code = "")
      : std::runtime_error(message), status(status), parameter(std::move(parameter)), code(std::move(code)) {}

  int status;
  std::string parameter;  // These two are OpenAI's, and may be empty.
  std::string code;
};

constexpr const char* kTooLong = "context_length_exceeded";
constexpr const char* kUnsupported = "unsupported_parameter";

inline Refusal client_left() { return {kClientLeft, "the client has left"}; }
inline Refusal too_large(size_t limit) {
  return {kTooLarge, "the body has over " + std::to_string(limit) + " bytes"};
}

// The other end of a connection. Any thread may ask, until the response has ended.
class Client {
 public:
  virtual ~Client() = default;

  virtual const std::string& address() const = 0;  // Without the port.
  virtual uint64_t connection_number() const = 0;  // No other connection ever has the same.

  // Cheap enough to ask between kernels: it looks only now and then.
  virtual bool has_left() = 0;

  // Whether a few bytes could be sent to it without waiting.
  virtual bool can_receive() const = 0;

  // If the server is waiting for it to send or to read, how far it has fallen behind. Otherwise zero.
  virtual std::chrono::steady_clock::duration stall() const = 0;

  virtual void cut() = 0;
};

struct Request {
  std::string method;
  std::string path;
  std::function<std::string(const char* name)> header;  // Empty if there is none.
  std::function<std::string()> read_body;               // Once. Throws a Refusal. See also form.h.
  Client& client;
};

// One of a stream's server-sent events.
inline std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

struct Response {
  // Throws a Refusal if the client has left.
  using Send = std::function<void(const std::string&)>;

  static Response of_events(std::function<std::string(const Send&)> events) {
    return {.body = "",
            .content_type = "text/event-stream",
            // The second keeps nginx from holding events back.
            .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
            .stream = std::move(events)};
  }

  std::string body;
  std::string content_type = "application/json";
  int status = kOk;
  std::vector<std::pair<std::string, std::string>> headers = {};

  // Instead of a body. It returns its last part, so what it held is free before the client sees the end.
  std::function<std::string(const Send&)> stream = nullptr;

  // The last part of a stream that has failed, from the body that the error would have had.
  std::function<std::string(const std::string& error)> end_in_failure = event;
};

// In the shape that the protocol at `path` gives to errors.
Response describe(const Refusal& refusal, std::string_view path);

}  // namespace doppio::serve
