// /api/embed, and the older /api/embeddings.
#include "serve/ollama/options.h"
#include "serve/tasks/embedding.h"

namespace doppio::serve {
namespace {

constexpr Member kEmbedParameters[] = {{"dimensions"}, {"input"}, {"keep_alive"}, {"options"}};
constexpr Member kOlderEmbedParameters[] = {{"keep_alive"}, {"options"}, {"prompt"}};

Lease choose_embedder(const Call& call, const Field& body) {
  check_options(body["options"]);
  const Models::Clock::duration keep_alive = read_keep_alive(body["keep_alive"]);
  Lease model = call.choose_model(body["model"], kEmbeds);
  call.models.keep_for(model->card, keep_alive);
  return model;
}

}  // namespace

Response embed_as_ollama(const Call& call) {
  using Clock = std::chrono::steady_clock;
  const Field body = Field::parse(call.request.read_body());
  body.expect_only(kEmbedParameters, TextTask::kParameters);
  const Clock::time_point start = Clock::now();
  const Lease model = choose_embedder(call, body);
  const std::chrono::nanoseconds load_time = Clock::now() - start;

  TextTask task(call, body, *model, model->embedder->info(), true);
  task.options().dimensions = static_cast<uint32_t>(body["dimensions"].integer(0, model->dimensions, 0));
  task.options().normalizes = true;
  Json vectors = Json::array();
  if (!body["input"].is_unset()) {
    const Tensor rows = embed_inputs(call, split_texts(body["input"], kMostTexts), *model->embedder, task);
    const size_t width = rows.shape()[1];
    for (size_t first = 0; first < rows.size(); first += width)
      vectors.append(Json::numbers(rows.data<float>() + first, width));
  }
  Json answer = Json::object({{"model", body["model"].string(model->card.source.name.c_str())},
                              {"total_duration", std::chrono::nanoseconds(Clock::now() - start).count()},
                              {"load_duration", load_time.count()},
                              {"prompt_eval_count", task.tokens()}});
  answer.set("embeddings", std::move(vectors));
  return {answer.dump()};
}

Response embed_one_as_ollama(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  body.expect_only(kOlderEmbedParameters, TextTask::kParameters);
  const Lease model = choose_embedder(call, body);
  if (body["prompt"].is_unset()) return {Json::object({{"embedding", Json::array()}}).dump()};

  TextTask task(call, body, *model, model->embedder->info(), true);
  const Tensor row = embed_inputs(call, {body["prompt"]}, *model->embedder, task);
  return {Json::object({{"embedding", Json::numbers(row.data<float>(), row.size())}}).dump()};
}

}  // namespace doppio::serve
