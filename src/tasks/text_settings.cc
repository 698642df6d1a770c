#include "tasks/text_settings.h"

#include <cmath>
#include <numbers>

#include "models/config.h"

namespace doppio::tasks {
namespace {

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

void read_transformer(const Json& root, TextSettings& settings) {
  constexpr std::string_view kHarmless[] = {
      "*={}",
      "unpad_inputs",
      "*_length",  // Of queries and documents, which encode() does not use.
      R"(transformer_task="feature-extraction")",
      R"(transformer_task="sequence-classification")",
      R"(module_output_name="token_embeddings")",
      R"(module_output_name="scores")"};
  if (root.has("max_seq_length"))
    settings.max_tokens = models::as_size(root["max_seq_length"], "max_seq_length");
  settings.lowers = root.flag("do_lower_case", false);
  // A text would go through the chat template.
  if (root["modality_config"].has("message"))
    models::refuse_value("modality_config", root["modality_config"]);
  root.refuse_unread(kHarmless);
}

void read_model_settings(const Json& root, TextSettings& settings) {
  constexpr std::string_view kHarmless[] = {"__version__", "similarity_fn_name", "keep_in_fp32_modules",
                                            R"(model_type="SentenceTransformer")",
                                            R"(model_type="CrossEncoder")"};
  for (const auto& [name, prompt] : root.members("prompts"))
    settings.prompts[name] = prompt.is_null() ? "" : prompt.as_string(name);
  if (root.has("default_prompt_name"))
    settings.default_prompt = settings.prompt(root.string("default_prompt_name"));
  if (root.has("truncate_dim")) settings.dimensions = models::as_size(root["truncate_dim"], "truncate_dim");
  settings.activation = root.string("activation_fn", settings.activation);
  root.refuse_unread(kHarmless);
}

}  // namespace

TextSettings TextSettings::read(const ModelSource& files) {
  TextSettings settings;
  const Json& config = files.config();
  settings.activation = config["sentence_transformers"].string(
      "activation_fn", config.string("sbert_ce_default_activation_function", ""));
  files.read("sentence_bert_config.json", [&](const Json& root) { read_transformer(root, settings); });
  files.read("config_sentence_transformers.json",
             [&](const Json& root) { read_model_settings(root, settings); });
  return settings;
}

std::string TextSettings::prompt(const std::optional<std::string>& name) const {
  if (!name) return default_prompt;
  if (const auto found = prompts.find(*name); found != prompts.end()) return found->second;
  std::string known;
  for (const auto& [other, words] : prompts) known.append(known.empty() ? "" : ", ").append(other);
  reject("it has no prompt named \"{:.40}\"; these are: {}", *name, known);
}

float (*find_activation(const std::string& torch_class))(float) {
  const std::string name =
      torch_class.starts_with("torch.") ? torch_class.substr(torch_class.rfind('.') + 1) : "";
  if (name == "Identity") return [](float x) { return x; };
  if (name == "Tanh") return [](float x) { return std::tanh(x); };
  if (name == "Sigmoid") return sigmoid;
  if (name == "ReLU") return [](float x) { return std::max(x, 0.0F); };
  if (name == "SiLU") return [](float x) { return x * sigmoid(x); };
  if (name == "GELU") return [](float x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<float>); };
  fail(Fault::kUnsupported, "the activation \"{:.80}\" is not supported", torch_class);
}

}  // namespace doppio::tasks
