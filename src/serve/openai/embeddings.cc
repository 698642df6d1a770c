// /v1/embeddings.
#include "formats/base64.h"
#include "serve/tasks/embedding.h"

namespace doppio::serve {
namespace {

constexpr Member kEmbeddingParameters[] = {{"dimensions"}, {"encoding_format"}, {"input"}, {"keep_alive"}};

Json describe_vector(const float* first, size_t count, bool is_base64) {
  if (!is_base64) return Json::numbers(first, count);
  return to_base64({reinterpret_cast<const char*>(first), count * sizeof(float)});
}

}  // namespace

Response embed(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  const Lease lease = call.choose_model(body["model"], kEmbeds);
  const ServedModel& model = *lease;
  body.expect_only(kEmbeddingParameters, TextTask::kParameters);
  const std::string format = body["encoding_format"].one_of({"float", "base64"}, "float");

  TextTask task(call, body, model, model.embedder->info(), false);
  task.options().dimensions = static_cast<uint32_t>(body["dimensions"].integer(1, model.dimensions, 0));
  task.options().normalizes = true;
  const Tensor rows = embed_inputs(call, split_texts(body["input"], kMostTexts), *model.embedder, task);
  const size_t width = rows.shape()[1];
  Json data = Json::array();
  for (size_t index = 0; index * width < rows.size(); ++index) {
    Json entry = Json::object({{"object", "embedding"}});
    entry.set("embedding", describe_vector(rows.data<float>() + index * width, width, format == "base64"));
    data.append(task.describe(index, std::move(entry)));
  }
  return task.answer("data", std::move(data));
}

}  // namespace doppio::serve
