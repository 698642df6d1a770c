// A file of tools.
#pragma once

#include <doppio/conversation.hpp>

namespace doppio::cli {

// A JSON list, or an object with one as "tools". Each is spelled as in OpenAI's, Anthropic's or MCP's API.
std::vector<Tool> read_tools(const std::string& path);

}  // namespace doppio::cli
