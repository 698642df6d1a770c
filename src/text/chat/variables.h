// A conversation as a template's variables. All that a user gave is quoted.
#pragma once

#include "text/chat/formats.h"
#include "text/chat/messages.h"
#include "text/jinja/value.h"

namespace doppio {
class Json;
}

namespace doppio::chat {

// How one template wants its messages.
struct Conventions {
  const ReasoningFormat* reasoning = nullptr;
  const CallFormat* calls = nullptr;
  bool wants_parts = false;  // Every content is a list.
  bool wants_text_arguments = false;
  bool wants_null_content = false;      // Beside calls.
  bool wants_calls_in_content = false;  // It does not read tool_calls.
  bool wants_one_comment = false;       // Beside calls, it takes content or reasoning, but not both.
};

struct History {
  jinja::Value messages;
  std::vector<size_t> order;  // Of the messages that were given.
};

// Each result goes after its call. `ending` is added to the last content.
History describe_history(std::span<const Message> messages, const Conventions& conventions,
                         std::string_view ending = {});

// Fails on a name that is repeated, or that a format could not hold.
jinja::Value describe_tools(std::span<const Tool> tools);

jinja::Value describe_json(const Json& json);

// Empty text is an empty object.
Json parse_object(std::string_view source, std::string_view what);

// As a model writes them.
MarkedText write_calls(const CallFormat& format, std::span<const Call> calls);

}  // namespace doppio::chat
