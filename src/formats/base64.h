// Bytes as text, by RFC 4648.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace doppio {

std::string to_base64(std::string_view bytes);

// Nothing if there is another character before the padding.
std::optional<std::string> from_base64(std::string_view digits);

}  // namespace doppio
