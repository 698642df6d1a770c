// doppio tokenize

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/language_flags.h"
#include "cli/text.h"

namespace doppio::cli {

int tokenize(Operands operands) {
  const LanguageModel model = load_for_text(operands[0]);
  const std::string path = operands.size() > 1 ? operands[1] : "-";
  const Tokens tokens = encode_document(model, read_document(path), path);
  if (FLAGS_json) {
    Json::object({{"tokens", tokens}, {"text", model.decode(tokens)}}).print();
  } else {
    fmt::print("{}\n", fmt::join(tokens, " "));
  }
  return kExitDone;
}

}  // namespace doppio::cli
