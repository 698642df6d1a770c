#include "formats/data_url.h"

#include <strings.h>

#include "core/error.h"
#include "formats/base64.h"

namespace doppio {

std::string read_data_url(std::string_view url) {
  constexpr std::string_view kScheme = "data:";
  constexpr std::string_view kEncoding = ";base64,";
  const auto has_at = [&](size_t offset, std::string_view word) {
    return offset <= url.size() && url.size() - offset >= word.size() &&
           strncasecmp(url.data() + offset, word.data(), word.size()) == 0;
  };
  if (!has_at(0, kScheme)) reject("it must be a data: URL, since nothing is fetched");
  const size_t start = url.find(',') + 1;
  if (start < kEncoding.size() || !has_at(start - kEncoding.size(), kEncoding))
    reject("it must have the form data:TYPE;base64,CONTENTS");

  // Programs break base64 into lines.
  std::string digits(url.substr(start));
  std::erase_if(digits, [](char digit) { return digit == '\n' || digit == '\r'; });
  std::optional<std::string> contents = from_base64(digits);
  if (!contents) reject("its contents are not base64");
  return std::move(*contents);
}

}  // namespace doppio
