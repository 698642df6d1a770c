#include "serve/http/messages.h"

#include "formats/json.h"

namespace doppio::serve {
namespace {

// A message may quote a part of the request.
constexpr size_t kLongestMessage = 2000;

Json string_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

const char* type_of(int status) {
  if (status == kTooManyRequests) return "rate_limit_error";
  return status >= kServerError ? "server_error" : "invalid_request_error";
}

}  // namespace

Response describe(const Refusal& refusal, std::string_view path) {
  Json error = std::string_view(refusal.what()).substr(0, kLongestMessage);
  if (!path.starts_with("/v2")) {
    error = Json::object({{"message", error},
                          {"type", type_of(refusal.status)},
                          {"param", string_or_null(refusal.parameter)},
                          {"code", string_or_null(refusal.code)}});
  }
  Response response = {.body = Json::object({{"error", error}}).dump(), .status = refusal.status};
  if (refusal.status == kUnauthorized) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (refusal.status == kTooManyRequests) response.headers = {{"Retry-After", "1"}};
  return response;
}

}  // namespace doppio::serve
