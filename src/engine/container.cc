#include "engine/container.h"

#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // The same functions, on the CPU's widest vectors.
#endif

#include <algorithm>
#include <array>
#include <list>
#include <utility>

#include "core/pending_file.h"
#include "engine/chunks.h"
#include "engine/records.h"

namespace doppio::engine {
namespace {

constexpr std::string_view kMagic = "DOPPIOEN";
constexpr uint64_t kVersion = 1;
constexpr const char* kChunksPrefix = "chunks:";

// The magic, the version, and the index's size and checksum.
constexpr size_t kHeaderBytes = 32;

constexpr std::array<std::byte, kPartAlignment> kZeros = {};

Bytes padding_after(uint64_t size) {
  return {kZeros.data(), static_cast<size_t>((kPartAlignment - size % kPartAlignment) % kPartAlignment)};
}

std::vector<Bytes> with_padding(const std::vector<Bytes>& parts) {
  std::vector<Bytes> padded;
  for (const Bytes part : parts) {
    if (!padded.empty()) padded.push_back(padding_after(padded.back().size()));
    padded.push_back(part);
  }
  return padded;
}

struct Summary {
  uint64_t size = 0;
  uint64_t checksum = 0;
};

Summary summarize(const std::vector<Bytes>& parts) {
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(),
                                                                              XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  uint64_t size = 0;
  for (const Bytes part : with_padding(parts)) {
    XXH3_64bits_update(state.get(), part.data(), part.size());
    size += part.size();
  }
  return {size, XXH3_64bits_digest(state.get())};
}

}  // namespace

uint64_t checksum_of(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void write_container(const std::string& path, Sections sections, const Sections& mapped) {
  std::list<std::string> checksums;
  for (const auto& [name, parts] : mapped) {
    sections[name] = parts;
    sections[kChunksPrefix + name] = {bytes_of(checksums.emplace_back(checksum_chunks(with_padding(parts))))};
  }

  Writer index;
  index.list(sections, [&](const auto& section) {
    const Summary summary = summarize(section.second);
    index.text(section.first).number(summary.size).number(summary.checksum);
  });
  Writer header;
  header.number(kVersion).number(index.bytes().size()).number(checksum_of(bytes_of(index.bytes())));

  PendingFile file(path);
  uint64_t size = 0;
  const auto append = [&](Bytes bytes) {
    file.append(bytes);
    size += bytes.size();
  };
  append(bytes_of(std::string(kMagic) + header.bytes() + index.bytes()));
  for (const auto& [name, parts] : sections) {
    append(padding_after(size));
    for (const Bytes part : with_padding(parts)) append(part);
  }
  file.commit();
}

bool Container::recognizes(const std::string& path) {
  try {
    return characters_of(MappedFile::open(path)->bytes()).starts_with(kMagic);
  } catch (const Error&) {
    return false;
  }
}

Container::Container(const std::string& path) : path_(path), file_(MappedFile::open(path)) {
  const Bytes bytes = file_->bytes();
  uint64_t offset = 0;
  const auto take = [&](uint64_t size) {
    if (offset > bytes.size() || size > bytes.size() - offset) {
      fail(Fault::kInvalidFile, "the engine is truncated: it has only {} bytes", bytes.size());
    }
    return bytes.subspan(std::exchange(offset, offset + size), size);
  };
  if (!characters_of(bytes).starts_with(kMagic)) fail(Fault::kInvalidFile, "it is not an engine");

  Reader header(characters_of(take(kHeaderBytes)).substr(kMagic.size()));
  if (const auto version = header.number<uint64_t>(); version != kVersion) {
    fail(Fault::kUnsupported, "the engine's format is version {}, and this release reads version {}", version,
         kVersion);
  }
  const Bytes index_bytes = take(header.number<uint64_t>());
  if (checksum_of(index_bytes) != header.number<uint64_t>()) {
    fail(Fault::kInvalidFile, "the engine is damaged: its index does not match its checksum");
  }

  Reader index(characters_of(index_bytes));
  index.list([&] {
    Section& section = sections_[index.text()];
    offset += padding_after(offset).size();
    section.bytes = take(index.number<uint64_t>());
    section.checksum = index.number<uint64_t>();
  });
}

const Container::Section& Container::find(const std::string& name) const {
  const auto match = sections_.find(name);
  if (match == sections_.end()) fail(Fault::kInvalidFile, "the engine has no section \"{}\"", name);
  return match->second;
}

std::vector<std::string> Container::names() const {
  std::vector<std::string> names;
  names.reserve(sections_.size());
  for (const auto& [name, section] : sections_) names.push_back(name);
  return names;
}

std::shared_ptr<const MappedFile> Container::map(const std::string& name) const {
  return MappedFile::within(*file_, find(name).bytes);
}

std::shared_ptr<const MappedFile> Container::map_with_checksums(const std::string& name) const {
  const Bytes bytes = find(name).bytes;
  std::string complaint = text(
      "the engine {} is damaged: section \"{}\" does not match its checksum; "
      "remove it, or run `doppio build` again",
      path_, name);
  return MappedFile::within(*file_, bytes,
                            check_by_chunks(bytes, read(kChunksPrefix + name), std::move(complaint)));
}

std::string_view Container::read(const std::string& name) const {
  const Section& section = find(name);
  if (checksum_of(section.bytes) != section.checksum) {
    fail(Fault::kInvalidFile, "the engine is damaged: section \"{}\" does not match its checksum", name);
  }
  return characters_of(section.bytes);
}

}  // namespace doppio::engine
