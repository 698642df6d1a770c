#include "tasks/reply_samples.h"

#include <algorithm>

#include "core/error.h"
#include "formats/json.h"
#include "text/chat/script.h"

namespace doppio::tasks {
namespace {

using TokenList = std::vector<int32_t>;

template <typename List>
size_t shared_length(const List& left, const List& right) {
  return std::mismatch(left.begin(), left.end(), right.begin(), right.end()).first - left.begin();
}

struct Turn {
  TokenList tokens;  // The prompt, the reply, and the token that ends it.
  size_t start;      // Of the reply.
};

void end_with_eos(TokenList& tokens, const tokenizers::Tokenizer& tokenizer) {
  const auto eos = tokenizer.special_tokens().find("eos_token");
  if (eos == tokenizer.special_tokens().end())
    fail(Fault::kUnsupported, "the model has no token that ends a reply");
  tokens.push_back(tokenizer.find(eos->second));
}

// Users' text stays text, but a model that wants BOS gets it.
Turn join_pair(const TrainingConversation& pair, const tokenizers::Tokenizer& tokenizer) {
  const std::vector<bool> controls = tokenizer.find_controls("");
  const auto encode = [&](const std::string& words) {
    TokenList tokens = tokenizer.encode("", true);
    if (!tokens.empty()) tokens.erase(tokens.begin() + 1, tokens.end());
    for (const int32_t token : tokenizer.encode_chat({words, true}, controls)) tokens.push_back(token);
    return tokens;
  };
  Turn turn = {encode(pair.messages[0].content + pair.messages[1].content), 0};
  turn.start = shared_length(turn.tokens, encode(pair.messages[0].content));
  end_with_eos(turn.tokens, tokenizer);
  return turn;
}

class TurnWriter {
 public:
  TurnWriter(const TrainingConversation& conversation, const chat::ChatTemplate& chat_template)
      : messages_(conversation.messages),
        template_(chat_template),
        options_{.tools = conversation.tools, .template_arguments = conversation.template_arguments},
        script_(template_.render(messages_, options_).script),
        tokenizer_(script_->alphabet.tokenizer) {
    const auto set = [&](const std::string& name, const jinja::Value& value) {
      variables_.emplace_back(jinja::Value::string(name), value);
    };
    const Json arguments = chat::parse_object(options_.template_arguments, "chat_template_kwargs");
    for (const auto& [name, value] : arguments.as_members("")) set(name, chat::describe_json(value));
    if (!options_.tools.empty()) set("tools", chat::describe_tools(options_.tools));
    set("add_generation_prompt", jinja::Value::boolean(false));
  }

  Turn write(size_t reply) const {
    const chat::Rendering prompt = template_.render(messages_.first(reply), options_);
    std::vector<chat::Message> messages(messages_.begin(),
                                        messages_.begin() + static_cast<ptrdiff_t>(reply) + 1);
    MarkedText whole = closed(messages);
    const std::string_view unmatched =
        prompt.text.view().substr(shared_length(prompt.text.view(), whole.view()));
    if (prompt.text.quotes_any(unmatched)) whole = after_prompt(prompt.text, whole, messages);

    Turn turn = {encode(whole), 0};
    turn.start = shared_length(turn.tokens, prompt.encode());
    const auto end = std::find_if(turn.tokens.begin() + static_cast<ptrdiff_t>(turn.start), turn.tokens.end(),
                                  [&](int32_t token) { return tokenizer_.ends_generation(token); });
    if (end != turn.tokens.end())
      turn.tokens.erase(end + 1, turn.tokens.end());
    else
      end_with_next_role(turn.tokens, std::move(messages));
    return turn;
  }

 private:
  MarkedText closed(std::span<const chat::Message> messages) const {
    return script_->render(chat::describe_history(messages, script_->conventions).messages, variables_);
  }

  TokenList encode(const MarkedText& words) const {
    return tokenizer_.encode_chat(words, script_->alphabet.controls);
  }

  // Some templates write the system's message only while the user's is last. The reply then starts where
  // another one would differ from it, with any space before that.
  MarkedText after_prompt(const MarkedText& prompt, const MarkedText& whole,
                          std::vector<chat::Message> messages) const {
    constexpr std::string_view kSpaces = " \n";
    messages.back() = {"assistant", "\x01"};
    const std::string_view before =
        whole.view().substr(0, shared_length(whole.view(), closed(messages).view()));
    return prompt.part(prompt.view().substr(0, prompt.view().find_last_not_of(kSpaces) + 1)) +
           whole.part(whole.view().substr(before.find_last_not_of(kSpaces) + 1));
  }

  // In some templates a reply has no end of its own, and the model stops by opening the next turn.
  void end_with_next_role(TokenList& tokens, std::vector<chat::Message> messages) const {
    const std::vector<chat::Call> calls = messages.back().calls;
    for (const chat::Call& call : calls)
      messages.push_back({.role = "tool", .content = "a", .call_id = call.id});
    if (calls.empty()) messages.push_back({"user", "a"});
    const auto ends_of = [&](TokenList all) {
      std::erase_if(all, [&](int32_t token) { return !tokenizer_.ends_generation(token); });
      return all;
    };
    const TokenList ends = ends_of(encode(closed(messages)));
    const size_t earlier = ends_of(tokens).size();
    if (ends.size() > earlier)
      tokens.push_back(ends[earlier]);
    else
      end_with_eos(tokens, tokenizer_);
  }

  std::span<const chat::Message> messages_;
  const chat::ChatTemplate& template_;
  chat::ReplyOptions options_;
  std::shared_ptr<const chat::Script> script_;
  const tokenizers::Tokenizer& tokenizer_;
  jinja::Entries variables_;
};

void add_turn(Turn turn, std::vector<ReplySample>& samples) {
  if (turn.start == 0) reject("nothing comes before a reply");
  const auto continues = [&](const TokenList& earlier) {
    return earlier.size() <= turn.start && shared_length(earlier, turn.tokens) == earlier.size();
  };
  if (samples.empty() || !continues(samples.back().tokens)) samples.emplace_back();
  ReplySample& sample = samples.back();
  sample.is_learnt.resize(turn.start, false);
  sample.is_learnt.resize(turn.tokens.size(), true);
  sample.tokens = std::move(turn.tokens);
}

}  // namespace

std::vector<ReplySample> cut_replies(const TrainingConversation& conversation,
                                     const tokenizers::Tokenizer& tokenizer,
                                     const std::optional<chat::ChatTemplate>& chat_template) {
  std::vector<ReplySample> samples;
  if (!chat_template) {
    if (!conversation.is_pair)
      fail(Fault::kUnsupported, "the model has no chat template to write a conversation with");
    add_turn(join_pair(conversation, tokenizer), samples);
    return samples;
  }
  const TurnWriter writer(conversation, *chat_template);
  for (size_t index = 0; index < conversation.messages.size(); ++index) {
    if (conversation.is_learnt[index]) add_turn(writer.write(index), samples);
  }
  return samples;
}

}  // namespace doppio::tasks
