// Which of a repository's files a job needs.
#pragma once

#include "hub/choice.h"

namespace doppio::hub {

// choose_model(), for any need. Fails if the repository has nothing that suits it.
Choice choose_in_repository(const FileNames& files, std::string_view type, Need need);

// The choice's files, the small ones that go with them, and those that they name in turn. The last are known
// only once the file that names them is in the folder `snapshot`.
FileNames find_needed_files(const FileNames& files, const Choice& choice, Need need,
                            const std::string& snapshot);

// Whether it is a small file that names others.
bool is_index(std::string_view name);

}  // namespace doppio::hub
