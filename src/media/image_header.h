// How large an image is, from its header.
#pragma once

#include "core/file.h"
#include "media/image.h"

namespace doppio::media {

struct StoredImage {
  Extent extent;
  int64_t pixel_bytes;  // At most, once decoded.
};

// Fails unless is_image_file() accepts the file and its header is whole. libheif reads its own.
StoredImage read_image_header(Bytes file);

}  // namespace doppio::media
