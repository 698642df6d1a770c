#include "text/grammar/gbnf.h"

#include <map>

#include "formats/utf8.h"
#include "text/grammar/scanner.h"
#include "text/grammar/token_trie.h"

namespace doppio::grammar {
namespace {

constexpr std::string_view kNameBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";

class GbnfParser {
 public:
  GbnfParser(Expressions& store, std::string_view source, const tokenizers::Tokenizer& tokenizer)
      : store_(store), scanner_(source, "the grammar"), tokenizer_(tokenizer) {}

  Expression parse(std::vector<int32_t>& named) {
    scanner_.skip("\uFEFF");
    for (skip_space(true); !scanner_.at_end(); skip_space(true)) definition();
    const Expression root = rule("root").expression;
    for (const auto& [name, known] : rules_) {
      if (!known.is_defined) reject("the grammar does not define the rule \"{}\"", name);
    }
    const CharacterSet tokens(std::move(named_));
    for (const CharacterSet::Range& range : tokens.ranges()) {
      for (char32_t token = range.first; token <= range.last; ++token)
        named.push_back(static_cast<int32_t>(token));
    }
    return root;
  }

 private:
  struct NamedRule {
    Expression expression = kNothing;
    bool is_defined = false;
  };

  NamedRule& rule(std::string_view name) {
    NamedRule& known = rules_[name];
    if (known.expression == kNothing) known.expression = store_.declare(name);
    return known;
  }

  void skip_space(bool passes_lines) {
    scanner_.take_while(passes_lines ? " \t\r\n" : " \t");
    while (scanner_.skip("#")) {
      scanner_.take_until("\r\n");
      scanner_.take_while(passes_lines ? " \t\r\n" : "");
    }
  }

  void definition() {
    const std::string_view name = scanner_.take_while(kNameBytes);
    if (name.empty()) scanner_.refuse("expected a rule's name");
    NamedRule& defined = rule(name);
    skip_space(false);
    scanner_.expect("::=");
    store_.define(defined.expression, alternatives());
    defined.is_defined = true;
    if (!scanner_.at_end() && !scanner_.at_one_of("\r\n")) scanner_.refuse("expected the end of the rule");
  }

  Expression alternatives() {
    std::vector<Expression> options;
    do {
      skip_space(true);
      std::vector<Expression> parts;
      while (!scanner_.at_end() && !scanner_.at_one_of("|)\r\n")) parts.push_back(repeated(atom()));
      options.push_back(store_.sequence(parts));
    } while (scanner_.skip("|"));
    return store_.choice(options);
  }

  Expression repeated(Expression item) {
    for (;;) {
      skip_space(scanner_.is_in_group());
      std::optional<Counts> counts = scanner_.take_repeat_sign();
      if (!counts) counts = scanner_.take_counts(" \t\r\n");
      if (!counts) return item;
      item = store_.repeat(item, counts->min, counts->max);
    }
  }

  Expression atom() {
    if (scanner_.skip("\"")) return string();
    if (scanner_.skip("[")) return character_class();
    if (scanner_.skip(".")) return spell(store_, CharacterSet::all(), Spelling::kUtf8);
    if (scanner_.at_one_of("<!")) return tokens();
    if (scanner_.at_one_of(kNameBytes)) return rule(scanner_.take_while(kNameBytes)).expression;
    if (!scanner_.skip("(")) scanner_.refuse("expected a string, a class, a token, a rule or a group");

    scanner_.enter_group();
    const Expression inner = alternatives();
    scanner_.leave_group();
    scanner_.expect(")");
    return inner;
  }

  char32_t character() {
    if (!scanner_.skip("\\")) return scanner_.take_character();
    if (scanner_.skip("x")) return scanner_.take_hex(2);
    if (scanner_.skip("u")) return scanner_.take_hex(4);
    if (scanner_.skip("U")) return scanner_.take_hex(8);
    if (scanner_.skip("t")) return '\t';
    if (scanner_.skip("r")) return '\r';
    if (scanner_.skip("n")) return '\n';
    if (!scanner_.at_one_of("\\\"[]-^")) scanner_.refuse("the escape is unknown");
    return scanner_.take_character();
  }

  Expression string() {
    std::string characters;
    while (!scanner_.skip("\"")) {
      const char32_t code = character();
      if (code >= 0xD800 && code <= 0xDFFF) scanner_.refuse("a surrogate is not a character");
      append_character(characters, code);
    }
    return store_.literal(characters);
  }

  Expression character_class() {
    const bool is_inverted = scanner_.skip("^");
    std::vector<CharacterSet::Range> ranges;
    while (!scanner_.skip("]")) {
      const char32_t first = character();
      const char32_t last = !scanner_.rest().starts_with("-]") && scanner_.skip("-") ? character() : first;
      if (last < first) scanner_.refuse("a range is out of order");
      ranges.push_back({first, last});
    }
    const CharacterSet set(std::move(ranges));
    return spell(store_, is_inverted ? set.inverted() : set, Spelling::kUtf8);
  }

  char32_t token_id() {
    const std::optional<uint32_t> id = scanner_.take_number();
    if (!id || *id >= static_cast<uint32_t>(tokenizer_.size()))
      scanner_.refuse(text("expected a token's id, below {}", tokenizer_.size()));
    return *id;
  }

  std::vector<CharacterSet::Range> token_ranges() {
    scanner_.expect("<");
    if (!scanner_.skip("[")) {
      const std::string spelling = text("<{}>", scanner_.take_until(">"));
      scanner_.expect(">");
      const int32_t token = tokenizer_.find(spelling);
      if (token < 0) scanner_.refuse(text("the model has no token {}", spelling));
      return {{static_cast<char32_t>(token), static_cast<char32_t>(token)}};
    }
    std::vector<CharacterSet::Range> ranges;
    do {
      const char32_t first = token_id();
      ranges.push_back({first, scanner_.skip("-") ? token_id() : first});
      if (ranges.back().last < first) scanner_.refuse("a range is out of order");
    } while (scanner_.skip(","));
    scanner_.expect("]>");
    return ranges;
  }

  // A set of ids is kept as one of characters is. An inverted one has only tokens that are text.
  Expression tokens() {
    const bool is_inverted = scanner_.skip("!");
    CharacterSet set(token_ranges());
    named_.insert(named_.end(), set.ranges().begin(), set.ranges().end());
    if (is_inverted) set = text_tokens().without(set);
    std::vector<Expression> options;
    for (const CharacterSet::Range& range : set.ranges())
      options.push_back(store_.tokens(range.first, range.last));
    return store_.choice(options);
  }

  const CharacterSet& text_tokens() {
    if (text_tokens_) return *text_tokens_;
    std::vector<CharacterSet::Range> ranges;
    for (char32_t token = 0; token < static_cast<char32_t>(tokenizer_.size()); ++token) {
      if (!text_of_token(tokenizer_, static_cast<int32_t>(token)).empty()) ranges.push_back({token, token});
    }
    return text_tokens_.emplace(std::move(ranges));
  }

  Expressions& store_;
  Scanner scanner_;
  const tokenizers::Tokenizer& tokenizer_;
  std::map<std::string_view, NamedRule> rules_;
  std::vector<CharacterSet::Range> named_;
  std::optional<CharacterSet> text_tokens_;
};

}  // namespace

Expression compile_gbnf(Expressions& store, std::string_view source, const tokenizers::Tokenizer& tokenizer,
                        std::vector<int32_t>& named) {
  return GbnfParser(store, source, tokenizer).parse(named);
}

}  // namespace doppio::grammar
