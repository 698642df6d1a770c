// GET requests, through libcurl.
#pragma once

#include <curl/curl.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "core/function_ref.h"

namespace doppio::hub {

struct HttpOptions {
  std::string endpoint;
  std::string token;  // It is sent only to the endpoint's scheme, host and port.
  std::chrono::seconds connect_timeout;
  std::chrono::seconds stall_timeout;
  std::function<void()> poll;  // It may throw.
};

struct Response {
  bool is_success() const { return failure.empty() && (status == 200 || status == 206); }

  long status = 0;           // Zero if nothing answered.
  std::string failure = {};  // Why no answer came, or only a part of one.
  bool is_final = false;     // Another try would fail in the same way.
  bool is_from_endpoint = false;
};

// It keeps its connections between requests.
class Http {
 public:
  // Is given the body of a successful answer, piece by piece, with the offset of each. It may throw.
  using Receive = FunctionRef<void(uint64_t offset, std::string_view piece)>;

  explicit Http(HttpOptions options);

  // It follows redirects. The server may ignore `offset`, and start from 0.
  Response get(const std::string& url, uint64_t offset, Receive receive);

  // Of the last answer; empty if it had none.
  std::string header(const char* name) const;

  // The endpoint without any password, for messages.
  const std::string& origin() const { return origin_; }

  // A path, for a URL.
  static std::string escape(std::string_view path);

 private:
  struct Request;

  template <typename Value>
  void set(CURLoption option, Value value);

  void choose_certificates();
  Response get_once(const std::string& url, uint64_t offset, Receive receive);

  HttpOptions options_;
  std::string origin_;
  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
};

}  // namespace doppio::hub
