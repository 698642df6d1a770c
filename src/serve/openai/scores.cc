// /v1/rerank, as Cohere and Jina have it, and /v1/classify, as vLLM has it.
#include <algorithm>
#include <numeric>

#include "serve/tasks/text_task.h"

namespace doppio::serve {
namespace {

constexpr Member kRerankParameters[] = {
    {"documents"}, {"priority"}, {"query"}, {"return_documents"}, {"top_n"}};
constexpr Member kClassifyParameters[] = {{"input"}};

std::vector<std::string> read_all(const std::vector<Field>& fields, TextTask& task) {
  std::vector<std::string> texts;
  texts.reserve(fields.size());
  for (const Field& field : fields) texts.push_back(task.read(field));
  return texts;
}

}  // namespace

Response rerank(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  const Lease model = call.choose_model(body["model"], kScores);
  body.expect_only(kRerankParameters, TextTask::kParameters);
  TextTask task(call, body, *model, model->classifier->info(), true);
  std::vector<Field> documents = body["documents"].items(1, kMostTexts);
  for (Field& document : documents) document = document.is_string() ? document : document["text"];
  const std::vector<std::string> texts = read_all(documents, task);
  const size_t most = body["top_n"].integer(1, INT32_MAX, INT32_MAX);
  const bool returns_documents = body["return_documents"].boolean(false);

  // The query is tokenised again with each text.
  const Field query = body["query"];
  check_bytes(query, query.string().size(), task.limits());
  const TextResults results = model->classifier->rerank(task.read(query), texts, task.options());
  task.count(results.lengths, documents);
  const float* scores = results.rows.data<float>();
  std::vector<size_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  order.resize(std::min(most, order.size()));

  Json entries = Json::array();
  for (const size_t index : order) {
    Json entry = Json::object({{"relevance_score", scores[index]}});
    if (returns_documents) entry.set("document", Json::object({{"text", texts[index]}}));
    entries.append(task.describe(index, std::move(entry)));
  }
  return task.answer("results", std::move(entries));
}

Response classify(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  const Lease model = call.choose_model(body["model"], kScores);
  body.expect_only(kClassifyParameters, TextTask::kParameters);
  const doppio_task_info& info = model->classifier->info();
  TextTask task(call, body, *model, info, false);
  const std::vector<Field> inputs = split_texts(body["input"], kMostTexts);
  const TextResults results = model->classifier->classify(read_all(inputs, task), task.options());
  task.count(results.lengths, inputs);

  const size_t width = results.rows.shape()[1];
  Json entries = Json::array();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const float* row = results.rows.data<float>() + index * width;
    const size_t best = std::max_element(row, row + width) - row;
    const Json label = info.label_count == width ? Json(info.labels[best]) : Json();
    entries.append(task.describe(
        index,
        Json::object({{"label", label}, {"probs", Json::numbers(row, width)}, {"num_classes", width}})));
  }
  return task.answer("data", std::move(entries));
}

}  // namespace doppio::serve
