#include "serve/tasks/token_scores.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/utf8.h"

namespace doppio::serve {
namespace {

Json describe_token(const LanguageModel& model, int32_t token, float logprob) {
  const std::string_view bytes = model.token_bytes(token);
  return Json::object({{"token", spell_token(bytes)},
                       {"logprob", finite_logprob(logprob)},
                       {"bytes", describe_bytes(bytes)}});
}

}  // namespace

Json describe_bytes(std::string_view bytes) {
  Json list = Json::array();
  for (const char byte : bytes) list.append(static_cast<unsigned char>(byte));
  return list;
}

std::string spell_token(std::string_view bytes) {
  if (replace_invalid(bytes) == bytes) return std::string(bytes);
  std::string spelling = "bytes:";
  for (const char byte : bytes) spelling += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return spelling;
}

double finite_logprob(float logprob) {
  constexpr float kLowest = -9999;  // OpenAI's.
  return std::max(logprob, kLowest);
}

Json describe_scores(const LanguageModel& model, const std::vector<TokenScore>& scores) {
  Json list = Json::array();
  for (const TokenScore& score : scores) {
    Json top = Json::array();
    for (const doppio_logprob& other : score.top)
      top.append(describe_token(model, other.token, other.logprob));
    Json entry = describe_token(model, score.token, score.logprob);
    entry.set("top_logprobs", std::move(top));
    list.append(std::move(entry));
  }
  return list;
}

}  // namespace doppio::serve
