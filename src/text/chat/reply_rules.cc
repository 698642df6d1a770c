#include "text/chat/reply_rules.h"

#include <algorithm>

#include "core/error.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "text/chat/script.h"

namespace doppio::chat {
namespace {

std::vector<Tool> find_callable(const ReplyOptions& options) {
  for (const std::string& name : options.allowed_tools) {
    if (std::ranges::count(options.tools, name, &Tool::name) == 0)
      reject("there is no tool {} to choose", quote_json(replace_invalid(name)));
  }
  if (options.tool_choice == ToolChoice::kRequired && options.tools.empty())
    reject("a call is required, but there are no tools");

  std::vector<Tool> callable;
  for (const Tool& tool : options.tools) {
    const bool is_allowed =
        options.allowed_tools.empty() || std::ranges::count(options.allowed_tools, tool.name) != 0;
    if (is_allowed && options.tool_choice != ToolChoice::kNone) callable.push_back(tool);
  }
  return callable;
}

std::string_view certain_part(std::string_view head) {
  return head.substr(0, head.find(CallFormat::kCommit));
}

}  // namespace

ReplyRules::ReplyRules(const Rendering& rendering, const ReplyOptions& options, GrammarCache& grammars,
                       std::string_view cache_key)
    : script(rendering.script),
      alphabet(script->alphabet),
      first_phase(rendering.phase),
      may_reason(rendering.may_reason),
      follows_reasoning(rendering.follows_reasoning),
      budget(rendering.budget),
      begun_answer(rendering.begun_answer),
      continues(options.continues),
      needs_call(options.tool_choice == ToolChoice::kRequired) {
  if (script->conventions.reasoning != nullptr) add_reasoning(*script->conventions.reasoning);
  holds_headers = has_headers && (!options.tools.empty() || budget);

  const std::vector<Tool> callable = find_callable(options);
  const CallFormat* format = script->conventions.calls;
  if (!callable.empty()) {
    calls = CallGrammar::compile(*format, alphabet, callable, options.has_single_call, grammars, cache_key);
    add_calls(*format, callable);
  } else if (!options.tools.empty() && format != nullptr && !has_headers) {
    ban_calls(*format);
  }
}

void ReplyRules::add_reasoning(const ReasoningFormat& format) {
  has_reasoning = true;
  has_headers = format.has_headers;
  openings.push_back({alphabet.spell(format.opening), Phase::kReasoning});
  in_reasoning.push_back({alphabet.spell(format.closing), Phase::kOpening});
  for (const std::string_view opening : format.answer_openings) {
    if (!opening.empty()) openings.push_back({alphabet.spell(opening), Phase::kAnswer});
  }
  if (!format.answer_closing.empty())
    in_answer.push_back({alphabet.spell(format.answer_closing), Phase::kOpening});
}

void ReplyRules::add_calls(const CallFormat& format, std::span<const Tool> tools) {
  for (const std::string_view head : format.heads) {
    if (head.empty()) continue;
    const std::string_view start = certain_part(head);
    const bool has_name = start.find(CallFormat::kName) != start.npos;
    for (const Tool& tool : tools.first(has_name ? tools.size() : 1))
      openings.push_back({alphabet.spell(spell_head(start, tool.name)), Phase::kCalls});

    // Bare JSON is a call only where it is the whole reply.
    if (!has_headers && !has_name) in_answer.push_back(openings.back());
  }
  if (format.may_end_reasoning) {
    const std::string_view head = format.heads[0];
    in_reasoning.push_back(
        {alphabet.spell(spell_head(head.substr(0, head.find(CallFormat::kName)), "")), Phase::kCalls});
  }
}

void ReplyRules::ban_calls(const CallFormat& format) {
  for (const std::string_view head : format.heads) {
    const Symbols start = alphabet.spell(certain_part(head));
    if (start.size() != 1) continue;
    without_calls.resize((alphabet.tokenizer.size() + 31) / 32, UINT32_MAX);
    without_calls[token_of(start[0]) / 32] &= ~(1U << token_of(start[0]) % 32);
  }
}

}  // namespace doppio::chat
