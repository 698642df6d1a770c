#include "serve/openai/choices.h"

#include <ctime>

namespace doppio::serve {
namespace {

Json finish_reason(const Reply* reply) {
  if (reply == nullptr || reply->finish == DOPPIO_FINISH_NOT) return {};
  if (reply->is_cut()) return "length";
  return reply->calls_so_far > 0 ? "tool_calls" : "stop";
}

Json number_choice(size_t index, Json choice, const Reply* ending) {
  choice.set("index", index);
  choice.set("finish_reason", finish_reason(ending));
  return choice;
}

Json describe_completion_usage(const Usage& usage) {
  return Json::object(
      {{"prompt_tokens", usage.prompt_tokens},
       {"completion_tokens", usage.generated_tokens},
       {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
       {"prompt_tokens_details", Json::object({{"cached_tokens", usage.cached_tokens}})},
       {"completion_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning_tokens}})}});
}

}  // namespace

ChoiceWriter::ChoiceWriter(const Job& job, const Field& body, const char* id_prefix, const char* object)
    : head_(Json::object({{"id", random_id(id_prefix)},
                          {"object", object},
                          {"created", std::time(nullptr)},
                          {"model", job.model->card.source.name}})),
      has_usage_(body["stream_options"]["include_usage"].boolean(false) || !job.streams) {}

Json ChoiceWriter::whole(const std::vector<Reply>& choices, const Usage& usage) {
  Json list = Json::array();
  for (size_t index = 0; index < choices.size(); ++index)
    list.append(number_choice(index, describe_choice(index, choices[index]), &choices[index]));
  return wrap(std::move(list), describe_completion_usage(usage));
}

std::string ChoiceWriter::chunk(size_t index, Json choice, const Reply* ending) const {
  Json list = Json::array();
  list.append(number_choice(index, std::move(choice), ending));
  return event(wrap(std::move(list), {}).dump());
}

std::string ChoiceWriter::end(const Usage& usage) {
  return (has_usage_ ? event(wrap(Json::array(), describe_completion_usage(usage)).dump()) : "") +
         event("[DONE]");
}

Json ChoiceWriter::wrap(Json choices, Json usage) const {
  Json object = head_;
  object.set("choices", std::move(choices));
  if (has_usage_) object.set("usage", std::move(usage));
  return object;
}

}  // namespace doppio::serve
