#include "serve/models/folder.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "formats/printable.h"

namespace doppio::serve {
namespace {

// For OWNER/NAME/FILE. It also ends a loop of links.
constexpr int kFolderDepth = 2;

constexpr const char* kOwnFiles[] = {
    "config.json",       "modules.json",    "tokenizer.json", "preprocessor_config.json",
    "model.safetensors", "onnx/model.onnx", "model.onnx"};
constexpr std::string_view kSplitEndingForm = "-00001-of-00002";

bool fits(const char* pattern, const std::string& name) {
  return fnmatch(pattern, name.c_str(), FNM_CASEFOLD) == 0;
}

// In order, without hidden ones and those that could not be shown.
std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.c_str()), closedir);
  while (const dirent* entry = stream ? readdir(stream.get()) : nullptr) {
    if (entry->d_name[0] != '.' && printable(entry->d_name) == entry->d_name)
      names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool is_folder(const std::string& path) { return access((path + "/.").c_str(), F_OK) == 0; }
bool is_split(const std::string& file) { return fits("*-[0-9][0-9][0-9][0-9][0-9]-of-?????.gguf", file); }

bool is_model_file(const std::string& file) {
  if (!file.ends_with(".gguf")) return file.ends_with(".onnx") || file.ends_with(".engine");
  return !fits("*mmproj*", file) && !fits("imatrix*", file) && !fits("*.imatrix.gguf", file) &&
         (!is_split(file) || fits("*-00001-of-?????.gguf", file));
}

std::string stem_of(const std::string& file) {
  return file.substr(0, file.rfind('.') - (is_split(file) ? kSplitEndingForm.size() : 0));
}

// "llama" for "llama-Q4_K_M" and "llama.f16".
std::string without_type(const std::string& stem) {
  const size_t start = stem.find_last_of("-.") + 1;
  for (const char* type : {"q[0-9]*", "[it]q[0-9]*", "f[0-9][0-9]", "bf16", "fp[0-9][0-9]", "mxfp4*"}) {
    if (!fits(type, stem.substr(start))) continue;
    const std::string rest = stem.substr(0, std::max<size_t>(start, 1) - 1);
    return rest.ends_with("-UD") ? rest.substr(0, rest.size() - 3) : rest;
  }
  return stem;
}

// Whether these are files of one model, in several types at most.
bool are_one_model(const std::vector<Source>& models) {
  const auto family = [](const Source& model) {
    return without_type(model.name.substr(model.name.starts_with("onnx/") ? 5 : 0));
  };
  return std::all_of(models.begin(), models.end(), [&](const Source& model) {
    return !is_folder(model.path) && family(model).find('/') == std::string::npos &&
           family(model) == family(models[0]);
  });
}

bool has_own_files(const std::string& folder) {
  return std::ranges::any_of(
      kOwnFiles, [&](const char* file) { return access((folder + '/' + file).c_str(), F_OK) == 0; });
}

std::vector<Source> find_models(const std::string& folder, int depth) {
  std::vector<Source> models;
  const auto add = [&](const std::string& name, const std::string& file) {
    const bool is_taken = std::ranges::count(models, name, &Source::name) > 0;
    models.push_back({is_taken ? file : name, folder + '/' + file});
  };
  for (const std::string& name : names_in(folder)) {
    const std::string path = folder + '/' + name;
    if (!is_folder(path)) {
      if (is_model_file(name)) add(stem_of(name), name);
    } else if (has_own_files(path)) {
      add(name, name);
    } else if (depth > 0) {
      for (const Source& model : find_models(path, depth - 1))
        models.push_back({name + '/' + model.name, model.path});
    }
  }
  return models;
}

uint64_t sum_sizes(const std::string& folder, const std::function<bool(const std::string&)>& counts) {
  uint64_t bytes = 0;
  for (const std::string& name : names_in(folder)) {
    struct stat status {};
    if (counts(name) && stat((folder + '/' + name).c_str(), &status) == 0) bytes += status.st_size;
  }
  return bytes;
}

}  // namespace

std::vector<Source> list_folder_of_models(const std::string& folder) {
  if (has_own_files(folder)) return {};
  std::vector<Source> models = find_models(folder, kFolderDepth);
  if (are_one_model(models)) models.clear();
  return models;
}

uint64_t count_weight_bytes(const LocalModel& model) {
  if (is_folder(model.path)) {
    const char* pattern = model.format == DOPPIO_FORMAT_SAFETENSORS ? "*.safetensors" : "*.onnx*";
    const auto counts = [&](const std::string& name) { return fits(pattern, name); };
    return sum_sizes(model.path, counts) + sum_sizes(model.path + "/onnx", counts);
  }
  // With the other parts of a split file, or ONNX's external data.
  const size_t slash = model.path.rfind('/') + 1;
  const std::string file = model.path.substr(slash);
  return sum_sizes(model.path.substr(0, slash) + '.', [&](const std::string& name) {
    return name.starts_with(file) || (is_split(file) && is_split(name) && stem_of(name) == stem_of(file));
  });
}

}  // namespace doppio::serve
