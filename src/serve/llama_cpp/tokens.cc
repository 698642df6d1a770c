// llama-server's /tokenize and /detokenize.
#include "serve/tasks/texts.h"
#include "serve/tasks/token_scores.h"

namespace doppio::serve {
namespace {

constexpr Member kTokenizeParameters[] = {
    {"add_special"}, {"content"}, {"model"}, {"parse_special"}, {"with_pieces"}};
constexpr Member kDetokenizeParameters[] = {{"model"}, {"tokens"}};
constexpr size_t kMostTokensToSpell = size_t{1} << 20;

// A piece that is not whole characters is a list of bytes.
Json describe_pieces(const LanguageModel& model, const Tokens& tokens) {
  Json list = Json::array();
  for (const int32_t token : tokens) {
    const std::string_view bytes = model.token_bytes(token);
    list.append(Json::object(
        {{"id", token}, {"piece", spell_token(bytes) == bytes ? Json(bytes) : describe_bytes(bytes)}}));
  }
  return list;
}

}  // namespace

Response tokenize(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  body.expect_only(kTokenizeParameters);
  const Lease served = call.choose_model(body["model"], kCompletes);
  const LanguageModel& model = *served->language;
  const std::string content = body["content"].string("");
  check_bytes(body["content"], content.size(), TextLimits::for_counting(model));
  const Tokens tokens =
      model.tokenize(content, body["add_special"].boolean(false), body["parse_special"].boolean(true));

  Json answer = Json::object();
  if (body["with_pieces"].boolean(false)) {
    check_tokens(body["content"], std::max<size_t>(tokens.size(), 1), {kMostTokensToSpell, 0});
    answer.set("tokens", describe_pieces(model, tokens));
  } else {
    answer.set("tokens", tokens);
  }
  return {answer.dump()};
}

// Control tokens are spelled out.
Response detokenize(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  body.expect_only(kDetokenizeParameters);
  const Lease served = call.choose_model(body["model"], kCompletes);
  const LanguageModel& model = *served->language;
  std::string content;
  if (const Field list = body["tokens"]; !list.is_unset()) {
    const Tokens tokens = read_tokens(list, model.info().vocabulary_size);
    check_tokens(list, std::max<size_t>(tokens.size(), 1), {kMostTokensToSpell, 0});
    for (const int32_t token : tokens) content += model.token_bytes(token);
  }
  return {Json::object({{"content", content}}).dump()};
}

}  // namespace doppio::serve
