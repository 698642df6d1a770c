// /api/tags, /api/ps, /api/show and /api/version.
#include <fmt/format.h>

#include <doppio/doppio.hpp>

#include "serve/call.h"
#include "serve/timestamp.h"

namespace doppio::serve {
namespace {

// Clients compare it with the release of Ollama that brought what they need. This one's API was followed.
constexpr const char* kOllamaVersion = "0.32.0";

constexpr CapabilityName kOllamaCapabilities[] = {{kCompletes, "completion"}, {kCallsTools, "tools"},
                                                  {kFillsIn, "insert"},       {kSeesImages, "vision"},
                                                  {kEmbeds, "embedding"},     {kReasons, "thinking"}};
constexpr Member kShowParameters[] = {{"model"}, {"name"}, {"verbose", "[false]"}};

std::string describe_count(uint64_t count) {
  const auto millions = static_cast<double>(count) / 1e6;
  if (count == 0) return "";
  return millions >= 1000 ? fmt::format("{:.1f}B", millions / 1000) : fmt::format("{:.2f}M", millions);
}

Json describe_details(const ModelCard& card) {
  return Json::object({{"parent_model", ""},
                       {"format", card.format},
                       {"family", card.architecture},
                       {"families", Json::array({card.architecture})},
                       {"parameter_size", describe_count(card.parameter_count)},
                       {"quantization_level", "unknown"}});
}

// The digest only tells models apart: hashing their files would take minutes.
Json describe_tag(const ModelCard& card, uint64_t size) {
  const std::string& name = card.source.name;
  const std::string tag = name.find(':') == std::string::npos ? name + ":latest" : name;
  const uint64_t hash =
      std::hash<std::string>()(fmt::format("{} {} {}", name, card.weight_bytes, card.modified));
  return Json::object({{"name", tag},
                       {"model", tag},
                       {"size", size},
                       {"digest", fmt::format("{0:016x}{0:016x}{0:016x}{0:016x}", hash)},
                       {"details", describe_details(card)}});
}

}  // namespace

Response list_tags(const Call& call) {
  Json entries = Json::array();
  for (const ModelCard* card : call.models.cards()) {
    Json entry = describe_tag(*card, card->weight_bytes);
    entry.set("modified_at", timestamp(card->modified));
    entry.set("capabilities", card->list_capabilities(kOllamaCapabilities));
    entries.append(std::move(entry));
  }
  return {Json::object({{"models", entries}}).dump()};
}

// As in Ollama, a model that stays expires in about 290 years.
Response list_running(const Call& call) {
  Json entries = Json::array();
  for (const auto& [model, time_left] : call.models.residents()) {
    Json entry = describe_tag(model->card, model->bytes);
    entry.set("expires_at", timestamp(std::time(nullptr) +
                                      std::chrono::duration_cast<std::chrono::seconds>(time_left).count()));
    entry.set("size_vram", call.settings.is_on_gpu() ? model->bytes : 0);
    entry.set("context_length", model->language ? model->language->info().context : 0);
    entries.append(std::move(entry));
  }
  return {Json::object({{"models", entries}}).dump()};
}

Response show_model(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  body.expect_only(kShowParameters);
  const ModelCard& card =
      call.models.named(body[body["model"].is_unset() && body["name"] ? "name" : "model"].string());
  Json facts = Json::object();
  if (!card.architecture.empty()) {
    facts = Json::object({{"general.architecture", card.architecture},
                          {"general.basename", card.source.name},
                          {"general.parameter_count", card.parameter_count},
                          {card.architecture + ".context_length", card.context.load()}});
  }
  return {Json::object({{"details", describe_details(card)},
                        {"model_info", facts},
                        {"capabilities", card.list_capabilities(kOllamaCapabilities)},
                        {"modified_at", timestamp(card.modified)}})
              .dump()};
}

Response report_ollama_version(const Call&) {
  return {Json::object({{"version", kOllamaVersion}, {"doppio", info().version}}).dump()};
}

}  // namespace doppio::serve
