#include "media/image_file.h"

#include <charconv>
#include <optional>

#include "core/error.h"

namespace doppio::media {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kJpeg = "\xFF\xD8\xFF";
constexpr std::string_view kPng = "\x89PNG\r\n\x1A\n";
constexpr std::string_view kExif = "Exif\0\0"sv;

constexpr std::string_view kBlanks = " \t\r\n";
constexpr size_t kPngFraming = 12;

// TIFF and BigTIFF in both byte orders, JPEG 2000 and BMP.
constexpr std::string_view kOthers[] = {"II*\0"sv,          "MM\0*"sv,          "II+\0"sv, "MM\0+"sv,
                                        "\0\0\0\x0CjP  "sv, "\xFF\x4F\xFF\x51", "BM"};

// Like substr(), but empty past the end.
std::string_view part(std::string_view bytes, size_t offset, size_t size = std::string_view::npos) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

size_t read_number(std::string_view bytes, size_t offset, size_t size, bool is_big_endian = true) {
  const std::string_view digits = part(bytes, offset, size);
  size_t number = 0;
  for (size_t index = 0; index < digits.size(); ++index) {
    number =
        number << 8 | static_cast<unsigned char>(digits[is_big_endian ? index : digits.size() - 1 - index]);
  }
  return number;
}

bool is_webp(std::string_view file) { return file.starts_with("RIFF") && part(file, 8, 4) == "WEBP"; }

bool is_netpbm(std::string_view file) {
  return file.size() > 2 && file[0] == 'P' && file[1] >= '1' && file[1] <= '6' &&
         file.find_first_of(kBlanks) == 2;
}

// The fourth word of the header, which may have comments. 0 for a bitmap, which has none.
int white_of_netpbm(std::string_view file) {
  if (file[1] == '1' || file[1] == '4') return 0;
  const bool is_text = file[1] < '4';
  for (int words = 0; words < 3 || file.starts_with('#');) {
    const bool is_comment = file.starts_with('#');
    file = part(file, file.find_first_of(is_comment ? "\r\n" : kBlanks));
    file = part(file, file.find_first_not_of(kBlanks));
    words += is_comment ? 0 : 1;
  }
  int white = 0;
  std::from_chars(file.data(), file.data() + file.size(), white);
  const bool is_scaled = is_text && white <= UINT8_MAX;  // By OpenCV.
  return is_scaled ? 0 : white;
}

[[noreturn]] void fail_as_cut(const char* format) {
  fail(Fault::kInvalidFile, "the {} image is cut short", format);
}

// A segment is 0xFF, a marker and a length. In the compressed data between them, 0xFF is followed by 0 or by
// a marker that has no length.
std::string_view exif_of_jpeg(std::string_view file) {
  constexpr size_t kFirstRestart = 0xD0;
  constexpr size_t kEnd = 0xD9;
  constexpr size_t kExifMarker = 0xE1;
  std::string_view exif;
  for (size_t offset = 2; (offset = file.find('\xFF', offset)) != std::string_view::npos;) {
    const size_t marker = read_number(file, ++offset, 1);
    if (marker == kEnd) return exif;
    if (marker <= 1 || marker == 0xFF || (marker >= kFirstRestart && marker < kEnd)) continue;

    const size_t size = read_number(file, offset + 1, 2);
    const std::string_view segment = part(part(file, offset + 1, size), 2);
    if (marker == kExifMarker && exif.empty() && segment.starts_with(kExif)) exif = segment;
    offset += 1 + size;
  }
  fail_as_cut("JPEG");
}

// A whole chunk: a length, a name, data and a checksum. Empty if there is none.
std::string_view find_png_chunk(std::string_view file, std::string_view name) {
  std::string_view found;
  for (size_t offset = kPng.size(); offset + kPngFraming <= file.size();) {
    const size_t size = kPngFraming + std::min(read_number(file, offset, 4), file.size());
    if (part(file, offset + 4, 4) == "IEND") return found;
    if (part(file, offset + 4, 4) == name) found = part(file, offset, size);
    offset += size;
  }
  fail_as_cut("PNG");
}

// A chunk is a name, a length, and data that is padded to an even size.
std::string_view exif_of_webp(std::string_view file) {
  for (size_t offset = 12; offset < file.size();) {
    const size_t size = std::min(read_number(file, offset + 4, 4, false), file.size());
    if (part(file, offset, 4) == "EXIF") return part(file, offset + 8, size);
    offset += 8 + size + size % 2;
  }
  return {};
}

// A 16-bit tag in the first directory of a TIFF structure, which EXIF is too.
std::optional<size_t> read_tag(std::string_view tiff, size_t tag) {
  constexpr size_t kEntrySize = 12;
  const bool is_big_endian = tiff.starts_with("MM\0*"sv);
  if (!is_big_endian && !tiff.starts_with("II*\0"sv)) return std::nullopt;
  const std::string_view directory = part(tiff, read_number(tiff, 4, 4, is_big_endian));
  for (size_t index = 0; index < read_number(directory, 0, 2, is_big_endian); ++index) {
    const std::string_view entry = part(directory, 2 + index * kEntrySize, kEntrySize);
    if (read_number(entry, 0, 2, is_big_endian) == tag) return read_number(entry, 8, 2, is_big_endian);
  }
  return std::nullopt;
}

}  // namespace

bool is_image_file(Bytes file) {
  const std::string_view start = characters_of(file);
  return start.starts_with(kJpeg) || start.starts_with(kPng) || is_webp(start) || is_netpbm(start) ||
         std::ranges::any_of(kOthers, [&](std::string_view magic) { return start.starts_with(magic); });
}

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
  if (bytes.starts_with(kJpeg)) exif = exif_of_jpeg(bytes);
  if (bytes.starts_with(kPng)) exif = part(find_png_chunk(bytes, "eXIf"), 8);
  if (is_webp(bytes)) exif = exif_of_webp(bytes);
  if (exif.starts_with(kExif)) exif.remove_prefix(kExif.size());

  const size_t number = read_tag(exif, kOrientationTag).value_or(0);
  return number < std::size(kByNumber) ? kByNumber[number] : Orientation{};
}

PixelHints read_pixel_hints(Bytes file) {
  constexpr size_t kExtraSamplesTag = 0x152;
  constexpr size_t kUnassociatedAlpha = 2;
  const std::string_view bytes = characters_of(file);
  return {.is_tiff_with_straight_alpha = read_tag(bytes, kExtraSamplesTag) == kUnassociatedAlpha,
          .white = is_netpbm(bytes) ? white_of_netpbm(bytes) : 0};
}

std::optional<std::string> without_png_profile(Bytes file) {
  const std::string_view bytes = characters_of(file);
  const std::string_view profile = bytes.starts_with(kPng) ? find_png_chunk(bytes, "iCCP") : "";
  if (profile.empty()) return std::nullopt;
  return std::string(bytes).erase(profile.data() - bytes.data(), profile.size());
}

}  // namespace doppio::media
