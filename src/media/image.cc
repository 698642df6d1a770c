#include "media/image.h"

#include "core/error.h"

namespace doppio::media {

Extent extent_of(const Tensor& image) {
  if (image.device() != nullptr) reject("an image must be in the host's memory");
  if (image.dtype() != DType::kUint8 || image.rank() != 3 || image.shape()[2] != kColors ||
      image.size() == 0) {
    reject("an image must be uint8[height,width,3], but this is {}", describe(image));
  }
  return {image.shape()[0], image.shape()[1]};
}

Tensor allocate_image(Extent extent) {
  return Tensor::allocate(DType::kUint8, {extent.height, extent.width, kColors});
}

Tensor turn_upright(const Tensor& image, Orientation orientation) {
  const auto [transposes, mirrors_columns, mirrors_rows] = orientation;
  if (!transposes && !mirrors_columns && !mirrors_rows) return image;
  const Extent stored = extent_of(image);
  const Extent upright = transposes ? Extent{stored.width, stored.height} : stored;

  const Tensor result = allocate_image(upright);
  const uint8_t* source = image.data<uint8_t>();
  uint8_t* target = result.data<uint8_t>();
  for (int64_t row = 0; row < upright.height; ++row) {
    const int64_t y = mirrors_rows ? upright.height - 1 - row : row;
    for (int64_t column = 0; column < upright.width; ++column) {
      const int64_t x = mirrors_columns ? upright.width - 1 - column : column;
      const int64_t pixel = transposes ? x * stored.width + y : y * stored.width + x;
      target = std::copy_n(source + pixel * kColors, kColors, target);
    }
  }
  return result;
}

Tensor to_grey(const Tensor& image) {
  constexpr int kWeights[] = {19595, 38470, 7471};  // 0.299, 0.587 and 0.114 of 2^16.
  const Tensor result = image.clone();
  uint8_t* const end = result.data<uint8_t>() + result.size();
  for (uint8_t* pixel = result.data<uint8_t>(); pixel != end; pixel += kColors) {
    const int sum = pixel[0] * kWeights[0] + pixel[1] * kWeights[1] + pixel[2] * kWeights[2];
    std::fill_n(pixel, kColors, static_cast<uint8_t>((sum + (1 << 15)) >> 16));
  }
  return result;
}

}  // namespace doppio::media
