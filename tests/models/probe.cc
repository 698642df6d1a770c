// Shows the Python tests what the command does not, so that they can compare it with their peers' results.
// It reads a JSON list of requests from standard input, and prints a line of JSON for each:
//
//   open            {"path", "folder"}: the keys and encodings; each tensor goes to folder/NAME.npy
//   tokenize MODEL  a text: its ids, with and without special tokens, and their decoding
//   chat MODEL      a list of messages: the prompt, and its ids
//   reply MODEL     {"tokens", "tools", "template_arguments", "is_cut"}: the reply's parts, and its masks
//   render          {"template", "variables"}: the text
//
// A request that fails is answered with {"error"}.
#include <cstdio>

#include "core/error.h"
#include "formats/json.h"
#include "formats/tensor_file.h"
#include "formats/utf8.h"
#include "models/checkpoint.h"
#include "text/chat/reply_reader.h"
#include "text/chat/variables.h"
#include "text/jinja/template.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio {
namespace {

using chat::ChatTemplate;
using chat::Message;
using models::Checkpoint;
using models::open_checkpoint;
using tokenizers::Tokenizer;

std::string quote(std::string_view characters) { return quote_json(replace_invalid(characters)); }

void append(std::string& list, const std::string& item) { list.append(list.empty() ? "" : ",").append(item); }

std::string list_of(const std::vector<int32_t>& ids) { return describe(Integers(ids.begin(), ids.end())); }

std::string describe_value(const Tensor& value) {
  std::string items;
  if (value.dtype() == DType::kString) {
    for (int64_t index = 0; index < value.size(); ++index) append(items, quote(value.string(index)));
  } else {
    for (const double number : value.to_doubles()) append(items, text("{}", number));
  }
  return value.rank() == 0 ? items : text("[{}]", items);
}

std::string open(const Json& request) {
  const Checkpoint checkpoint = open_checkpoint(request.string("path"));
  std::string keys;
  for (const auto& [key, value] : checkpoint.metadata.entries()) {
    append(keys, text("{}:{}", quote(key), describe_value(value)));
  }
  std::string encodings;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    append(encodings, text("{}:{}", quote(name), quote(info_of(tensor.encoding).name)));
    if (request.has("folder"))
      save_tensor(text("{}/{}.npy", request.string("folder"), name), tensor.to_float32());
  }
  return text(R"({{"keys":{{{}}},"encodings":{{{}}}}})", keys, encodings);
}

std::string tokenize(const Tokenizer& tokenizer, const std::string& input) {
  const std::vector<int32_t> ids = tokenizer.encode(input, false);
  std::vector<int32_t> ends = ids;
  std::erase_if(ends, [&](int32_t id) { return !tokenizer.ends_generation(id); });
  return text(R"({{"ids":{},"with_special":{},"ends":{},"decoded":{}}})", list_of(ids),
              list_of(tokenizer.encode(input, true)), list_of(ends), quote(tokenizer.decode(ids)));
}

std::string converse(const ChatTemplate& chat_template, const Json& request) {
  std::vector<Message> messages;
  for (const Json& item : request.as_items("messages"))
    messages.push_back({item.string("role"), item.string("content")});
  return text(R"({{"text":{},"ids":{}}})", quote(chat_template.render(messages).text.view()),
              list_of(chat_template.encode(messages)));
}

bool allows(std::span<const uint32_t> mask, int32_t token) {
  return mask.empty() || (mask[token / 32] >> token % 32 & 1) != 0;
}

std::string read_reply(const ChatTemplate& chat_template, const Tokenizer& tokenizer, const Json& request) {
  static chat::GrammarCache grammars(tokenizer);
  std::vector<chat::Tool> tools;
  for (const Json& tool : request.items("tools"))
    tools.push_back({tool.string("name"), tool.string("description"), tool.string("parameters")});
  const chat::ReplyOptions options = {.tools = tools,
                                      .template_arguments = request.string("template_arguments")};
  const Message question = {"user", "Why?"};
  chat::ReplyReader reader(std::make_shared<chat::ReplyRules>(chat_template.render({&question, 1}, options),
                                                              options, grammars, ""),
                           {});

  chat::ReplyReader::Part whole;
  Json calls = Json::array();
  int masks = 0;
  for (const Json& item : request.items("tokens")) {
    const auto token = static_cast<int32_t>(item.as_integer("a token"));
    masks += reader.allowed().empty() ? 0 : 1;
    if (!allows(reader.allowed(), token)) reject("{} is not allowed", tokenizer.spelling(token));
    const chat::ReplyReader::Part part = reader.read(token);
    whole.reasoning += part.reasoning;
    whole.answer += part.answer;
    for (const chat::Call& call : part.calls) calls.append(Json::array({call.name, call.arguments}));
  }
  const bool may_end = allows(reader.allowed(), tokenizer.find("</s>"));
  reader.finish(whole, request.flag("is_cut", false));
  return Json::object({{"reasoning", whole.reasoning},
                       {"answer", whole.answer},
                       {"calls", calls},
                       {"masks", masks},
                       {"may_end", may_end}})
      .dump();
}

std::string render(const Json& request) {
  const jinja::Node root = jinja::parse(request.string("template"));
  return text(R"({{"text":{}}})",
              quote_json(jinja::render(root, chat::describe_json(request["variables"])).view()));
}

std::function<std::string(const Json&)> choose(std::string_view command, const char* model) {
  if (command == "open") return open;
  if (command == "render") return render;
  const Checkpoint checkpoint = open_checkpoint(model);
  const Tokenizer tokenizer = Tokenizer::load(
      checkpoint.metadata, [](const std::string& notice) { std::fputs(notice.c_str(), stderr); });
  if (command == "tokenize")
    return [=](const Json& request) { return tokenize(tokenizer, request.as_string("a text")); };
  const ChatTemplate chat_template = ChatTemplate::load(checkpoint.metadata, tokenizer).value();
  if (command == "reply")
    return [=](const Json& request) { return read_reply(chat_template, tokenizer, request); };
  return [=](const Json& request) { return converse(chat_template, request); };
}

void serve(const std::function<std::string(const Json&)>& answer) {
  std::string input;
  for (int character = 0; (character = std::getchar()) != EOF;) input += static_cast<char>(character);
  const Json requests = Json::parse(input);
  for (const Json& request : requests.as_items("the requests")) {
    try {
      std::puts(answer(request).c_str());
    } catch (const Error& error) {
      std::puts(text(R"({{"error":{}}})", quote(error.what())).c_str());
    }
  }
}

}  // namespace
}  // namespace doppio

int main(int count, char** arguments) {
  try {
    doppio::serve(doppio::choose(count > 1 ? arguments[1] : "", count > 2 ? arguments[2] : ""));
    return 0;
  } catch (const doppio::Error& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
