// Choosing one model among the files of a folder or a repository.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hub/format.h"

namespace doppio::hub {

// Paths below the folder.
using FileNames = std::set<std::string, std::less<>>;

struct Choice {
  Format format;
  std::string path;  // Of a file or a folder; empty for the top folder.
  // Without those that they name in turn, such as an index's shards.
  std::vector<std::string> files;
};

// With no `type`, it takes safetensors, or else GGUF, or else ONNX. Absent if no file suits the need. Fails,
// listing the choices, if `type` does not single one out.
std::optional<Choice> choose_model(const FileNames& files, std::string_view type, Need need);

// The image encoder that is published with a GGUF model, in 16 bits if there is a choice. Absent if there is
// none, or it is not clear which.
std::optional<std::string> choose_projector(const FileNames& files, const Choice& model);

bool has_safetensors(const FileNames& files);

// The types that choose each of the models, for a message.
std::string list_types(const FileNames& files);

std::vector<std::string> find_starting(const FileNames& files, std::string_view start);

// A folder has a final slash, but the top one is empty.
std::string parent_of(std::string_view folder);
std::string folder_of(std::string_view path);

}  // namespace doppio::hub
