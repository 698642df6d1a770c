// A conversation, and what its reply may do.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace doppio::chat {

struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // A JSON Schema, or empty.
};

struct Call {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object, or empty.
};

struct Message {
  std::string role;
  std::string content;
  std::vector<size_t> images = {};  // Where each stands in the content, in order.
  std::string reasoning = {};
  std::vector<Call> calls = {};
  std::string call_id = {};  // Of a result.
};

// The numbers are doppio_tool_choice's.
enum class ToolChoice { kAuto, kNone, kRequired };

// See doppio_prompt_options.
struct ReplyOptions {
  std::span<const Tool> tools = {};
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::vector<std::string> allowed_tools = {};
  bool has_single_call = false;
  std::optional<bool> reasons = {};
  std::string effort = {};
  uint32_t budget = 0;
  std::string template_arguments = {};
  bool continues = false;
};

}  // namespace doppio::chat
