// /v1/embeddings.
#include <fmt/format.h>

#include <cmath>

#include "serve/openai/openai.h"

namespace doppio::serve {
namespace {

constexpr size_t kMostTexts = 2048;
constexpr Member kEmbeddingParameters[] = {{"dimensions"}, {"encoding_format"}, {"input"},
                                           {"keep_alive"}, {"model"},           {"user"}};

std::string to_base64(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string digits;
  for (size_t start = 0; start < bytes.size(); start += 3) {
    const std::string_view group = bytes.substr(start, 3);
    uint32_t bits = 0;
    for (size_t index = 0; index < group.size(); ++index)
      bits |= static_cast<uint8_t>(group[index]) << (16 - 8 * index);
    for (size_t index = 0; index < 4; ++index) {
      digits += index <= group.size() ? kDigits[bits >> (18 - 6 * index) & 63] : '=';
    }
  }
  return digits;
}

void normalize(Encoder::Vector& vector) {
  const double length = Encoder::length_of(vector);
  if (!std::isfinite(length)) throw Refusal(kServerError, "the model's output is not finite");
  if (length == 0) return;
  for (float& number : vector) number = static_cast<float>(number / length);
}

Json describe_vector(const Encoder::Vector& vector, bool is_base64) {
  if (!is_base64) return Json::numbers(vector.data(), vector.size());
  return to_base64({reinterpret_cast<const char*>(vector.data()), vector.size() * sizeof(float)});
}

std::vector<Tokens> read_texts(const Field& input, const Encoder& encoder) {
  const Tokenizer& tokenizer = encoder.tokenizer();
  const TextLimits limits = {encoder.most_tokens(), tokenizer.info().vocabulary_size};
  std::vector<Tokens> texts;
  for (const Field& text : split_texts(input, kMostTexts)) {
    texts.push_back(
        read_text(text, limits, [&](std::string_view words) { return tokenizer.encode(words).tokens; }));
  }
  return texts;
}

}  // namespace

Response embed(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  const auto suits = [](const ServedModel& model) { return model.encoder != nullptr; };
  const ServedModel& model =
      choose_model(call.models, body["model"], suits, "an ONNX text encoder with a tokenizer.json");
  body.expect_only(kEmbeddingParameters);
  const std::string format = body["encoding_format"].string("float");
  if (format != "float" && format != "base64") body["encoding_format"].refuse("must be float or base64");
  const std::vector<Tokens> texts = read_texts(body["input"], *model.encoder);
  size_t tokens = 0;
  for (const Tokens& text : texts) tokens += text.size();
  call.expect_short(tokens);

  std::vector<Encoder::Vector> vectors =
      model.encoder->embed(texts, [&] { return call.request.client.has_left(); });
  Json data = Json::array();
  for (size_t index = 0; index < vectors.size(); ++index) {
    Encoder::Vector& vector = vectors[index];
    vector.resize(body["dimensions"].integer(1, std::ssize(vector), std::ssize(vector)));
    normalize(vector);
    data.append(Json::object({{"object", "embedding"},
                              {"index", index},
                              {"embedding", describe_vector(vector, format == "base64")}}));
  }
  call.metrics.add(Metric::kPromptTokens, model.label, tokens);
  const Json usage = Json::object({{"prompt_tokens", tokens}, {"total_tokens", tokens}});
  return {Json::object({{"object", "list"}, {"data", data}, {"model", model.source.name}, {"usage", usage}})
              .dump()};
}

}  // namespace doppio::serve
