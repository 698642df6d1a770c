#include "text/tokenizer/implied_pipelines.h"

#include <algorithm>

#include "core/error.h"
#include "formats/base64.h"
#include "formats/utf8.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/steps.h"

namespace doppio::tokenizers {
namespace {

void append_item(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ",").append(item);
}

// As a member of a tokenizer.json.
std::string word_pieces(const std::vector<std::string>& tokens, bool lowers, bool strips_accents,
                        std::string_view unknown) {
  std::string vocabulary;
  for (size_t id = 0; id < tokens.size(); ++id)
    append_item(vocabulary, text("{}:{}", quote_json(tokens[id]), id));
  return text(
      R"("normalizer":{{"type":"BertNormalizer","lowercase":{},"strip_accents":{}}},)"
      R"("pre_tokenizer":{{"type":"BertPreTokenizer"}},"decoder":{{"type":"WordPiece","cleanup":true}},)"
      R"("model":{{"type":"WordPiece","unk_token":{},"vocab":{{{}}}}})",
      lowers, strips_accents == lowers ? "null" : text("{}", strips_accents), quote_json(unknown),
      vocabulary);
}

class GgufVocabulary {
 public:
  explicit GgufVocabulary(const gguf::Metadata& metadata)
      : metadata_(metadata), types_(metadata.integers(keys::kTypes)) {
    for (const std::string_view token : metadata.strings(keys::kTokens))
      tokens_.push_back(replace_invalid(token));
    if (types_.size() != tokens_.size())
      fail(Fault::kInvalidFile, "there are {} tokens, but {} types", tokens_.size(), types_.size());
  }

  // GGUF marks the pieces that start a word, where WordPiece marks the others.
  std::string as_word_pieces() {
    bool is_cased = false;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      std::string& token = tokens_[id];
      if (is(id, TokenType::kControl) || is(id, TokenType::kUnknown)) continue;
      token = token.starts_with(kSpaceMark) ? token.substr(kSpaceMark.size()) : "##" + token;
      is_cased |= token.size() == 1 && token[0] >= 'A' && token[0] <= 'Z';
    }
    const bool lowers = metadata_.flag("tokenizer.ggml.normalizer.lowercase", !is_cased);
    const int64_t unknown = metadata_.integer(keys::kUnknown, -1);
    return word_pieces(tokens_, lowers, metadata_.flag("tokenizer.ggml.normalizer.strip_accents", lowers),
                       unknown >= 0 && unknown < std::ssize(tokens_) ? tokens_[unknown] : "[UNK]");
  }

  std::string as_unigrams() const {
    constexpr const char* kMapKey = "tokenizer.ggml.precompiled_charsmap";
    const std::vector<float> scores = metadata_.reals(keys::kScores);
    if (scores.size() != tokens_.size())
      fail(Fault::kInvalidFile, "there are {} tokens, but {} scores", tokens_.size(), scores.size());
    std::string vocabulary;
    for (size_t id = 0; id < tokens_.size(); ++id)
      append_item(vocabulary, text("[{},{}]", quote_json(tokens_[id]), static_cast<double>(scores[id])));
    const Integers map = metadata_.has(kMapKey) ? metadata_.integers(kMapKey) : Integers();
    const bool squeezes = metadata_.flag("tokenizer.ggml.remove_extra_whitespaces", false);
    return text(R"("normalizer":{{"type":"Precompiled","precompiled_charsmap":"{}"}},)"
                R"("pre_tokenizer":{{"type":"Sequence","pretokenizers":[{})"
                R"({{"type":"Metaspace","replacement":"{}","prepend_scheme":"{}"}}]}},)"
                R"("model":{{"type":"Unigram","unk_id":{},"vocab":[{}]}})",
                to_base64(std::string(map.begin(), map.end())),
                squeezes ? R"({"type":"WhitespaceSplit"},)" : "", kSpaceMark,
                metadata_.flag(keys::kAddsSpace, false) ? "always" : "never",
                metadata_.integer(keys::kUnknown), vocabulary);
  }

  std::string added_tokens() const {
    std::string added;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const bool is_special = is(id, TokenType::kControl) || is(id, TokenType::kUnknown);
      if (!is_special && !is(id, TokenType::kUserDefined)) continue;
      append_item(added, text(R"({{"id":{},"content":{},"special":{},"normalized":{}}})", id,
                              quote_json(tokens_[id]), is_special, !is_special));
    }
    return added;
  }

 private:
  bool is(size_t id, TokenType type) const { return types_[id] == static_cast<int64_t>(type); }

  const gguf::Metadata& metadata_;
  Integers types_;
  std::vector<std::string> tokens_;
};

}  // namespace

Json pipeline_of_word_list(std::string_view lines) {
  std::vector<std::string> tokens;
  while (!lines.empty()) {
    std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    if (line.ends_with('\r')) line.remove_suffix(1);
    tokens.emplace_back(line);
  }
  const auto id_of = [&](const char* token) {
    const auto found = std::ranges::find(tokens, token);
    if (found == tokens.end()) fail(Fault::kUnsupported, "it has no {}, so it is not BERT's", token);
    return found - tokens.begin();
  };
  return Json::parse(
      text(R"({{{},"post_processor":{{"type":"BertProcessing","cls":["",{}],"sep":["",{}]}}}})",
           word_pieces(tokens, true, true, "[UNK]"), id_of("[CLS]"), id_of("[SEP]")));
}

std::optional<Json> pipeline_of_encoder(const gguf::Metadata& metadata) {
  const std::string kind = metadata.string(keys::kModel, "");
  if (kind != keys::kWordPiece && kind != keys::kUnigram) return {};
  GgufVocabulary vocabulary(metadata);
  const std::string steps = kind == keys::kWordPiece ? vocabulary.as_word_pieces() : vocabulary.as_unigrams();
  return Json::parse(text(R"({{{},"added_tokens":[{}]}})", steps, vocabulary.added_tokens()));
}

}  // namespace doppio::tokenizers
