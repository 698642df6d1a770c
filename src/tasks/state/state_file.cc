#include "tasks/state/state_file.h"

#include <xxhash.h>

#include <array>
#include <cstring>

#include "core/error.h"
#include "core/file_watch.h"
#include "formats/signature.h"

namespace doppio::tasks::state {
namespace {

constexpr std::array<char, 8> kStateMagic = {'D', 'O', 'P', 'P', 'I', 'O', 'S', 'T'};
constexpr uint64_t kStateVersion = 1;
constexpr size_t kDeepestIndex = 8;

struct StateHeader {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t index_offset;
  uint64_t index_size;
  uint64_t index_checksum;
};

StateHeader read_state_header(Bytes file) {
  if (!characters_of(file).starts_with(std::string_view(kStateMagic.data(), kStateMagic.size()))) {
    const std::string_view found = recognize(file);
    fail(Fault::kInvalidFile, "it is not a saved state{}{}", found.empty() ? "" : ", but ", found);
  }
  StateHeader header{};
  if (file.size() < sizeof header) fail_as_damaged("it is cut short");
  std::memcpy(&header, file.data(), sizeof header);
  if (header.version != kStateVersion) {
    fail(Fault::kUnsupported, "it is a saved state of version {}, but this release reads version {}",
         header.version, kStateVersion);
  }
  if (header.index_offset < sizeof header || header.index_offset > file.size() ||
      header.index_size != file.size() - header.index_offset)
    fail_as_damaged("it is cut short, or is longer than its header says");
  return header;
}

}  // namespace

void fail_as_damaged(std::string_view detail) {
  fail(Fault::kInvalidFile, "the saved state is damaged: {}", detail);
}

FileWriter::FileWriter(const std::string& path) : file_(path, PendingFile::Access::kPrivate) {
  const StateHeader unknown{};
  file_.append(std::as_bytes(std::span(&unknown, 1)));
}

int64_t FileWriter::add(Bytes start) {
  sections_.emplace_back();
  append(start);
  return std::ssize(sections_) - 1;
}

void FileWriter::append(Bytes more) {
  sections_.back().size += std::ssize(more);
  sections_.back().digest.add(more);
  file_.append(more);
}

void FileWriter::commit(Json index) {
  Json list = Json::array();
  uint64_t offset = sizeof(StateHeader);
  for (const Section& section : sections_) {
    list.append(Json::object({{"size", section.size}, {"checksum", section.digest.hex()}}));
    offset += section.size;
  }
  index.set("sections", std::move(list));
  const std::string contents = index.dump();
  const StateHeader header = {kStateMagic, kStateVersion, offset, contents.size(),
                              XXH3_64bits(contents.data(), contents.size())};
  file_.append(bytes_of(contents));
  file_.overwrite_start(std::as_bytes(std::span(&header, 1)));
  file_.commit();
}

FileReader::FileReader(std::shared_ptr<const MappedFile> file) : file_(std::move(file)) {
  const StateHeader header = read_state_header(file_->bytes());
  const std::string contents(characters_of(file_->bytes().subspan(header.index_offset)));
  if (XXH3_64bits(contents.data(), contents.size()) != header.index_checksum)
    fail_as_damaged("its index does not match its checksum");
  index_ = Json::parse_standard(contents, "its index", kDeepestIndex);

  Bytes rest = file_->bytes().first(header.index_offset).subspan(sizeof header);
  for (const Json& entry : index_.items("sections")) {
    const uint64_t size = entry["size"].as_unsigned("a section's size");
    if (size > rest.size()) fail_as_damaged("its sections do not fit in it");
    Digest digest;
    digest.add_mapped(*file_, rest.first(size));
    if (digest.hex() != entry.string("checksum"))
      fail_as_damaged(text("section {} does not match its checksum", sections_.size()));
    sections_.push_back(rest.first(size));
    rest = rest.subspan(size);
  }
  if (!rest.empty()) fail_as_damaged("it has bytes that are in no section");
}

Bytes FileReader::section(const Json& number) const {
  const uint64_t place = number.as_unsigned("a section's number");
  if (place >= sections_.size()) fail_as_damaged(text("it has no section {}", place));
  return sections_[place];
}

Tensor FileReader::tensor(const Json& number, DType dtype, const Shape& shape) const {
  const Bytes bytes = section(number);
  const bool is_negative = std::ranges::any_of(shape, [](int64_t size) { return size < 0; });
  if (is_negative || byte_count(dtype, shape) != bytes.size())
    fail_as_damaged("a section has the wrong size");
  Tensor result = Tensor::allocate(dtype, shape);
  std::ranges::copy(bytes, result.bytes());
  return result;
}

void FileReader::expect_unchanged() const {
  if (file_->watch()) file_->watch()->expect_unchanged();
}

}  // namespace doppio::tasks::state
