#include "formats/npz.h"

#include <algorithm>

#include "core/error.h"
#include "formats/npy.h"
#include "formats/npy_header.h"

namespace doppio {
namespace {

constexpr std::string_view kEntryEnding = ".npy";
constexpr uint64_t kLongestHeader = 1 << 17;  // NumPy itself reads 10,000 bytes at most.

DType dtype_of(const NpyHeader& header) {
  return read_npy(bytes_of(NpyHeader{header.descr, false, {0}}.serialize())).dtype();
}

}  // namespace

bool is_zip(Bytes bytes) {
  return characters_of(bytes).starts_with("PK\x03\x04") || characters_of(bytes).starts_with("PK\x05\x06");
}

Npz::Npz(Bytes file, const ZipModule& zip) : archive_(zip.open(file)) {
  const std::vector<ZipArchive::Entry> entries = archive_->entries();
  for (size_t index = 0; index < entries.size(); ++index) {
    const std::string& path = entries[index].name;
    if (!path.ends_with(kEntryEnding) || path.starts_with("__MACOSX/")) continue;
    const std::string& name = names_.emplace_back(path, 0, path.size() - kEntryEnding.size());
    if (!places_.emplace(name, Place{index, entries[index].size}).second)
      fail(Fault::kInvalidFile, "two arrays are named \"{:.100}\"", name);
  }
  if (names_.empty())
    fail(Fault::kInvalidFile, "this zip archive holds no NumPy array; it may be a PyTorch checkpoint");
}

bool Npz::has(std::string_view name) const { return places_.contains(name); }

std::string Npz::list_names() const {
  constexpr size_t kMostListed = 20;
  std::string list;
  for (size_t index = 0; index < std::min(names_.size(), kMostListed); ++index)
    list += text("{}{:.100}", index == 0 ? "" : ", ", names_[index]);
  return names_.size() > kMostListed ? list + " and more" : list;
}

Tensor Npz::read(const std::string& name, uint64_t memory_limit) const {
  if (!has(name)) reject("it has no array \"{}\", only {}", name, list_names());
  try {
    return read_entry(places_.at(name), memory_limit);
  } catch (const Error& error) {
    error.rethrow_in(text("array \"{:.100}\"", name));
  }
}

Tensor Npz::read_entry(const Place& place, uint64_t memory_limit) const {
  std::vector<std::byte> start(std::min(place.size, kLongestHeader));
  archive_->open(place.index);
  archive_->read(start);
  if (!is_npy(start)) fail(Fault::kInvalidFile, "it is not in NumPy's format");
  Bytes elements = start;
  const NpyHeader header = NpyHeader::parse(elements);
  const DType dtype = dtype_of(header);

  const uint64_t size = place.size - (start.size() - elements.size());
  const auto strings = static_cast<uint64_t>(dtype == DType::kString ? element_count(header.shape) : 0);
  if (size > memory_limit || strings > (memory_limit - size) / sizeof(std::string))
    fail(Fault::kLimit, "{} needs more than the memory limit of {} bytes", describe(dtype, header.shape),
         memory_limit);

  // Most arrays are stored as a tensor has them, and are inflated into it.
  const bool is_plain = !header.is_fortran_order && header.descr[0] != '>' &&
                        (is_floating(dtype) || is_integer(dtype)) && byte_count(dtype, header.shape) == size;
  const Bytes head = is_plain ? elements : Bytes(start);
  const Tensor target = is_plain ? Tensor::allocate(dtype, header.shape)
                                 : Tensor::allocate(DType::kUint8, {static_cast<int64_t>(place.size)});
  const std::span<std::byte> bytes(target.bytes(), target.byte_count());
  std::ranges::copy(head, bytes.begin());
  archive_->read(bytes.subspan(head.size()));
  archive_->expect_end();
  return is_plain ? target : read_npy(bytes);
}

}  // namespace doppio
