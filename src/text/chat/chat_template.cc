#include "text/chat/chat_template.h"

#include <algorithm>

#include "core/error.h"
#include "formats/gguf/metadata.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "text/chat/script.h"
#include "text/jinja/strings.h"
#include "text/tokenizer/keys.h"

namespace doppio::chat {
namespace {

using jinja::Value;

// transformers' own, which some templates look for.
constexpr std::string_view kContinuationTag = "CONTINUE_FINAL_MESSAGE_TAG ";

constexpr const char* kSwitches[] = {"enable_thinking", "thinking"};

// The budgets stand in for an effort that the template does not take.
constexpr std::pair<std::string_view, uint32_t> kEffortBudgets[] = {
    {"low", 1024}, {"medium", 8192}, {"high", 0}};

std::string_view trim_end(std::string_view words) { return jinja::strip(words, jinja::Side::kRight); }

bool has_calls(std::span<const Message> messages) {
  return std::ranges::any_of(messages, [](const Message& message) { return !message.calls.empty(); });
}

bool offers_tools(const ReplyOptions& options) {
  return !options.tools.empty() && options.tool_choice != ToolChoice::kNone;
}

class PromptWriter {
 public:
  PromptWriter(std::shared_ptr<const Script> script, std::span<const Message> messages,
               const ReplyOptions& options)
      : script_(*script), messages_(messages), options_(options), result_{std::move(script)} {}

  Rendering run(bool needs_tool_list) {
    expect_support();
    read_arguments();
    const Value tools = describe_tools(options_.tools);
    if (offers_tools(options_) || needs_tool_list)
      set("tools", offers_tools(options_) ? tools : Value::list({}));
    const bool is_off = choose_reasoning();

    if (options_.continues) {
      continue_message();
    } else {
      write(messages_);
      find_phase();
      if (is_off) skip_reasoning();
    }
    for (const Tool& tool : offers_tools(options_) ? options_.tools : std::span<const Tool>())
      expect_shown(tool);
    return std::move(result_);
  }

 private:
  void expect_support() const {
    if (script_.conventions.calls == nullptr && (offers_tools(options_) || has_calls(messages_)))
      fail(Fault::kUnsupported, "its chat template has no known format for calling tools");
    if (script_.drops_results && std::ranges::count(messages_, "tool", &Message::role) != 0)
      fail(Fault::kUnsupported, "its chat template leaves out the results of tools");
  }

  void expect_shown(const Tool& tool) const {
    const std::string_view whole = result_.text.view();
    for (size_t at = 0; (at = whole.find(tool.name, at)) != whole.npos; ++at) {
      if (result_.text.quotes_any(whole.substr(at, tool.name.size()))) return;
    }
    fail(Fault::kUnsupported, "its chat template does not show the model the tool {}", tool.name);
  }

  void read_arguments() {
    arguments_ = parse_object(options_.template_arguments, "template_arguments");
    for (const auto& [key, value] : arguments_.as_members("")) {
      if (key == "messages" || key == "tools" || key == "add_generation_prompt" ||
          script_.alphabet.tokenizer.special_tokens().contains(key)) {
        reject("the chat template's arguments cannot set \"{}\"", key);
      }
      variables_.emplace_back(Value::string(key), describe_json(value));
    }
  }

  void set(const char* name, const Value& value) {
    if (arguments_.has(name) && !(describe_json(arguments_[name]) == value))
      reject("the chat template's argument \"{}\" contradicts the options for reasoning", name);
    variables_.emplace_back(Value::string(name), value);
  }

  // Gives whether it is turned off.
  bool choose_reasoning() {
    std::optional<bool> reasons = options_.reasons;
    for (const char* name : kSwitches) {
      if (!reasons && arguments_[name].is_flag()) reasons = arguments_[name].as_flag(name);
    }
    uint32_t budget = options_.budget;
    if (!options_.effort.empty()) {
      const auto* effort =
          std::ranges::find_if(kEffortBudgets, [&](auto row) { return row.first == options_.effort; });
      if (effort == std::end(kEffortBudgets))
        reject("the reasoning effort must be low, medium or high, not {}",
               quote_json(replace_invalid(options_.effort)));
      if (!script_.reads_effort && budget == 0) budget = effort->second;
      for (const char* name : kEfforts) set(name, Value::string(options_.effort));
      reasons = reasons.value_or(true);
    }
    for (const char* name : kSwitches) {
      if (reasons) set(name, Value::boolean(*reasons));
    }
    if (budget != 0) result_.budget = budget;
    result_.may_reason = script_.knows_reasoning && reasons != false;
    return reasons == false;
  }

  void write(std::span<const Message> messages, std::string_view ending = {}) {
    History history = describe_history(messages, script_.conventions, ending);
    result_.order = std::move(history.order);
    result_.text = script_.render(history.messages, variables_);
  }

  bool ends_with_marker(std::string_view marker) const {
    const std::string_view end = trim_end(result_.text.view());
    marker = trim_end(marker);
    return end.ends_with(marker) && !result_.text.quotes_any(end.substr(end.size() - marker.size()));
  }

  void find_phase() {
    const ReasoningFormat* format = script_.conventions.reasoning;
    if (format == nullptr || format->has_headers) return;
    if (ends_with_marker(format->opening)) result_.phase = Phase::kReasoning;
    result_.follows_reasoning = ends_with_marker(format->closing);
    if (result_.follows_reasoning) result_.may_reason = false;
  }

  // Only the model knows whether it reasons: some templates that mention reasoning are for models that do
  // not. So unless the prompt has opened it, it is closed if the model does.
  void skip_reasoning() {
    if (result_.phase == Phase::kReasoning) {
      result_.text += std::string(script_.conventions.reasoning->closing);
      result_.phase = Phase::kOpening;
      result_.follows_reasoning = true;
    }
    if (!result_.follows_reasoning) result_.budget = 0;
  }

  void continue_message() {
    if (messages_.empty() || messages_.back().role != "assistant" || !messages_.back().calls.empty())
      reject("to be continued, the last message must be the assistant's, and have no calls");
    if (options_.tool_choice == ToolChoice::kRequired)
      reject("a message that is continued cannot be required to call a tool");
    const Message& last = messages_.back();
    if (last.content.empty() && last.images.empty() && !last.reasoning.empty() && result_.may_reason)
      return continue_reasoning();

    set("add_generation_prompt", Value::boolean(false));
    write(messages_, kContinuationTag);
    const std::string_view whole = result_.text.view();
    const size_t place = whole.rfind(trim_end(kContinuationTag));
    if (place == whole.npos)
      fail(Fault::kUnsupported, "its chat template leaves out the message to continue");

    // If the template trims messages, the model has never seen one that ends in a space.
    const bool trims = !whole.substr(place).starts_with(kContinuationTag);
    result_.text = result_.text.part(trims ? trim_end(whole.substr(0, place)) : whole.substr(0, place));
    result_.phase = Phase::kAnswer;
    result_.begun_answer = last.content;
  }

  void continue_reasoning() {
    const std::string& reasoning = messages_.back().reasoning;
    expect_utf8(reasoning, "the last message's reasoning");
    write(messages_.first(messages_.size() - 1));
    find_phase();
    if (result_.follows_reasoning) reject("reasoning must be turned on for it to be continued");
    if (result_.phase != Phase::kReasoning)
      result_.text += std::string(script_.conventions.reasoning->opening);
    result_.text += MarkedText(reasoning, true);
    result_.phase = Phase::kReasoning;
  }

  const Script& script_;
  std::span<const Message> messages_;
  const ReplyOptions& options_;
  Json arguments_;
  jinja::Entries variables_;
  Rendering result_;
};

}  // namespace

std::vector<int32_t> Rendering::encode() const {
  return script->alphabet.tokenizer.encode_chat(text, script->alphabet.controls);
}

std::vector<int32_t> Rendering::encode(std::string_view placeholder,
                                       std::span<const std::string> texts) const {
  const std::string_view whole = text.view();
  MarkedText result;
  size_t start = 0;
  size_t count = 0;
  for (size_t at = 0; (at = whole.find(placeholder, at)) != std::string_view::npos;
       at += placeholder.size()) {
    if (text.quotes_any(whole.substr(at, placeholder.size())) || ++count > texts.size()) continue;
    result += text.part(whole.substr(start, at - start)) + texts[count - 1];
    start = at + placeholder.size();
  }
  if (count != texts.size())
    reject("the chat template writes {} {} times for {} images", placeholder, count, texts.size());

  auto [tokenizer, controls] = script->alphabet;
  if (const int32_t id = tokenizer.find(placeholder); id >= 0) controls[id] = true;
  return tokenizer.encode_chat(result + text.part(whole.substr(start)), controls);
}

std::optional<ChatTemplate> ChatTemplate::load(const gguf::Metadata& metadata,
                                               const tokenizers::Tokenizer& tokenizer) {
  const std::string source = metadata.string(tokenizers::keys::kChatTemplate, "");
  if (source.empty()) return std::nullopt;

  ChatTemplate result;
  result.script_ = std::make_shared<const Script>(source, tokenizer);
  try {
    const std::string tool_source = metadata.string(tokenizers::keys::kToolTemplate, "");
    if (!tool_source.empty()) result.tool_script_ = std::make_shared<const Script>(tool_source, tokenizer);
  } catch (const Error&) {
    result.tool_failure_ = std::current_exception();
  }
  return result;
}

bool ChatTemplate::calls_tools() const {
  return !tool_failure_ && (tool_script_ ? tool_script_ : script_)->conventions.calls != nullptr;
}

bool ChatTemplate::reasons() const { return script_->knows_reasoning; }

Rendering ChatTemplate::render(std::span<const Message> messages, const ReplyOptions& options) const {
  const bool uses_tools = offers_tools(options) || has_calls(messages);
  if (uses_tools && tool_failure_) std::rethrow_exception(tool_failure_);
  const bool is_for_tools = uses_tools && tool_script_;
  return PromptWriter(is_for_tools ? tool_script_ : script_, messages, options).run(is_for_tools);
}

}  // namespace doppio::chat
