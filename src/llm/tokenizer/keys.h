// How a tokeniser is stored in GGUF's metadata.
#pragma once

#include <cstdint>

namespace doppio::llm {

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
constexpr const char* kEndOfTurn = "tokenizer.ggml.eot_token_id";
constexpr const char* kEndOfMessage = "tokenizer.ggml.eom_token_id";
constexpr const char* kUnknown = "tokenizer.ggml.unknown_token_id";
constexpr const char* kPadding = "tokenizer.ggml.padding_token_id";
constexpr const char* kAddsBos = "tokenizer.ggml.add_bos_token";
constexpr const char* kAddsEos = "tokenizer.ggml.add_eos_token";
constexpr const char* kAddsSpace = "tokenizer.ggml.add_space_prefix";
constexpr const char* kSqueezesSpaces = "tokenizer.ggml.remove_extra_whitespaces";
constexpr const char* kCleansSpaces = "tokenizer.ggml.clean_spaces";  // Only written, for llama.cpp.
constexpr const char* kChatTemplate = "tokenizer.chat_template";

// Ours: tokenizer.json without its vocabulary and merges, and every token that ends generation.
constexpr const char* kPipeline = "tokenizer.doppio.pipeline";
constexpr const char* kEndTokens = "tokenizer.doppio.end_token_ids";

// kModel's values, and kFamily's when the writer did not know it.
constexpr const char* kByteLevel = "gpt2";
constexpr const char* kSentencePiece = "llama";
constexpr const char* kNoFamily = "default";

}  // namespace keys
}  // namespace doppio::llm
