#include "serve/http/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace doppio::serve {
namespace {

std::string to_lower(std::string text) {
  for (char& character : text)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return text;
}

// In lower case, and without a port.
std::string name_of_host(const std::string& host) {
  const size_t colon = host.find_last_not_of("0123456789");
  return to_lower(colon != std::string::npos && host[colon] == ':' ? host.substr(0, colon) : host);
}

bool is_listed(const std::vector<std::string>& list, const std::string& entry) {
  return std::any_of(list.begin(), list.end(),
                     [&](const std::string& listed) { return listed == "*" || listed == entry; });
}

}  // namespace

Access::Access(const Settings& settings, bool is_loopback, uint16_t port)
    : listening_name_(to_lower(settings.host)), is_loopback_(is_loopback), port_(port) {
  for (const std::string& host : settings.allowed_hosts) hosts_.push_back(name_of_host(host));
  for (const std::string& origin : settings.allowed_origins) origins_.push_back(to_lower(origin));
}

bool Access::is_own_name(const std::string& name) const {
  in_addr address{};
  return name == "localhost" || name == "[::1]" || name == listening_name_ ||
         name == "[" + listening_name_ + "]" ||
         (name.starts_with("127.") && inet_pton(AF_INET, name.c_str(), &address) == 1);
}

// A page on another port of this machine is another program's.
bool Access::is_own_origin(const std::string& origin, const std::string& host) const {
  constexpr std::string_view kScheme = "http://";
  if (origin == "http://" + host || origin == "https://" + host) return true;
  return origin.starts_with(kScheme) && origin.ends_with(fmt::format(":{}", port_)) &&
         is_own_name(name_of_host(origin.substr(kScheme.size())));
}

// Every browser sends a Host, so a request without one is no page's.
void Access::check(const Request& request) const {
  const std::string host = to_lower(request.header("Host"));
  const std::string name = name_of_host(host);
  if ((is_loopback_ || !hosts_.empty()) && !host.empty() && !is_own_name(name) && !is_listed(hosts_, name)) {
    throw Refusal(kForbidden, fmt::format("the host \"{}\" is not allowed; see --allow-host", host), "",
                  "host_not_allowed");
  }
  const std::string origin = to_lower(request.header("Origin"));
  if ((is_loopback_ || !origins_.empty()) && !origin.empty() && !is_own_origin(origin, host) &&
      !is_listed(origins_, origin)) {
    throw Refusal(kForbidden, fmt::format("the origin \"{}\" is not allowed; see --allow-origin", origin), "",
                  "origin_not_allowed");
  }
}

bool Access::is_preflight(const Request& request) {
  return request.method == "OPTIONS" && !request.header("Access-Control-Request-Method").empty();
}

Response Access::answer_preflight(const Request& request) {
  Response response = {.body = "", .status = kNoContent};
  response.headers = {{"Access-Control-Allow-Methods", "GET, HEAD, POST"},
                      {"Access-Control-Allow-Private-Network", "true"},
                      {"Access-Control-Max-Age", "600"}};
  // Clients' libraries add headers of their own, and a star would not cover Authorization.
  const std::string wanted = request.header("Access-Control-Request-Headers");
  if (!wanted.empty()) response.headers.emplace_back("Access-Control-Allow-Headers", wanted);
  return response;
}

void Access::add_cors_headers(const Request& request, Response& response) const {
  if (origins_.empty()) return;
  response.headers.emplace_back("Vary", "Origin");
  const std::string origin = request.header("Origin");
  if (origin.empty() || !is_listed(origins_, to_lower(origin))) return;
  response.headers.emplace_back("Access-Control-Allow-Origin", origin);
  response.headers.emplace_back("Access-Control-Expose-Headers", "*");
}

}  // namespace doppio::serve
