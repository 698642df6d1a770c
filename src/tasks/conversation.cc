#include "tasks/conversation.h"

#include "text/chat/reply_rules.h"

namespace doppio::tasks {
namespace {

// What the sizes of a conversation's images decide.
struct ImagePlan {
  std::vector<std::string> texts;  // For each image.
  Integers lengths;                // In tokens, for each view.
};

ImagePlan plan_images(const ImageEncoder& encoder, const Tensors& images) {
  ImagePlan plan;
  for (const Tensor& image : images) {
    const models::ImageLayout layout =
        within(text("image {}", plan.texts.size() + 1), [&] { return encoder.lay_out(image); });
    plan.texts.push_back(layout.text);
    for (const models::ImageView& view : layout.views) plan.lengths.push_back(encoder.count_tokens(view));
  }
  return plan;
}

// A view's tokens are never looked up, so any id will do where a GGUF file has dropped the model's own.
int32_t filler_of(const ChatModel& model, int32_t placeholder) {
  const int32_t filler = model.tokenizer().find(model.image_encoder().kind().filler);
  return filler >= 0 && filler < model.decoder().dimensions().vocabulary ? filler : placeholder;
}

// Makes room for each view at its placeholder. Gives their places.
Integers expand_placeholders(const ChatModel& model, const Integers& lengths, std::vector<int32_t>& tokens) {
  const models::ProjectorKind& kind = model.image_encoder().kind();
  const int32_t placeholder = model.tokenizer().find(kind.placeholder);
  if (std::ranges::count(tokens, placeholder) != std::ssize(lengths))
    fail(Fault::kUnsupported, "its tokeniser has no special token {} for images", kind.placeholder);

  const int64_t context = model.decoder().budget().cache.context;
  const bool keeps_placeholder = !kind.filler.empty();
  int64_t image_tokens = 0;
  for (const int64_t length : lengths) image_tokens += length;
  const int64_t size = std::ssize(tokens) + image_tokens - (keeps_placeholder ? 0 : std::ssize(lengths));
  if (size > context) {
    fail(Fault::kLimit, "the prompt has {} tokens, {} of them for images, but the context holds {}", size,
         image_tokens, context);
  }

  const int32_t filler = keeps_placeholder ? filler_of(model, placeholder) : placeholder;
  Integers places;
  for (const int32_t token : std::exchange(tokens, {})) {
    if (token != placeholder || keeps_placeholder) tokens.push_back(token);
    if (token != placeholder) continue;
    places.push_back(std::ssize(tokens));
    tokens.insert(tokens.end(), lengths[places.size() - 1], filler);
  }
  return places;
}

}  // namespace

chat::Message& Conversation::latest() {
  if (messages_.empty()) reject("the conversation has no message to add to");
  return messages_.back();
}

chat::Message& Conversation::latest_of(std::string_view role, std::string_view what) {
  if (latest().role != role)
    reject("message {}: only the role \"{}\" can have {}", messages_.size(), role, what);
  return latest();
}

void Conversation::add_message(std::string role) {
  first_images_.resize(messages_.size() + 1, images_.size());
  messages_.push_back({std::move(role), {}});
}

void Conversation::add_image(const Tensor& image) {
  media::extent_of(image);
  if (images_.size() == kMostImages)
    fail(Fault::kLimit, "a conversation can have at most {} images", kMostImages);
  chat::Message& message = latest();
  images_.push_back(image.clone());
  message.images.push_back(message.content.size());
}

Tensors Conversation::images_of(std::span<const size_t> indices) const {
  Tensors images;
  for (const size_t index : indices) {
    const Tensor* first = images_.data() + first_images_[index];
    images.insert(images.end(), first, first + messages_[index].images.size());
  }
  return images;
}

Prompt prepare_prompt(const ChatModel& model, const Conversation& conversation, chat::ReplyOptions reply,
                      const std::string& cache_key, const RunOptions& options) {
  const auto has_images = [](const chat::Message& message) { return !message.images.empty(); };
  if (std::ranges::any_of(conversation.messages(), has_images))
    model.image_encoder();  // It says why there is none.
  reply.tools = conversation.tools();
  const chat::Rendering rendering = model.chat_template().render(conversation.messages(), reply);
  auto rules = std::make_shared<const chat::ReplyRules>(rendering, reply, model.grammars(), cache_key);
  const Tensors images = conversation.images_of(rendering.order);
  if (images.empty()) return {rendering.encode(), {}, std::move(rules)};

  const ImageEncoder& encoder = model.image_encoder();
  const ImagePlan plan = plan_images(encoder, images);
  Prompt prompt = {rendering.encode(encoder.kind().placeholder, plan.texts), {}, std::move(rules)};
  const Integers places = expand_placeholders(model, plan.lengths, prompt.tokens);
  for (const Tensor& image : images) {
    for (generate::PromptImage& view : encoder.encode(image, cache_key, options)) {
      view.first = places[prompt.images.size()];
      prompt.images.push_back(std::move(view));
    }
  }
  return prompt;
}

}  // namespace doppio::tasks
