// /v1/embeddings.
#include "formats/base64.h"
#include "serve/openai/text_task.h"

namespace doppio::serve {
namespace {

constexpr Member kEmbeddingParameters[] = {{"dimensions"}, {"encoding_format"}, {"input"}, {"keep_alive"}};

Json describe_vector(const float* first, size_t count, bool is_base64) {
  if (!is_base64) return Json::numbers(first, count);
  return to_base64({reinterpret_cast<const char*>(first), count * sizeof(float)});
}

Tokens tokens_of(const Field& text, const Embedder& embedder, TextTask& task) {
  if (text.is_list()) return read_text(text, {SIZE_MAX, task.limits().vocabulary_size}, nullptr);
  const Tensor ids = embedder.encode(task.read(text), task.options());
  return {ids.data<int32_t>(), ids.data<int32_t>() + ids.size()};
}

// A text that is too long is refused before any work. A list of tokens is cut at its end.
Tensor embed_inputs(const Call& call, const std::vector<Field>& inputs, const Embedder& embedder,
                    TextTask& task) {
  std::vector<std::string> texts;
  std::vector<Tensor> lists;
  std::vector<int64_t> lengths;
  size_t total = 0;
  for (const Field& input : inputs) {
    if (input.is_list() != inputs[0].is_list()) input.refuse("must have the form that the first input has");
    Tokens tokens = tokens_of(input, embedder, task);
    lengths.push_back(std::ssize(tokens));
    if (!task.cuts()) check_tokens(input, tokens.size(), task.limits());
    tokens.resize(std::min(tokens.size(), task.limits().most_tokens));
    total += tokens.size();
    if (input.is_list()) {
      std::ranges::copy(
          tokens, lists.emplace_back(Tensor::zeros(DOPPIO_INT32, {std::ssize(tokens)})).data<int32_t>());
    } else {
      texts.push_back(input.string());
    }
  }
  task.count(lengths, inputs);
  call.expect_short(total);
  return lists.empty() ? embedder.embed(texts, task.options()).rows
                       : embedder.embed_tokens(lists, task.options());
}

}  // namespace

Response embed(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  const auto suits = [](const ServedModel& model) { return model.embedder.has_value(); };
  const ServedModel& model = choose_model(call.models, body["model"], suits, "a model that embeds text");
  body.expect_only(kEmbeddingParameters, TextTask::kParameters);
  const std::string format = body["encoding_format"].string("float");
  if (format != "float" && format != "base64") body["encoding_format"].refuse("must be float or base64");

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
