// What an image file says about itself, outside its pixels.
#pragma once

#include <optional>
#include <string>

#include "core/file.h"
#include "media/image.h"

namespace doppio::media {

bool is_image_file(Bytes file);

// The EXIF orientation of a JPEG, PNG or WebP file. Fails if a JPEG or PNG file is cut short, since their
// decoders would fill in the rest, or print.
Orientation read_orientation(Bytes file);

// What OpenCV does not tell of the pixels that it gives.
struct PixelHints {
  bool is_tiff_with_straight_alpha;
  int white;  // 0 if it is their type's largest value.
  bool ignores_alpha = false;
};

PixelHints read_pixel_hints(Bytes file);

// A copy, if this is a PNG file with a colour profile. libpng prints a warning about many common ones.
std::optional<std::string> without_png_profile(Bytes file);

}  // namespace doppio::media
