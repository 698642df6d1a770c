// How much memory a small media file may ask for.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/error.h"

namespace doppio::media {

// It bounds each image and each sound. Zero stands for the defaults.
struct MemoryLimit {
  static constexpr uint64_t kUsualForImages = uint64_t{1} << 30;  // 350 megapixels.
  static constexpr uint64_t kUsualForSound = uint64_t{1} << 32;   // 18 hours at 16 kHz.

  uint64_t for_images() const { return bytes != 0 ? bytes : kUsualForImages; }
  uint64_t for_sound() const { return bytes != 0 ? bytes : kUsualForSound; }

  void check_image(int64_t height, int64_t width, int64_t pixel_bytes,
                   std::string_view what = "the image") const {
    const double needed =
        static_cast<double>(height) * static_cast<double>(width) * static_cast<double>(pixel_bytes);
    if (needed <= static_cast<double>(for_images())) return;
    fail(Fault::kLimit, "{} is {}x{}, which needs {:.0f} bytes, but the memory limit is {}", what, height,
         width, needed, for_images());
  }

  // `samples` counts those of every channel.
  void check_sound(double samples) const {
    const double needed = samples * sizeof(float);
    if (needed <= static_cast<double>(for_sound())) return;
    fail(Fault::kLimit, "the sound needs at least {:.0f} bytes, but the memory limit is {}", needed,
         for_sound());
  }

  uint64_t bytes = 0;
};

}  // namespace doppio::media
