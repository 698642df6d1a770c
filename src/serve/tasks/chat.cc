#include "serve/tasks/chat.h"

#include <fmt/format.h>

#include <algorithm>
#include <doppio/media.hpp>

#include "formats/base64.h"
#include "formats/data_url.h"
#include "serve/tasks/texts.h"

namespace doppio::serve {
namespace {

constexpr uint64_t kMostImageBytes = uint64_t{512} << 20;  // Of one request's, once they are decoded.

void append_line(std::string& text, const std::string& line) {
  text.append(text.empty() ? "" : "\n").append(line);
}

}  // namespace

void Chat::begin_turn(const std::string& role) {
  conversation_.push_back({role == "developer" ? "system" : role});
}

void Chat::continue_turn(const std::string& role) {
  begin_turn(role);
  if (conversation_.size() > 1 && conversation_.end()[-2].role == conversation_.back().role)
    conversation_.pop_back();
}

void Chat::begin_result(const std::string& call_id) {
  begin_turn("tool");
  conversation_.back().call_id = call_id;
}

void Chat::add_text(const std::string& words) {
  text_bytes_ += words.size();
  std::vector<Turn::Part>& parts = conversation_.back().parts;
  std::string* last = parts.empty() ? nullptr : std::get_if<std::string>(&parts.back());
  if (last == nullptr) {
    parts.emplace_back(words);
  } else {
    append_line(*last, words);
  }
}

void Chat::add_reasoning(const std::string& words) {
  text_bytes_ += words.size();
  if (!words.empty()) append_line(conversation_.back().reasoning, words);
}

void Chat::add_call(const std::string& id, const Field& name, const Field& arguments) {
  std::string text = "{}";
  if (!arguments.is_unset()) text = arguments.is_string() ? arguments.string() : arguments.object_text();
  text_bytes_ += name.string().size() + text.size();
  conversation_.back().calls.push_back({id, name.string(), std::move(text)});
}

// The model says why it takes none.
void Chat::expect_images(const Field& place) const {
  if (job_.language().info().takes_images != 0) return;
  try {
    job_.language().prepare({{"user", {Tensor::zeros(DOPPIO_UINT8, {1, 1, 3})}}});
  } catch (const Error& error) {
    place.refuse(fmt::format("can only be text: {}", call_.models.without_path(error.what())), kUnsupported);
  }
}

void Chat::add_image_url(const Field& url) {
  add_image(url, [&] { return read_data_url(url.string()); });
}

void Chat::add_image_base64(const Field& digits) {
  add_image(digits, [&] {
    std::optional<std::string> file = from_base64(digits.string());
    if (!file) throw std::runtime_error("it is not in base64");
    return std::move(*file);
  });
}

void Chat::add_image(const Field& field, const std::function<std::string()>& read_file) {
  call_.expect_short(SIZE_MAX);
  try {
    // To the library, a limit of zero is its usual one.
    Tensor pixels = decode_image(read_file(), kMostImageBytes - std::min(image_bytes_, kMostImageBytes - 1));
    image_bytes_ += pixels.size();
    conversation_.back().parts.emplace_back(std::move(pixels));
  } catch (const Refusal&) {
    throw;
  } catch (const std::runtime_error& error) {
    field.refuse(fmt::format("is no usable image: {}", error.what()), "invalid_image");
  }
}

void Chat::add_tool(const Field& tool, const Field& schema) {
  const Tool& added = options_.tools.emplace_back(Tool{tool["name"].string(), tool["description"].string(""),
                                                       schema.is_unset() ? "" : schema.object_text()});
  text_bytes_ += added.name.size() + added.description.size() + added.parameters.size();
}

void Chat::choose_tools(doppio_tool_choice choice, const Field& place) {
  if (choice == DOPPIO_TOOLS_REQUIRED && options_.tools.empty()) place.refuse("needs tools");
  options_.tool_choice = choice;
}

void Chat::allow_tool(const Field& name) {
  if (std::ranges::count(options_.tools, name.string(), &Tool::name) == 0)
    name.refuse("is not among the tools");
  options_.allowed_tools.push_back(name.string());
}

void Chat::read_effort(const Field& effort) {
  if (effort.is_unset()) return;
  const std::string level = effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  options_.reasoning = level == "none" ? DOPPIO_REASONING_OFF : DOPPIO_REASONING_ON;
  if (level == "none") return;
  options_.reasoning_effort = level == "minimal"                   ? "low"
                              : level == "xhigh" || level == "max" ? "high"
                                                                   : level;
}

void Chat::read_budget(const Field& budget) {
  const int64_t tokens = budget.integer(-1, INT32_MAX, -1);
  if (tokens == 0) options_.reasoning = DOPPIO_REASONING_OFF;
  if (tokens > 0) options_.reasoning_budget = static_cast<uint32_t>(tokens);
}

void Chat::read_template_arguments(const Field& arguments) {
  if (arguments.is_unset()) return;
  options_.template_arguments = arguments.object_text();
  text_bytes_ += options_.template_arguments.size();
}

void Chat::continue_last_reply() {
  options_.continues = !conversation_.empty() && conversation_.back().role == "assistant" &&
                       conversation_.back().calls.empty();
}

Prompt Chat::prepare(const Field& messages, size_t most_tokens) {
  check_bytes(messages, text_bytes_, {most_tokens, 0});
  options_.cache_key = job_.options.cache_key;
  options_.run.cancelled = [&client = call_.request.client] { return client.has_left(); };
  try {
    return job_.language().prepare(conversation_, options_);
  } catch (const Error& error) {
    const doppio_status status = error.status();
    if (status == DOPPIO_ERROR_CANCELLED || status == DOPPIO_ERROR_DEVICE) throw;
    // Such as a template that wants the roles to alternate, or images that the context cannot hold.
    const bool is_too_long = status == DOPPIO_ERROR_LIMIT && image_bytes_ > 0;
    throw Refusal(kBadRequest, call_.models.without_path(error.what()), messages.name(),
                  is_too_long ? kTooLong : "");
  }
}

void Chat::finish(const Field& messages) {
  const TextLimits limits = TextLimits::of(job_.language());
  const Prompt prompt = prepare(messages, limits.most_tokens);
  job_.inputs.push_back({prompt.tokens(), prompt});
  check_tokens(messages, job_.inputs.back().tokens.size(), limits);
  // The pixels go before the wait.
  conversation_.clear();
}

size_t Chat::count_tokens(const Field& messages) {
  return prepare(messages, TextLimits::for_counting(job_.language()).most_tokens).tokens().size();
}

}  // namespace doppio::serve
