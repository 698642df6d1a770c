#include "text/grammar/builder.h"

#include "core/error.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "text/grammar/bounds.h"
#include "text/grammar/gbnf.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"

namespace doppio::grammar {
namespace {

std::vector<Expression> expressions_of(std::span<const Rule> rules) {
  std::vector<Expression> expressions;
  for (const Rule rule : rules) expressions.push_back(rule.id);
  return expressions;
}

// It is an argument, so its faults are not a file's.
Json parse_source(std::string_view source, std::string_view what) {
  try {
    return Json::parse_standard(source, what, kMaxNesting);
  } catch (const Error& error) {
    if (error.fault() == Fault::kLimit) throw;
    reject("{}", error.what());
  }
}

Expression compile_choices(Expressions& store, const Json& choices) {
  if (!choices.is_array() || choices.as_items("").empty()) reject("the choices must be a list of strings");
  std::vector<Expression> options;
  for (const Json& choice : choices.as_items("")) {
    if (!choice.is_string()) reject("the choices must be a list of strings");
    options.push_back(store.literal(choice.as_string("")));
  }
  return store.choice(options);
}

}  // namespace

Builder::Builder(Vocabulary vocabulary)
    : vocabulary_(std::move(vocabulary)), expressions_(std::make_unique<Expressions>()) {}

Builder::~Builder() = default;

Rule Builder::literal(std::string_view characters) {
  expect_utf8(characters, "a grammar's text");
  return {expressions_->literal(characters)};
}

Rule Builder::regex(std::string_view pattern) {
  return {compile_regex(*expressions_, pattern, Match::kWhole, Spelling::kUtf8)};
}

Rule Builder::token(int32_t id) {
  if (id < 0 || id >= vocabulary_.tokenizer().size()) reject("the model has no token {}", id);
  return {expressions_->tokens(id, id)};
}

Rule Builder::text_without(std::span<const std::string> strings) {
  Expressions& store = *expressions_;
  const Expression any = store.repeat(spell(store, CharacterSet::all(), Spelling::kUtf8));
  return {store.except(any, containing(store, strings))};
}

Rule Builder::sequence(std::span<const Rule> parts) {
  return {expressions_->sequence(expressions_of(parts))};
}

Rule Builder::choice(std::span<const Rule> options) {
  return {expressions_->choice(expressions_of(options))};
}

Rule Builder::repeat(Rule rule, uint32_t min, uint32_t max) {
  return {expressions_->repeat(rule.id, min, max)};
}

Rule Builder::declare(std::string_view name) { return {expressions_->declare(name)}; }

void Builder::define(Rule declared, Rule body) { expressions_->define(declared.id, body.id); }

Rule Builder::json(const Json& schema, const Json& document, const Dialect& dialect) {
  return {SchemaCompiler(*expressions_, document, dialect).compile(schema)};
}

Rule Builder::source(Syntax syntax, std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    fail(Fault::kLimit, "the constraint has {} bytes; the limit is {}", source.size(), kMaxSourceBytes);
  switch (syntax) {
    case Syntax::kJson:
      if (!source.empty()) reject("the constraint \"any JSON object\" takes no source");
      source = R"({"type": "object"})";
      [[fallthrough]];
    case Syntax::kJsonSchema: {
      const Json schema = parse_source(source, "the schema");
      return json(schema, schema);
    }
    case Syntax::kGbnf:
      return {compile_gbnf(*expressions_, source, vocabulary_.tokenizer(), reserved_)};
    case Syntax::kRegex:
      return regex(source);
    case Syntax::kChoices:
      return {compile_choices(*expressions_, parse_source(source, "the list of choices"))};
  }
  reject("{} is no kind of constraint", static_cast<int>(syntax));
}

Grammar Builder::finish(Rule root) {
  expressions_->start_job("compiling it");
  const Expression closed = expressions_->close_rules(root.id);
  if (closed == kNothing) reject("no text meets the constraint");
  return {*expressions_, closed, reserved_, vocabulary_};
}

}  // namespace doppio::grammar
