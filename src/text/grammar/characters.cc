#include "text/grammar/characters.h"

#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/pattern.h"

namespace doppio::grammar {
namespace {

constexpr CharacterSet::Range kSurrogates{0xD800, 0xDFFF};

// One byte of a character's spelling. It holds `bits` of the code, plus `offset`.
struct Place {
  uint8_t bits;
  uint8_t offset;
  bool is_hex = false;
};

constexpr Place kTrailing{6, 0x80};
constexpr Place kHex{4, 0, true};
constexpr Place kOneByte[] = {{7, 0}};
constexpr Place kTwoBytes[] = {{5, 0xC0}, kTrailing};
constexpr Place kThreeBytes[] = {{4, 0xE0}, kTrailing, kTrailing};
constexpr Place kFourBytes[] = {{3, 0xF0}, kTrailing, kTrailing, kTrailing};
constexpr Place kEscape[] = {{0, '\\'}, {0, 'u'}, kHex, kHex, kHex, kHex};
constexpr Place kEscapedPair[] = {{0, '\\'}, {0, 'u'}, {0, 0xD, true}, {2, 0x8, true}, kHex, kHex,
                                  {0, '\\'}, {0, 'u'}, {0, 0xD, true}, {2, 0xC, true}, kHex, kHex};

void add_value(ByteSet& set, const Place& place, uint32_t value) {
  value += place.offset;
  if (place.is_hex)
    set.add("0123456789abcdef"[value]).add("0123456789ABCDEF"[value]);
  else
    set.add(static_cast<uint8_t>(value));
}

// The characters of `set` among those that `places` count from `base`.
Expression spell_from(Expressions& store, const CharacterSet& set, char32_t base,
                      std::span<const Place> places) {
  int bits = 0;
  for (const Place& place : places) bits += place.bits;
  const char32_t last = base + (1U << bits) - 1;
  store.spend(1);
  if (!set.overlaps(base, last)) return kNothing;
  if (places.empty()) return kEmptyText;

  const bool is_whole = set.contains(base, last);
  std::vector<Expression> tails;
  std::vector<ByteSet> heads;
  for (uint32_t value = 0; value < 1U << places[0].bits; ++value) {
    const Expression tail =
        is_whole && value > 0
            ? tails[0]
            : spell_from(store, set, base + (value << (bits - places[0].bits)), places.subspan(1));
    const size_t index = std::ranges::find(tails, tail) - tails.begin();
    if (index == tails.size()) {
      tails.push_back(tail);
      heads.emplace_back();
    }
    add_value(heads[index], places[0], value);
  }
  for (size_t index = 0; index < tails.size(); ++index)
    tails[index] = store.sequence(store.bytes(heads[index]), tails[index]);
  return store.choice(tails);
}

Expression spell_utf8(Expressions& store, const CharacterSet& set) {
  const auto from = [&](char32_t first) { return set.without(CharacterSet({{0, first - 1}, kSurrogates})); };
  const Expression ascii = spell_from(store, set, 0, kOneByte);
  if (!set.overlaps(0x80, kLastCharacter)) return ascii;
  return store.choice({ascii, spell_from(store, from(0x80), 0, kTwoBytes),
                       spell_from(store, from(0x800), 0, kThreeBytes),
                       spell_from(store, from(0x10000), 0, kFourBytes)});
}

const CharacterSet& never_escaped() {
  static const CharacterSet kSet({{' ', ' '}, {'-', '.'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  return kSet;
}

Expression spell_escapes(Expressions& store, const CharacterSet& set, Spelling spelling) {
  constexpr std::string_view kCharacters = "\"\\\b\f\n\r\t/";
  constexpr std::string_view kLetters = "\"\\bfnrt/";
  const bool is_shortest = spelling == Spelling::kShortestJson;
  ByteSet letters;
  for (size_t index = 0; index < kCharacters.size() - is_shortest; ++index) {
    if (set.contains(kCharacters[index], kCharacters[index])) letters.add(kLetters[index]);
  }
  std::vector<Expression> options{store.sequence(store.literal("\\"), store.bytes(letters))};

  if (is_shortest) {
    for (char code = 0; code < ' '; ++code) {
      if (set.contains(code, code) && kCharacters.find(code) == std::string_view::npos)
        options.push_back(store.literal(text("\\u{:04x}", int{code})));
    }
  } else {
    const CharacterSet escaped = set.without(never_escaped()).without(CharacterSet({kSurrogates}));
    options.push_back(spell_from(store, escaped, 0, kEscape));
    options.push_back(spell_from(store, escaped, 0x10000, kEscapedPair));
  }
  return store.choice(options);
}

}  // namespace

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](Range left, Range right) { return left.first < right.first; });
  for (const Range& range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1)
      ranges_.push_back(range);
    else
      ranges_.back().last = std::max(ranges_.back().last, range.last);
  }
}

// PCRE2 has Unicode's tables but does not list them, so it is shown every character.
CharacterSet CharacterSet::with_property(std::string_view name) {
  constexpr std::string_view kCategory = "General_Category=";
  if (name.starts_with(kCategory)) name.remove_prefix(kCategory.size());
  if (name.starts_with("gc=")) name.remove_prefix(3);
  const tokenizers::Pattern pattern = [&] {
    try {
      return tokenizers::Pattern::expression(text("\\p{{{}}}++", name));
    } catch (const Error&) {
      reject("\\p{{{}}} is not a known property", name);
    }
  }();

  constexpr char32_t kBlock = 0x800;  // The surrogates are one.
  std::vector<Range> ranges;
  std::string block;
  for (char32_t first = 0; first < kLastCharacter; first += kBlock) {
    if (first == kSurrogates.first) continue;
    block.clear();
    for (char32_t code = first; code < first + kBlock; ++code) append_character(block, code);
    pattern.for_each_match(block, [&](size_t begin, size_t end) {
      const std::string_view run = std::string_view(block).substr(begin, end - begin);
      ranges.push_back({first_character(run).code, last_character(run).code});
    });
  }
  return CharacterSet(std::move(ranges));
}

const CharacterSet::Range* CharacterSet::first_reaching(char32_t code) const {
  const auto found =
      std::partition_point(ranges_.begin(), ranges_.end(), [&](Range range) { return range.last < code; });
  return found == ranges_.end() ? nullptr : &*found;
}

bool CharacterSet::contains(char32_t first, char32_t last) const {
  const Range* range = first_reaching(last);
  return range != nullptr && range->first <= first;
}

bool CharacterSet::overlaps(char32_t first, char32_t last) const {
  const Range* range = first_reaching(first);
  return range != nullptr && range->first <= last;
}

CharacterSet CharacterSet::inverted() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCharacter) gaps.push_back({next, kLastCharacter});
  return CharacterSet(std::move(gaps));
}

CharacterSet CharacterSet::without(const CharacterSet& other) const {
  std::vector<Range> removed = inverted().ranges_;
  removed.insert(removed.end(), other.ranges_.begin(), other.ranges_.end());
  return CharacterSet(std::move(removed)).inverted();
}

Expression spell(Expressions& store, const CharacterSet& set, Spelling spelling) {
  store.spend(set.ranges().size() * 16);
  if (spelling == Spelling::kUtf8) return spell_utf8(store, set);
  const CharacterSet raw = set.without(CharacterSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}));
  return store.choice({spell_utf8(store, raw), spell_escapes(store, set, spelling)});
}

Expression spell(Expressions& store, std::string_view characters, Spelling spelling) {
  Expression result = kEmptyText;
  while (!characters.empty()) {
    const auto [code, size, is_valid] = last_character(characters);
    const bool is_raw = spelling == Spelling::kUtf8 || never_escaped().contains(code, code);
    const Expression one = is_raw ? store.literal(characters.substr(characters.size() - size))
                                  : spell(store, CharacterSet({{code, code}}), spelling);
    result = store.sequence(one, result);
    characters.remove_suffix(size);
  }
  return result;
}

Expression containing(Expressions& store, std::span<const std::string> strings) {
  const Expression any = store.repeat(spell(store, CharacterSet::all(), Spelling::kUtf8));
  std::vector<Expression> options;
  for (const std::string& string : strings) options.push_back(store.literal(string));
  return store.sequence({any, store.choice(options), any});
}

}  // namespace doppio::grammar
