#include "cli/commands/chat_state.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "cli/usage_error.h"
#include "core/pending_file.h"

namespace doppio::cli {
namespace {

bool is_same_part(const Turn::Part& left, const Turn::Part& right) {
  if (left.index() != right.index()) return false;
  if (const auto* text = std::get_if<std::string>(&left)) return *text == std::get<std::string>(right);
  const auto& image = std::get<Tensor>(left);
  const auto& other = std::get<Tensor>(right);
  return image.dtype() == other.dtype() && image.shape() == other.shape() &&
         std::memcmp(image.data<uint8_t>(), other.data<uint8_t>(), image.size()) == 0;
}

bool starts_alike(const Turn& saved, const Turn& given) {
  return saved.role == given.role &&
         std::ranges::mismatch(given.parts, saved.parts, is_same_part).in1 == given.parts.end();
}

}  // namespace

void claim_state_file(const std::string& path) {
  if (path.empty()) throw UsageError("--state needs a file's name");
  const PendingFile trial(path);
}

void resume_chat(const std::string& path, const LanguageModel& model, ReplyRequest& request) {
  if (!std::filesystem::exists(path) || std::filesystem::is_empty(path)) return;
  State state = load_state(path, model);
  if (!state.tokens.empty()) throw std::runtime_error(path + ": it holds a plain text, and no conversation");
  if (state.messages.empty()) return;
  if (!request.opening.empty() && !starts_alike(state.messages[0], request.opening[0]))
    throw std::runtime_error(
        path + ": its conversation did not start with this --system message; leave the flag out");

  // Images that it has been shown already are not shown again.
  const auto has_them = [&](const Turn& saved) { return starts_alike(saved, request.question); };
  if (std::ranges::any_of(state.messages, has_them)) request.question.parts.clear();
  if (request.prompt.tools.empty()) request.prompt.tools = std::move(state.tools);
  request.generation.seed += std::ranges::count(state.messages, "assistant", &Turn::role);
  request.opening = std::move(state.messages);
}

}  // namespace doppio::cli
