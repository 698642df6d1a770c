#include "hub/pipeline.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "core/error.h"
#include "hub/local.h"

namespace doppio::hub {
namespace {

using Paths = std::vector<std::string>;

constexpr const char* kDenoisers = "sa3-*/dit*.onnx";
constexpr const char* kDecoders = "same-*/dec*.onnx";
constexpr const char* kTextEncoderFile = "t5gemma/encoder.onnx";

// The published repository has the tokeniser only beside TensorRT's engines.
constexpr const char* kEnginesTokenizers = "tensorRT/*/t5gemma/tokenizer.json";

Paths find_matching(const FileNames& files, const std::string& pattern) {
  Paths found;
  std::copy_if(files.begin(), files.end(), std::back_inserter(found), [&](const std::string& file) {
    return fnmatch(pattern.c_str(), file.c_str(), FNM_PATHNAME) == 0;
  });
  return found;
}

// One that is not in onnx/.
bool has_own_pipeline(const FileNames& files) { return !find_matching(files, kDenoisers).empty(); }

std::string graphs_folder(const FileNames& files) { return has_own_pipeline(files) ? "" : "onnx/"; }

// "sa3-m/dit_fp16"
std::string part_name(const std::filesystem::path& file) {
  return file.parent_path().filename() / file.stem();
}

// By its folder, with or without "sa3-"; by its file, with or without ".onnx"; or by both.
bool answers_to(const std::filesystem::path& file, std::string_view word) {
  if (word.ends_with(".onnx")) word.remove_suffix(std::string_view(".onnx").size());
  if (word == "medium") word = "m";
  const std::string folder = file.parent_path().filename();
  return folder == word || folder == text("sa3-{}", word) || file.stem() == word || part_name(file) == word;
}

// False, with `files` as they were, if none answers.
bool narrow_to(Paths& files, std::string_view word) {
  const auto is_other = [&](const std::string& file) { return !answers_to(file, word); };
  if (std::ranges::all_of(files, is_other)) return false;
  std::erase_if(files, is_other);
  return true;
}

// What the project's own pipeline runs: no 8-bit graph, a decoder with a limiter, and 16 bits.
std::string usual_part(Paths files, std::string_view usual_folder) {
  narrow_to(files, usual_folder);
  std::ranges::sort(files, {}, [](const std::string& file) {
    const std::string stem = std::filesystem::path(file).stem();
    const auto lacks = [&](const char* word) { return stem.find(word) == std::string::npos; };
    return std::tuple(!lacks("8"), lacks("limiter"), lacks("16"), stem.size(), file);
  });
  return files.front();
}

std::string list_parts(const Paths& files) {
  std::string list;
  for (const std::string& file : files) list += (list.empty() ? "" : ", ") + part_name(file);
  return list;
}

std::string choose_tokenizer(const FileNames& files, const std::string& graphs, const std::string& denoiser) {
  const Paths beside_engines = find_matching(files, kEnginesTokenizers);
  Paths folders = {graphs + "t5gemma/", folder_of(denoiser), graphs, ""};
  if (!beside_engines.empty()) folders.insert(folders.begin() + 1, folder_of(beside_engines[0]));
  for (const std::string& folder : folders) {
    if (files.contains(folder + "tokenizer.json")) return folder + "tokenizer.json";
  }
  fail(Fault::kIo, "it has no {}t5gemma/tokenizer.json; copy T5Gemma's there", graphs);
}

// Adds what lies below `root`/`folder` and matches `pattern`, reading only the folders on the way.
void add_matching(const std::filesystem::path& root, const std::string& folder, const std::string& pattern,
                  FileNames& files) {
  const size_t slash = pattern.find('/');
  std::error_code failure;
  std::filesystem::directory_iterator entry(root / folder, failure);
  for (; !failure && entry != std::filesystem::directory_iterator(); entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (fnmatch(pattern.substr(0, slash).c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    if (slash == std::string::npos) {
      files.insert(folder + name);
    } else {
      add_matching(root, folder + name + '/', pattern.substr(slash + 1), files);
    }
  }
}

FileNames list_pipeline(const std::filesystem::path& root) {
  FileNames files;
  for (const char* folder : {"", "onnx/"}) {
    for (const char* pattern :
         {kDenoisers, kDecoders, kTextEncoderFile, "tokenizer.json", "*/tokenizer.json"})
      add_matching(root, folder, pattern, files);
  }
  add_matching(root, "", kEnginesTokenizers, files);
  return files;
}

}  // namespace

bool has_pipeline(const FileNames& files) {
  return !find_matching(files, graphs_folder(files) + kDenoisers).empty();
}

Choice choose_pipeline(const FileNames& files, std::string_view type) {
  if (!has_pipeline(files))
    fail(Fault::kUnsupported, "it is no model that composes: it has no {}, as Stable Audio 3 does",
         kDenoisers);
  const std::string graphs = graphs_folder(files);
  Paths denoisers = find_matching(files, graphs + kDenoisers);
  Paths decoders = find_matching(files, graphs + kDecoders);
  if (decoders.empty()) fail(Fault::kIo, "it has no decoder, {}{}", graphs, kDecoders);
  if (!files.contains(graphs + kTextEncoderFile))
    fail(Fault::kIo, "it has no text encoder, {}{}", graphs, kTextEncoderFile);

  while (!type.empty()) {
    const std::string_view word = type.substr(0, type.find('+'));
    if (!narrow_to(denoisers, word) && !narrow_to(decoders, word)) {
      reject("it has no type \"{:.80}\"; the denoisers are {}, and the decoders {}", word,
             list_parts(denoisers), list_parts(decoders));
    }
    type.remove_prefix(std::min(type.size(), word.size() + 1));
  }
  const std::string denoiser = usual_part(denoisers, "sm-music");
  const std::string decoder = usual_part(decoders, answers_to(denoiser, "medium") ? "same-l" : "same-s");
  return {Format::kOnnxParts,
          "",
          {graphs + kTextEncoderFile, denoiser, decoder, choose_tokenizer(files, graphs, denoiser)}};
}

// Links are not followed: in Hugging Face's cache, they lead away from the other parts.
Resolved resolve_local_pipeline(const std::string& path, std::string_view type) {
  std::error_code failure;
  if (!std::filesystem::exists(path, failure)) fail(Fault::kIo, "cannot open: No such file or directory");
  std::filesystem::path root = std::filesystem::absolute(path, failure).lexically_normal();
  if (!root.has_filename()) root = root.parent_path();

  std::string words(type);
  if (fnmatch("dit*.onnx", root.filename().c_str(), 0) == 0) {
    words = text("{}+{}", part_name(root), words);
    root = root.parent_path().parent_path();
  } else if (root.filename().string().starts_with("sa3-") && !has_pipeline(list_pipeline(root))) {
    words = text("{}+{}", root.filename().string(), words);
    root = root.parent_path();
  }
  if (root.filename() == "onnx" && !has_own_pipeline(list_pipeline(root.parent_path())))
    root = root.parent_path();
  return place_in(root, choose_pipeline(list_pipeline(root), words));
}

}  // namespace doppio::hub
