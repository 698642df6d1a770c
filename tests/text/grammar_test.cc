// The builder and the matcher. The Python tests hold the syntaxes to their peers.
#include <gtest/gtest.h>

#include <thread>

#include "formats/json.h"
#include "text/grammar/builder.h"
#include "text/grammar_vocabulary.h"

namespace doppio::grammar {
namespace {

using Tokens = std::vector<int32_t>;

const Vocabulary& vocabulary() {
  static const Vocabulary kVocabulary = test_vocabulary();
  return kVocabulary;
}

int32_t word(std::string_view spelling) { return vocabulary().tokenizer().find(spelling); }

Tokens allowed(Matcher& matcher) {
  const std::span<const uint32_t> mask = matcher.allowed();
  Tokens tokens;
  for (size_t token = 0; token < mask.size() * 32; ++token) {
    if ((mask[token / 32] >> token % 32 & 1) != 0) tokens.push_back(static_cast<int32_t>(token));
  }
  return tokens;
}

bool allows(Matcher& matcher, int32_t token) { return std::ranges::count(allowed(matcher), token) == 1; }

bool matches(const Grammar& grammar, std::string_view text) {
  Matcher matcher(grammar, false);
  return matcher.try_accept_bytes(text) && matcher.is_complete();
}

TEST(Matcher, AllowsAnEndOnlyWhereTheTextIsComplete) {
  Matcher matcher(Grammar::compile(Syntax::kRegex, "ab?", vocabulary()), false);
  EXPECT_EQ(allowed(matcher), (Tokens{'a', word("a"), word("ab")}));
  EXPECT_FALSE(matcher.try_accept(kEnd));
  EXPECT_THROW(matcher.accept('b'), Error);
  matcher.accept('a');
  EXPECT_EQ(allowed(matcher), (Tokens{'b', kEnd}));
  matcher.accept(kEnd);
  EXPECT_EQ(allowed(matcher), (Tokens{kEnd}));
}

TEST(Matcher, IgnoresTheSpaceThatAReplyDrops) {
  Matcher reply(Grammar::compile(Syntax::kRegex, "a", vocabulary()), true);
  EXPECT_EQ(allowed(reply), (Tokens{' ', 'a', word("\u2581a"), word("a")}));

  Matcher spaced(Grammar::compile(Syntax::kRegex, " a", vocabulary()), true);
  EXPECT_EQ(allowed(spaced), (Tokens{' '}));
  spaced.accept(' ');
  EXPECT_EQ(allowed(spaced), (Tokens{' ', word("\u2581a")}));
}

TEST(Matcher, TakesOnlyBytesThatKeepTheTextUtf8) {
  Matcher matcher(Grammar::compile(Syntax::kRegex, "[^]*", vocabulary()), false);
  for (const int32_t byte : {0x80, 0xC0, 0xC1, 0xF5, 0xFE, 0xFF}) EXPECT_FALSE(allows(matcher, byte)) << byte;
  EXPECT_FALSE(allows(matcher, kControl));
  matcher.accept(0xED);
  EXPECT_EQ(allowed(matcher).front(), 0x80);
  EXPECT_EQ(allowed(matcher).back(), 0x9F);  // Then come the surrogates.
}

TEST(Builder, NamesTokensWithAndWithoutBytes) {
  Builder builder(vocabulary());
  const Grammar grammar = builder.finish(builder.sequence(
      {builder.text_without({{"<added>"}}), builder.choice({builder.token(kAdded), builder.token(kControl)}),
       builder.literal("x"), builder.token(kEnd)}));
  for (const int32_t opener : {kAdded, kControl}) {
    Matcher matcher(grammar, false);
    EXPECT_TRUE(matcher.try_accept_bytes("some <added"));
    EXPECT_FALSE(allows(matcher, '>'));
    EXPECT_FALSE(allows(matcher, kEnd));
    EXPECT_TRUE(allows(matcher, opener));
    matcher.accept(opener);
    EXPECT_EQ(allowed(matcher), (Tokens{'x'}));
    matcher.accept('x');
    EXPECT_EQ(allowed(matcher), (Tokens{kEnd}));
  }
}

TEST(Builder, LeavesOutWhatCouldNeverEnd) {
  Builder builder(vocabulary());
  const Rule endless = builder.declare("endless");
  const Rule nested = builder.declare("nested");
  builder.define(endless, builder.sequence({builder.literal("x"), endless}));
  builder.define(nested,
                 builder.optional(builder.choice(
                     {endless, builder.sequence({builder.literal("("), nested, builder.literal(")")})})));
  const Grammar grammar = builder.finish(nested);
  Matcher matcher(grammar, false);
  EXPECT_EQ(allowed(matcher), (Tokens{'(', kEnd}));
  EXPECT_TRUE(matches(grammar, std::string(100'000, '(') + std::string(100'000, ')')));
  EXPECT_FALSE(matches(grammar, "(()"));
}

TEST(Builder, QuotesRawStringsWithAToken) {
  Builder builder(vocabulary());
  const Json schema = Json::parse(R"({"items": {"type": "string"}, "uniqueItems": true, "type": "array"})");
  const Grammar grammar =
      builder.finish(builder.json(schema, schema, {.strings = RawStrings{builder.token(kControl)}}));
  Matcher matcher(grammar, false);
  for (const int32_t token : Tokens{'[', kControl, '"', kControl, ',', kControl, '"'}) {
    ASSERT_TRUE(allows(matcher, token));
    matcher.accept(token);
  }
  EXPECT_FALSE(allows(matcher, kControl));
  matcher.accept('a');
  EXPECT_TRUE(allows(matcher, kControl));
}

TEST(Gbnf, KeepsANamedTokenOutOfItsCharacters) {
  Matcher matcher(Grammar::compile(Syntax::kGbnf, "root ::= !<added>* <added> .*", vocabulary()), false);
  EXPECT_TRUE(allows(matcher, word("ab")));
  EXPECT_FALSE(allows(matcher, kControl));
  EXPECT_FALSE(allows(matcher, kEnd));
  matcher.accept(word("ab"));
  matcher.accept(kAdded);
  EXPECT_TRUE(allows(matcher, kEnd));
  EXPECT_FALSE(allows(matcher, kAdded));
  EXPECT_FALSE(matcher.try_accept(kAdded));
}

// Each character makes new states, so the cache is replaced several times under each thread.
TEST(Grammar, KeepsEachThreadsPlaceWhenItsCacheIsDropped) {
  constexpr int kLength = 6000;
  const Grammar grammar = Grammar::compile(
      Syntax::kGbnf, text(R"x(root ::= "(" (root | [^()]{{{}}}) ")")x", kLength), vocabulary());
  std::vector<std::thread> threads;
  for (size_t depth = 1; depth <= 3; ++depth) {
    threads.emplace_back([&grammar, depth] {
      Matcher matcher(grammar, false);
      for (const char byte : std::string(depth, '(') + std::string(kLength, 'x') + std::string(depth, ')')) {
        ASSERT_EQ(allows(matcher, ')'), byte == ')');
        matcher.accept(byte);
      }
      EXPECT_EQ(allowed(matcher), (Tokens{kEnd}));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace doppio::grammar
