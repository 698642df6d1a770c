// Puts a grammar together from parts.
#pragma once

#include <initializer_list>
#include <span>
#include <string>

#include "text/grammar/dialect.h"
#include "text/grammar/grammar.h"

namespace doppio {
class Json;
}

namespace doppio::grammar {

// Rules are over bytes, and may be ambiguous. Any function may fail at a limit.
class Builder {
 public:
  explicit Builder(Vocabulary vocabulary);
  ~Builder();

  Rule literal(std::string_view characters);
  Rule regex(std::string_view pattern);  // It matches the whole text.

  // That token alone, whether or not it has bytes. One that has bytes can also be a part of any other text.
  Rule token(int32_t id);

  // Any UTF-8 that contains none of `strings`.
  Rule text_without(std::span<const std::string> strings);

  Rule sequence(std::span<const Rule> parts);
  Rule sequence(std::initializer_list<Rule> parts) { return sequence(std::span(parts)); }
  Rule choice(std::span<const Rule> options);
  Rule choice(std::initializer_list<Rule> options) { return choice(std::span(options)); }
  Rule repeat(Rule rule, uint32_t min, uint32_t max = kUnbounded);
  Rule optional(Rule rule) { return repeat(rule, 0, 1); }

  // For recursion: a rule that may be used before it is defined. It may not start with itself.
  Rule declare(std::string_view name);
  void define(Rule declared, Rule body);

  // A value that meets `schema`, whose references point into `document`. That is usually the schema itself.
  // Fails if there is none. No white space comes before or after it.
  Rule json(const Json& schema, const Json& document, const Dialect& dialect = {});

  // What Grammar::compile() takes.
  Rule source(Syntax syntax, std::string_view source);

  // Fails if no text meets `root`.
  Grammar finish(Rule root);

 private:
  Vocabulary vocabulary_;
  std::unique_ptr<Expressions> expressions_;
  std::vector<int32_t> reserved_;  // Tokens that GBNF names, which its characters then do not match.
};

}  // namespace doppio::grammar
