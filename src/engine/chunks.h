// Checksums of a section's chunks, so that a run checks only the weights that it reads.
#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace doppio::engine {

// A checksum for each chunk of the parts, taken as one run of bytes.
std::string checksum_chunks(const std::vector<Bytes>& parts);

// Checks each chunk of `bytes` at most once. `complaint` is its error.
std::shared_ptr<const RangeCheck> check_by_chunks(Bytes bytes, std::string_view checksums,
                                                  std::string complaint);

}  // namespace doppio::engine
