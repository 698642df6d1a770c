#include "serve/call.h"

#include <fmt/format.h>

#include <algorithm>

namespace doppio::serve {
namespace {

// What a short request may take.
constexpr size_t kShortTokens = 512;
constexpr auto kShortRun = std::chrono::seconds(2);

const char* describe_suitable(Capability capability) {
  switch (capability) {
    case kEmbeds:
      return "a model that embeds text";
    case kScores:
      return "a model that scores text";
    case kTranscribes:
      return "a Whisper model";
    case kSpeaks:
      return "a voice that can speak";
    default:
      return "a language model";
  }
}

}  // namespace

Lease Call::choose_model(const Field& name, Capability capability) const {
  const auto& cards = models.cards();
  const auto may_suit = [&](const ModelCard* card) { return card->may(capability); };
  const bool is_implied = !name && std::ranges::count_if(cards, may_suit) == 1;
  const ModelCard& card = is_implied ? **std::ranges::find_if(cards, may_suit) : models.named(name.string());
  Lease model = may_suit(&card) ? acquire(card) : nullptr;
  if (!model || !card.can(capability))
    name.refuse(fmt::format("\"{}\" is not {}", card.source.name, describe_suitable(capability)));
  return model;
}

Lease Call::acquire(const ModelCard& card) const {
  return models.acquire(card, [this] {
    if (request.client.has_left()) throw client_left();
    expect_short(SIZE_MAX);
  });
}

void Call::expect_short(size_t tokens) const {
  if (has_spare_place && tokens > kShortTokens) throw queue.refusal();
}

std::vector<Tensors> Call::run(Batcher& batcher, const std::vector<Tensors>& inputs) const {
  const auto deadline = std::chrono::steady_clock::now() + kShortRun;
  const auto is_late = [&] { return has_spare_place && std::chrono::steady_clock::now() > deadline; };
  try {
    return batcher.run(inputs, [&] { return request.client.has_left() || is_late(); });
  } catch (const std::exception&) {
    if (is_late()) throw queue.refusal();
    throw;
  }
}

}  // namespace doppio::serve
