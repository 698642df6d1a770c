#include "runtime/program_cache.h"

#include <filesystem>

#include "core/file.h"
#include "core/file_ledger.h"
#include "core/pending_file.h"
#include "core/trace.h"
#include "runtime/cache_folder.h"

namespace doppio {
namespace {

std::string digest_of(std::string_view bytes) {
  return text("{:016x}", std::hash<std::string_view>()(bytes));
}

}  // namespace

CachedProgram::CachedProgram(const char* kind, std::string key)
    : folder_(cache_folder(kind)), key_(std::move(key)), path_(text("{}/{}.bin", folder_, digest_of(key_))) {}

std::string CachedProgram::read() const {
  if (folder_.empty()) return {};
  try {
    const FileLedger::OwnState cache;
    const auto file = MappedFile::open(path_);
    const std::string_view contents = characters_of(file->bytes());
    const std::string_view binary =
        contents.substr(std::min(contents.size(), key_.size() + digest_of("").size()));
    return contents.starts_with(key_ + digest_of(binary)) ? std::string(binary) : "";
  } catch (const Error&) {
    return {};
  }
}

void CachedProgram::write(const std::string& binary) const {
  if (folder_.empty() || binary.empty()) return;
  try {
    std::filesystem::create_directories(folder_);
    write_file(path_, {bytes_of(key_), bytes_of(digest_of(binary)), bytes_of(binary)});
  } catch (const std::runtime_error& error) {
    trace("a program is not cached: {}", error.what());
  }
}

}  // namespace doppio
