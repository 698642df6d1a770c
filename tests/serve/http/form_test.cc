#include "serve/http/form.h"

#include <gtest/gtest.h>

#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

using namespace std::string_literals;

const std::string kType = "multipart/form-data; boundary=b";
const std::string kPart = "--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n";

std::string refusal_of(const std::string& type, const std::string& body) {
  try {
    parse_form(type, body);
  } catch (const Refusal& refusal) {
    EXPECT_EQ(refusal.status, kBadRequest);
    return refusal.what();
  }
  return "";
}

TEST(Form, GivesFieldsAndFilesInOrder) {
  const std::string sound = "RIFF\0\r\n\r\n--x\r\n"s;
  const std::string body =
      "--x y\r\nContent-Disposition: form-data; name=\"times[]\"\r\n\r\nword\r\n"
      "--x y\r\ncontent-disposition: form-data; name=\"times[]\"\r\n\r\n\r\n"
      "--x y\r\nContent-Disposition: form-data; filename=\"caf\u00E9; 1.wav\"; name=\"file\"\r\n"
      "Content-Type: audio/x-wav\r\nContent-Length: 14\r\n\r\n" +
      sound + "\r\n--x y--\r\n";
  const std::vector<FormPart> parts =
      parse_form("Multipart/Form-Data; charset=utf-8; boundary=\"x y\"", body);
  ASSERT_EQ(parts.size(), 3);
  EXPECT_EQ(parts[0].name, "times[]");
  EXPECT_EQ(parts[0].filename, "");
  EXPECT_EQ(parts[0].content, "word");
  EXPECT_EQ(parts[1].name, "times[]");
  EXPECT_EQ(parts[1].content, "");
  EXPECT_EQ(parts[2].name, "file");
  EXPECT_EQ(parts[2].filename, "caf\u00E9; 1.wav");
  EXPECT_EQ(parts[2].content, sound);
}

TEST(Form, IgnoresTextAroundTheParts) {
  EXPECT_EQ(parse_form(kType, "preamble\r\n" + kPart + "--b--\r\nepilogue").size(), 1);
  EXPECT_TRUE(parse_form(kType, "--b--").empty());
}

TEST(Form, ThatIsCutShortAnywhereIsRefused) {
  const std::string body = kPart + kPart + "--b--";
  for (size_t size = 0; size < body.size(); ++size) EXPECT_NE(refusal_of(kType, body.substr(0, size)), "");
}

TEST(Form, RefusalsNameTheCause) {
  std::string many;
  for (int count = 0; count < 1001; ++count) many += kPart;
  const std::string cases[][3] = {
      {"application/json", "{}", "must be multipart/form-data"},
      {"multipart/form-data", kPart + "--b--", "with a boundary"},
      {kType, "--b\r\n\r\n1\r\n--b--", "has no name"},
      {kType, "--b\r\nno colon\r\n\r\n1\r\n--b--", "head is malformed"},
      {kType, "--b\r\nA: " + std::string(5000, 'a') + "\r\n\r\n1\r\n--b--", "too long"},
      {kType, many + "--b--", "over 1000 parts"}};
  for (const auto& [type, body, words] : cases)
    EXPECT_NE(refusal_of(type, body).find(words), std::string::npos) << words;
}

}  // namespace
}  // namespace doppio::serve
