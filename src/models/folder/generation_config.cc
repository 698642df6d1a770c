// generation_config.json as GGUF's keys.
#include "models/folder/generation_config.h"

#include "models/folder/conversion.h"
#include "models/suggested_sampling.h"
#include "text/tokenizer/keys.h"

namespace doppio::models {
namespace {

constexpr std::string_view kHarmlessGenerationKeys[] = {
    // Defaults for how tokens are chosen and how many, all of which the caller's options decide.
    "do_sample", "temperature", "top_*", "min_p", "typical_p", "*_cutoff", "repetition_penalty", "num_beam*",
    "diversity_penalty", "length_penalty", "early_stopping", "penalty_alpha", "max_*", "num_return_sequences",
    // How transformers computes, and what it returns.
    "_*", "transformers_version", "*_token_id", "*cache*", "*compile*", "*assistant*", "output_*", "return_*",
    "low_memory", "prefill_chunk_size", "remove_invalid_values", "renormalize_logits", "use_mtp"};

std::vector<std::string> read_stop_strings(const Json& root) {
  constexpr const char* kKey = "stop_strings";
  if (root[kKey].is_string()) return {root.string(kKey)};
  std::vector<std::string> stops;
  for (const Json& stop : root.items(kKey)) stops.push_back(stop.as_string(kKey));
  return stops;
}

}  // namespace

void refuse_constraints(const Json& root) {
  constexpr std::string_view kNeutral[] = {"*=[]",         "*={}",     "*=false",   "min_*=0",
                                           "min_length=1", "*_size=0", "*_scale=1", "*_penalty=1"};
  refuse_set(root,
             {"bad_words_ids", "constraints", "dola_layers", "encoder_no_repeat_ngram_size",
              "encoder_repetition_penalty", "exponential_decay_length_penalty", "force_words_ids",
              "forced_bos_token_id", "forced_eos_token_id", "guidance_scale", "min_length", "min_new_tokens",
              "no_repeat_ngram_size", "sequence_bias", "token_healing", "watermarking_config"},
             kNeutral);
}

void refuse_unknown_generation_keys(const Json& root, HarmlessKeys more_harmless) {
  if (!is_from_later_transformers(root)) return;
  std::vector<std::string_view> harmless(std::begin(kHarmlessGenerationKeys),
                                         std::end(kHarmlessGenerationKeys));
  harmless.insert(harmless.end(), more_harmless.begin(), more_harmless.end());
  root.refuse_unread(harmless);
}

void convert_generation_config(hub::Folder& folder, tokenizers::ModelTokens& tokens,
                               gguf::Metadata& metadata) {
  const bool has_own_file = folder.has("generation_config.json");
  folder.use_json(has_own_file ? "generation_config.json" : "config.json", [&](const Json& root) {
    constexpr std::string_view kEmpty[] = {"*=[]"};
    refuse_constraints(root);
    refuse_set(root, {"begin_suppress_tokens"}, kEmpty);
    if (root.has("eos_token_id")) tokens.ends = read_token_ids(root, "eos_token_id");
    if (std::vector<std::string> stops = read_stop_strings(root); !stops.empty())
      metadata.set_strings(tokenizers::keys::kStopStrings, std::move(stops));
    Integers suppressed = read_token_ids(root, "suppress_tokens");
    std::erase_if(suppressed, [&](int64_t id) { return id < 0 || id >= tokens.rows; });
    if (!suppressed.empty()) metadata.set_integers(tokenizers::keys::kSuppressed, suppressed);
    if (!has_own_file) return;
    convert_suggested_sampling(root, metadata);
    refuse_unknown_generation_keys(root);
  });
}

}  // namespace doppio::models
