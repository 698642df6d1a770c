// HEIC and AVIF files.
#pragma once

#include "media/modules.h"

namespace doppio::media {

bool is_heif_file(Bytes file);

// The primary image, upright.
Tensor read_heif(Bytes file, const HeifModule& module, MemoryLimit limit);

}  // namespace doppio::media
