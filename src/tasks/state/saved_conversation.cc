#include "tasks/state/saved_conversation.h"

namespace doppio::tasks::state {
namespace {

// Texts and images, in order.
Json write_parts(const chat::Message& message, std::span<const Tensor> images, FileWriter& file) {
  Json parts = Json::array();
  size_t start = 0;
  for (size_t index = 0; index < images.size(); ++index) {
    const Tensor& image = images[index];
    parts.append(message.content.substr(start, message.images[index] - start));
    parts.append(Json::object({{"height", image.shape()[0]},
                               {"width", image.shape()[1]},
                               {"pixels", file.add({image.bytes(), image.byte_count()})}}));
    start = message.images[index];
  }
  parts.append(message.content.substr(start));
  return parts;
}

void read_message(const Json& message, const FileReader& file, std::set<const std::byte*>& pixels,
                  Conversation& conversation) {
  conversation.add_message(message.string("role"));
  for (const Json& part : message.items("parts")) {
    if (part.is_string()) {
      conversation.add_text(part.as_string("a text"));
      continue;
    }
    // Or a small file could ask for much memory.
    if (!pixels.insert(file.section(part["pixels"]).data()).second)
      fail_as_damaged("two images share a section");
    conversation.add_image(file.tensor(part["pixels"], DType::kUint8,
                                       {part.integer("height"), part.integer("width"), media::kColors}));
  }
  if (const std::string& words = message.string("reasoning"); !words.empty())
    conversation.add_reasoning(words);
  for (const Json& call : message.items("calls"))
    conversation.add_call({call.string("id"), call.string("name"), call.string("arguments")});
  if (const std::string& id = message.string("call_id"); !id.empty()) conversation.set_call_id(id);
}

}  // namespace

void write_conversation(const Conversation& conversation, FileWriter& file, Json& index) {
  Json messages = Json::array();
  std::span<const Tensor> images = conversation.images();
  for (const chat::Message& message : conversation.messages()) {
    Json calls = Json::array();
    for (const auto& [id, name, arguments] : message.calls)
      calls.append(Json::object({{"id", id}, {"name", name}, {"arguments", arguments}}));
    messages.append(Json::object({{"role", message.role},
                                  {"parts", write_parts(message, images.first(message.images.size()), file)},
                                  {"reasoning", message.reasoning},
                                  {"calls", std::move(calls)},
                                  {"call_id", message.call_id}}));
    images = images.subspan(message.images.size());
  }
  index.set("messages", std::move(messages));

  Json tools = Json::array();
  for (const auto& [name, description, parameters] : conversation.tools())
    tools.append(Json::object({{"name", name}, {"description", description}, {"parameters", parameters}}));
  index.set("tools", std::move(tools));
}

Conversation read_conversation(const FileReader& file) {
  Conversation conversation;
  std::set<const std::byte*> pixels;
  for (const Json& message : file.index().items("messages"))
    read_message(message, file, pixels, conversation);
  for (const Json& tool : file.index().items("tools"))
    conversation.add_tool({tool.string("name"), tool.string("description"), tool.string("parameters")});
  return conversation;
}

}  // namespace doppio::tasks::state
