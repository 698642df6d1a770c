#include "hub/companions.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "engine/engine.h"
#include "formats/onnx/carried_files.h"
#include "formats/utf8.h"

namespace doppio::hub {
namespace {

constexpr const char* kConfigFile = "config.json";

constexpr const char* kTokenizerFile = "tokenizer.json";

constexpr const char* kTokenizerFiles[] = {"added_tokens.json", "special_tokens_map.json", kTokenizerFile,
                                           "tokenizer_config.json"};
constexpr const char* kWholeFiles[] = {"1_Pooling/config.json",    "config_sentence_transformers.json",
                                       kImageChoicesFile,          "modules.json",
                                       "preprocessor_config.json", "processor_config.json",
                                       "sentence_bert_config.json"};

// A file of one of these two names may be some other program's, and hold its secrets. So only what doppio
// reads is carried, and a config.json that has none of it is left alone.
constexpr std::string_view kConfigKeys[] = {"function_to_apply",
                                            "id2label",
                                            "label_names",
                                            "max_position_embeddings",
                                            "model_type",
                                            "sbert_ce_default_activation_function",
                                            "sentence_transformers",
                                            "pretrained_cfg",
                                            "problem_type",
                                            "sampling_rate"};
constexpr std::string_view kVoiceKeys[] = {
    "audio",          "default_speaker_id", "espeak",       "inference",      "num_speakers",
    "phoneme_id_map", "phoneme_map",        "phoneme_type", "speaker_id_map", "vowel_clusters"};

// The members of an object that `is_kept` accepts, without the braces.
std::string members_of(const Json& object, FunctionRef<bool(std::string_view)> is_kept) {
  std::string members;
  for (const auto& [key, value] : object.as_members("the file")) {
    if (is_kept(key))
      members += text("{}{}:{}", members.empty() ? "" : ",", quote_json(key), value.serialize());
  }
  return members;
}

CarriedFiles read_carried(const std::string& model) {
  std::error_code failure;
  if (!std::filesystem::is_regular_file(model, failure)) return {};
  if (engine::Container::recognizes(model)) return engine::Engine(model).carried_files();
  return onnx_format::read_carried_files(MappedFile::open(model)->bytes());
}

}  // namespace

Companions::Companions(std::string model) : model_(std::move(model)) {
  try {
    carried_ = read_carried(model_);
  } catch (const Error& error) {
    error.rethrow_in(model_);
  }
}

Companions Companions::of_tokenizer(const std::string& path) {
  std::error_code failure;
  Companions own;
  if (std::filesystem::is_directory(path, failure)) {
    own.tokenizer_ = text("{}/{}", path, kTokenizerFile);
  } else if (path.ends_with(".json") || !std::filesystem::exists(path, failure)) {
    own.tokenizer_ = path;
  } else {
    Companions all(path);
    if (all.carried_.contains(kTokenizerFile)) {
      for (const char* name : kTokenizerFiles) all.carried_.try_emplace(name);
      return all;
    }
    own.tokenizer_ = all.origin_of(kTokenizerFile);
    if (own.tokenizer_.empty())
      fail(Fault::kIo, "{}: there is no tokenizer.json beside it, or in the folder above", path);
  }
  return own;
}

// The model's own link is not followed: in Hugging Face's cache, it leads away from its companions.
std::string Companions::origin_of(std::string_view name) const {
  if (const auto own = carried_.find(std::string(name)); own != carried_.end())
    return own->second.empty() ? "" : text("the {} in {}", name, model_);

  std::error_code failure;
  if (!tokenizer_.empty()) {
    if (name == kTokenizerFile) return tokenizer_;
    const std::filesystem::path path = std::filesystem::path(tokenizer_).replace_filename(name);
    return exists(path, failure) ? path : "";
  }
  const bool is_folder = std::filesystem::is_directory(model_, failure);
  const std::string folder = is_folder ? model_ + '/' : model_.substr(0, model_.rfind('/') + 1);
  std::vector<std::string> places = {name == kVoiceFile ? model_ + ".json" : text("{}{}", folder, name)};
  // A folder that has a config.json is a whole model, whatever lies above it.
  if (name != kVoiceFile && !(is_folder && std::filesystem::exists(folder + kConfigFile, failure)))
    places.push_back(text("{}../{}", folder, name));
  const auto found =
      std::ranges::find_if(places, [&](const auto& path) { return std::filesystem::exists(path, failure); });
  return found != places.end() ? *found : "";
}

bool Companions::read_text(std::string_view name, FunctionRef<void(std::string_view)> use) const {
  const std::string origin = origin_of(name);
  if (origin.empty()) return false;
  within(origin, [&] {
    const auto own = carried_.find(std::string(name));
    const auto file = own == carried_.end() ? MappedFile::open(origin) : nullptr;
    use(text_of_file(file ? characters_of(file->bytes()) : own->second));
  });
  return true;
}

bool Companions::read(std::string_view name, FunctionRef<void(Json)> use) const {
  bool is_ours = false;
  read_text(name, [&](std::string_view contents) {
    const auto is_mentioned = [&](std::string_view key) {
      return contents.find(key) != std::string_view::npos;
    };
    is_ours = name != kConfigFile || std::ranges::any_of(kConfigKeys, is_mentioned);
    if (is_ours) use(Json::parse(contents));
  });
  return is_ours;
}

bool Companions::is_word_list() const {
  std::error_code failure;
  return tokenizer_.ends_with(kTokenizerFile) && !std::filesystem::exists(tokenizer_, failure) &&
         !origin_of("vocab.txt").empty();
}

CarriedFiles Companions::collect() const {
  CarriedFiles files = carried_;
  const auto collect_whole = [&](const Companions& source, std::span<const char* const> names) {
    for (const char* name : names)
      source.read(name, [&](const Json& root) { files[name] = root.serialize(); });
  };
  collect_whole(*this, kWholeFiles);
  if (!origin_of(kTokenizerFile).empty()) collect_whole(of_tokenizer(model_), kTokenizerFiles);

  const auto collect_keys = [&](const char* name, std::span<const std::string_view> keys) {
    read(name, [&](const Json& root) {
      if (!root.is_object()) return;
      const std::string members =
          members_of(root, [&](std::string_view key) { return std::ranges::count(keys, key) > 0; });
      if (!members.empty()) files[name] = '{' + members + '}';
    });
  };
  collect_keys(kConfigFile, kConfigKeys);
  collect_keys(kVoiceFile, kVoiceKeys);
  return files;
}

void replace_labels(CarriedFiles& files, const std::vector<std::string>& labels) {
  if (labels.empty() && !files.contains(kConfigFile)) return;
  std::string& config = files[kConfigFile];
  const std::string others = config.empty() ? "" : members_of(Json::parse(config), [](std::string_view key) {
    return key != "id2label" && key != "label_names" && key != "problem_type";
  });
  std::string names;
  for (size_t index = 0; index < labels.size(); ++index)
    names += text("{}\"{}\":{}", index == 0 ? "" : ",", index, quote_json(labels[index]));
  config = text("{{{}{}\"id2label\":{{{}}}}}", others, others.empty() ? "" : ",", names);
}

}  // namespace doppio::hub
