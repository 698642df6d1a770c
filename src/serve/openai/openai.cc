#include "serve/openai/openai.h"

#include <fmt/format.h>

#include <algorithm>

namespace doppio::serve {
namespace {

// Far above any real text's mean.
constexpr size_t kMostBytesForToken = 64;
constexpr const char* kTooLong = "context_length_exceeded";

Json entry_of(const ServedModel& model, const Models& models) {
  return Json::object({{"id", model.source.name},
                       {"object", "model"},
                       {"created", models.load_time()},
                       {"owned_by", "doppio"}});
}

}  // namespace

Response list_models(const Call& call) {
  Json entries = Json::array();
  for (const ServedModel& model : call.models.all()) entries.append(entry_of(model, call.models));
  return {Json::object({{"object", "list"}, {"data", entries}}).dump()};
}

Response describe_model(const Call& call) {
  return {entry_of(call.models.named(call.model_name), call.models).dump()};
}

const ServedModel& choose_model(const Models& models, const Field& name, bool (*suits)(const ServedModel&),
                                const char* kind) {
  const std::vector<ServedModel>& all = models.all();
  if (!name && std::count_if(all.begin(), all.end(), suits) == 1)
    return *std::find_if(all.begin(), all.end(), suits);
  const ServedModel& model = models.named(name.string());
  if (!suits(model)) name.refuse(fmt::format("\"{}\" is not {}", model.source.name, kind));
  return model;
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

std::vector<Field> split_texts(const Field& texts, size_t most) {
  const bool is_several = texts.is_list() && (texts.first().is_string() || texts.first().is_list());
  return is_several ? texts.items(1, most) : std::vector{texts};
}

Tokens read_text(const Field& text, const TextLimits& limits,
                 const std::function<Tokens(std::string_view)>& encode) {
  Tokens tokens;
  if (text.is_list()) {
    for (const uint64_t id : text.flatten<uint64_t>()) {
      if (id >= limits.vocabulary_size) {
        text.refuse(fmt::format("has the token {}, but the vocabulary has {}", id, limits.vocabulary_size));
      }
      tokens.push_back(static_cast<int32_t>(id));
    }
  } else {
    check_bytes(text, text.string().size(), limits);
    tokens = encode(text.string());
  }
  check_tokens(text, tokens.size(), limits);
  return tokens;
}

}  // namespace doppio::serve
