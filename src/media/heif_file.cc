#include "media/heif_file.h"

#include "media/image_syntax.h"

namespace doppio::media {
namespace {

// A size, a name and one byte.
constexpr std::string_view kMirrorBox("\0\0\0\x09imir", 8);

// Where the mirror's box is, if there is just one, and it is the last transform, as the standard asks.
std::optional<size_t> find_mirror(std::string_view file) {
  const size_t start = read_number(file, 0, 4);
  if (part(file, start + 4, 4) != "meta") return std::nullopt;
  const std::string_view boxes = part(file, start, read_number(file, start, 4));
  const size_t mirror = boxes.find(kMirrorBox);
  if (mirror == boxes.npos) return std::nullopt;
  for (const char* transform : {"clap", "imir", "irot"}) {
    if (boxes.find(transform, mirror + kMirrorBox.size()) != boxes.npos) return std::nullopt;
  }
  return start + mirror;
}

}  // namespace

bool is_heif_file(Bytes file) { return format_of(characters_of(file)) == ImageFormat::kHeif; }

// libheif 1.15 refuses to mirror more than 8 bits, so it is then given a copy without that box.
Tensor read_heif(Bytes file, const HeifModule& module, MemoryLimit limit) {
  const std::optional<size_t> mirror = find_mirror(characters_of(file));
  try {
    return module.decode(file, limit);
  } catch (const Error& error) {
    if (error.fault() != Fault::kUnsupported || !mirror) throw;
  }
  std::string copy(characters_of(file));
  const bool is_sideways = read_number(copy, *mirror + kMirrorBox.size(), 1) % 2 == 1;
  copy.replace(*mirror + 4, 4, "skip");
  return turn_upright(module.decode(bytes_of(copy), limit), {false, is_sideways, !is_sideways});
}

}  // namespace doppio::media
