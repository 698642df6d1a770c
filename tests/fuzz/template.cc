// Fuzzes the parser and the renderer of chat templates.
#include "text/jinja/template.h"

#include <cstdlib>

#include "core/error.h"
#include "formats/utf8.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace doppio;
  using namespace doppio;
  using jinja::Value;
  constexpr const char* kContent = " Caf\u00E9\n\U0001F642";
  const Value message = Value::dictionary({{Value::string("role"), Value::string("user")},
                                           {Value::string("content"), Value::string({kContent, true})}});
  const Value variables = Value::dictionary(
      {{Value::string("messages"), Value::list({message, message})}, {Value::string("tool"), message}});
  try {
    const jinja::Node root = jinja::parse(replace_invalid({reinterpret_cast<const char*>(data), size}));
    const MarkedText output = jinja::render(root, variables);
    if (replace_invalid(output.view()) != output.view()) std::abort();
  } catch (const Error& error) {
    if (error.fault() == Fault::kInternal) throw;
  }
  return 0;
}
