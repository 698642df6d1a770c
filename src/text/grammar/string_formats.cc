#include "text/grammar/string_formats.h"

#include <algorithm>

#include "core/error.h"

namespace doppio::grammar {
namespace {

struct Format {
  std::string_view name;
  std::string_view pattern;  // In which <name> stands for another's.
};

// Those that start with "_" are only parts.
constexpr Format kFormats[] = {
    // RFC 3339, without the year 0 and leap seconds, which few libraries take.
    {"_year", R"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"},
    {"_fourth", "0[48]|[2468][048]|[13579][26]"},
    {"_day", R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"},
    {"_clock", R"(([01]\d|2[0-3]):[0-5]\d)"},
    {"date", R"(<_year>-<_day>|(\d\d<_fourth>|<_fourth>00)-02-29)"},
    {"time", R"(<_clock>:[0-5]\d(\.\d{1,9})?(Z|[+-]<_clock>))"},
    {"date-time", "<date>T<time>"},
    // ISO 8601. RFC 3339 skips no unit, so it would turn the 5 of "PT1H5S" into minutes.
    {"_count", R"(\d{1,5})"},
    {"_hours", R"(T(?=\d)(<_count>H)?(<_count>M)?(<_count>S)?)"},
    {"duration", "P(?=.)((<_count>Y)?(<_count>M)?(<_count>D)?<_hours>?|<_count>W)"},

    // RFC 1123. A label with "--" in its third place would have to be valid Punycode.
    {"_label", "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,30}"},
    {"_domain", R"((<_label>\.){1,6}[a-zA-Z]{2,24})"},
    {"hostname", R"((?=.{1,253}$)(<_label>\.){0,7}[a-zA-Z](-?[a-zA-Z0-9]){0,30})"},
    {"idn-hostname", "<hostname>"},
    {"_word", "[a-zA-Z0-9_%+'-]+"},
    {"email", R"((?=.{1,254}$)(?=[^@]{1,64}@)<_word>(\.<_word>)*@<_domain>)"},
    {"idn-email", "<email>"},
    {"name-email", R"([a-zA-Z]+( [a-zA-Z]+){0,4} \x3C<_word>(\.<_word>)*@<_domain>>)"},

    {"_octet", R"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"},
    {"ipv4", R"((<_octet>\.){3}<_octet>)"},
    {"_hex", "[0-9a-fA-F]"},
    {"_group", "<_hex>{1,4}"},
    {"_last", "<_group>:<_group>|<ipv4>"},
    {"ipv6",
     "((<_group>:){6}|::(<_group>:){5}|<_group>?::(<_group>:){4}|((<_group>:)?<_group>)?::(<_group>:){3}|"
     "((<_group>:){0,2}<_group>)?::(<_group>:){2}|((<_group>:){0,3}<_group>)?::<_group>:|"
     "((<_group>:){0,4}<_group>)?::)<_last>|((<_group>:){0,5}<_group>)?::<_group>|((<_group>:){0,6}<_group>)?"
     "::"},
    {"ipvanyaddress", "<ipv4>|<ipv6>"},
    {"uuid", "<_hex>{8}(-<_hex>{4}){3}-<_hex>{12}"},
    {"_variant", "<_hex>{3}-[89abAB]<_hex>{3}-<_hex>{12}"},
    {"uuid1", "<_hex>{8}-<_hex>{4}-1<_variant>"},
    {"uuid3", "<_hex>{8}-<_hex>{4}-3<_variant>"},
    {"uuid4", "<_hex>{8}-<_hex>{4}-4<_variant>"},
    {"uuid5", "<_hex>{8}-<_hex>{4}-5<_variant>"},
    {"uuid7", "<_hex>{8}-<_hex>{4}-7<_variant>"},

    // RFC 3986.
    {"_unreserved", "[a-zA-Z0-9._~!$&'()*+,;=-]|%<_hex>{2}"},
    {"_path", "<_unreserved>|[:@]"},
    {"_port", R"(:([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))"},
    {"_authority", R"(//((<_unreserved>|:)+@)?([a-zA-Z0-9._-]*|\[<ipv6>\])<_port>?(/<_path>*)*)"},
    {"_query", R"((\?(<_path>|[/?])*)?(#(<_path>|[/?])*)?)"},
    {"uri", "[a-zA-Z][a-zA-Z0-9+.-]{0,31}:(<_authority>|/?<_path>+(/<_path>*)*)<_query>"},
    {"uri-reference", "<uri>|(<_authority>|/|(/<_path>+|(<_unreserved>|@)+)(/<_path>*)*)?<_query>"},
    {"url", "<uri>"},
    {"iri", "<uri>"},
    {"iri-reference", "<uri-reference>"},
    {"json-pointer", "(/([^/~]|~[01])*)*"},

    {"base64", "([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?"},
    {"base64url", R"(([\w-]{4})*([\w-]{2}(==)?|[\w-]{3}=?)?)"},
    {"byte", "<base64>"},

    // Pydantic's and OpenAPI's hints at what a string is for.
    {"binary", ""},
    {"directory-path", ""},
    {"file-path", ""},
    {"password", ""},
    {"path", ""},
};

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  const auto find = [](std::string_view name) { return std::ranges::find(kFormats, name, &Format::name); };
  if (format.starts_with('_') || find(format) == std::end(kFormats)) return std::nullopt;
  std::string pattern(find(format)->pattern);
  for (size_t open = pattern.find('<'); open != std::string::npos; open = pattern.find('<', open)) {
    const size_t length = pattern.find('>', open) - open + 1;
    pattern.replace(open, length, text("({})", find(pattern.substr(open + 1, length - 2))->pattern));
  }
  return pattern;
}

}  // namespace doppio::grammar
