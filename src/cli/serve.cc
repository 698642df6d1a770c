// doppio serve

#include <stdexcept>

#include "cli/commands.h"

namespace doppio::cli {

Command serve_command() {
  return {.name = "serve",
          .run = [](Operands) -> int { throw std::runtime_error("this build has no server"); },
          .operands = "MODEL...",
          .fewest_operands = 1,
          .most_operands = SIZE_MAX,
          .summary = "answer HTTP requests",
          .description = "Serves models over HTTP.",
          .example = "doppio serve model.gguf",
          .flags = {"json"}};
}

}  // namespace doppio::cli
