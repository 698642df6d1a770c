#include "media/image_header.h"

#include "core/error.h"
#include "media/image_syntax.h"

namespace doppio::media {
namespace {

constexpr int64_t kWithAlpha = 4;

int64_t count_from(uint64_t number) { return static_cast<int64_t>(std::min<uint64_t>(number, UINT32_MAX)); }

int64_t big(std::string_view bytes, size_t offset, size_t size) {
  return count_from(read_number(bytes, offset, size));
}

int64_t little(std::string_view bytes, size_t offset, size_t size) {
  return count_from(read_number(bytes, offset, size, false));
}

StoredImage read_jpeg(std::string_view file) {
  StoredImage stored = {{}, kColors};
  visit_jpeg_segments(file, [&](size_t marker, std::string_view frame) {
    // C4, C8 and CC are other segments.
    const bool starts_frame = marker >> 4 == 0xC && (marker == 0xC0 || marker % 4 != 0);
    if (starts_frame && !stored.extent.is_set()) stored.extent = {big(frame, 1, 2), big(frame, 3, 2)};
  });
  return stored;
}

StoredImage read_png(std::string_view file) {
  const bool is_colour = big(file, 25, 1) == 2;
  const bool is_opaque = is_colour || big(file, 25, 1) == 0;
  return {{big(file, 20, 4), big(file, 16, 4)},
          (is_opaque ? kColors : kWithAlpha) * (big(file, 24, 1) > 8 ? 2 : 1)};
}

StoredImage read_webp(std::string_view file) {
  constexpr int64_t kSideMask = (1 << 14) - 1;
  const std::string_view kind = part(file, 12, 4);
  if (kind == "VP8X") return {{little(file, 27, 3) + 1, little(file, 24, 3) + 1}, kWithAlpha};
  if (kind == "VP8 ") return {{little(file, 28, 2) & kSideMask, little(file, 26, 2) & kSideMask}, kColors};
  const int64_t sides = little(file, 21, 4);
  return {{(sides >> 14 & kSideMask) + 1, (sides & kSideMask) + 1}, kWithAlpha};
}

// A tile is decoded whole, even where it is larger than the image.
StoredImage read_tiff(std::string_view file) {
  enum Tag { kWidth = 256, kHeight, kBitsPerSample, kSamplesPerPixel = 277, kTileWidth = 322, kTileHeight };
  const auto tag = [&](Tag number) { return count_from(read_tiff_tag(file, number).value_or(0)); };
  const int64_t sample_bytes = std::clamp<int64_t>(ceil_div(tag(kBitsPerSample), 8), 1, 8);
  return {{std::max(tag(kHeight), tag(kTileHeight)), std::max(tag(kWidth), tag(kTileWidth))},
          std::max(tag(kSamplesPerPixel), kColors) * sample_bytes};
}

// OpenJPEG holds each sample in 32 bits. A box is a size, which counts itself, and a name.
StoredImage read_jpeg_2000(std::string_view file) {
  while (!file.empty() && !file.starts_with("\xFF\x4F")) {
    const bool is_long = big(file, 0, 4) == 1;
    const size_t header = is_long ? 16 : 8;
    const size_t size = is_long ? read_number(file, 8, 8) : read_number(file, 0, 4);
    file = part(file, part(file, 4, 4) == "jp2c" ? header : std::max(size, header));
  }
  return {{big(file, 12, 4) - big(file, 20, 4), big(file, 8, 4) - big(file, 16, 4)}, 4 * big(file, 40, 2)};
}

StoredImage read_bmp(std::string_view file) {
  constexpr int64_t kOldestHeader = 12;
  if (little(file, 14, 4) == kOldestHeader) return {{little(file, 20, 2), little(file, 18, 2)}, kColors};
  const int64_t height = static_cast<int32_t>(little(file, 22, 4));  // Negative if the top row is first.
  return {{std::abs(height), little(file, 18, 4)}, kWithAlpha};
}

StoredImage read_netpbm(std::string_view file) {
  const bool is_deep = file[1] != '1' && file[1] != '4' && read_netpbm_word(file, 3) > UINT8_MAX;
  return {{read_netpbm_word(file, 2), read_netpbm_word(file, 1)}, kColors * (is_deep ? 2 : 1)};
}

StoredImage read_any(std::string_view file) {
  switch (format_of(file)) {
    case ImageFormat::kJpeg:
      return read_jpeg(file);
    case ImageFormat::kPng:
      return read_png(file);
    case ImageFormat::kWebp:
      return read_webp(file);
    case ImageFormat::kTiff:
      return read_tiff(file);
    case ImageFormat::kJpeg2000:
      return read_jpeg_2000(file);
    case ImageFormat::kBmp:
      return read_bmp(file);
    case ImageFormat::kNetpbm:
      return read_netpbm(file);
    case ImageFormat::kHeif:
    case ImageFormat::kUnknown:
      break;
  }
  fail(Fault::kInvalidFile,
       "the image is damaged, or is not JPEG, PNG, WebP, TIFF, BMP, JPEG 2000, HEIC, AVIF or Netpbm");
}

}  // namespace

StoredImage read_image_header(Bytes file) {
  const StoredImage stored = read_any(characters_of(file));
  if (!stored.extent.is_set()) fail(Fault::kInvalidFile, "the image is damaged: its header gives no size");
  return stored;
}

}  // namespace doppio::media
