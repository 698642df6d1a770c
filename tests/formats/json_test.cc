#include "formats/json.h"

#include <gtest/gtest.h>

#include <cmath>

#include "core/error.h"
#include "core/function_ref.h"
#include "formats/gguf/metadata.h"

namespace doppio {
namespace {

using namespace std::string_view_literals;

std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string parse_error(std::string_view source) {
  return error_of([&] { Json::parse(source); });
}

TEST(Json, ReadsTheNumbersThatPythonWrites) {
  const Json root =
      Json::parse(R"({"NaN": [1, NaN, "2 NaN", -2.5, -Infinity, true], "b": Infinity, "c": 0})");
  EXPECT_EQ(root.serialize(), R"({"NaN":[1,NaN,"2 NaN",-2.5,-Infinity,true],"b":Infinity,"c":0})");
  EXPECT_EQ(error_of([&] { root.real("b"); }), "\"b\" cannot be Infinity");
  EXPECT_FALSE(root["b"].is_number());
  EXPECT_TRUE(root["c"].is_number());

  EXPECT_EQ(Json::parse("1000000000000000019884624838656").as_real(""), 1e30);
  EXPECT_EQ(Json::parse("[-1" + std::string(400, '0') + "]").serialize(), "[-Infinity]");
}

TEST(Json, DumpsWhatAnyParserReads) {
  const float floats[] = {0.1F, 2, 1e30F, NAN};
  Json root =
      Json::object({{"a\n", std::vector<double>{1, HUGE_VAL}}, {"b", "caf\xE9"}, {"c", Json::array()}});
  root.set("d", Json::array({true, UINT64_MAX, INT64_MIN, Json(), Json::numbers(floats, 4)}));
  EXPECT_EQ(root.dump(),
            "{\"a\\n\":[1.0,null],\"b\":\"caf\uFFFD\",\"c\":[],"
            "\"d\":[true,18446744073709551615,-9223372036854775808,null,[0.1,2.0,1e+30,null]]}");
}

TEST(Json, ACopyIsItsOwn) {
  const Json original = Json::array({1});
  Json copy = original;
  copy.append(2);
  EXPECT_EQ(original.dump() + copy.dump(), "[1][1,2]");
}

TEST(Json, TheStandardHasNoExtensionsAndKeepsLargeIntegers) {
  const auto error = [](const char* source) {
    return error_of([&] { Json::parse_standard(source, "it", 2); });
  };
  EXPECT_EQ(error("[NaN]"), "it is not valid JSON, at byte 2");
  EXPECT_EQ(error("[1e999]"), "it has a number that is too large");
  EXPECT_EQ(error("[[[]]]"), "it is nested over 2 deep");
  EXPECT_EQ(Json::parse_standard("18446744073709551615", "it", 2).as_unsigned(""), UINT64_MAX);
}

TEST(Json, ReplacesOnlyLoneSurrogates) {
  EXPECT_EQ(Json::parse(R"("\ud83d\ud83d\ude42\ude42\\ud83d\"\ud83d")").as_string(""),
            "\uFFFD\U0001F642\uFFFD\\ud83d\"\uFFFD");
}

TEST(Json, SkipsAByteOrderMark) {
  EXPECT_EQ(Json::parse("\xEF\xBB\xBF{\"a\": 1}").serialize(), R"({"a":1})");
  EXPECT_EQ(Json::parse("\xEF\xBB\xBF[1, NaN]").serialize(), "[1,NaN]");
}

TEST(Json, AnotherEncodingIsAnErrorWithTheOffset) {
  EXPECT_EQ(parse_error("[\"caf\xE9\"]"), "it is not UTF-8 text: byte 0xE9 at offset 5; save it as UTF-8");
  EXPECT_EQ(parse_error("\xFF\xFE{\0}\0"sv), "it is not UTF-8 text: byte 0xFF at offset 0; save it as UTF-8");
  EXPECT_EQ(parse_error("{\0}\0"sv), "it is not UTF-8 text: byte 0x00 at offset 1; save it as UTF-8");
}

TEST(Json, WhatPythonRefusesIsMalformedAtItsOwnOffset) {
  EXPECT_EQ(parse_error("[Infinity,]"), "the JSON is malformed or truncated at byte 11");
  for (const char* source : {"[nan]", "[-NaN]", "[NaN NaN]", "{NaN: 1}", R"(["\ud83)", R"(["\)"}) {
    EXPECT_TRUE(parse_error(source).starts_with("the JSON is malformed")) << source;
  }
}

TEST(Json, AKeyIsReadHarmlessOrRefused) {
  constexpr std::string_view kHarmless[] = {"*_dropout", "beams=1"};
  const auto refusal = [&](std::string_view source) {
    const Json root = Json::parse(source);
    if (root.has("seen")) root.integer("read", 0);
    return error_of([&] { root.refuse_unread(kHarmless); });
  };
  EXPECT_EQ(refusal(R"({"a_dropout": 0.1, "beams": 2, "beams": 1.0, "unset": null})"), "no error");
  EXPECT_EQ(refusal(R"({"beams": 2})"), "\"beams\": 2 is not supported");
  EXPECT_EQ(refusal(R"({"seen": false, "read": 1})"), "\"seen\": false is not supported");
}

TEST(Metadata, AKeyWithThePrefixIsReadHarmlessOrRefused) {
  constexpr std::string_view kHarmless[] = {"causal=true"};
  gguf::Metadata metadata;
  metadata.set_integer("a.width", 8);
  metadata.set_integer("b.width", 8);
  metadata.set_flag("a.causal", true);
  const auto refusal = [&] { return error_of([&] { metadata.refuse_unread("a.", kHarmless); }); };
  EXPECT_EQ(refusal(), "\"a.width\": 8 is not supported");
  metadata.integer("a.width");
  EXPECT_EQ(refusal(), "no error");
  metadata.set_flag("a.causal", false);
  EXPECT_EQ(refusal(), "\"a.causal\": false is not supported");
}

}  // namespace
}  // namespace doppio
