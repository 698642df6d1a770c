#include "text/chat/call_reader.h"

#include "core/error.h"
#include "formats/json.h"

namespace doppio::chat {
namespace {

std::string_view skip_any(std::string_view words, std::string_view skipped) {
  return words.substr(std::min(words.find_first_not_of(skipped), words.size()));
}

// Reads text that the grammar has accepted, so a function gives false only where that ends too early.
class CallParser {
 public:
  CallParser(std::string_view words, const ArgumentFormat& format) : rest_(words), format_(format) {}

  std::string_view rest() const { return rest_; }

  bool take(std::string_view literal) {
    if (!rest_.starts_with(literal)) return false;
    rest_.remove_prefix(literal.size());
    return true;
  }

  bool take_head(std::string_view head, std::string& name) {
    head = skip_any(head, "\n");
    rest_ = skip_any(rest_, "\n");
    const std::string start = spell_head(head.substr(0, head.find(CallFormat::kName)), "");
    if (!rest_.starts_with(start)) return false;
    const std::string_view after = rest_.substr(start.size());
    name = after.substr(0, after.find_first_not_of(kNameCharacters));
    return take(spell_head(head, name));
  }

  bool take_until(std::string_view end, std::string_view& taken) {
    const size_t place = rest_.find(end);
    if (place == rest_.npos) return false;
    taken = rest_.substr(0, place);
    rest_.remove_prefix(place + end.size());
    return true;
  }

  // A bare key may hold its own delimiter, as xml:lang does. So it ends where a value follows.
  bool take_key(std::string_view& key) {
    const std::string_view whole = rest_;
    while (take_until(format_.after_key, key)) {
      key = whole.substr(0, whole.size() - rest_.size() - format_.after_key.size());
      if (format_.is_tagged() || is_at_value()) return true;
    }
    return false;
  }

  // Appends it as JSON.
  bool take_value(std::string& json) {
    std::string brackets;
    do {
      if (rest_.empty()) return false;
      const char first = rest_[0];
      if (std::string_view("{}[],: \t\r\n").find(first) == std::string_view::npos) {
        if (!take_scalar(json)) return false;
        continue;
      }
      json += first;
      rest_.remove_prefix(1);
      if (first == '{' || first == '[') {
        brackets += first;
      } else if (brackets.empty()) {
        return false;
      } else if (first == '}' || first == ']') {
        brackets.pop_back();
      }
      const bool has_key =
          (first == '{' || first == ',') && brackets.ends_with('{') && !rest_.starts_with('}');
      if (has_key && !format_.quote.empty() && !take_bare_key(json)) return false;
    } while (!brackets.empty());
    return true;
  }

 private:
  bool is_at_value() const {
    const size_t size = measure_word();
    const std::string_view followers = size == 0 ? "{[\"" : ",})";
    return (size < rest_.size() && followers.find(rest_[size]) != followers.npos) ||
           (!format_.quote.empty() && rest_.starts_with(format_.quote));
  }

  bool take_bare_key(std::string& json) {
    std::string_view key;
    if (!take_key(key)) return false;
    json += quote_json(key) + ":";
    return true;
  }

  bool take_scalar(std::string& json) {
    if (!format_.quote.empty() && take(format_.quote)) {
      std::string_view words;
      if (!take_until(format_.quote, words)) return false;
      json += quote_json(words);
      return true;
    }
    const size_t size = rest_[0] == '"' ? measure_string() : measure_word();
    const std::string_view word = rest_.substr(0, size);
    json += word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
    rest_.remove_prefix(size);
    return size != 0;
  }

  size_t measure_string() const {
    for (size_t size = 1; size < rest_.size() && rest_[size] != '\n'; size += rest_[size] == '\\' ? 2 : 1) {
      if (rest_[size] == '"') return size + 1;
    }
    return 0;
  }

  size_t measure_word() const { return rest_.size() - skip_any(rest_, "0123456789+-.EFNTaeflnorstu").size(); }

  std::string_view rest_;
  const ArgumentFormat& format_;
};

// An argument as it was written. Between tags, a text such as 12 may be a number or a string.
struct Argument {
  std::string_view key = {};
  std::string json = {};  // Empty if it can only be a string.
  std::optional<std::string_view> string = {};
};

bool take_arguments(CallParser& parser, const CallFormat& call_format, std::vector<Argument>& arguments) {
  const ArgumentFormat& format = call_format.arguments;
  while (!parser.take(call_format.tail)) {
    if (!arguments.empty() && !parser.take(format.separator)) return false;
    Argument& argument = arguments.emplace_back();
    if (!parser.take(format.before_key) || !parser.take_key(argument.key)) return false;
    if (!format.is_tagged()) {
      if (!parser.take_value(argument.json)) return false;
      continue;
    }

    // A string inside a list or an object may hold the closing tag.
    CallParser as_json = parser;
    const bool is_json = !parser.rest().starts_with('"') && as_json.take_value(argument.json) &&
                         as_json.take(format.after_value);
    if (!parser.take_until(format.after_value, argument.string.emplace())) return false;
    if (!is_json) {
      argument.json.clear();
    } else if (as_json.rest().size() != parser.rest().size()) {
      argument.string.reset();
      parser.take(parser.rest().substr(0, parser.rest().size() - as_json.rest().size()));
    }
  }
  return true;
}

[[noreturn]] void refuse_ambiguity() {
  fail(Fault::kUnsupported, "the model's format for calls cannot tell the arguments of its call apart");
}

// The schema decides what is a string. In a union, it may take a later argument to do so.
std::string translate(const grammar::Grammar& translations, const std::string& name,
                      std::span<const Argument> arguments) {
  constexpr size_t kMostReadings = 64;
  struct Reading {
    grammar::Matcher matcher;
    std::string json;
  };
  if (arguments.empty()) return "{}";

  std::vector<Reading> readings = {{{translations, false}, "{"}};
  if (!readings[0].matcher.try_accept_bytes(name + " {")) refuse_ambiguity();
  for (const Argument& argument : arguments) {
    const char* end = &argument == &arguments.back() ? "}" : ", ";
    for (const Reading& old : std::exchange(readings, {})) {
      for (const std::string& value : {argument.json, argument.string ? quote_json(*argument.string) : ""}) {
        if (value.empty() || readings.size() == kMostReadings) continue;
        const std::string member = quote_json(argument.key) + ": " + value + end;
        grammar::Matcher matcher = old.matcher;
        if (matcher.try_accept_bytes(member)) readings.push_back({std::move(matcher), old.json + member});
      }
    }
  }
  if (readings.empty()) refuse_ambiguity();
  return readings[0].json;
}

// Gives the size of the call that `words` start with, or 0 if it is not whole.
size_t parse_call(const CallGrammar& grammar, std::string_view head, std::string_view words, Call& call) {
  const CallFormat& format = *grammar.format;
  CallParser parser(words, format.arguments);
  if (!parser.take_head(head, call.name)) return 0;
  if (format.arguments.is_json()) {
    if (!parser.take_value(call.arguments) || !parser.take(format.tail)) return 0;
  } else {
    std::vector<Argument> arguments;
    if (!take_arguments(parser, format, arguments)) return 0;
    call.arguments = translate(*grammar.translations, call.name, arguments);
  }
  return words.size() - parser.rest().size();
}

}  // namespace

bool CallReader::start(SymbolView symbols) {
  for (const char32_t symbol : symbols) {
    const char byte = static_cast<char>(symbol);
    const bool is_byte = symbol < kFirstToken;
    if (!(is_byte ? matcher_.try_accept_bytes({&byte, 1}) : matcher_.try_accept(token_of(symbol))))
      return false;
    text_ += is_byte ? std::string_view(&byte, 1) : alphabet_->tokenizer.spelling(token_of(symbol));
  }
  return true;
}

void CallReader::add(int32_t token) {
  matcher_.accept(token);
  const tokenizers::Tokenizer& tokenizer = alphabet_->tokenizer;
  text_ += tokenizer.piece(token).empty() ? tokenizer.spelling(token) : tokenizer.piece(token);
}

// Parsing starts afresh each time, so it waits for a character that could end a call.
std::vector<Call> CallReader::take_calls() {
  const CallFormat& format = *grammar_->format;
  std::vector<Call> calls;
  while (text_.find(format.tail.empty() ? '}' : format.tail.back(), searched_) != text_.npos) {
    Call call;
    size_t size = 0;
    for (const std::string_view head : is_first_ ? format.heads : Spellings{format.next_head}) {
      if (size == 0 && !head.empty()) size = parse_call(*grammar_, head, text_, call = {});
    }
    if (size == 0) break;
    calls.push_back(std::move(call));
    text_.erase(0, size);
    searched_ = 0;
    is_first_ = false;
  }
  searched_ = text_.size();
  return calls;
}

void CallReader::expect_all_taken() const {
  if (skip_any(text_, "\n") != grammar_->format->closing) refuse_ambiguity();
}

}  // namespace doppio::chat
