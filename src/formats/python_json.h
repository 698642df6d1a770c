// What Python's json module writes beyond the standard: NaN, Infinity, numbers of any size and lone
// surrogates.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace doppio {

struct StandardJson {
  // Every byte keeps its offset. A lone surrogate becomes U+FFFD, and a number that is not finite becomes 0.
  std::string source;

  // Those numbers, by their place among all of the document's numbers.
  std::map<size_t, double> non_finite = {};
};

// Whatever is malformed stays so.
StandardJson standardize_json(std::string_view source);

}  // namespace doppio
