// A build tool: writes the manual pages and the shells' completions into the folder that it is given.

#include <fmt/format.h>

#include <cstdio>
#include <doppio/doppio.hpp>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/inputs/text.h"

namespace doppio::cli {
namespace {

constexpr std::string_view kExitStatus = R"(.SH EXIT STATUS
0 when done, 1 for bad input or a failed check, and 2 for wrong usage.
Results go to standard output, and errors to standard error.
)";

constexpr std::string_view kEnvironment = R"(.SH ENVIRONMENT
.TP
.B DOPPIO_CPU_ISA
baseline, avx2 or avx512: the newest instruction set that the CPU kernels may use.
)";

constexpr std::string_view kBashScript = R"(# bash completion for doppio(1)

_doppio() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} words=
  # Bash makes the = of --flag=value a word of its own.
  [[ $previous == = ]] && previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  [[ $current == = ]] && current=
  if ((COMP_CWORD == 1)); then
    words="{}--help --version"
  else
    case ${{COMP_WORDS[1]}}:$previous:$current in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}

complete -o default -F _doppio doppio
)";

constexpr std::string_view kZshScript = R"(#compdef doppio

local -a subcommands=(
{})

if (( CURRENT == 2 )); then
  _describe command subcommands
  return
fi

shift words
(( CURRENT-- ))
case $words[1] in
{}esac
)";

std::string roff(std::string_view text) { return escape(text, "-"); }

std::string page_head(const std::string& name, std::string_view summary, std::string_view synopsis) {
  return fmt::format(".TH {0} 1 \"\" \"doppio {1}\"\n.SH NAME\n{0} \\- {2}\n.SH SYNOPSIS\n{3}\n", roff(name),
                     doppio::info().version, roff(summary), roff(synopsis));
}

std::string general_page() {
  std::string page =
      page_head("doppio", kSummary, "doppio COMMAND [OPERAND]... [FLAG]...") + ".SH COMMANDS\n";
  for (const Command& command : commands()) {
    page += fmt::format(".TP\n.BR doppio\\-{} (1)\n{}\n", command.name, roff(command.summary));
  }
  return fmt::format("{}{}{}", page, kEnvironment, kExitStatus);
}

std::string command_page(const Command& command) {
  std::string page = page_head(fmt::format("doppio-{}", command.name), command.summary, command.synopsis());
  page += fmt::format(".SH DESCRIPTION\n{}\n.SH OPTIONS\n", roff(command.description));
  for (const std::string_view name : command.flags) {
    const Flag flag = describe_flag(name);
    page += fmt::format(".TP\n.B {}\n{}\n", roff(flag.synopsis()), roff(flag.description));
  }
  return fmt::format("{}{}.SH EXAMPLE\n{}\n.SH SEE ALSO\n.BR doppio (1)\n", page, kExitStatus,
                     roff(command.example));
}

std::string bash_completion() {
  std::string names;
  std::string cases;
  for (const Command& command : commands()) {
    names += fmt::format("{} ", command.name);
    std::string flags;
    for (const std::string_view name : command.flags) {
      flags += fmt::format("--{} ", name);
      const std::string suggestions = describe_flag(name).suggestions;
      if (suggestions.empty()) continue;
      cases += fmt::format("      {}:--{}:*) words=\"{}\" ;;\n", command.name, name, suggestions);
    }
    cases += fmt::format("      {}:*:-*) words=\"{}--help\" ;;\n", command.name, flags);
  }
  return fmt::format(kBashScript, names, cases);
}

std::string zsh_argument(const Flag& flag) {
  const std::string description = escape(flag.description, "[]\"");
  if (flag.value.empty()) return fmt::format("\"--{}[{}]\"", flag.name, description);

  std::string action = flag.suggestions.empty() ? " " : fmt::format("({})", flag.suggestions);
  if (flag.value == "FILE") action = "_files";
  if (flag.value == "DIR") action = "_files -/";
  return fmt::format("\"--{}=[{}]:{}:{}\"", flag.name, description, flag.value, action);
}

std::string zsh_completion() {
  std::string names;
  std::string cases;
  for (const Command& command : commands()) {
    names += fmt::format("  \"{}:{}\"\n", command.name, command.summary);
    cases += fmt::format("  {})\n    _arguments \\\n", command.name);
    for (const std::string_view name : command.flags) {
      cases += fmt::format("      {} \\\n", zsh_argument(describe_flag(name)));
    }
    cases += fmt::format("      \"--help[describe this command]\"{}\n    ;;\n",
                         command.most_operands > 0 ? " \"*:file:_files\"" : "");
  }
  return fmt::format(kZshScript, names, cases);
}

void write_manuals(const std::string& folder) {
  write_text(folder + "/doppio.1", general_page());
  for (const Command& command : commands()) {
    write_text(fmt::format("{}/doppio-{}.1", folder, command.name), command_page(command));
  }
  write_text(folder + "/doppio.bash", bash_completion());
  write_text(folder + "/_doppio", zsh_completion());
}

}  // namespace
}  // namespace doppio::cli

int main(int argc, char** argv) {
  try {
    doppio::cli::write_manuals(argc > 1 ? argv[1] : ".");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
