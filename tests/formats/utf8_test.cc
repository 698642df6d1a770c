#include "formats/utf8.h"

#include <gtest/gtest.h>

#include "core/error.h"

namespace doppio {
namespace {

TEST(Utf8, HoldsBackOnlyWhatCouldStillBecomeACharacter) {
  const std::string whole = "a\xC3\xA9\xE4\xBD\xA0\xF0\x9F\x99\x82";
  const size_t expected[] = {0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10};
  for (size_t size = 0; size <= whole.size(); ++size)
    EXPECT_EQ(complete_prefix(whole.substr(0, size)), expected[size]);
  for (const std::string_view hopeless :
       {"a\x80", "a\xFF", "a\xC0", "a\xED\xA0", "a\xF4\x90", "\xC3\xA9\xA9"}) {
    EXPECT_EQ(complete_prefix(hopeless), hopeless.size());
  }
}

// The results are those of Python's bytes.decode(errors="replace").
TEST(Utf8, ReplacesEachLongestInvalidStart) {
  EXPECT_EQ(replace_invalid("x\xF0\x9F\x99y\xC3\xA9"), "x\uFFFDy\u00E9");
  EXPECT_EQ(replace_invalid("\xC0\xAF"), "\uFFFD\uFFFD");
  EXPECT_EQ(replace_invalid("\xE0\x80\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(replace_invalid("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(replace_invalid("\xF4\x8F\xBF\xBF\xF4\x90"), "\U0010FFFF\uFFFD\uFFFD");
}

TEST(Utf8, AnErrorGivesTheOffset) {
  expect_utf8("\xEF\xBF\xBD", "the prompt");
  try {
    expect_utf8("\xC3\xA9\xE4\xBD", "the prompt");
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "the prompt is not valid UTF-8: byte 0xE4 at offset 2");
  }
}

TEST(Utf8, EncodesAndDecodesTheFirstAndLastCharacterOfEachLength) {
  std::string encoded;
  for (const char32_t code : std::u32string(U"\x7F\x80\u07FF\u0800\uFFFF\U00010000\U0010FFFF")) {
    append_character(encoded, code);
    EXPECT_EQ(last_character(encoded).code, code);
  }
  EXPECT_EQ(encoded, "\x7F\xC2\x80\u07FF\u0800\uFFFF\U00010000\U0010FFFF");
}

}  // namespace
}  // namespace doppio
