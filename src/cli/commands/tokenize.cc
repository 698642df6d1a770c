// doppio tokenize

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/download.h"

namespace doppio::cli {
namespace {

int print_tokens(const Tokens& tokens, const std::string& text, bool json) {
  if (json) {
    print_json(Json::object({{"tokens", tokens}, {"text", text}}));
  } else {
    fmt::print("{}\n", fmt::join(tokens, " "));
  }
  return kExitDone;
}

}  // namespace

int tokenize(Operands operands) {
  const std::string path = operands.size() > 1 ? operands[1] : "-";
  const LocalModel files = resolve_model(operands[0], shown_pull(DOPPIO_NEED_SETTINGS));
  if (files.format != DOPPIO_FORMAT_OTHER && is_language_model(files.path)) {
    const LanguageModel model = LanguageModel::load(files.path, outline_options_from_flags());
    const Tokens tokens = encode_document(model, read_document(path), path);
    return print_tokens(tokens, model.decode(tokens), FLAGS_json);
  }
  const Tokenizer tokenizer = Tokenizer::load(files.path);
  const Tokens tokens = tokenizer.encode(read_document(path)).tokens;
  return print_tokens(tokens, tokenizer.decode(tokens), FLAGS_json);
}

}  // namespace doppio::cli
