// Bodies of the type multipart/form-data, in which clients upload files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio::serve {

struct FormPart {
  std::string name;          // Several parts may have the same.
  std::string filename;      // Empty if it is no file. It is the client's text, and no safe path.
  std::string_view content;  // Within the body.
};

// `content_type` is the request's header, and `body` must outlive the result. Throws a Refusal.
std::vector<FormPart> parse_form(const std::string& content_type, std::string_view body);

}  // namespace doppio::serve
