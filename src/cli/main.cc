// Reads the command line, runs the subcommand, and turns failures into messages and exit statuses.

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <doppio/doppio.hpp>
#include <system_error>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/help.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"
#include "core/file_ledger.h"

namespace doppio::cli {
namespace {

bool asks_for_help(std::string_view word) { return word == "--help" || word == "-h"; }

const Command* find_command(std::string_view name) {
  const auto found = std::find_if(commands().begin(), commands().end(),
                                  [&](const Command& command) { return command.name == name; });
  return found == commands().end() ? nullptr : &*found;
}

// Sets the flag that words[0] names, and returns how many words it took.
size_t take_flag(const Command& command, Operands words) {
  const size_t equals = words[0].find('=');
  const std::string spelling = words[0].substr(0, equals);
  const auto name = std::find_if(command.flags.begin(), command.flags.end(), [&](std::string_view flag) {
    return spelling == fmt::format("--{}", flag);
  });
  if (name == command.flags.end()) throw UsageError(fmt::format("{} has no flag {}", command.name, spelling));

  if (equals != std::string::npos) {
    set_flag(*name, words[0].substr(equals + 1));
    return 1;
  }
  if (describe_flag(*name).value.empty()) {
    set_flag(*name, "true");
    return 1;
  }
  if (words.size() < 2 || words[1].starts_with("--")) throw UsageError(spelling + " needs a value");
  set_flag(*name, words[1]);
  return 2;
}

int run_command(const Command& command, Operands words) {
  std::vector<std::string> operands;
  while (!words.empty() && words[0] != "--") {
    if (asks_for_help(words[0])) {
      fmt::print("{}", command_help(command));
      return kExitDone;
    }
    const bool is_flag = words[0].starts_with('-');
    if (!is_flag) operands.push_back(words[0]);
    words = words.subspan(is_flag ? take_flag(command, words) : 1);
  }
  if (!words.empty()) operands.insert(operands.end(), words.begin() + 1, words.end());

  if (operands.size() < command.fewest_operands) {
    throw UsageError(fmt::format("{} needs {}", command.name, command.operands));
  }
  if (operands.size() > command.most_operands) {
    throw UsageError(fmt::format("{} has no use for \"{}\"", command.name, operands[command.most_operands]));
  }

  // The outputs that flags name are claimed before anything is read, so a clash costs no work.
  const FileLedger ledger(FileLedger::Scope::kProcess);
  FileLedger::claim_output("/dev/stdout");
  for (const std::string& output : {FLAGS_profile, FLAGS_wav}) {
    if (!output.empty()) FileLedger::claim_output(output);
  }
  return command.run(operands);
}

int dispatch(Operands words) {
  if (words.empty()) {
    fmt::print(stderr, "{}", general_help());
    return kExitUsage;
  }
  if (const Command* command = find_command(words[0])) return run_command(*command, words.subspan(1));

  if (words[0] == "--version") {
    fmt::print("doppio {}\n", doppio::info().version);
  } else if (asks_for_help(words[0]) || words[0] == "help") {
    const Command* topic = words.size() > 1 ? find_command(words[1]) : nullptr;
    fmt::print("{}", topic != nullptr ? command_help(*topic) : general_help());
  } else {
    throw UsageError(fmt::format("\"{}\" is not a command", words[0]));
  }
  return kExitDone;
}

// Other users can read a process's arguments, as `ps` does, so a key is blotted out of them.
std::vector<std::string> take_arguments(std::span<char*> arguments) {
  constexpr std::string_view kKeyFlag = "--api-key";
  std::vector<std::string> words(arguments.begin(), arguments.end());
  for (size_t index = 0; index < words.size(); ++index) {
    char* const end = arguments[index] + words[index].size();
    if (index > 0 && words[index - 1] == kKeyFlag) std::fill(arguments[index], end, '*');
    if (words[index].starts_with(fmt::format("{}=", kKeyFlag)))
      std::fill(arguments[index] + kKeyFlag.size() + 1, end, '*');
  }
  return words;
}

}  // namespace
}  // namespace doppio::cli

int main(int argc, char** argv) {
  using namespace doppio::cli;
  try {
    const int status = dispatch(take_arguments({argv + 1, argv + argc}));
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "standard output");
    return status;
  } catch (const UsageError& error) {
    const bool in_command = find_command(argv[1]) != nullptr;
    print_error(error.what());
    display(stderr, "Try `doppio {}{}--help`.\n", in_command ? argv[1] : "", in_command ? " " : "");
    return kExitUsage;
  } catch (const std::exception& error) {
    print_error(error.what());
    return kExitFailed;
  }
}
