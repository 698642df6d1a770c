// HEIC and AVIF photos, by libheif.
#include <libheif/heif.h>

#include <algorithm>

#include "core/build.h"
#include "core/error.h"
#include "media/modules.h"

namespace doppio::media {
namespace {

constexpr uint32_t kWhite = 255;

void check(const heif_error& error) {
  if (error.code == heif_error_Ok) return;
  const bool is_unsupported = error.code == heif_error_Unsupported_feature;
  fail(error.subcode == heif_suberror_Security_limit_exceeded ? Fault::kLimit
       : is_unsupported                                       ? Fault::kUnsupported
                                                              : Fault::kInvalidFile,
       "libheif cannot read the image: {}", error.message);
}

// One channel of any depth, read as bytes.
class Plane {
 public:
  Plane(const heif_image* image, heif_channel channel, Extent extent)
      : first_(heif_image_get_plane_readonly(image, channel, &stride_)),
        bits_(heif_image_get_bits_per_pixel_range(image, channel)) {
    const Extent own = {heif_image_get_height(image, channel), heif_image_get_width(image, channel)};
    if (first_ == nullptr || own != extent || bits_ < 1 || bits_ > 16)
      fail(Fault::kInvalidFile, "the image's channels do not match");
  }

  uint32_t at(int64_t row, int64_t column) const {
    const uint8_t* line = first_ + row * stride_;
    if (bits_ == 8) return line[column];
    const uint32_t level = bits_ < 8 ? line[column] : reinterpret_cast<const uint16_t*>(line)[column];
    const uint32_t white = (1U << bits_) - 1;
    return std::min((level * kWhite + white / 2) / white, kWhite);
  }

 private:
  int stride_ = 0;
  const uint8_t* first_;
  int bits_;
};

Tensor lay_on_white(const heif_image* pixels, bool is_premultiplied) {
  const Extent extent = {heif_image_get_height(pixels, heif_channel_R),
                         heif_image_get_width(pixels, heif_channel_R)};
  const Plane colors[] = {
      {pixels, heif_channel_R, extent}, {pixels, heif_channel_G, extent}, {pixels, heif_channel_B, extent}};
  std::optional<Plane> opacity;
  if (heif_image_has_channel(pixels, heif_channel_Alpha) != 0)
    opacity.emplace(pixels, heif_channel_Alpha, extent);

  const Tensor image = Tensor::allocate(DType::kUint8, {extent.height, extent.width, kColors});
  uint8_t* target = image.data<uint8_t>();
  for (int64_t row = 0; row < extent.height; ++row) {
    for (int64_t column = 0; column < extent.width; ++column) {
      const uint32_t alpha = opacity ? opacity->at(row, column) : kWhite;
      for (const Plane& color : colors) *target++ = on_white(color.at(row, column), alpha, is_premultiplied);
    }
  }
  return image;
}

// The stored image may be larger than its crop.
void check_size(const heif_image_handle* handle, MemoryLimit limit) {
  const int64_t channels = kColors + (heif_image_handle_has_alpha_channel(handle) != 0 ? 1 : 0);
  const int64_t pixel_bytes = channels * (heif_image_handle_get_luma_bits_per_pixel(handle) > 8 ? 2 : 1);
  limit.check_image(heif_image_handle_get_ispe_height(handle), heif_image_handle_get_ispe_width(handle),
                    pixel_bytes);
  limit.check_image(heif_image_handle_get_height(handle), heif_image_handle_get_width(handle), pixel_bytes);
}

Tensor decode(Bytes file, MemoryLimit limit) {
  static const heif_error started = heif_init(nullptr);  // It finds the codecs that are plug-ins.
  static_cast<void>(started);                            // One that fails to load may not be needed.
  const std::unique_ptr<heif_context, void (*)(heif_context*)> context(heif_context_alloc(),
                                                                       heif_context_free);
  check(heif_context_read_from_memory_without_copy(context.get(), file.data(), file.size(), nullptr));

  heif_image_handle* primary = nullptr;
  check(heif_context_get_primary_image_handle(context.get(), &primary));
  const std::unique_ptr<heif_image_handle, void (*)(const heif_image_handle*)> handle(
      primary, heif_image_handle_release);
  check_size(primary, limit);

  heif_image* decoded = nullptr;
  check(heif_decode_image(primary, &decoded, heif_colorspace_RGB, heif_chroma_444, nullptr));
  const std::unique_ptr<heif_image, void (*)(const heif_image*)> pixels(decoded, heif_image_release);
  return lay_on_white(decoded, heif_image_handle_is_premultiplied_alpha(primary) != 0);
}

}  // namespace
}  // namespace doppio::media

extern "C" __attribute__((visibility("default"))) const void* doppio_module_heif() {
  static const doppio::media::HeifModule module = {doppio::kBuildId, doppio::media::decode};
  return &module;
}
