// The files of one commit of a repository, as the hub's answers and the cache's records give them. All that
// becomes a part of a path is checked here.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "hub/choice.h"

namespace doppio::hub {

struct ListedFile {
  // The cache names a file's contents after this.
  const std::string& hash() const { return sha256.empty() ? git_hash : sha256; }

  uint64_t size;
  std::string git_hash;
  std::string sha256;  // Only of a file in Git LFS, whose git_hash is its pointer's.
};

using Listing = std::map<std::string, ListedFile, std::less<>>;

bool is_commit(std::string_view characters);

// From the answer to /api/models/OWNER/NAME/revision/main.
std::string parse_commit(std::string_view answer);

// Adds one page of the answer to /api/models/OWNER/NAME/tree/COMMIT. False if the hub has hidden the hashes,
// as it does for a gated model.
bool add_tree_page(std::string_view answer, Listing& listing);

// The address of the next page in a Link header; empty if there is none.
std::string parse_next_page(std::string_view header);

// huggingface_hub's trees/COMMIT.json.
Listing parse_tree_record(std::string_view record);
std::string serialize_tree_record(const Listing& listing);

FileNames names_in(const Listing& listing);

}  // namespace doppio::hub
