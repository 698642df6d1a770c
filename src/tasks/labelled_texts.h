// Texts and their labels, from a CSV file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio::tasks {

struct LabelledTexts {
  std::vector<std::string> texts;
  std::vector<std::string> labels;
};

// The names of the columns, in any case. One that is empty is found among the usual names.
struct TableColumns {
  std::string text;
  std::string label;
};

// The separator is a comma, a semicolon, a tab or a bar: the one with which a header has both columns. Errors
// give the line.
LabelledTexts read_table(std::string_view contents, const TableColumns& columns);

}  // namespace doppio::tasks
