// Images: tensors uint8[height,width,3] of red, green and blue.
#pragma once

#include <algorithm>

#include "core/tensor.h"

namespace doppio::media {

constexpr int64_t kColors = 3;

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  bool is_set() const { return height > 0 && width > 0; }
  bool operator==(const Extent&) const = default;
};

struct Box {
  float left;
  float top;
  float right;
  float bottom;
};

// What makes a stored image upright: first the transposition, then the mirrors.
struct Orientation {
  bool transposes = false;
  bool mirrors_left_and_right = false;
  bool mirrors_top_and_bottom = false;
};

// One colour of a pixel that is laid on white.
inline uint8_t on_white(uint32_t level, uint32_t alpha, bool is_premultiplied) {
  constexpr uint32_t kWhite = 255;
  const uint32_t own = is_premultiplied ? level : (level * alpha + kWhite / 2) / kWhite;
  return static_cast<uint8_t>(std::min(own + kWhite - alpha, kWhite));
}

// Rejects a tensor that is no image.
Extent extent_of(const Tensor& image);

Tensor allocate_image(Extent extent);
Tensor turn_upright(const Tensor& image, Orientation orientation);

// With the luma of ITU-R BT.601 in all three channels.
Tensor to_grey(const Tensor& image);

}  // namespace doppio::media
