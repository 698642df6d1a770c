// doppio run --similarity
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

// Ranks the other texts by the cosine between their embeddings and the first's.
void print_similarities(const std::string& path, const ModelOptions& options,
                        const std::vector<std::string>& texts, bool is_json);

}  // namespace doppio::cli
