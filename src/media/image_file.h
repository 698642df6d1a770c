// What an image file says about itself, outside its pixels.
#pragma once

#include "core/file.h"
#include "media/image.h"

namespace doppio::media {

bool is_image_file(Bytes file);

// The EXIF orientation of a JPEG, PNG or WebP file. Fails if a JPEG or PNG file is cut short, since their
// decoders would fill in the rest, or print.
Orientation read_orientation(Bytes file);

// Whether this is a TIFF file whose colours are not multiplied by their alpha.
bool is_tiff_with_straight_alpha(Bytes file);

}  // namespace doppio::media
