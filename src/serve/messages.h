// Requests, responses and refusals, as the protocols see them.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::serve {

enum Status {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kNotFound = 404,
  kWrongMethod = 405,
  kTooSlow = 408,
  kTooLarge = 413,
  kTooManyRequests = 429,
  kClientLeft = 499,  // As nginx logs it.
  kServerError = 500,
  kUnavailable = 503,
};

struct Refusal : std::runtime_error {
  Refusal(int status, const std::string& message, std::string parameter = "", std::string code = "")
      : std::runtime_error(message), status(status), parameter(std::move(parameter)), code(std::move(code)) {}

  int status;
  std::string parameter;  // These two are OpenAI's, and may be empty.
  std::string code;
};

inline Refusal client_left() { return {kClientLeft, "the client has left"}; }

struct Request {
  std::string method;
  std::string path;
  std::function<std::string(const char* name)> header;  // Empty if there is none.
  std::function<std::string()> read_body;               // Once. Throws a Refusal.
  std::function<bool()> has_left;                       // Any thread may ask, until the response has ended.
};

struct Response {
  // Throws a Refusal if the client has left.
  using Send = std::function<void(const std::string&)>;

  std::string body;
  std::string content_type = "application/json";
  int status = kOk;
  std::vector<std::pair<std::string, std::string>> headers = {};

  // Instead of a body. It returns its last part, so what it held is free before the client sees the end.
  std::function<std::string(const Send&)> stream = nullptr;
};

// In the shape that the protocol at `path` gives to errors.
Response describe(const Refusal& refusal, std::string_view path);

// One of a stream's server-sent events.
inline std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

}  // namespace doppio::serve
