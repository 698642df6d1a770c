// What the readers of images' headers and metadata share. None of it fails on a file that is cut short.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/function_ref.h"

namespace doppio::media {

enum class ImageFormat { kUnknown, kJpeg, kPng, kWebp, kTiff, kJpeg2000, kBmp, kNetpbm, kHeif };

ImageFormat format_of(std::string_view file);

// Like substr(), but empty past the end.
std::string_view part(std::string_view bytes, size_t offset, size_t size = std::string_view::npos);

uint64_t read_number(std::string_view bytes, size_t offset, size_t size, bool is_big_endian = true);

// Calls `visit` with each marker and its contents. False if the file has no end.
bool visit_jpeg_segments(std::string_view file,
                         FunctionRef<void(size_t marker, std::string_view contents)> visit);

// The largest first value that the first directory of a TIFF structure, which EXIF is too, has for a tag.
std::optional<uint64_t> read_tiff_tag(std::string_view tiff, size_t tag);

// The header's width is word 1, its height 2, and its white 3. Zero if it is no number.
int64_t read_netpbm_word(std::string_view file, int position);

}  // namespace doppio::media
