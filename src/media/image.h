// Images: tensors uint8[height,width,3] of red, green and blue.
#pragma once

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

// Rejects a tensor that is no image.
Extent extent_of(const Tensor& image);

Tensor allocate_image(Extent extent);
Tensor turn_upright(const Tensor& image, Orientation orientation);

// With the luma of ITU-R BT.601 in all three channels.
Tensor to_grey(const Tensor& image);

}  // namespace doppio::media
