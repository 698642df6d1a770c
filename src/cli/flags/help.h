// What --help prints.
#pragma once

#include <string>

#include "cli/commands.h"

namespace doppio::cli {

std::string general_help();
std::string command_help(const Command& command);

}  // namespace doppio::cli
