// How models write reasoning and calls. A row gives the grammar, the parser and, where a template does not,
// the history.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

namespace doppio::chat {

using Spellings = std::array<std::string_view, 4>;  // The unused ones are empty.

struct ReasoningFormat {
  std::string_view opening;
  std::string_view closing;
  std::string_view sign = {};  // What else its templates write.
  Spellings answer_openings = {};
  std::string_view answer_closing = {};

  // Every part of a reply starts with a header: one of the openings, or a call's head.
  bool has_headers = false;

  // The template takes past reasoning as a part of the content.
  bool is_content = false;
};

// The default is a JSON object. Otherwise, each argument is
//   before_key KEY after_key VALUE after_value
struct ArgumentFormat {
  std::string_view before_key = {};
  std::string_view after_key = {};
  std::string_view after_value = {};
  std::string_view separator = {};
  std::string_view quote = {};  // Around every string, which then has no escapes. Keys are bare throughout.
  bool has_python_words = false;

  bool is_json() const { return after_key.empty(); }

  // A VALUE that is a string stands as it is.
  bool is_tagged() const { return !after_value.empty(); }
};

// A reply's calls are
//   head ARGUMENTS tail  next_head ARGUMENTS tail  ...  closing
// with up to two line breaks after each tail. In a head, kName stands for the tool's name, and kCommit for
// the place from which the text is certain to be a call.
struct CallFormat {
  static constexpr char kName = '$';
  static constexpr char kCommit = '^';

  std::string_view sign;  // What its templates write, even those that leave past calls out.
  Spellings heads;        // The first is the one that templates write.
  ArgumentFormat arguments;
  std::string_view tail = {};
  std::string_view next_head = {};  // Empty if a reply has only one call.
  std::string_view closing = {};
  std::string_view result_role = "tool";
  bool has_short_ids = false;      // Of nine letters and digits.
  bool may_end_reasoning = false;  // Its models sometimes call without closing their reasoning.
};

// Where several fit a template, the first counts.
std::span<const ReasoningFormat> reasoning_formats();
std::span<const CallFormat> call_formats();

// A head with its name, and without kCommit.
std::string spell_head(std::string_view head, std::string_view name);

// The characters of a tool's name. No format has one of them right after a name.
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";

}  // namespace doppio::chat
