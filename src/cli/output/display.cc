#include "cli/output/display.h"

#include <unistd.h>

namespace doppio::cli {

void print_json(const Json& value) { fmt::print("{}\n", printable_json(value.dump())); }

void print_note(std::string_view message) { display(stderr, "doppio: note: {}\n", message); }

void print_error(std::string_view message) { display(stderr, "doppio: {}\n", message); }

void print_generated(std::FILE* stream, std::string_view text) {
  fmt::print(stream, "{}", isatty(fileno(stream)) != 0 ? printable(text, "\n\t") : std::string(text));
}

}  // namespace doppio::cli
