#include "media/image_file.h"

#include <optional>

#include "core/error.h"
#include "media/image_syntax.h"

namespace doppio::media {
namespace {

constexpr std::string_view kExif("Exif\0\0", 6);

constexpr size_t kPngSignature = 8;
constexpr size_t kPngFraming = 12;

// 0 for a bitmap, which has none.
int white_of_netpbm(std::string_view file) {
  if (file[1] == '1' || file[1] == '4') return 0;
  const auto white = static_cast<int>(std::clamp<int64_t>(read_netpbm_word(file, 3), 0, INT32_MAX));
  const bool is_scaled = file[1] < '4' && white <= UINT8_MAX;  // OpenCV does that to text.
  return is_scaled ? 0 : white;
}

[[noreturn]] void fail_as_cut(const char* format) {
  fail(Fault::kInvalidFile, "the {} image is cut short", format);
}

std::string_view exif_of_jpeg(std::string_view file) {
  constexpr size_t kExifMarker = 0xE1;
  std::string_view exif;
  const bool is_whole = visit_jpeg_segments(file, [&](size_t marker, std::string_view segment) {
    if (marker == kExifMarker && exif.empty() && segment.starts_with(kExif)) exif = segment;
  });
  if (!is_whole) fail_as_cut("JPEG");
  return exif;
}

// A whole chunk: a length, a name, data and a checksum. Empty if there is none.
std::string_view find_png_chunk(std::string_view file, std::string_view name) {
  std::string_view found;
  for (size_t offset = kPngSignature; offset + kPngFraming <= file.size();) {
    const size_t size = kPngFraming + std::min<uint64_t>(read_number(file, offset, 4), file.size());
    if (part(file, offset + 4, 4) == "IEND") return found;
    if (part(file, offset + 4, 4) == name) found = part(file, offset, size);
    offset += size;
  }
  fail_as_cut("PNG");
}

// A chunk is a name, a length, and data that is padded to an even size.
std::string_view exif_of_webp(std::string_view file) {
  for (size_t offset = 12; offset < file.size();) {
    const size_t size = std::min<uint64_t>(read_number(file, offset + 4, 4, false), file.size());
    if (part(file, offset, 4) == "EXIF") return part(file, offset + 8, size);
    offset += 8 + size + size % 2;
  }
  return {};
}

}  // namespace

bool is_image_file(Bytes file) { return format_of(characters_of(file)) != ImageFormat::kUnknown; }

Orientation read_orientation(Bytes file) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr Orientation kByNumber[] = {{},
                                       {},
                                       {false, true, false},
                                       {false, true, true},
                                       {false, false, true},
                                       {true, false, false},
                                       {true, true, false},
                                       {true, true, true},
                                       {true, false, true}};
  const std::string_view bytes = characters_of(file);
  std::string_view exif;
  if (format_of(bytes) == ImageFormat::kJpeg) exif = exif_of_jpeg(bytes);
  if (format_of(bytes) == ImageFormat::kPng) exif = part(find_png_chunk(bytes, "eXIf"), 8);
  if (format_of(bytes) == ImageFormat::kWebp) exif = exif_of_webp(bytes);
  if (exif.starts_with(kExif)) exif.remove_prefix(kExif.size());

  const size_t number = read_tiff_tag(exif, kOrientationTag).value_or(0);
  return number < std::size(kByNumber) ? kByNumber[number] : Orientation{};
}

PixelHints read_pixel_hints(Bytes file) {
  constexpr size_t kExtraSamplesTag = 0x152;
  constexpr size_t kUnassociatedAlpha = 2;
  const std::string_view bytes = characters_of(file);
  return {.is_tiff_with_straight_alpha = read_tiff_tag(bytes, kExtraSamplesTag) == kUnassociatedAlpha,
          .white = format_of(bytes) == ImageFormat::kNetpbm ? white_of_netpbm(bytes) : 0};
}

std::optional<std::string> without_png_profile(Bytes file) {
  const std::string_view bytes = characters_of(file);
  const std::string_view profile = format_of(bytes) == ImageFormat::kPng ? find_png_chunk(bytes, "iCCP") : "";
  if (profile.empty()) return std::nullopt;
  return std::string(bytes).erase(profile.data() - bytes.data(), profile.size());
}

}  // namespace doppio::media
