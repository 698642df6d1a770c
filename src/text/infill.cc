#include "text/infill.h"

#include <algorithm>

#include "formats/gguf/metadata.h"
#include "formats/utf8.h"
#include "text/marked_text.h"

namespace doppio {
namespace {

// Each row has the tokens before the prefix, the suffix and the middle.
constexpr std::string_view kInfillSpellings[][3] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},
    {"<\uFF5Cfim\u2581begin\uFF5C>", "<\uFF5Cfim\u2581hole\uFF5C>", "<\uFF5Cfim\u2581end\uFF5C>"},
    {"\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>"},
    {"<PRE>", "<SUF>", "<MID>"}};

// The present key and the earlier one, for each column above.
constexpr const char* kInfillKeys[3][2] = {
    {"tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id"},
    {"tokenizer.ggml.fim_suf_token_id", "tokenizer.ggml.suffix_token_id"},
    {"tokenizer.ggml.fim_mid_token_id", "tokenizer.ggml.middle_token_id"}};

// Vocabularies do not always mark these as special.
constexpr std::string_view kMiddleEnds[] = {"<|fim_pad|>", "<|file_sep|>", "<|file_separator|>",
                                            "<|repo_name|>", "\u2581<EOT>"};

int32_t find_infill_token(const gguf::Metadata& metadata, const tokenizers::Tokenizer& tokenizer,
                          int column) {
  for (const char* key : kInfillKeys[column]) {
    const int64_t token = metadata.integer(key, -1);
    if (token >= 0 && token < tokenizer.size()) return static_cast<int32_t>(token);
  }
  for (const auto& row : kInfillSpellings) {
    if (const int32_t token = tokenizer.find(row[column]); token >= 0) return token;
  }
  return -1;
}

}  // namespace

std::optional<Infill> Infill::find(const gguf::Metadata& metadata, const tokenizers::Tokenizer& tokenizer) {
  Infill infill(tokenizer);
  infill.prefix_ = find_infill_token(metadata, tokenizer, 0);
  infill.suffix_ = find_infill_token(metadata, tokenizer, 1);
  infill.middle_ = find_infill_token(metadata, tokenizer, 2);
  if (std::min({infill.prefix_, infill.suffix_, infill.middle_}) < 0) return std::nullopt;

  infill.controls_ = tokenizer.find_controls("");
  for (const int32_t token : {infill.prefix_, infill.suffix_, infill.middle_}) infill.controls_[token] = true;
  for (const std::string_view spelling : kMiddleEnds) {
    if (const int32_t token = tokenizer.find(spelling); token >= 0) infill.controls_[token] = true;
  }
  return infill;
}

std::vector<int32_t> Infill::encode_quoted(std::string_view characters) const {
  return tokenizer_.encode_chat({std::string(characters), true}, controls_);
}

std::vector<int32_t> Infill::encode(std::string_view prefix, std::string_view suffix) const {
  expect_utf8(prefix, "the prompt");
  expect_utf8(suffix, "the suffix");
  std::vector<int32_t> tokens = encode_quoted(prefix);
  tokens.insert(tokens.begin(), prefix_);
  tokens.push_back(suffix_);
  if (const int32_t opening = tokenizer_.opening(); opening >= 0) tokens.insert(tokens.begin(), opening);

  // SentencePiece puts a space before a text, but the suffix is not the start of one. A line break takes that
  // space, and merges with nothing there.
  const std::string lead = tokenizer_.drops_first_space() ? "\n" : "";
  const std::vector<int32_t> dropped = encode_quoted(lead);
  std::vector<int32_t> rest = encode_quoted(lead + std::string(suffix));
  if (std::ranges::mismatch(dropped, rest).in1 == dropped.end()) {
    rest.erase(rest.begin(), rest.begin() + std::ssize(dropped));
  } else {
    rest = encode_quoted(suffix);
  }
  tokens.insert(tokens.end(), rest.begin(), rest.end());
  tokens.push_back(middle_);
  return tokens;
}

}  // namespace doppio
