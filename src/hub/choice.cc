#include "hub/choice.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "core/function_ref.h"

namespace doppio::hub {
namespace {

constexpr std::string_view kEncoder = "encoder_model";
constexpr const char* kSplitEnding = "*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf";
constexpr std::string_view kFirstOfSplit = "-00001-of-";
constexpr size_t kSplitEndingSize = std::string_view("-00001-of-00002.gguf").size();

struct Candidate : Choice {
  std::string stem;           // Its file's name, without the folder and the extension.
  bool is_accessory = false;  // It is no model by itself, so only its whole name chooses it.
  std::string label = {};     // The part of the stem that tells it from the others.
};

using Candidates = std::vector<Candidate>;

std::string lowered(std::string_view characters) {
  std::string result(characters);
  for (char& letter : result) letter = letter >= 'A' && letter <= 'Z' ? char(letter - 'A' + 'a') : letter;
  return result;
}

std::string stem_of(std::string_view path, size_t ending_size) {
  path.remove_suffix(ending_size);
  return std::string(path.substr(path.rfind('/') + 1));
}

void add_safetensors(const FileNames& files, Candidates& all) {
  // sentence-transformers may keep every module's weights in a folder of its own.
  const bool has_modules = files.contains("modules.json") && std::ranges::any_of(files, [](const auto& file) {
                             return file.starts_with("0_") && file.ends_with("/model.safetensors");
                           });
  for (const char* file : {"model.safetensors", "model.safetensors.index.json"}) {
    if (files.contains(file)) return all.push_back({{Format::kSafetensors, "", {file}}, "safetensors"});
  }
  if (has_modules) all.push_back({{Format::kSafetensors, "", {"modules.json"}}, "safetensors"});
}

void add_gguf(const FileNames& files, const std::string& file, Candidates& all) {
  Candidate model = {{Format::kGguf, file, {file}}, stem_of(file, std::string_view(".gguf").size())};
  if (fnmatch(kSplitEnding, file.c_str(), 0) == 0) {
    const size_t ending = file.size() - kSplitEndingSize;
    if (file.compare(ending, kFirstOfSplit.size(), kFirstOfSplit) != 0) return;
    model.stem = stem_of(file, kSplitEndingSize);
    model.files = find_starting(files, file.substr(0, ending + 1));
    std::erase_if(model.files, [&](const std::string& part) {
      return part.size() != file.size() || !part.ends_with(file.substr(ending + kFirstOfSplit.find("-of-")));
    });
  }
  const std::string name = lowered(model.stem);
  model.is_accessory = name.find("mmproj") != std::string::npos || name.starts_with("imatrix");
  all.push_back(std::move(model));
}

// One decoder with a branch for the cache is a smaller download than one with it and one without.
void add_onnx_parts(const FileNames& files, const std::string& encoder, Candidates& all) {
  const std::string folder = folder_of(encoder);
  const std::string ending = encoder.substr(folder.size() + kEncoder.size());
  Candidate model = {{Format::kOnnxParts, "", {encoder}}, "model" + ending.substr(0, ending.rfind('.'))};
  if (folder != "onnx/" && !folder.empty()) model.path = folder.substr(0, folder.size() - 1);
  for (const char* decoder : {"decoder_model_merged", "decoder_model", "decoder_with_past_model"}) {
    const std::string file = text("{}{}{}", folder, decoder, ending);
    if (!files.contains(file)) continue;
    model.files.push_back(file);
    if (std::string_view(decoder).ends_with("merged")) break;
  }
  if (model.files.size() > 1) all.push_back(std::move(model));
}

void add_onnx(const FileNames& files, const std::string& file, Need need, Candidates& all) {
  Candidate model = {{Format::kOnnx, file, {file}}, stem_of(file, std::string_view(".onnx").size())};
  if (need != Need::kOnnxFile) {
    const std::string encoders = folder_of(file) + std::string(kEncoder);
    const auto first = files.lower_bound(encoders);
    model.is_accessory = first != files.end() && first->starts_with(encoders) &&
                         (model.stem.starts_with(kEncoder) || model.stem.starts_with("decoder_"));
    if (model.stem.starts_with(kEncoder)) add_onnx_parts(files, file, all);
  }
  all.push_back(std::move(model));
}

// "Q8_0" for "Llama-1B-Q8_0" beside "Llama-1B-Q4_0", and "fp16" for "model_fp16".
void give_labels(Candidates& all) {
  std::optional<std::string> shared;
  for (const Candidate& model : all) {
    if (model.format != Format::kGguf || model.is_accessory) continue;
    if (!shared) shared = model.stem;
    shared->erase(std::mismatch(shared->begin(), shared->end(), model.stem.begin(), model.stem.end()).first,
                  shared->end());
  }
  const size_t skipped = shared ? shared->find_last_of("-.") + 1 : 0;

  constexpr std::string_view kVariant = "model_";
  std::multiset<std::string> labels;
  for (Candidate& model : all) {
    if (model.is_accessory) continue;
    if (model.format == Format::kGguf) {
      model.label = model.stem.substr(skipped);
    } else if (model.stem == "model") {
      model.label = "onnx";
    } else {
      model.label = model.stem.substr(model.stem.starts_with(kVariant) ? kVariant.size() : 0);
    }
    labels.insert(lowered(model.label));
  }
  for (Candidate& model : all) {
    if (labels.count(lowered(model.label)) != 1) model.label = model.files[0];
  }
}

Candidates find_candidates(const FileNames& files, Need need) {
  Candidates all;
  if (need != Need::kOnnxFile) add_safetensors(files, all);
  for (const std::string& file : files) {
    if (need != Need::kOnnxFile && file.ends_with(".gguf")) add_gguf(files, file, all);
    if (need != Need::kCheckpoint && file.ends_with(".onnx")) add_onnx(files, file, need, all);
  }
  give_labels(all);
  return all;
}

Candidates keep_if(Candidates all, FunctionRef<bool(const Candidate&)> is_kept) {
  std::erase_if(all, [&](const Candidate& model) { return !is_kept(model); });
  return all;
}

Candidates whole_models(const Candidates& all) {
  return keep_if(all, [](const Candidate& model) { return !model.is_accessory; });
}

std::string list_labels(const Candidates& all) {
  constexpr size_t kMostListed = 40;
  std::string list;
  for (size_t index = 0; index < std::min(all.size(), kMostListed); ++index)
    list += (index == 0 ? "" : ", ") + all[index].label;
  return all.size() > kMostListed ? text("{} and {} more", list, all.size() - kMostListed) : list;
}

// "q4_k" is no word of "llama-q4_k_m", nor "f16" of "llama-bf16".
bool has_word(const std::string& stem, const std::string& word) {
  const std::string padded = '-' + lowered(stem) + '-';
  for (size_t at = padded.find(word, 1); at != std::string::npos; at = padded.find(word, at + 1)) {
    const std::string_view after = std::string_view(padded).substr(at + word.size());
    if (std::string_view("-._").find(padded[at - 1]) != std::string_view::npos &&
        (after.starts_with('-') || after.starts_with('.')))
      return true;
  }
  return false;
}

bool is_named(const Candidate& model, const std::string& name) {
  const std::string file = '/' + lowered(model.files[0]);
  return model.format != Format::kOnnxParts && (file.ends_with('/' + name) || lowered(model.stem) == name);
}

// The best matches. `type` is in lower case.
Candidates match_type(const Candidates& all, const std::string& type) {
  Candidates found = keep_if(all, [&](const Candidate& model) { return lowered(model.label) == type; });
  if (found.empty()) found = keep_if(all, [&](const Candidate& model) { return is_named(model, type); });
  if (!found.empty()) return found;
  return keep_if(whole_models(all), [&](const Candidate& model) { return has_word(model.stem, type); });
}

Candidates in_format(const Candidates& all, std::string_view name) {
  return keep_if(whole_models(all), [&](const Candidate& model) {
    const bool is_onnx = model.format == Format::kOnnx || model.format == Format::kOnnxParts;
    return name == (is_onnx ? "onnx" : model.format == Format::kGguf ? "gguf" : "safetensors");
  });
}

// `models` have one format. The usual GGUF type is llama.cpp's.
Candidates usual_among(const Candidates& models) {
  for (const char* type : {"q4_k_m", "q8_0", "q4_0"}) {
    if (models[0].format != Format::kGguf) break;
    if (Candidates found = match_type(models, type); !found.empty()) return found;
  }
  for (const char* folder : {"", "onnx/"}) {
    Candidates found = keep_if(models, [&](const Candidate& model) {
      return model.stem == "model" && folder_of(model.files[0]) == folder;
    });
    if (!found.empty()) return {found.back()};
  }
  return models;
}

}  // namespace

std::optional<Choice> choose_model(const FileNames& files, std::string_view type, Need need) {
  if (need == Need::kGraph && type.empty()) {
    const Candidates graphs = whole_models(find_candidates(files, Need::kOnnxFile));
    const Candidates usual = graphs.empty() ? graphs : usual_among(graphs);
    if (usual.size() == 1) return Choice(usual[0]);
  }
  const Candidates all = find_candidates(files, need);
  const std::string wanted = lowered(type);
  Candidates found;
  for (const char* format : {"safetensors", "gguf", "onnx"}) {
    if (found.empty() && (wanted.empty() || wanted == format)) found = in_format(all, format);
  }
  if (!found.empty()) {
    found = usual_among(found);
  } else if (!wanted.empty()) {
    found = match_type(all, wanted);
  }

  if (found.size() == 1) return Choice(found[0]);
  if (!found.empty())
    reject("it could be several models; end its name in :TYPE, one of {}", list_labels(found));
  const Candidates models = whole_models(all);
  if (models.empty()) return std::nullopt;
  reject("it has no type \"{}\"{}; the choices are {}", type,
         need == Need::kOnnxFile     ? " in ONNX"
         : need == Need::kCheckpoint ? " in safetensors or GGUF"
                                     : "",
         list_labels(models));
}

std::optional<std::string> choose_projector(const FileNames& files, const Choice& model) {
  const auto is_projector = [](const std::string& file) { return file.find("mmproj") != std::string::npos; };
  if (model.format != Format::kGguf || is_projector(model.path)) return std::nullopt;
  const std::string folder = folder_of(model.path);
  const Candidates all = keep_if(find_candidates(files, Need::kCheckpoint), [&](const Candidate& other) {
    const bool is_above = model.files.size() > 1 && folder_of(other.path) == parent_of(folder);
    return is_projector(other.stem) && (folder_of(other.path) == folder || is_above);
  });
  for (const char* type : {"f16", "bf16", "q8_0", "f32"}) {
    const Candidates found = keep_if(all, [&](const Candidate& other) { return has_word(other.stem, type); });
    if (found.size() == 1) return found[0].path;
  }
  return all.size() == 1 ? std::optional(all[0].path) : std::nullopt;
}

bool has_safetensors(const FileNames& files) {
  Candidates found;
  add_safetensors(files, found);
  return !found.empty();
}

std::string list_types(const FileNames& files) {
  return list_labels(whole_models(find_candidates(files, Need::kAnyModel)));
}

std::vector<std::string> find_starting(const FileNames& files, std::string_view start) {
  std::vector<std::string> found;
  for (auto file = files.lower_bound(start); file != files.end() && file->starts_with(start); ++file)
    found.push_back(*file);
  return found;
}

std::string parent_of(std::string_view folder) { return folder_of(folder.substr(0, folder.rfind('/'))); }

std::string folder_of(std::string_view path) { return std::string(path.substr(0, path.rfind('/') + 1)); }

}  // namespace doppio::hub
