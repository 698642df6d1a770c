#include "hub/needed_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/file_ledger.h"
#include "formats/json.h"
#include "formats/onnx/external_locations.h"
#include "hub/companions.h"
#include "hub/local.h"
#include "hub/pipeline.h"

namespace doppio::hub {
namespace {

constexpr const char* kModulesFile = "modules.json";
constexpr const char* kShardIndex = "model.safetensors.index.json";

constexpr const char* kSideFiles[] = {"added_tokens.json",
                                      "additional_chat_templates/*.jinja",
                                      "chat_template.jinja",
                                      "chat_template.json",
                                      "config.json",
                                      "config_sentence_transformers.json",
                                      "generation_config.json",
                                      kImageChoicesFile,
                                      kModulesFile,
                                      "normalizer.json",
                                      "*processor_config.json",
                                      "router_config.json",
                                      "sentence_*_config.json",
                                      "special_tokens_map.json",
                                      "tokenizer.json",
                                      "tokenizer_config.json"};

// tokenizer.json holds the same.
constexpr const char* kVocabularies[] = {"merges.txt", "vocab.json", "vocab.txt"};

std::optional<Choice> choose_adapter(const FileNames& files, std::string_view type) {
  const std::string folder = type.empty() ? "" : text("{}/", type);
  const Choice adapter = {Format::kOther,
                          std::string(type),
                          {folder + "adapter_config.json", folder + "adapter_model.safetensors"}};
  const bool is_whole = files.contains(adapter.files[0]) && files.contains(adapter.files[1]);
  return is_whole ? std::optional(adapter) : std::nullopt;
}

std::optional<Choice> choose_settings(const FileNames& files, std::string_view type) {
  const auto folder_alone = [](const std::string& folder) {
    return Choice{Format::kOther, folder.substr(0, folder.rfind('/')), {}};
  };
  if (type.empty() && find_settings(files, "")) return folder_alone("");
  std::optional<Choice> model = choose_model(files, type, Need::kAnyModel);
  if (!model || model->format == Format::kGguf) return model;
  if (const auto folder = find_settings(files, model->files[0])) return folder_alone(*folder);
  return model->format == Format::kOnnx ? model : Choice{Format::kOther, model->path, {}};
}

[[noreturn]] void fail_as_unsuitable(const FileNames& files, Need need) {
  if (need == Need::kAdapter) reject("it has no adapter_config.json with an adapter_model.safetensors");
  if (const std::string types = list_types(files); !types.empty())
    reject("it has no {}, only {}", need == Need::kOnnxFile ? "ONNX file" : "safetensors or GGUF weights",
           types);
  const bool has_pickle = std::ranges::any_of(files, [](const auto& name) { return name.ends_with(".bin"); });
  fail(Fault::kUnsupported, "it has no safetensors, GGUF or ONNX weights{}",
       has_pickle ? "; PyTorch's .bin files are pickles, which are not read" : "");
}

class Needs {
 public:
  Needs(const FileNames& files, Need need, const std::string& snapshot)
      : files_(files), wants_weights_(need != Need::kSettings), snapshot_(snapshot) {}

  void add(const std::string& name) {
    std::error_code failure;
    if (!needed.insert(name).second || !exists(snapshot_ / name, failure)) return;
    try {
      if (name.ends_with(".onnx")) add_external_data(name);
      if (name.ends_with(kShardIndex)) add_shards(name);
      if (name == folder_of(name) + kModulesFile) add_modules(name);
    } catch (const Error& error) {
      error.rethrow_in(name);
    }
  }

  bool add_if_listed(const std::string& name) {
    if (files_.contains(name)) add(name);
    return files_.contains(name);
  }

  void add_side_files(const std::string& folder) {
    for (const std::string& name : find_starting(files_, folder)) {
      const auto matches = [&](const char* pattern) {
        return fnmatch(pattern, name.c_str() + folder.size(), FNM_PATHNAME) == 0;
      };
      if (std::ranges::any_of(kSideFiles, matches)) add(name);
    }
    if (files_.contains(folder + "tokenizer.json")) return;
    for (const char* name : kVocabularies) add_if_listed(folder + name);
  }

  FileNames needed;

 private:
  void add_named(const std::string& owner, const std::string& location) {
    const std::string name = std::filesystem::path(folder_of(owner) + location).lexically_normal();
    if (!files_.contains(name)) fail(Fault::kInvalidFile, "it needs \"{:.200}\", which is missing", location);
    needed.insert(name);
  }

  void add_external_data(const std::string& model) {
    std::set<std::string> locations;
    try {
      locations = onnx_format::find_external_locations(MappedFile::open(snapshot_ / model)->bytes());
    } catch (const Error&) {
      // The importer says better what is wrong with it.
    }
    for (const std::string& location : locations) add_named(model, location);
  }

  void add_shards(const std::string& name) {
    const Json index = Json::read(snapshot_ / name);
    std::set<std::string> shards;
    for (const auto& [tensor, shard] : index.members("weight_map")) shards.insert(shard.as_string(tensor));
    for (const std::string& shard : shards) add_named(name, shard);
  }

  // A router's modules are in folders below its own.
  void add_modules(const std::string& name) {
    const Json modules = Json::parse(characters_of(MappedFile::open(snapshot_ / name)->bytes()));
    std::set<std::string> folders;
    for (const Json& module : modules.as_items("the modules")) {
      const std::string path = module.string("path", "");
      if (path.empty()) continue;
      for (const std::string& file : find_starting(files_, text("{}{}/", folder_of(name), path)))
        folders.insert(folder_of(file));
    }
    for (const std::string& folder : folders) {
      add_side_files(folder);
      if (wants_weights_ && !add_if_listed(folder + "model.safetensors")) add_if_listed(folder + kShardIndex);
    }
  }

  const FileNames& files_;
  bool wants_weights_;
  std::filesystem::path snapshot_;
};

}  // namespace

Choice choose_in_repository(const FileNames& files, std::string_view type, Need need) {
  const bool names_no_file = need == Need::kAnyModel && !type.ends_with(".onnx");
  if (need == Need::kPipeline || (names_no_file && has_pipeline(files))) return choose_pipeline(files, type);
  std::optional<Choice> choice;
  if (need == Need::kSettings) {
    choice = choose_settings(files, type);
  } else if (need != Need::kAdapter) {
    choice = choose_model(files, type, need);
  }
  if (!choice && (need == Need::kAdapter || need == Need::kAnyModel)) choice = choose_adapter(files, type);
  if (!choice) fail_as_unsuitable(files, need);
  return *choice;
}

FileNames find_needed_files(const FileNames& files, const Choice& choice, Need need,
                            const std::string& snapshot) {
  if (need == Need::kFormat) return {};
  const bool is_adapter = choice.format == Format::kOther && !choice.files.empty();
  if (is_adapter || choice.format == Format::kGguf) return {choice.files.begin(), choice.files.end()};

  const FileLedger::OwnState cache;
  Needs needs(files, need, snapshot);
  for (const std::string& name : choice.files) {
    needs.add(name);
    if (choice.format == Format::kOnnx) needs.add_if_listed(name + ".json");  // Piper's voice.
  }
  // As Companions finds them: beside the model, or in the folder above.
  const std::string folder = !choice.files.empty() ? folder_of(choice.files[0])
                             : choice.path.empty() ? ""
                                                   : choice.path + '/';
  needs.add_side_files(folder);
  needs.add_side_files(parent_of(folder));
  return needs.needed;
}

bool is_index(std::string_view name) { return name.ends_with(kShardIndex) || name.ends_with(kModulesFile); }

}  // namespace doppio::hub
