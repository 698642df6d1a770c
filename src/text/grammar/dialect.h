// How a schema's values are spelled: as JSON, or as a model's format for tool calls has them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace doppio::grammar {

constexpr uint32_t kUnbounded = UINT32_MAX;

// A set of texts. It belongs to the Builder that made it. The default is the empty text alone.
struct Rule {
  uint32_t id = 1;
};

// Strings without escapes: any text that has none of `forbidden`, between two of `quote`.
struct RawStrings {
  Rule quote = {};
  std::vector<std::string> forbidden = {};
};

// The members of the outermost object, which then has no braces. Each is
//   before_key KEY after_key VALUE after_value
// and its key is bare.
struct Arguments {
  Rule before_key = {};
  Rule after_key = {};
  Rule after_value = {};
  Rule separator = {};
  std::optional<RawStrings> strings = {};  // For a VALUE that is itself a string, and not those inside one.
};

// The default is JSON. Others are, in short:
//   <parameter=a>\ntext\n</parameter>   arguments with strings that have no quote and forbid "</parameter>"
//   {a:<|"|>text<|"|>}                  strings, bare_keys, and no has_spaces
//   a="text", b=True                    arguments with "=" and ", ", and Python's three words
struct Dialect {
  std::optional<RawStrings> strings = {};  // None: JSON's.
  bool bare_keys = false;                  // At every depth. Otherwise a key is a string.
  bool has_spaces = true;                  // Whether a little white space may stand between the parts.
  bool any_order = false;                  // Otherwise an object's members come in the schema's order.
  std::vector<std::string> trues = {"true"};
  std::vector<std::string> falses = {"false"};
  std::vector<std::string> nulls = {"null"};
  bool is_object = false;  // The outermost value is an object, whatever else the schema allows.
  std::optional<Arguments> arguments = {};  // Implies is_object.
};

}  // namespace doppio::grammar
