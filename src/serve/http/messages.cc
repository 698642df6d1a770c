#include "serve/http/messages.h"

#include "formats/json.h"

namespace doppio::serve {
namespace {

// A message may quote a part of the request.
constexpr size_t kLongestMessage = 2000;

Json string_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

const char* openai_type(int status) {
  if (status == kTooManyRequests) return "rate_limit_error";
  return status >= kServerError ? "server_error" : "invalid_request_error";
}

// llama.cpp has much the same.
const char* anthropic_type(int status) {
  switch (status) {
    case kUnauthorized:
      return "authentication_error";
    case kForbidden:
      return "permission_error";
    case kNotFound:
      return "not_found_error";
    case kTooLarge:
      return "request_too_large";
    case kTooManyRequests:
      return "rate_limit_error";
    default:
      return status >= kServerError ? "api_error" : "invalid_request_error";
  }
}

Json describe_error(const Refusal& refusal, std::string_view path) {
  const std::string message(std::string_view(refusal.what()).substr(0, kLongestMessage));
  if (path.starts_with("/api/") || (path.starts_with("/v2") && path != "/v2/rerank"))
    return Json::object({{"error", message}});

  Json error = Json::object({{"message", message}, {"type", anthropic_type(refusal.status)}});
  if (path.starts_with("/v1/messages")) {
    // Agents look for these words, and then shorten their history.
    if (refusal.code == kTooLong) error.set("message", "prompt is too long: " + message);
    // With this, a client that asked the server to keep its history sends all of it each time instead.
    if (refusal.parameter == "thread")
      error.set("details", Json::object({{"error_code", "thread_unsupported_request"}}));
    return Json::object({{"type", "error"}, {"error", error}});
  }
  if (path == "/tokenize" || path == "/detokenize") {
    error.set("code", refusal.status);
  } else {
    error.set("type", openai_type(refusal.status));
    error.set("param", string_or_null(refusal.parameter));
    error.set("code", string_or_null(refusal.code));
  }
  return Json::object({{"error", error}});
}

}  // namespace

Response describe(const Refusal& refusal, std::string_view path) {
  Response response = {.body = describe_error(refusal, path).dump(), .status = refusal.status};
  if (refusal.status == kUnauthorized) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (refusal.status == kTooManyRequests) response.headers = {{"Retry-After", "1"}};
  return response;
}

}  // namespace doppio::serve
