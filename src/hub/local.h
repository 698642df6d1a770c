// Models that are on this machine, outside the hub's cache.
#pragma once

#include <optional>

#include "hub/choice.h"
#include "hub/resolve.h"

namespace doppio::hub {

// `name` itself if it exists or can only be a path; else `name` or `name`.onnx in one of the model folders.
std::optional<std::string> find_local(const std::string& name);

// Says where find_local() looked.
std::string describe_missing();

// `path` need not exist.
Resolved resolve_local(const std::string& path, std::string_view type, Need need);

// A choice among the files of `folder`.
Resolved place_in(const std::string& folder, const Choice& choice);

// The folder, at or above that of `path`, that has a tokeniser's or a preprocessor's file.
std::optional<std::string> find_settings(const FileNames& files, std::string_view path);

}  // namespace doppio::hub
