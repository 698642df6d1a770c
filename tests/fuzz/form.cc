// Fuzzes the server's parser of uploads. The input is a Content-Type, a line feed and a body.
#include "serve/http/form.h"

#include <cstdlib>

#include "serve/http/messages.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string type(input.substr(0, input.find('\n')));
  try {
    for (const doppio::serve::FormPart& part : doppio::serve::parse_form(type, input.substr(type.size()))) {
      if (input.find(part.content) == std::string_view::npos) std::abort();
    }
  } catch (const doppio::serve::Refusal& refusal) {
    if (refusal.status != doppio::serve::kBadRequest) throw;
  }
  return 0;
}
