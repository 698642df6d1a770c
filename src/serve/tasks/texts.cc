#include "serve/tasks/texts.h"

#include <fmt/format.h>

#include <algorithm>

namespace doppio::serve {
namespace {

// Far above any real text's mean.
constexpr size_t kMostBytesForToken = 64;

}  // namespace

TextLimits TextLimits::for_counting(const LanguageModel& model) {
  constexpr uint32_t kFewestTokens = 1 << 16;
  return {std::max(model.info().context, kFewestTokens), model.info().vocabulary_size};
}

void check_bytes(const Field& text, size_t count, const TextLimits& limits) {
  if (count <= limits.most_tokens * kMostBytesForToken) return;
  text.refuse(
      fmt::format("is too long: {} bytes, where the model takes {} tokens", count, limits.most_tokens),
      kTooLong);
}

void check_tokens(const Field& text, size_t count, const TextLimits& limits) {
  if (count == 0) text.refuse("is empty");
  if (count <= limits.most_tokens) return;
  text.refuse(fmt::format("is too long: {} tokens, where the model takes {}", count, limits.most_tokens),
              kTooLong);
}

Tokens read_tokens(const Field& list, size_t vocabulary_size) {
  Tokens tokens;
  for (const uint64_t id : list.flatten<uint64_t>()) {
    if (id >= vocabulary_size)
      list.refuse(fmt::format("has the token {}, but the vocabulary has {}", id, vocabulary_size));
    tokens.push_back(static_cast<int32_t>(id));
  }
  return tokens;
}

std::vector<Field> split_texts(const Field& texts, size_t most) {
  const bool is_several = texts.is_list() && (texts.first().is_string() || texts.first().is_list());
  return is_several ? texts.items(1, most) : std::vector{texts};
}

Tokens read_text(const Field& text, const TextLimits& limits,
                 const std::function<Tokens(std::string_view)>& encode) {
  Tokens tokens;
  if (text.is_list()) {
    tokens = read_tokens(text, limits.vocabulary_size);
  } else {
    check_bytes(text, text.string().size(), limits);
    tokens = encode(text.string());
  }
  check_tokens(text, tokens.size(), limits);
  return tokens;
}

Tokens read_prompt(const Call& call, const LanguageModel& model, const Field& text, const Field& suffix) {
  const TextLimits limits = TextLimits::of(model);
  if (suffix.is_unset())
    return read_text(text, limits, [&](std::string_view words) { return model.encode(words); });

  const std::string prefix = text.string("");
  check_bytes(text, prefix.size() + suffix.string().size(), limits);
  try {
    Tokens tokens = model.encode_infill(prefix, suffix.string());
    check_tokens(text, tokens.size(), limits);
    return tokens;
  } catch (const Error& error) {
    suffix.refuse("is not supported: " + call.models.without_path(error.what()), kUnsupported);
  }
}

}  // namespace doppio::serve
