// tools_host MODEL: answers the model's call, and prints the next prompt's tokens.
#include <doppio/doppio.hpp>

#include <cstdio>

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const auto model = doppio::LanguageModel::load(arguments[1]);
  doppio::PromptOptions options;
  options.tools = {{"f", "Does f.", R"({"type": "object"})"}};
  options.allowed_tools = {"f"};
  options.single_call = true;
  options.reasoning_budget = 9;

  doppio::Conversation conversation = {{"user", {"Why?"}}};
  const doppio::Turn reply = model.prepare(conversation, options).generate().reply();
  conversation.push_back(reply);
  for (const doppio::ToolCall& call : reply.calls)
    conversation.push_back({"tool", {"Done"}, {}, {}, call.id});
  for (const std::int32_t token : model.prepare(conversation, options).tokens()) std::printf("%d\n", token);
}
