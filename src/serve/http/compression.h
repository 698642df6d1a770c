// Bodies that have a Content-Encoding.
#pragma once

#include <string>

namespace doppio::serve {

// `encoding` is the header's value, and may be empty. Throws a Refusal, also if the result is over `limit`.
std::string decompress(std::string body, const std::string& encoding, size_t limit);

}  // namespace doppio::serve
