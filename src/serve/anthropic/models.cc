// /v1/models, as Anthropic has it.
#include "serve/call.h"
#include "serve/timestamp.h"

namespace doppio::serve {
namespace {

Json anthropic_entry(const ModelCard& card) {
  return Json::object({{"id", card.source.name},
                       {"type", "model"},
                       {"display_name", card.source.name},
                       {"created_at", timestamp(card.modified)},
                       {"lifecycle", "active"}});
}

}  // namespace

Response list_anthropic_models(const Call& call) {
  const std::vector<const ModelCard*>& cards = call.models.cards();
  Json entries = Json::array();
  for (const ModelCard* card : cards) entries.append(anthropic_entry(*card));
  return {Json::object({{"data", entries},
                        {"has_more", false},
                        {"first_id", cards.front()->source.name},
                        {"last_id", cards.back()->source.name}})
              .dump()};
}

Response describe_anthropic_model(const Call& call) {
  return {anthropic_entry(call.models.named(call.model_name)).dump()};
}

}  // namespace doppio::serve
