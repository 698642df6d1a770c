// A form is laid out so (RFC 7578). A part's head is like a request's, so Boost.Beast parses it.
//
//   --BOUNDARY
//   Content-Disposition: form-data; name="file"; filename="talk.wav"
//
//   CONTENT
//   --BOUNDARY--
#include "serve/http/form.h"

#include <fmt/format.h>

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/rfc7230.hpp>

#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

constexpr size_t kMostParts = 1000;
constexpr size_t kLongestBoundary = 200;
constexpr size_t kLongestPartHead = 4000;

[[noreturn]] void refuse_form(std::string_view reason) {
  throw Refusal(kBadRequest, fmt::format("the body is not a valid multipart/form-data: {}", reason));
}

// From a header such as `form-data; name="file"`. Empty if it has none.
std::string parameter_of(const std::string& header, const char* name) {
  const std::string parameters = header.substr(std::min(header.find(';'), header.size()));
  for (const auto& [key, value] : boost::beast::http::param_list(parameters)) {
    if (boost::beast::iequals(key, name)) return std::string(value);
  }
  return "";
}

// `part` starts with the end of its boundary's line.
FormPart parse_part(std::string_view part) {
  constexpr std::string_view kBlankLine = "\r\n\r\n";
  part.remove_prefix(std::min(part.find_first_not_of(" \t"), part.size()));
  const size_t blank = part.substr(0, kLongestPartHead).find(kBlankLine);
  if (blank == std::string_view::npos) refuse_form("a part's head is too long, or has no end");

  const std::string head = fmt::format("POST / HTTP/1.1{}", part.substr(0, blank + kBlankLine.size()));
  boost::beast::http::request_parser<boost::beast::http::empty_body> parser;
  parser.body_limit(UINT64_MAX);
  boost::beast::error_code error;
  parser.put(boost::asio::const_buffer(head.data(), head.size()), error);
  if (error) refuse_form("a part's head is malformed");

  const std::string disposition(parser.get()["Content-Disposition"]);
  FormPart result = {parameter_of(disposition, "name"), parameter_of(disposition, "filename"),
                     part.substr(blank + kBlankLine.size())};
  if (result.name.empty()) refuse_form("a part has no name");
  return result;
}

}  // namespace

std::vector<FormPart> parse_form(const std::string& content_type, std::string_view body) {
  const std::string type = content_type.substr(0, content_type.find_first_of("; \t"));
  const std::string boundary = parameter_of(content_type, "boundary");
  if (!boost::beast::iequals(type, "multipart/form-data") || boundary.empty() ||
      boundary.size() > kLongestBoundary) {
    throw Refusal(kBadRequest, "the Content-Type must be multipart/form-data, with a boundary");
  }

  // Takes the text before the next boundary, and that boundary, from the body.
  const auto take_until = [&](std::string_view delimiter) {
    const size_t size = body.find(delimiter);
    if (size == std::string_view::npos) refuse_form("a boundary is missing");
    return std::exchange(body, body.substr(size + delimiter.size())).substr(0, size);
  };
  take_until("--" + boundary);

  std::vector<FormPart> parts;
  while (!body.starts_with("--")) {
    if (parts.size() == kMostParts) refuse_form(fmt::format("it has over {} parts", kMostParts));
    parts.push_back(parse_part(take_until("\r\n--" + boundary)));
  }
  return parts;
}

}  // namespace doppio::serve
