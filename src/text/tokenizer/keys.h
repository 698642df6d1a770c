// How a tokeniser is stored in GGUF's metadata.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace doppio::tokenizers {

// The numbers are SentencePiece's.
enum class TokenType : int64_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

namespace keys {

constexpr const char* kModel = "tokenizer.ggml.model";
constexpr const char* kFamily = "tokenizer.ggml.pre";
constexpr const char* kTokens = "tokenizer.ggml.tokens";
constexpr const char* kTypes = "tokenizer.ggml.token_type";
constexpr const char* kScores = "tokenizer.ggml.scores";
constexpr const char* kMerges = "tokenizer.ggml.merges";
constexpr const char* kBos = "tokenizer.ggml.bos_token_id";
constexpr const char* kEos = "tokenizer.ggml.eos_token_id";
constexpr const char* kAllEos = "tokenizer.ggml.eos_token_ids";  // Ollama's.
constexpr const char* kEndOfTurn = "tokenizer.ggml.eot_token_id";
constexpr const char* kEndOfMessage = "tokenizer.ggml.eom_token_id";
constexpr const char* kUnknown = "tokenizer.ggml.unknown_token_id";
constexpr const char* kPadding = "tokenizer.ggml.padding_token_id";
constexpr const char* kAddsBos = "tokenizer.ggml.add_bos_token";
constexpr const char* kAddsEos = "tokenizer.ggml.add_eos_token";
constexpr const char* kAddsSpace = "tokenizer.ggml.add_space_prefix";
constexpr const char* kPrependScheme = "tokenizer.ggml.metaspace.prepend_scheme";
constexpr const char* kIsComposed = "tokenizer.ggml.normalizer.nfc";
constexpr const char* kSuppressed = "tokenizer.ggml.suppress_tokens";
constexpr const char* kCleansSpaces = "tokenizer.ggml.clean_spaces";  // Only written, for llama.cpp.
constexpr const char* kChatTemplate = "tokenizer.chat_template";
constexpr const char* kToolTemplate = "tokenizer.chat_template.tool_use";

// By transformers' names.
constexpr std::pair<const char*, const char*> kSpecialTokenIds[] = {
    {"bos_token", kBos},
    {"eos_token", kEos},
    {"unk_token", kUnknown},
    {"pad_token", kPadding},
    {"sep_token", "tokenizer.ggml.seperator_token_id"},
    {"cls_token", "tokenizer.ggml.cls_token_id"},
    {"mask_token", "tokenizer.ggml.mask_token_id"}};

// A GGUF file often names only one of the tokens that its model stops with, so llama.cpp goes by these too.
constexpr std::string_view kUsualEnds[] = {"<|endoftext|>",
                                           "<|end_of_text|>",
                                           "<|eot_id|>",
                                           "<|eom_id|>",
                                           "<|eot|>",
                                           "<|im_end|>",
                                           "<|end|>",
                                           "<end_of_turn>",
                                           "<end_of_utterance>",
                                           "<turn|>",
                                           "<|tool_response>",
                                           "<eos>",
                                           "<EOT>",
                                           "[EOT]",
                                           "[EOS]",
                                           "<\uFF5Cend\u2581of\u2581sentence\uFF5C>"};

// Ours; docs/model-files.md describes them.
constexpr const char* kPipeline = "tokenizer.doppio.pipeline";
constexpr const char* kEndTokens = "tokenizer.doppio.end_token_ids";
constexpr const char* kSpecialTokens = "tokenizer.doppio.special_tokens";
constexpr const char* kControlTokens = "tokenizer.doppio.chat_control_tokens";
constexpr const char* kStopStrings = "tokenizer.doppio.stop_strings";
constexpr const char* kStripping = "tokenizer.doppio.space_stripping_token_ids";

// kModel's values, and kFamily's when the writer did not know it.
constexpr const char* kByteLevel = "gpt2";
constexpr const char* kSentencePiece = "llama";
constexpr const char* kGemma4 = "gemma4";
constexpr const char* kWordPiece = "bert";
constexpr const char* kUnigram = "t5";
constexpr const char* kNoFamily = "default";

}  // namespace keys
}  // namespace doppio::tokenizers
