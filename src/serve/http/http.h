// HTTP/1.1 on a connection. cpp-httplib's header is slow to compile, so http.cc alone includes it.
#pragma once

#include <memory>

#include "serve/http/connection.h"
#include "serve/http/messages.h"
#include "serve/module.h"

namespace doppio::serve {

class Http {
 public:
  using Handler = std::function<Response(const Request&)>;

  Http(Handler handler, const Settings& settings);
  ~Http();

  // Answers requests until the connection ends. Any number of threads may call it at once.
  void converse(Connection& connection) const noexcept;

 private:
  class Codec;

  std::unique_ptr<Codec> codec_;
};

}  // namespace doppio::serve
