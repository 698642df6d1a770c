#include "media/image_syntax.h"

#include <algorithm>
#include <charconv>

namespace doppio::media {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kBlanks = " \t\r\n";

constexpr std::pair<std::string_view, ImageFormat> kMagics[] = {{"\xFF\xD8\xFF", ImageFormat::kJpeg},
                                                                {"\x89PNG\r\n\x1A\n", ImageFormat::kPng},
                                                                {"II*\0"sv, ImageFormat::kTiff},
                                                                {"MM\0*"sv, ImageFormat::kTiff},
                                                                {"II+\0"sv, ImageFormat::kTiff},
                                                                {"MM\0+"sv, ImageFormat::kTiff},
                                                                {"\0\0\0\x0CjP  "sv, ImageFormat::kJpeg2000},
                                                                {"\xFF\x4F\xFF\x51", ImageFormat::kJpeg2000},
                                                                {"BM", ImageFormat::kBmp}};

// Films are in the same container. Its first box lists the kinds of contents, here those with a still image.
bool is_heif(std::string_view file) {
  constexpr std::string_view kBrands[] = {"avif", "heic", "heim", "heis", "heix", "mif1", "mif2"};
  if (part(file, 4, 4) != "ftyp") return false;
  const std::string_view box = part(file, 0, read_number(file, 0, 4));
  for (size_t offset = 8; offset < box.size(); offset += 4) {
    if (std::ranges::count(kBrands, part(box, offset, 4)) > 0) return true;
  }
  return false;
}

}  // namespace

ImageFormat format_of(std::string_view file) {
  for (const auto& [magic, format] : kMagics) {
    if (file.starts_with(magic)) return format;
  }
  if (file.starts_with("RIFF") && part(file, 8, 4) == "WEBP") return ImageFormat::kWebp;
  if (is_heif(file)) return ImageFormat::kHeif;
  const bool is_netpbm = file.size() > 2 && file[0] == 'P' && file[1] >= '1' && file[1] <= '6' &&
                         kBlanks.find(file[2]) != std::string_view::npos;
  return is_netpbm ? ImageFormat::kNetpbm : ImageFormat::kUnknown;
}

std::string_view part(std::string_view bytes, size_t offset, size_t size) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

uint64_t read_number(std::string_view bytes, size_t offset, size_t size, bool is_big_endian) {
  const std::string_view digits = part(bytes, offset, size);
  uint64_t number = 0;
  for (size_t index = 0; index < digits.size(); ++index) {
    number =
        number << 8 | static_cast<unsigned char>(digits[is_big_endian ? index : digits.size() - 1 - index]);
  }
  return number;
}

// A segment is 0xFF, a marker and a length. In the compressed data between them, 0xFF is followed by 0 or by
// a marker that has no length.
bool visit_jpeg_segments(std::string_view file, FunctionRef<void(size_t, std::string_view)> visit) {
  constexpr size_t kFirstRestart = 0xD0;
  constexpr size_t kEnd = 0xD9;
  for (size_t offset = 2; (offset = file.find('\xFF', offset)) != std::string_view::npos;) {
    const size_t marker = read_number(file, ++offset, 1);
    if (marker == kEnd) return true;
    if (marker <= 1 || marker == 0xFF || (marker >= kFirstRestart && marker < kEnd)) continue;

    const size_t size = read_number(file, offset + 1, 2);
    visit(marker, part(part(file, offset + 1, size), 2));
    offset += 1 + size;
  }
  return false;
}

// An entry is a tag, a type, a count, and the values or, if they do not fit, their offset. BigTIFF's counts
// and offsets have 8 bytes.
std::optional<uint64_t> read_tiff_tag(std::string_view tiff, size_t tag) {
  constexpr uint8_t kSizeOfType[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8};
  if (format_of(tiff) != ImageFormat::kTiff) return std::nullopt;
  const auto number = [&](std::string_view bytes, size_t offset, size_t size) {
    return read_number(bytes, offset, size, tiff[0] == 'M');
  };
  const bool is_big = number(tiff, 2, 2) == '+';
  const size_t word = is_big ? 8 : 4;
  const size_t count_size = is_big ? 8 : 2;
  const std::string_view directory = part(tiff, number(tiff, word, word));

  std::optional<uint64_t> largest;
  std::string_view entry = part(directory, count_size);
  for (uint64_t left = number(directory, 0, count_size); left > 0 && !entry.empty(); --left) {
    const uint64_t type = number(entry, 2, 2);
    if (number(entry, 0, 2) == tag && type < std::size(kSizeOfType)) {
      const size_t size = kSizeOfType[type];
      const bool is_inline = number(entry, 4, word) * size <= word;
      const std::string_view values =
          is_inline ? part(entry, 4 + word) : part(tiff, number(entry, 4 + word, word));
      largest = std::max(largest.value_or(0), number(values, 0, size));
    }
    entry = part(entry, 4 + 2 * word);
  }
  return largest;
}

int64_t read_netpbm_word(std::string_view file, int position) {
  for (int words = 0; words < position || file.starts_with('#');) {
    const bool is_comment = file.starts_with('#');
    file = part(file, file.find_first_of(is_comment ? "\r\n" : kBlanks));
    file = part(file, file.find_first_not_of(kBlanks));
    words += is_comment ? 0 : 1;
  }
  int64_t number = 0;
  std::from_chars(file.data(), file.data() + file.size(), number);
  return number;
}

}  // namespace doppio::media
