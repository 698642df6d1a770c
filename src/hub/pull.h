// From a name on the hub to its files in the cache.
#pragma once

#include "hub/name.h"
#include "hub/resolve.h"

namespace doppio::hub {

// The commit that the cache has, without asking the hub, if it has all that is needed. Otherwise the latest.
Resolved find_or_download(const ModelName& name, Need need, const Downloads& downloads);

// The latest commit, or the cache's if the hub cannot be asked.
Resolved download_latest(const ModelName& name, Need need, const Downloads& downloads);

}  // namespace doppio::hub
