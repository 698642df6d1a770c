#include "text/chat/call_grammar.h"

#include "core/error.h"
#include "formats/json.h"
#include "text/chat/variables.h"
#include "text/grammar/builder.h"
#include "text/jinja/strings.h"

namespace doppio::chat {
namespace {

using grammar::Rule;

class CallBuilder {
 public:
  CallBuilder(const grammar::Vocabulary& vocabulary, const Alphabet& alphabet, std::span<const Tool> tools)
      : builder_(vocabulary), alphabet_(alphabet), tools_(tools) {}

  grammar::Grammar build_calls(const CallFormat& format, bool has_single_call) {
    const grammar::Dialect dialect = dialect_of(format.arguments);
    const Rule tail =
        builder_.sequence({literal(format.tail), builder_.repeat(builder_.literal("\n"), 0, 2)});
    const bool has_more = !has_single_call && !format.next_head.empty();
    std::vector<Rule> firsts;
    std::vector<Rule> others;
    for (const Tool& tool : tools_) {
      const Rule rest = builder_.sequence({arguments_of(tool, dialect), tail});
      const auto call = [&](std::string_view head) {
        return builder_.sequence({literal(spell_head(head, tool.name)), rest});
      };
      for (const std::string_view head : format.heads) {
        if (!head.empty()) firsts.push_back(call(head));
      }
      if (has_more) others.push_back(call(format.next_head));
    }
    const Rule more = has_more ? builder_.repeat(builder_.choice(others), 0) : Rule();
    return builder_.finish(builder_.sequence({builder_.choice(firsts), more, literal(format.closing)}));
  }

  grammar::Grammar build_translations() {
    std::vector<Rule> options;
    options.reserve(tools_.size());
    for (const Tool& tool : tools_)
      options.push_back(
          builder_.sequence({builder_.literal(tool.name + " "), arguments_of(tool, dialect_of({}))}));
    return builder_.finish(builder_.choice(options));
  }

 private:
  Rule literal(std::string_view characters) {
    std::vector<Rule> parts;
    std::string bytes;
    for (const char32_t symbol : alphabet_.spell(characters)) {
      if (symbol < kFirstToken) {
        bytes += static_cast<char>(symbol);
      } else {
        parts.push_back(builder_.literal(std::exchange(bytes, {})));
        parts.push_back(builder_.token(token_of(symbol)));
      }
    }
    parts.push_back(builder_.literal(bytes));
    return builder_.sequence(parts);
  }

  // Models do not keep to a schema's order, and would lose the optional arguments that they had passed.
  grammar::Dialect dialect_of(const ArgumentFormat& format) {
    grammar::Dialect dialect = {.any_order = true, .is_object = true};
    if (format.is_json()) return dialect;

    dialect.arguments = {literal(format.before_key), literal(format.after_key), literal(format.after_value),
                         literal(format.separator)};
    if (format.is_tagged())
      dialect.arguments->strings = {{}, {std::string(jinja::strip(format.after_value, jinja::Side::kBoth))}};
    if (!format.quote.empty()) {
      dialect.strings = {literal(format.quote), {std::string(format.quote)}};
      dialect.bare_keys = true;
      dialect.has_spaces = false;
    }
    if (format.has_python_words) {
      dialect.trues.emplace_back("True");
      dialect.falses.emplace_back("False");
      dialect.nulls.emplace_back("None");
    }
    return dialect;
  }

  Rule arguments_of(const Tool& tool, const grammar::Dialect& dialect) {
    return within("the tool " + tool.name, [&] {
      const char* no_parameters = R"({"additionalProperties": false})";
      const Json schema =
          parse_object(tool.parameters.empty() ? no_parameters : tool.parameters, "\"parameters\"");
      return builder_.json(schema, schema, dialect);
    });
  }

  grammar::Builder builder_;
  const Alphabet& alphabet_;
  std::span<const Tool> tools_;
};

}  // namespace

CallGrammar CallGrammar::compile(const CallFormat& format, const Alphabet& alphabet,
                                 std::span<const Tool> tools, bool has_single_call, GrammarCache& cache,
                                 std::string_view cache_key) {
  std::string source;
  for (const Tool& tool : tools)
    source += text(" {} {} {}", tool.name, tool.parameters.size(), tool.parameters);

  const std::string variant = text("calls {} {}", static_cast<const void*>(&alphabet), has_single_call);
  const auto build_calls = [&](const grammar::Vocabulary& vocabulary) {
    return CallBuilder(vocabulary, alphabet, tools).build_calls(format, has_single_call);
  };
  const auto build_translations = [&](const grammar::Vocabulary& vocabulary) {
    return CallBuilder(vocabulary, alphabet, tools).build_translations();
  };
  CallGrammar result = {&format, cache.find(cache_key, variant + source, build_calls), {}};
  if (!format.arguments.is_json())
    result.translations = cache.find(cache_key, "json" + source, build_translations);
  return result;
}

}  // namespace doppio::chat
