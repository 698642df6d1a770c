// Resizing as Pillow does it, since that is what models are trained on. OpenCV's cubic filter aliases.
#pragma once

#include "media/image.h"

namespace doppio::media {

// The numbers are doppio_filter's.
enum class Filter { kNearest = 1, kBilinear, kBicubic, kLanczos };

// A view of an image that is resized to `resized`. It may reach past the image's edges.
struct Window {
  Extent resized;
  Extent extent;
  int64_t top = 0;
  int64_t left = 0;
};

// Computes only what the window shows. Where there is no image, every channel is `fill`.
Tensor resize(const Tensor& image, const Window& window, Filter filter, uint8_t fill);

}  // namespace doppio::media
