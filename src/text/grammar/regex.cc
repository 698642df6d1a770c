#include "text/grammar/regex.h"

#include <algorithm>

#include "core/fork.h"
#include "text/grammar/bounds.h"
#include "text/grammar/scanner.h"

namespace doppio::grammar {
namespace {

using Ranges = std::vector<CharacterSet::Range>;

// Listing a property takes milliseconds, so the first few are kept.
CharacterSet property(Expressions& store, std::string_view name) {
  constexpr size_t kKept = 64;
  static Mutex mutex;
  static std::vector<std::pair<std::string, CharacterSet>> known;
  const std::lock_guard lock(mutex);
  for (const auto& [known_name, set] : known) {
    if (known_name == name) return set;
  }
  store.spend(kMaxSteps / kKept);
  const CharacterSet set = CharacterSet::with_property(name);
  if (known.size() < kKept) known.emplace_back(name, set);
  return set;
}

// A part with no assertion in it is already an expression. The others depend on what is around them.
struct Term {
  enum class Kind { kPlain, kStart, kEnd, kAhead, kNotAhead, kSequence, kChoice };

  Kind kind = Kind::kPlain;
  Expression plain = kNothing;
  std::vector<Term> parts = {};
};

class RegexParser {
 public:
  RegexParser(Expressions& store, std::string_view pattern, Spelling spelling)
      : store_(store), scanner_(pattern, "the regular expression"), spelling_(spelling) {}

  Term parse() {
    Term term = alternatives();
    if (!scanner_.at_end()) scanner_.refuse("a \")\" closes no group");
    return term;
  }

 private:
  [[noreturn]] void unsupported(std::string_view what) const {
    scanner_.refuse(text("{} is not supported", what), Fault::kUnsupported);
  }

  Term one_of(const CharacterSet& set) { return {.plain = spell(store_, set, spelling_)}; }

  Term join(Term::Kind kind, std::vector<Term> parts) {
    std::vector<Expression> plain;
    for (const Term& part : parts) {
      if (part.kind != Term::Kind::kPlain) return {kind, kNothing, std::move(parts)};
      plain.push_back(part.plain);
    }
    return {.plain = kind == Term::Kind::kSequence ? store_.sequence(plain) : store_.choice(plain)};
  }

  Term alternatives() {
    std::vector<Term> options;
    do {
      std::vector<Term> parts;
      while (!scanner_.at_end() && !scanner_.at_one_of("|)")) parts.push_back(repeated(atom()));
      options.push_back(join(Term::Kind::kSequence, std::move(parts)));
    } while (scanner_.skip("|"));
    return join(Term::Kind::kChoice, std::move(options));
  }

  std::optional<Counts> quantifier() {
    const std::optional<Counts> sign = scanner_.take_repeat_sign();
    return sign ? sign : scanner_.take_counts("");
  }

  Term repeated(Term term) {
    const std::optional<Counts> counts = quantifier();
    if (!counts) return term;
    if (scanner_.at_one_of("+")) unsupported("a possessive repetition");
    scanner_.skip("?");  // A lazy one matches the same texts.

    if (term.kind == Term::Kind::kPlain)
      return {.plain = store_.repeat(term.plain, counts->min, counts->max)};
    if (counts->max != 1) unsupported("an anchor or a look-ahead inside a repetition");
    Term choice{Term::Kind::kChoice};
    choice.parts.push_back(std::move(term));
    if (counts->min == 0) choice.parts.push_back({.plain = kEmptyText});
    return choice;
  }

  Term atom() {
    if (scanner_.skip("(")) return group();

    if (scanner_.skip("^") || scanner_.skip("\\A")) return {Term::Kind::kStart};
    if (scanner_.skip("$") || scanner_.skip("\\Z") || scanner_.skip("\\z")) return {Term::Kind::kEnd};
    if (scanner_.skip("\\b") || scanner_.skip("\\B")) unsupported("a word boundary");
    if (scanner_.skip("."))
      return one_of(CharacterSet({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}).inverted());
    if (quantifier()) scanner_.refuse("there is nothing to repeat");
    return one_of(agreed_set());
  }

  Term group() {
    Term::Kind kind = Term::Kind::kPlain;
    if (scanner_.skip("?=")) {
      kind = Term::Kind::kAhead;
    } else if (scanner_.skip("?!")) {
      kind = Term::Kind::kNotAhead;
    } else if (scanner_.skip("?<=") || scanner_.skip("?<!")) {
      unsupported("a look-behind");
    } else if (scanner_.skip("?<") || scanner_.skip("?P<")) {
      scanner_.take_until(">");
      scanner_.expect(">");
    } else if (scanner_.skip("?") && !scanner_.skip(":")) {
      unsupported("a flag, or a group of this kind,");
    }
    scanner_.enter_group();
    is_negated_ ^= kind == Term::Kind::kNotAhead;
    Term inner = alternatives();
    is_negated_ ^= kind == Term::Kind::kNotAhead;
    scanner_.leave_group();
    scanner_.expect(")");
    if (kind == Term::Kind::kPlain) return inner;
    Term look{kind};
    look.parts.push_back(std::move(inner));
    return look;
  }

  // \d, \s and \w mean one thing to JavaScript and another to Python and Rust. A text must be valid whichever
  // of them checks it, so a class has what both readings have. In a negative look-ahead it has what either
  // has.
  CharacterSet agreed_set() {
    const Scanner start = scanner_;
    const auto read = [&](bool is_unicode) {
      scanner_ = start;
      is_unicode_ = is_unicode;
      return scanner_.skip("[") ? character_class() : characters();
    };
    const CharacterSet first = read(false);
    // Unicode's \d and \w only add to JavaScript's, and take time to list.
    const std::string_view source = start.rest().substr(0, start.rest().size() - scanner_.rest().size());
    const bool may_differ = is_negated_ || source.find_first_of("^DSWs") != std::string_view::npos;
    if (!may_differ || source.find('\\') == std::string_view::npos) return first;
    const CharacterSet second = read(true);
    return is_negated_ ? first.inverted().without(second).inverted() : first.without(second.inverted());
  }

  CharacterSet character_class() {
    const bool is_inverted = scanner_.skip("^");
    const auto is_single = [](const Ranges& set) { return set.size() == 1 && set[0].first == set[0].last; };
    Ranges ranges;
    while (!scanner_.skip("]")) {
      if (scanner_.skip("[:")) unsupported("a POSIX class");
      Ranges member = characters().ranges();
      if (is_single(member) && !scanner_.rest().starts_with("-]") && scanner_.skip("-")) {
        const Ranges last = characters().ranges();
        if (!is_single(last) || last[0].last < member[0].first) scanner_.refuse("a range is out of order");
        member[0].last = last[0].last;
      }
      store_.spend(member.size() * 4);
      ranges.insert(ranges.end(), member.begin(), member.end());
    }
    const CharacterSet set(std::move(ranges));
    return is_inverted ? set.inverted() : set;
  }

  // One character, or an escape that stands for several.
  CharacterSet characters() {
    const bool is_escaped = scanner_.skip("\\");
    char32_t code = scanner_.take_character();
    if (is_escaped && std::u32string_view(U"dswp").find(code) != std::string_view::npos)
      return shorthand(code);
    if (is_escaped && std::u32string_view(U"DSWP").find(code) != std::string_view::npos)
      return shorthand(code - 'A' + 'a').inverted();
    if (is_escaped) code = escaped(code);
    return CharacterSet({{code, code}});
  }

  CharacterSet shorthand(char32_t letter) {
    if (letter == 'd') return is_unicode_ ? property(store_, "Nd") : CharacterSet({{'0', '9'}});
    if (letter == 'w' && is_unicode_) {
      Ranges word = property(store_, "Xwd").ranges();
      const Ranges marks = property(store_, "M").ranges();
      word.insert(word.end(), marks.begin(), marks.end());
      return CharacterSet(std::move(word));
    }
    if (letter == 'w') return CharacterSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
    if (letter == 's') {
      Ranges spaces{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                    {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
      if (is_unicode_)
        spaces.insert(spaces.end(), {{0x1C, 0x1F}, {0x85, 0x85}});
      else
        spaces.push_back({0xFEFF, 0xFEFF});
      return CharacterSet(std::move(spaces));
    }
    scanner_.expect("{");
    const std::string_view name = scanner_.take_until("}");
    scanner_.expect("}");
    return property(store_, name);
  }

  char32_t escaped(char32_t code) {
    constexpr std::u32string_view kLetters = U"bfnrtv";
    if (const size_t index = kLetters.find(code); index != std::string_view::npos)
      return "\b\f\n\r\t\v"[index];
    if (code == '0' && !scanner_.at_one_of("0123456789")) return 0;
    if (code == 'x') return scanner_.take_hex(2);
    if (code == 'u') return unicode_escape();
    if (code == 'c') return scanner_.take_character() % 32;
    if (code == 'k' || (code >= '0' && code <= '9')) unsupported("a back-reference or an octal escape");
    if ((code | 0x20) >= 'a' && (code | 0x20) <= 'z') unsupported(text("\\{}", static_cast<char>(code)));
    return code;
  }

  char32_t unicode_escape() {
    if (scanner_.skip("{")) {
      const char32_t code = scanner_.take_hex(0);
      scanner_.expect("}");
      return code;
    }
    const char32_t code = scanner_.take_hex(4);
    Scanner ahead = scanner_;
    if (code >> 10 != 0xD800 >> 10 || !ahead.skip("\\u") || ahead.at_one_of("{")) return code;
    const char32_t low = ahead.take_hex(4);
    if (low >> 10 != 0xDC00 >> 10) return code;
    scanner_ = ahead;
    return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
  }

  Expressions& store_;
  Scanner scanner_;
  Spelling spelling_;
  bool is_negated_ = false;  // Inside an odd number of negative look-aheads.
  bool is_unicode_ = false;  // Which reading of a class this is.
};

// The rest of a text from some place in it, if that place is the text's start and if it is not.
struct Remainder {
  Expression at_start;
  Expression later;
};

// Works from a pattern's end to its start, so that an assertion is a condition on the remainder.
class Assertions {
 public:
  Assertions(Expressions& store, Expression any_text) : store_(store), any_text_(any_text) {}

  Remainder before(const Term& term, Remainder after) {
    switch (term.kind) {
      case Term::Kind::kPlain:
        return before_plain(term.plain, after);
      case Term::Kind::kStart:
        return {after.at_start, kNothing};
      case Term::Kind::kEnd:
        return {store_.both(after.at_start, kEmptyText), store_.both(after.later, kEmptyText)};
      case Term::Kind::kAhead: {
        const Remainder ahead = before(term.parts[0], {any_text_, any_text_});
        return {store_.both(after.at_start, ahead.at_start), store_.both(after.later, ahead.later)};
      }
      case Term::Kind::kNotAhead: {
        const Remainder ahead = before(term.parts[0], {any_text_, any_text_});
        return {store_.except(after.at_start, ahead.at_start), store_.except(after.later, ahead.later)};
      }
      case Term::Kind::kSequence:
        for (size_t index = term.parts.size(); index-- > 0;) after = before(term.parts[index], after);
        return after;
      case Term::Kind::kChoice:
        break;
    }
    Remainder any{kNothing, kNothing};
    for (const Term& part : term.parts) {
      const Remainder one = before(part, after);
      any = {store_.choice({any.at_start, one.at_start}), store_.choice({any.later, one.later})};
    }
    return any;
  }

  Remainder before_plain(Expression plain, Remainder after) {
    const Expression later = store_.sequence(plain, after.later);
    if (after.at_start == after.later || !store_.accepts_empty(plain)) return {later, later};
    const Expression moved = store_.sequence(store_.except(plain, kEmptyText), after.later);
    return {store_.choice({after.at_start, moved}), later};
  }

 private:
  Expressions& store_;
  Expression any_text_;
};

}  // namespace

Expression compile_regex(Expressions& store, std::string_view pattern, Match match, Spelling spelling) {
  const Term term = RegexParser(store, pattern, spelling).parse();
  const Expression any_text = store.repeat(spell(store, CharacterSet::all(), spelling));
  const Expression around = match == Match::kAnywhere ? any_text : kEmptyText;
  Assertions assertions(store, any_text);
  return assertions.before_plain(around, assertions.before(term, {around, around})).at_start;
}

}  // namespace doppio::grammar
