// /v1/models.
#include "serve/call.h"

namespace doppio::serve {
namespace {

constexpr CapabilityName kCapabilityNames[] = {
    {kCompletes, "completion"},      {kChats, "chat"},     {kSeesImages, "images"},  {kCallsTools, "tools"},
    {kReasons, "reasoning"},         {kFillsIn, "infill"}, {kEmbeds, "embeddings"},  {kScores, "scores"},
    {kTranscribes, "transcription"}, {kSpeaks, "speech"},  {kRunsTensors, "tensors"}};

Json model_entry(const ModelCard& card) {
  return Json::object({{"id", card.source.name},
                       {"object", "model"},
                       {"created", card.modified},
                       {"owned_by", "doppio"},
                       {"capabilities", card.list_capabilities(kCapabilityNames)}});
}

}  // namespace

Response list_models(const Call& call) {
  Json entries = Json::array();
  for (const ModelCard* card : call.models.cards()) entries.append(model_entry(*card));
  return {Json::object({{"object", "list"}, {"data", entries}}).dump()};
}

Response describe_model(const Call& call) { return {model_entry(call.models.named(call.model_name)).dump()}; }

}  // namespace doppio::serve
