// The chat page's files, which are compiled in.
#include "serve/call.h"

namespace doppio::serve {
namespace {

struct PageFile {
  std::string_view name;
  std::string_view contents;
};

constexpr PageFile kPageFiles[] = {
#include "page_files.inc"
};

// The page can load and call only this server, and the browser refuses to parse any string as HTML.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri "
    "'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

Response respond_with_file(std::string_view name) {
  for (const PageFile& file : kPageFiles) {
    if (file.name != name) continue;
    const std::string type =
        name.ends_with(".js") ? "javascript" : std::string(name.substr(name.find('.') + 1));
    return {.body = std::string(file.contents),
            .content_type = "text/" + type + "; charset=utf-8",
            .headers = {{"Content-Security-Policy", kPagePolicy},
                        {"X-Content-Type-Options", "nosniff"},
                        {"Referrer-Policy", "same-origin"},
                        {"Cache-Control", "no-cache"}}};
  }
  throw Refusal(kNotFound, "the chat page has no such file");
}

}  // namespace

Response show_page(const Call&) { return respond_with_file("index.html"); }

Response show_page_file(const Call& call) { return respond_with_file(call.model_name); }

}  // namespace doppio::serve
