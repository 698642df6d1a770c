#include "engine/source.h"

#include <sys/stat.h>

#include <chrono>

#include "core/error.h"
#include "formats/onnx/external_path.h"

namespace doppio::engine {
namespace {

constexpr std::string_view kModel = "model";
constexpr std::string_view kDataPrefix = "data:";

std::string path_of(const std::string& model_path, const std::string& location) {
  return location.empty() ? model_path : onnx_format::resolve_external_path(model_path, location);
}

}  // namespace

std::string section_of(const std::string& location) {
  return location.empty() ? std::string(kModel) : std::string(kDataPrefix) + location;
}

std::optional<std::string> location_of(const std::string& section) {
  if (section == kModel) return "";
  if (!section.starts_with(kDataPrefix)) return std::nullopt;
  return section.substr(kDataPrefix.size());
}

std::string stamp_of(const std::string& model_path, const std::string& location) {
  using std::chrono::milliseconds, std::chrono::nanoseconds, std::chrono::seconds, std::chrono::system_clock;
  struct stat status {};
  if (stat(path_of(model_path, location).c_str(), &status) != 0) return {};

  // No program can set this time, as it can the time of modification. Some file systems count it in seconds.
  const timespec& changed = status.st_ctim;
  const milliseconds tick(changed.tv_nsec == 0 ? 2000 : 20);
  if (system_clock::now().time_since_epoch() < seconds(changed.tv_sec) + nanoseconds(changed.tv_nsec) + tick)
    return {};
  return text("{} {} {} {}.{} {}.{}", status.st_dev, status.st_ino, status.st_size, changed.tv_sec,
              changed.tv_nsec, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

bool SourceMatcher::matches(const Container& engine, const Stamps& stamps) {
  const auto has_same = [&](const std::string& location) {
    const auto stamp = stamps.find(location);
    if (stamp != stamps.end() && !stamp->second.empty() && stamp->second == stamp_of(model_path_, location))
      return true;

    const auto file = MappedFile::open(path_of(model_path_, location));
    const std::string section = section_of(location);
    if (file->bytes().size() != engine.map(section)->bytes().size()) return false;
    if (!checksums_.contains(location)) checksums_[location] = checksum_of(file->bytes());
    return checksums_[location] == engine.checksum(section);
  };
  try {
    if (!has_same("")) return false;
    for (const std::string& section : engine.names()) {
      const std::optional<std::string> location = location_of(section);
      if (location && !has_same(*location)) return false;
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace doppio::engine
