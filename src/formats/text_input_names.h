// Which of a graph's inputs take a text's tokens. Exporters differ in these names, so they are told by their
// parts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace doppio {

// A name is empty if the graph has no such input.
struct TextInputNames {
  // Call it for each input. `rank` is negative if it is not known.
  void consider(std::string_view name, int64_t rank, bool is_integer) {
    const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
    if ((rank >= 0 && rank != 2) || has("decoder") || has("pixel")) return;
    std::string* role = is_integer ? &ids : nullptr;
    if (has("mask")) role = &mask;
    if (has("type") || has("segment")) role = &types;
    if (has("position")) role = &positions;
    if (role != nullptr && (role->empty() || name == "input_ids")) *role = name;
  }

  std::string ids;
  std::string mask;
  std::string types;
  std::string positions;
};

}  // namespace doppio
