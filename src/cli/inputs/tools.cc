#include "cli/inputs/tools.h"

#include "cli/inputs/text.h"
#include "formats/json.h"

namespace doppio::cli {
namespace {

Tool read_tool(const Json& entry) {
  constexpr std::string_view kHarmless[] = {"type=\"function\"", "strict",        "title", "annotations",
                                            "outputSchema",      "cache_control", "_meta"};
  const Json& function = entry.has("function") ? entry["function"] : entry;
  Tool tool = {function.string("name"), function.string("description", "")};
  for (const char* key : {"parameters", "input_schema", "inputSchema"}) {
    if (tool.parameters.empty() && function.has(key)) tool.parameters = function[key].dump();
  }
  function.refuse_unread(kHarmless);
  return tool;
}

}  // namespace

std::vector<Tool> read_tools(const std::string& path) {
  const std::string source = read_text(path);
  std::vector<Tool> tools;
  try {
    const Json root = Json::parse(source);
    for (const Json& entry : (root.has("tools") ? root["tools"] : root).as_items("the tools"))
      tools.push_back(read_tool(entry));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
  return tools;
}

}  // namespace doppio::cli
