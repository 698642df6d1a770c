// Fuzzes one of the grammars' parsers, DOPPIO_SYNTAX, and then follows random tokens through what it made.
#include "text/grammar/grammar.h"

#include <optional>

#include "../text/grammar_vocabulary.h"
#include "attempt.h"
#include "core/random.h"
#include "formats/json.h"
#include "formats/utf8.h"

namespace {

using namespace doppio;
using namespace doppio::grammar;

constexpr Syntax kSyntax = Syntax::DOPPIO_SYNTAX;
constexpr int kTokens = 40;

// What a mask allows must be accepted, and must lead on: the vocabulary has every byte.
void follow(Matcher matcher, const tokenizers::Tokenizer& tokenizer, Random random) {
  std::string bytes;
  for (int count = 0; count < kTokens; ++count) {
    const std::span<const uint32_t> mask = matcher.allowed();
    auto token = static_cast<int32_t>(random.next() % tokenizer.size());
    while ((mask[token / 32] >> token % 32 & 1) == 0) token = (token + 1) % tokenizer.size();
    const bool was_complete = matcher.is_complete();
    if (!matcher.try_accept(token)) std::abort();
    if (token == kEnd && was_complete) {
      if (kSyntax != Syntax::kGbnf && replace_invalid(bytes) != bytes) std::abort();
      if (kSyntax == Syntax::kJsonSchema) Json::parse_standard(bytes, "it", SIZE_MAX);
      return;
    }
    bytes += tokenizer.piece(token);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Vocabulary kVocabulary = test_vocabulary();
  std::optional<Grammar> compiled;
  attempt([&] {
    compiled = Grammar::compile(kSyntax, {reinterpret_cast<const char*>(data), size}, kVocabulary);
  });
  try {
    if (compiled) follow(Matcher(*compiled, false), kVocabulary.tokenizer(), Random(size, Random::kOrder));
  } catch (const Error& error) {
    // GBNF can reserve the one token that has a byte.
    const bool lacks_token = kSyntax == Syntax::kGbnf && error.fault() == Fault::kUnsupported;
    if (error.fault() != Fault::kLimit && !lacks_token) throw;
  }
  return 0;
}
