#include "text/chat/variables.h"

#include <algorithm>

#include "core/error.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "text/jinja/library.h"

namespace doppio::chat {
namespace {

using jinja::Value;

constexpr size_t kMostTools = 1024;
constexpr size_t kLongestName = 256;
constexpr size_t kDeepestJson = 56;  // A template's values may be 64 deep.

MarkedText quoted_text(const std::string& words, std::string_view what) {
  expect_utf8(words, what);
  return {words, true};
}

// A dictionary that is being made.
class Fields {
 public:
  Fields& add(const char* key, Value value) {
    entries_.emplace_back(Value::string(key), std::move(value));
    return *this;
  }

  Fields& add(const char* key, MarkedText words) { return add(key, Value::string(std::move(words))); }
  Value finish() const { return Value::dictionary(entries_); }

 private:
  jinja::Entries entries_;
};

MarkedText dump(const Value& value) { return jinja::to_json(value, jinja::Values(4)).as_text(); }

Value arguments_of(const Call& call) {
  return describe_json(parse_object(call.arguments, "a call's \"arguments\""));
}

MarkedText write_arguments(const ArgumentFormat& format, const Value& arguments) {
  if (format.is_json()) return dump(arguments);
  MarkedText result;
  for (const auto& [key, value] : arguments.as_entries()) {
    const bool is_word = value.is(Value::Type::kBoolean) || value.is(Value::Type::kNone);
    const bool is_plain =
        value.is(Value::Type::kString) ? format.is_tagged() : is_word && format.has_python_words;
    if (result.size() != 0) result += std::string(format.separator);
    result += std::string(format.before_key) + key.as_text() + std::string(format.after_key);
    result += (is_plain ? value.to_text() : dump(value)) + std::string(format.after_value);
  }
  return result;
}

MarkedText write_head(std::string_view head, const MarkedText& name) {
  MarkedText result;
  for (const char character : spell_head(head, {&CallFormat::kName, 1}))
    result += character == CallFormat::kName ? name : std::string(1, character);
  return result;
}

// A template may make a control token of a role, so a role is quoted only if it is more than a word.
bool is_plain_role(std::string_view role) {
  return role.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_") ==
         std::string_view::npos;
}

// The content as transformers' processors take it: a list of texts and images.
Value list_parts(const MarkedText& content, std::span<const size_t> images, size_t shift) {
  jinja::Values parts;
  size_t start = 0;
  const auto add_text = [&](size_t end) {
    const std::string_view words = content.view().substr(start, end - start);
    start = end;
    if (words.empty() && !images.empty()) return;
    expect_utf8(words, "its content");
    parts.push_back(Fields().add("type", "text").add("text", content.part(words)).finish());
  };
  for (const size_t place : images) {
    add_text(shift + place);
    parts.push_back(Fields().add("type", "image").finish());
  }
  add_text(content.size());
  return Value::list(std::move(parts));
}

class HistoryWriter {
 public:
  HistoryWriter(std::span<const Message> messages, const Conventions& conventions, std::string_view ending)
      : messages_(messages),
        conventions_(conventions),
        ending_(ending),
        splits_calls_(conventions.calls != nullptr && conventions.calls->next_head.empty()) {}

  History run() {
    for (size_t index = 0; index < messages_.size(); ++index) within(name_of(index), [&] { link(index); });

    size_t number = 0;
    for (size_t index = 0; index < messages_.size(); ++index) {
      if (is_linked_[index]) continue;
      const size_t count = messages_[index].calls.size();
      const size_t step = splits_calls_ ? std::min<size_t>(count, 1) : count;
      size_t done = 0;
      do {
        write_turn(index, std::span(calls_).subspan(number + done, step), done == 0);
      } while ((done += step) < count);
      number += count;
    }
    return {Value::list(std::move(written_)), std::move(order_)};
  }

 private:
  static constexpr size_t kNoResult = SIZE_MAX;

  struct PastCall {
    const Call* call;
    size_t message;
    size_t result = kNoResult;
  };

  static std::string name_of(size_t index) { return text("message {}", index + 1); }

  // Some clients repeat their ids in each turn, and some give none. So a result answers the first fitting
  // call of the latest message that has one.
  void link(size_t index) {
    const Message& message = messages_[index];
    for (const Call& call : message.calls) calls_.push_back({&call, index});
    PastCall* found = nullptr;
    for (size_t number = message.role == "tool" ? calls_.size() : 0; number-- > 0;) {
      PastCall& past = calls_[number];
      const bool is_earlier = past.message != (found != nullptr ? found : &calls_.back())->message;
      if (is_earlier && (found != nullptr || message.call_id.empty())) break;
      const bool fits = message.call_id.empty() || past.call->id.empty() || past.call->id == message.call_id;
      if (fits && past.result == kNoResult) found = &past;
    }
    if (found != nullptr) {
      found->result = index;
    } else if (!message.call_id.empty()) {
      reject("it is the result of the call {}, but no call with that id is waiting for one",
             quote_json(replace_invalid(message.call_id)));
    }
    is_linked_.push_back(found != nullptr);
  }

  void write_turn(size_t index, std::span<const PastCall> calls, bool is_first) {
    const Message empty = {"assistant", ""};
    if (is_first) order_.push_back(index);
    within(name_of(index),
           [&] { written_.push_back(describe(is_first ? messages_[index] : empty, calls).finish()); });
    for (const PastCall& past : calls) {
      if (past.result == kNoResult) continue;
      order_.push_back(past.result);
      Fields result = within(name_of(past.result), [&] { return describe(messages_[past.result], {}); });
      result.add("name", MarkedText(past.call->name, true)).add("tool_call_id", id_of(past));
      written_.push_back(result.finish());
    }
  }

  // A made-up id depends only on the call's place, so that the next prompt starts the same way.
  MarkedText id_of(const PastCall& past) const {
    constexpr std::string_view kAlphanumerics = kNameCharacters.substr(0, kNameCharacters.find('_'));
    const std::string& id = past.call->id;
    const bool is_short = id.size() == 9 && id.find_first_not_of(kAlphanumerics) == id.npos;
    if (conventions_.calls->has_short_ids ? is_short : !id.empty()) return quoted_text(id, "a call's id");
    return text("call{:05}", (&past - calls_.data() + 1) % 100000);
  }

  Value describe_calls(std::span<const PastCall> calls) const {
    jinja::Values list;
    for (const PastCall& past : calls) {
      const Value arguments = arguments_of(*past.call);
      Fields function;
      function.add("name", quoted_text(past.call->name, "a call's name"));
      function.add("arguments",
                   conventions_.wants_text_arguments ? Value::string(dump(arguments)) : arguments);
      list.push_back(Fields()
                         .add("id", id_of(past))
                         .add("type", "function")
                         .add("function", function.finish())
                         .finish());
    }
    return Value::list(std::move(list));
  }

  Fields describe(const Message& message, std::span<const PastCall> calls) const {
    Fields fields;
    const bool is_result = message.role == "tool" && conventions_.calls != nullptr;
    const std::string role = is_result ? std::string(conventions_.calls->result_role) : message.role;
    fields.add("role", is_plain_role(role) ? role : quoted_text(role, "its role"));

    MarkedText content = quoted_text(message.content, "its content");
    MarkedText reasoning = quoted_text(message.reasoning, "its reasoning");
    if (&message == &messages_.back()) content += std::string(ending_);
    if (!calls.empty() && conventions_.wants_one_comment && reasoning.size() != 0 && content.size() != 0)
      reasoning += "\n\n" + std::exchange(content, {});
    if (!calls.empty() && conventions_.wants_calls_in_content)
      content += write_calls(*conventions_.calls, {calls[0].call, calls.size()});

    MarkedText start;
    const ReasoningFormat* format = conventions_.reasoning;
    if (reasoning.size() != 0 && format != nullptr && format->is_content) {
      start = std::string(format->opening) + reasoning + std::string(format->closing);
    } else if (reasoning.size() != 0) {
      for (const char* key : {"reasoning_content", "reasoning", "thinking"}) fields.add(key, reasoning);
    }

    if (!calls.empty() && conventions_.wants_null_content) {
      fields.add("content", Value::none());
    } else if (conventions_.wants_parts || !message.images.empty()) {
      fields.add("content", list_parts(start + content, message.images, start.size()));
    } else {
      fields.add("content", start + content);
    }
    if (!calls.empty() && !conventions_.wants_calls_in_content)
      fields.add("tool_calls", describe_calls(calls));
    return fields;
  }

  std::span<const Message> messages_;
  const Conventions& conventions_;
  std::string_view ending_;
  bool splits_calls_;  // Its template takes one call in a message.
  std::vector<PastCall> calls_;
  std::vector<bool> is_linked_;  // For each message: it is some call's result.
  jinja::Values written_;
  std::vector<size_t> order_;
};

Value describe_tool(const Tool& tool) {
  const char* no_parameters = R"({"type": "object", "properties": {}})";
  const Json parameters =
      parse_object(tool.parameters.empty() ? no_parameters : tool.parameters, "\"parameters\"");
  Fields function;
  function.add("name", MarkedText(tool.name, true))
      .add("description", quoted_text(tool.description, "its description"));
  function.add("parameters", describe_json(parameters));
  return Fields().add("type", "function").add("function", function.finish()).finish();
}

}  // namespace

History describe_history(std::span<const Message> messages, const Conventions& conventions,
                         std::string_view ending) {
  return HistoryWriter(messages, conventions, ending).run();
}

Value describe_tools(std::span<const Tool> tools) {
  if (tools.size() > kMostTools) fail(Fault::kLimit, "there can be at most {} tools", kMostTools);
  jinja::Values list;
  for (const Tool& tool : tools) {
    const std::string& name = tool.name;
    if (name.empty() || name.size() > kLongestName || name.find_first_not_of(kNameCharacters) != name.npos) {
      reject("a tool's name must be 1 to {} ASCII letters, digits and characters of \"_-.:/\", not {}",
             kLongestName, quote_json(replace_invalid(name.substr(0, kLongestName))));
    }
    if (std::ranges::count(tools, name, &Tool::name) > 1) reject("two tools are named {}", name);
    list.push_back(within("the tool " + name, [&] { return describe_tool(tool); }));
  }
  return Value::list(std::move(list));
}

Value describe_json(const Json& json) {
  if (json.is_null()) return Value::none();
  if (json.is_flag()) return Value::boolean(json.as_flag(""));
  if (json.is_integer()) return Value::integer(json.as_integer(""));
  if (json.is_number()) return Value::real(json.as_real(""));
  if (json.is_string()) return Value::string({json.as_string(""), true});
  if (json.is_array()) {
    jinja::Values items;
    for (const Json& item : json.as_items("")) items.push_back(describe_json(item));
    return Value::list(std::move(items));
  }
  jinja::Entries entries;
  for (const auto& [key, value] : json.as_members(""))
    entries.emplace_back(Value::string({key, true}), describe_json(value));
  return Value::dictionary(entries);
}

Json parse_object(std::string_view source, std::string_view what) {
  if (source.empty()) return Json::object();
  try {
    Json json = Json::parse_standard(source, what, kDeepestJson);
    if (!json.is_object()) reject("{} must be a JSON object", what);
    return json;
  } catch (const Error& error) {
    throw Error(error.fault() == Fault::kLimit ? Fault::kLimit : Fault::kInvalidArgument, error.what());
  }
}

MarkedText write_calls(const CallFormat& format, std::span<const Call> calls) {
  MarkedText result;
  for (const Call& call : calls) {
    const bool is_first = &call == calls.data();
    result +=
        write_head(is_first ? format.heads[0] : format.next_head, quoted_text(call.name, "a call's name"));
    result += write_arguments(format.arguments, arguments_of(call)) + std::string(format.tail);
  }
  return result + std::string(format.closing);
}

}  // namespace doppio::chat
