// HTTP/1.1 on a connection.
#pragma once

#include "serve/http/connection.h"
#include "serve/http/messages.h"

namespace doppio::serve {

using Handler = std::function<Response(const Request&)>;

// Answers requests until the connection ends. `body_limit` holds after decompression too.
void converse(Connection& connection, const Handler& handler, size_t body_limit);

}  // namespace doppio::serve
