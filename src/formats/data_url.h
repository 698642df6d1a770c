// A file's contents inside a URL, by RFC 2397.
#pragma once

#include <string>
#include <string_view>

namespace doppio {

// Rejects any other scheme than "data:", and contents that are not in base64. The media type is ignored.
std::string read_data_url(std::string_view url);

}  // namespace doppio
