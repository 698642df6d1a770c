// Python's json.dumps(), which transformers makes the filter tojson.
#include <algorithm>

#include "core/error.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "text/jinja/library.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

class JsonWriter {
 public:
  explicit JsonWriter(const Values& options)
      : is_ascii_(options[0].is_true()),
        is_sorted_(options[3].is_true()),
        comma_(options[1].is_absent() ? ", " : ",") {
    if (!options[1].is_absent()) {
      indent_ = options[1].is_whole() ? repeat(" ", options[1].as_integer()) : options[1].as_text();
    }
    if (!options[2].is_absent()) {
      comma_ = subscript(options[2], Value::integer(0)).as_text();
      colon_ = subscript(options[2], Value::integer(1)).as_text();
    }
  }

  MarkedText run(const Value& value) {
    write(value, 0);
    return std::move(output_);
  }

 private:
  void write(const Value& value, int depth) {
    if (value.is(Type::kString)) {
      write_string(value.as_text());
    } else if (value.is(Type::kNone) || value.is(Type::kBoolean)) {
      output_ += value.is(Type::kNone) ? "null" : value.is_true() ? "true" : "false";
    } else if (value.is_number()) {
      output_ += value.to_literal();
    } else if (value.is_sequence() || value.is(Type::kDictionary)) {
      write_collection(value, depth);
    } else {
      value.fail_expecting("something that JSON can hold");
    }
    expect_weight(output_.size());
  }

  void write_collection(const Value& value, int depth) {
    const bool is_object = value.is(Type::kDictionary);
    Values items = is_object ? pairs_of(value) : value.as_items();
    if (is_object && is_sorted_) std::stable_sort(items.begin(), items.end());

    output_ += is_object ? "{" : "[";
    for (const Value& item : items) {
      if (&item != items.data()) output_ += comma_;
      break_line(depth + 1);
      if (is_object) {
        const Value& key = item.as_items()[0];
        write_string(key.is(Type::kString) ? key.as_text() : JsonWriter(Values(4)).run(key));
        output_ += colon_;
      }
      write(is_object ? item.as_items()[1] : item, depth + 1);
    }
    if (!items.empty()) break_line(depth);
    output_ += is_object ? "}" : "]";
  }

  void break_line(int depth) {
    if (indent_) append(output_, "\n" + repeat(*indent_, depth));
  }

  void write_string(const MarkedText& characters) {
    const MarkedText escaped = characters.rewrite([&](uint32_t code, std::string_view, std::string& result) {
      if (code < ' ' || code == '"' || code == '\\') {
        const std::string quoted = quote_json(std::string(1, static_cast<char>(code)));
        result.append(quoted, 1, quoted.size() - 2);
      } else if (!is_ascii_ || code < 0x7F) {
        append_character(result, code);
      } else if (code < 0x10000) {
        result += text("\\u{:04x}", code);
      } else {
        result += text("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
      }
    });
    output_ += "\"" + escaped + "\"";
  }

  bool is_ascii_;
  bool is_sorted_;
  std::optional<MarkedText> indent_;
  MarkedText comma_;
  MarkedText colon_ = ": ";
  MarkedText output_;
};

}  // namespace

Value to_json(const Value& value, const Values& options) {
  return Value::string(JsonWriter(options).run(value));
}

}  // namespace doppio::jinja
