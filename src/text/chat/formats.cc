#include "text/chat/formats.h"

namespace doppio::chat {
namespace {

constexpr ReasoningFormat kReasoningFormats[] = {
    // Harmony.
    {.opening = "<|channel|>analysis<|message|>",
     .closing = "<|end|><|start|>assistant",
     .sign = "<|channel|>final",
     .answer_openings = {"<|channel|>final<|message|>", "<|channel|>final <|constrain|>json<|message|>",
                         "<|channel|>commentary<|message|>"},
     .answer_closing = "<|end|><|start|>assistant",
     .has_headers = true},
    // Muse.
    {.opening = " to=self<|message|>",
     .closing = "<|eom|><|start|>assistant",
     .sign = "to=self",
     .answer_openings = {" to=user<|message|>", "<|message|>", " to=commentary<|message|>"},
     .answer_closing = "<|eom|><|start|>assistant",
     .has_headers = true},
    // Gemma 4.
    {.opening = "<|channel>thought\n", .closing = "<channel|>"},
    // Mistral.
    {.opening = "[THINK]", .closing = "[/THINK]", .is_content = true},
    // Granite 3.3.
    {.opening = "<think>",
     .closing = "</think>",
     .sign = "<response>",
     .answer_openings = {"<response>"},
     .answer_closing = "</response>"},
    {.opening = "<think>", .closing = "</think>"},
};

constexpr CallFormat kCallFormats[] = {
    // Qwen3.5, Qwen3-Coder and Nemotron 3.
    {.sign = "<function=",
     .heads = {"<tool_call>^\n<function=$>\n"},
     .arguments = {"<parameter=", ">\n", "\n</parameter>\n", {}, {}, true},
     .tail = "</function>\n</tool_call>",
     .next_head = "\n<tool_call>\n<function=$>\n",
     .may_end_reasoning = true},
    // GLM 4.5 and 4.6.
    {.sign = "</arg_key>\n",
     .heads = {"<tool_call>^$\n"},
     .arguments = {"<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n"},
     .tail = "</tool_call>",
     .next_head = "\n<tool_call>$\n"},
    // GLM 4.7.
    {.sign = "<arg_key>",
     .heads = {"<tool_call>^$"},
     .arguments = {"<arg_key>", "</arg_key><arg_value>", "</arg_value>"},
     .tail = "</tool_call>",
     .next_head = "<tool_call>$"},
    // Hermes, Qwen2.5 and 3, SmolLM3 and Granite 4.
    {.sign = "<tool_call>",
     .heads = {"<tool_call>^\n{\"name\": \"$\", \"arguments\": "},
     .arguments = {},
     .tail = "}\n</tool_call>",
     .next_head = "\n<tool_call>\n{\"name\": \"$\", \"arguments\": "},
    // Granite 3, whose models also spell their marker out without its bars.
    {.sign = "<|tool_call|>",
     .heads = {R"(<|tool_call|>^[{"name": "$", "arguments": )",
               R"(<tool_call>^[{"name": "$", "arguments": )"},
     .arguments = {},
     .tail = "}",
     .next_head = R"(, {"name": "$", "arguments": )",
     .closing = "]",
     .result_role = "tool_response"},
    // Gemma 4.
    {.sign = "<|tool_call>",
     .heads = {"<|tool_call>^call:${"},
     .arguments = {{}, ":", {}, ",", "<|\"|>"},
     .tail = "}<tool_call|>",
     .next_head = "<|tool_call>call:${"},
    // Harmony. Its models name the tool after the channel, and its template before.
    {.sign = "<|call|>",
     .heads = {" to=functions.^$<|channel|>commentary json<|message|>",
               "<|channel|>commentary to=functions.^$ <|constrain|>json<|message|>",
               "<|channel|>commentary to=functions.^$ json<|message|>",
               "<|channel|>analysis to=functions.^$ <|constrain|>json<|message|>"},
     .arguments = {}},
    // Muse.
    {.sign = "<atem:invoke",
     .heads = {" to=$<|message|>^<atem:function_calls>\n<atem:invoke name=\"$\">\n"},
     .arguments = {"<atem:parameter name=\"", "\">", "</atem:parameter>\n"},
     .tail = "</atem:invoke>\n</atem:function_calls>",
     .next_head =
         "<|eom|><|start|>assistant to=$<|message|><atem:function_calls>\n<atem:invoke name=\"$\">\n"},
    // DeepSeek V3.1.
    {.sign = "<｜tool▁sep｜>",
     .heads = {"<｜tool▁calls▁begin｜>^<｜tool▁call▁begin｜>$<｜tool▁sep｜>"},
     .arguments = {},
     .tail = "<｜tool▁call▁end｜>",
     .next_head = "<｜tool▁call▁begin｜>$<｜tool▁sep｜>",
     .closing = "<｜tool▁calls▁end｜>"},
    // DeepSeek V3 and R1.
    {.sign = "<｜tool▁sep｜>",
     .heads = {"<｜tool▁calls▁begin｜>^<｜tool▁call▁begin｜>function<｜tool▁sep｜>$\n```json\n"},
     .arguments = {},
     .tail = "\n```<｜tool▁call▁end｜>",
     .next_head = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$\n```json\n",
     .closing = "<｜tool▁calls▁end｜>"},
    // LFM2.
    {.sign = "List of tools: ",
     .heads = {"<|tool_call_start|>^[$("},
     .arguments = {{}, "=", {}, ", ", {}, true},
     .tail = ")",
     .next_head = ", $(",
     .closing = "]<|tool_call_end|>"},
    // OLMo 3.
    {.sign = "<function_calls>",
     .heads = {"<function_calls>^$("},
     .arguments = {{}, "=", {}, ", "},
     .tail = ")",
     .next_head = "\n$(",
     .closing = "</function_calls>"},
    // Mistral 3.
    {.sign = "[ARGS]",
     .heads = {"[TOOL_CALLS]^$[ARGS]"},
     .arguments = {},
     .next_head = "[TOOL_CALLS]$[ARGS]",
     .has_short_ids = true},
    // Mixtral and Mistral Nemo.
    {.sign = "[TOOL_CALLS]",
     .heads = {R"([TOOL_CALLS]^[{"name": "$", "arguments": )",
               R"([TOOL_CALLS]^ [{"name": "$", "arguments": )"},
     .arguments = {},
     .tail = "}",
     .next_head = R"(, {"name": "$", "arguments": )",
     .closing = "]",
     .has_short_ids = true},
    // Llama 3, whose calls need no marker.
    {.sign = "ipython",
     .heads = {R"({"name": "$", "parameters"^: )", R"({"type": "function", "name": "$", "parameters"^: )",
               R"(<|python_tag|>^{"name": "$", "parameters": )",
               R"(<|python_tag|>^{"type": "function", "name": "$", "parameters": )"},
     .arguments = {},
     .tail = "}"},
};

}  // namespace

std::span<const ReasoningFormat> reasoning_formats() { return kReasoningFormats; }

std::span<const CallFormat> call_formats() { return kCallFormats; }

std::string spell_head(std::string_view head, std::string_view name) {
  std::string result;
  for (const char character : head) {
    if (character == CallFormat::kName) {
      result += name;
    } else if (character != CallFormat::kCommit) {
      result += character;
    }
  }
  return result;
}

}  // namespace doppio::chat
