#include "serve/openai/messages.h"

#include <fmt/format.h>

#include <doppio/media.hpp>

#include "formats/data_url.h"

namespace doppio::serve {
namespace {

constexpr size_t kMostMessages = 4096;
constexpr uint64_t kMostImageBytes = uint64_t{512} << 20;  // Of one request's, once they are decoded.

constexpr Member kMessageMembers[] = {{"cache_control"}, {"content"}, {"name"}, {"role"}};
constexpr Member kImageMembers[] = {{"url"}, {"detail", R"(["auto", "high"])"}};

class MessageReader {
 public:
  MessageReader(const Call& call, const LanguageModel& model) : call_(call), model_(model) {}

  Turn read(const Field& message) {
    const std::string role = message["role"].string();
    if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
      message["role"].refuse("must be system, developer, user or assistant");
    }
    message.expect_only(kMessageMembers);
    Turn turn = {role == "developer" ? "system" : role};
    const Field content = message["content"];
    if (!content.is_list()) {
      add_text(turn, content.string());
      return turn;
    }
    for (const Field& part : content.items(0, kMostMessages)) {
      const std::string& type = part["type"].string();
      if (type == "text") {
        add_text(turn, part["text"].string());
      } else if (type == "image_url") {
        turn.parts.emplace_back(read_image(part));
      } else {
        part["type"].refuse("can only be text or image_url", "unsupported_parameter");
      }
    }
    return turn;
  }

  size_t text_bytes() const { return text_bytes_; }
  bool has_images() const { return room_ < kMostImageBytes; }

 private:
  // Neighbours are joined by a line feed.
  void add_text(Turn& turn, const std::string& words) {
    text_bytes_ += words.size();
    std::string* last = turn.parts.empty() ? nullptr : std::get_if<std::string>(&turn.parts.back());
    if (last == nullptr) {
      turn.parts.emplace_back(words);
    } else {
      last->append(last->empty() ? "" : "\n").append(words);
    }
  }

  Tensor read_image(const Field& part) {
    if (model_.info().takes_images == 0) refuse_images(part);
    call_.expect_short(SIZE_MAX);
    const Field image = part["image_url"];
    if (!image.is_string()) image.expect_only(kImageMembers);
    const Field url = image.is_string() ? image : image["url"];
    const std::string& address = url.string();
    try {
      // To the library, a limit of zero is its usual one.
      Tensor pixels = decode_image(read_data_url(address), std::max<uint64_t>(room_, 1));
      room_ -= std::min<uint64_t>(pixels.size(), room_);
      return pixels;
    } catch (const std::runtime_error& error) {
      url.refuse(fmt::format("is no usable image: {}", error.what()), "invalid_image");
    }
  }

  // The model says why it takes none.
  void refuse_images(const Field& part) const {
    try {
      model_.prepare({{"user", {Tensor::zeros(DOPPIO_UINT8, {1, 1, 3})}}});
    } catch (const Error& error) {
      part["type"].refuse(fmt::format("can only be text: {}", call_.models.without_path(error.what())),
                          "unsupported_parameter");
    }
  }

  const Call& call_;
  const LanguageModel& model_;
  size_t text_bytes_ = 0;
  uint64_t room_ = kMostImageBytes;
};

}  // namespace

Prompt read_messages(const Field& messages, const Call& call, const LanguageModel& model,
                     const TextLimits& limits, const std::string& cache_key) {
  MessageReader reader(call, model);
  Conversation conversation;
  for (const Field& message : messages.items(1, kMostMessages)) conversation.push_back(reader.read(message));
  check_bytes(messages, reader.text_bytes(), limits);

  try {
    const RunOptions run = {.cancelled = [&] { return call.request.client.has_left(); }};
    const Prompt prompt = model.prepare(conversation, {cache_key, run});
    check_tokens(messages, prompt.tokens().size(), limits);
    return prompt;
  } catch (const Error& error) {
    const doppio_status status = error.status();
    if (status == DOPPIO_ERROR_CANCELLED || status == DOPPIO_ERROR_DEVICE) throw;
    // Such as a template that wants the roles to alternate, or images that the context cannot hold.
    const bool is_too_long = status == DOPPIO_ERROR_LIMIT && reader.has_images();
    throw Refusal(kBadRequest, call.models.without_path(error.what()), "messages",
                  is_too_long ? "context_length_exceeded" : "");
  }
}

}  // namespace doppio::serve
