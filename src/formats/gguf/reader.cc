#include "formats/gguf/reader.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/file.h"
#include "formats/gguf/layout.h"

namespace doppio::gguf {
namespace {

constexpr const char* kSplitNumber = "split.no";
constexpr const char* kSplitCount = "split.count";
constexpr const char* kSplitTensors = "split.tensors.count";

// Nothing is allocated for a count until the file has shown that it is long enough to hold it.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : bytes_(bytes) {}

  size_t position() const { return position_; }

  void expect_room(uint64_t count, size_t size_of_each) const {
    if (count > (bytes_.size() - position_) / size_of_each) {
      fail(Fault::kInvalidFile, "the file is truncated or damaged: its header runs past its {} bytes",
           bytes_.size());
    }
  }

  Bytes take(uint64_t count, size_t size_of_each = 1) {
    expect_room(count, size_of_each);
    const Bytes taken = bytes_.subspan(position_, count * size_of_each);
    position_ += taken.size();
    return taken;
  }

  template <typename T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string string() { return std::string(characters_of(take(number<uint64_t>()))); }

 private:
  Bytes bytes_;
  size_t position_ = 0;
};

void read_signature(Cursor& cursor) {
  if (characters_of(cursor.take(kMagic.size())) != kMagic) {
    fail(Fault::kInvalidFile, "this is not a GGUF file: it does not start with \"{}\"", kMagic);
  }
  const auto version = cursor.number<uint32_t>();
  if (version == kVersion << 24) fail(Fault::kUnsupported, "big-endian GGUF files are not supported");
  if (version != 2 && version != kVersion) {
    fail(Fault::kUnsupported, "expected GGUF version 2 or 3, found {}", version);
  }
}

Tensor read_value(Cursor& cursor) {
  auto type = cursor.number<uint32_t>();
  const bool is_array = type == kArrayType;
  if (is_array) type = cursor.number<uint32_t>();
  if (type == kArrayType) fail(Fault::kUnsupported, "arrays of arrays are not supported");
  if (type >= std::size(kValueTypes)) fail(Fault::kInvalidFile, "the type {} is unknown", type);
  const DType dtype = kValueTypes[type];
  const uint64_t count = is_array ? cursor.number<uint64_t>() : 1;
  const Shape shape = is_array ? Shape{static_cast<int64_t>(count)} : Shape{};

  if (dtype == DType::kString) {
    cursor.expect_room(count, sizeof(uint64_t));
    std::vector<std::string> strings;
    for (uint64_t index = 0; index < count; ++index) strings.push_back(cursor.string());
    return Tensor::from_strings(std::move(strings), shape);
  }
  const Bytes bytes = cursor.take(count, element_size(dtype));
  if (dtype == DType::kBool &&
      std::ranges::any_of(bytes, [](std::byte byte) { return byte > std::byte{1}; })) {
    fail(Fault::kInvalidFile, "a flag must be 0 or 1");
  }
  Tensor value = Tensor::allocate(dtype, shape);
  std::ranges::copy(bytes, value.bytes());
  return value;
}

void read_key(Cursor& cursor, Metadata& metadata) {
  const std::string key = cursor.string();
  try {
    if (metadata.has(key)) fail(Fault::kInvalidFile, "it is given twice");
    metadata.set(key, read_value(cursor));
  } catch (const Error& error) {
    error.rethrow_in(text("key \"{:.100}\"", key));
  }
}

struct Placement {
  std::string name;
  Shape shape = {};
  uint32_t type = 0;
  uint64_t offset = 0;
};

Placement read_placement(Cursor& cursor) {
  Placement placement = {cursor.string()};
  const auto rank = cursor.number<uint32_t>();
  if (rank > kMaxTensorRank) {
    fail(Fault::kInvalidFile, "tensor \"{:.100}\" has {} axes, but GGUF allows {}", placement.name, rank,
         kMaxTensorRank);
  }
  placement.shape.assign(std::max(rank, 1U), 1);
  for (uint32_t axis = rank; axis-- > 0;) placement.shape[axis] = cursor.number<int64_t>();
  placement.type = cursor.number<uint32_t>();
  placement.offset = cursor.number<uint64_t>();
  return placement;
}

// Maps a file's tensors, in the order of their offsets.
class DataSection {
 public:
  DataSection(std::shared_ptr<const MappedFile> file, size_t header_size, int64_t alignment)
      : file_(std::move(file)), alignment_(alignment) {
    if (alignment <= 0 || alignment > INT32_MAX || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      fail(Fault::kInvalidFile, "{} must be a power of two, but is {}", kAlignmentKey, alignment);
    }
    start_ = round_up(static_cast<int64_t>(header_size), alignment);
  }

  EncodedTensor map(const Placement& placement) {
    const std::optional<Encoding> encoding = find_encoding(placement.type);
    if (!encoding || *encoding >= Encoding::kFirstGrouped)
      fail(Fault::kUnsupported, "GGML type {} is not supported", placement.type);
    const int64_t count = element_count(placement.shape);
    if (count == 0) fail(Fault::kInvalidFile, "its shape {} is empty", describe(placement.shape));
    if (placement.offset % alignment_ != 0 || placement.offset > INT64_MAX) {
      fail(Fault::kInvalidFile, "its offset {} is not valid for an alignment of {}", placement.offset,
           alignment_);
    }
    const int64_t begin = checked_add(start_, static_cast<int64_t>(placement.offset));
    if (begin < end_) fail(Fault::kInvalidFile, "it overlaps another tensor");

    const int64_t length = placement.shape.back();
    const Shape layout = {count / length, row_bytes(*encoding, length)};
    EncodedTensor tensor = {*encoding, placement.shape, Tensor::map(DType::kUint8, layout, file_, begin)};
    end_ = begin + tensor.bytes.size();
    if (*encoding == Encoding::kI2S) {
      tensor.scale = Tensor::map(DType::kFloat32, {}, file_, end_).to_floats()[0];
      end_ += kI2STrailer;
    }
    return tensor;
  }

 private:
  std::shared_ptr<const MappedFile> file_;
  int64_t alignment_;
  int64_t start_ = 0;
  int64_t end_ = 0;
};

// Adds one file's tensors to `contents`, and returns its keys.
Metadata read_part(const std::string& path, Contents& contents) {
  const auto file = MappedFile::open(path);
  contents.files.push_back(path);
  Cursor cursor(file->bytes());
  read_signature(cursor);
  const auto tensor_count = cursor.number<uint64_t>();
  const auto key_count = cursor.number<uint64_t>();

  Metadata metadata;
  for (uint64_t index = 0; index < key_count; ++index) read_key(cursor, metadata);
  std::vector<Placement> placements;
  for (uint64_t index = 0; index < tensor_count; ++index) placements.push_back(read_placement(cursor));
  std::ranges::sort(placements, {}, &Placement::offset);

  DataSection data(file, cursor.position(), metadata.integer(kAlignmentKey, kDefaultAlignment));
  for (const Placement& placement : placements) {
    try {
      const bool is_new = contents.tensors.emplace(placement.name, data.map(placement)).second;
      if (!is_new) fail(Fault::kInvalidFile, "it is listed twice");
    } catch (const Error& error) {
      error.rethrow_in(text("tensor \"{:.100}\"", placement.name));
    }
  }
  file->drop_pages(file->bytes().first(cursor.position()));
  return metadata;
}

void read_other_parts(const std::string& path, int64_t count, Contents& contents) {
  const auto ending = [&](int64_t number) { return text("-{:05}-of-{:05}.gguf", number + 1, count); };
  if (contents.metadata.integer(kSplitNumber) != 0 || !path.ends_with(ending(0))) {
    fail(Fault::kInvalidFile, "this is one of {} parts; open the first, whose name must end in {}", count,
         ending(0));
  }
  const std::string stem = path.substr(0, path.size() - ending(0).size());
  for (int64_t number = 1; number < count; ++number) {
    const std::string part = stem + ending(number);
    try {
      const Metadata metadata = read_part(part, contents);
      if (metadata.integer(kSplitNumber) != number || metadata.integer(kSplitCount) != count) {
        fail(Fault::kInvalidFile, "it says that it is not part {} of {}", number + 1, count);
      }
    } catch (const Error& error) {
      error.rethrow_in(part);
    }
  }
  const int64_t promised = contents.metadata.integer(kSplitTensors);
  if (promised != std::ssize(contents.tensors)) {
    fail(Fault::kInvalidFile, "the parts should hold {} tensors, but hold {}", promised,
         contents.tensors.size());
  }
}

}  // namespace

Contents read(const std::string& path) {
  Contents contents;
  contents.metadata = read_part(path, contents);
  const int64_t count = contents.metadata.integer(kSplitCount, 1);
  if (count > 1) read_other_parts(path, count, contents);

  // These describe the files, not the model.
  for (const char* key : {kSplitNumber, kSplitCount, kSplitTensors, kAlignmentKey})
    contents.metadata.erase(key);
  return contents;
}

std::string read_architecture(const std::string& path) {
  constexpr const char* kKey = "general.architecture";
  const auto file = MappedFile::open(path);
  Cursor cursor(file->bytes());
  read_signature(cursor);
  cursor.number<uint64_t>();  // Of tensors.
  Metadata metadata;
  for (auto keys = cursor.number<uint64_t>(); keys > 0 && !metadata.has(kKey); --keys)
    read_key(cursor, metadata);
  return metadata.string(kKey, "");
}

}  // namespace doppio::gguf
