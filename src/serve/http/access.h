// Which web pages may use the server. A browser lets any page send requests to this machine: directly, when
// they carry the page's Origin, or by pointing its own name here (DNS rebinding), when they carry that as
// their Host.
#pragma once

#include "serve/http/messages.h"
#include "serve/module.h"

namespace doppio::serve {

class Access {
 public:
  // On loopback both headers are checked; elsewhere, each only if the settings have a list for it.
  Access(const Settings& settings, bool is_loopback, uint16_t port);

  // Throws a Refusal.
  void check(const Request& request) const;

  // A browser's question, before a page's request, which has no key. It must have passed check().
  static bool is_preflight(const Request& request);
  static Response answer_preflight(const Request& request);

  // Lets a page that is listed read the response.
  void add_cors_headers(const Request& request, Response& response) const;

 private:
  bool is_own_name(const std::string& name) const;
  bool is_own_origin(const std::string& origin, const std::string& host) const;

  std::string listening_name_;
  std::vector<std::string> hosts_;
  std::vector<std::string> origins_;
  bool is_loopback_;
  uint16_t port_;
};

}  // namespace doppio::serve
