#include "cli/flags/help.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/flags/flags.h"

namespace doppio::cli {
namespace {

constexpr size_t kWidth = 80;
constexpr size_t kCommandColumn = 14;
constexpr size_t kFlagColumn = 25;
constexpr std::string_view kGap = "  ";

// `term`, then `text` in lines that start at `column`.
std::string entry(std::string_view term, size_t column, std::string_view text) {
  std::string result;
  for (; !text.empty(); term = "") {
    const size_t room = kWidth - column;
    const size_t length = text.size() <= room ? text.size() : text.rfind(' ', room);
    result += fmt::format("{:{}}{}\n", term, column, text.substr(0, length));
    text.remove_prefix(std::min(length, text.size() - 1) + 1);
  }
  return result;
}

}  // namespace

std::string general_help() {
  std::string help = fmt::format("doppio: {}\n\nUsage: doppio COMMAND [OPERAND]... [FLAG]...\n\n", kSummary);
  for (const Command& command : commands()) {
    help += entry(fmt::format("  {}", command.name), kCommandColumn, command.summary);
  }
  return help + "\n`doppio COMMAND --help` describes a command; `doppio --version` prints the version.\n";
}

std::string command_help(const Command& command) {
  std::string help = fmt::format("Usage: {}\n\n{}\n", command.synopsis(), entry("", 0, command.description));
  size_t column = kFlagColumn;
  for (const std::string_view name : command.flags) {
    column = std::max(column, describe_flag(name).synopsis().size() + 2 * kGap.size());
  }
  for (const std::string_view name : command.flags) {
    const Flag flag = describe_flag(name);
    help += entry(std::string(kGap) + flag.synopsis(), column, flag.description);
  }
  return help + fmt::format("\nExample:\n  {}\n", command.example);
}

}  // namespace doppio::cli
