// Fuzzes the parser and the renderer of chat templates.
#include "llm/jinja/template.h"

#include <cstdlib>

#include "core/error.h"
#include "formats/utf8.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace doppio::llm;
  using jinja::Value;
  const Value message =
      Value::dictionary({{Value::string("role"), Value::string("user")},
                         {Value::string("content"), Value::string(" Caf\u00E9\n\U0001F642")}});
  const Value variables = Value::dictionary(
      {{Value::string("messages"), Value::list({message, message})}, {Value::string("tool"), message}});
  try {
    const jinja::Node root = jinja::parse(replace_invalid({reinterpret_cast<const char*>(data), size}));
    const std::string output = jinja::render(root, variables);
    if (replace_invalid(output) != output) std::abort();
  } catch (const doppio::Error& error) {
    if (error.fault() == doppio::Fault::kInternal) throw;
  }
  return 0;
}
