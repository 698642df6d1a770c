#include "formats/safetensors.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/pending_file.h"
#include "formats/json.h"

namespace doppio::safetensors {
namespace {

constexpr const char* kSingleName = "model.safetensors";
constexpr const char* kIndexName = "model.safetensors.index.json";

DType dtype_named(std::string_view name) {
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"F64", DType::kFloat64},        {"F32", DType::kFloat32},
      {"F16", DType::kFloat16},        {"BF16", DType::kBfloat16},
      {"I64", DType::kInt64},          {"I32", DType::kInt32},
      {"I16", DType::kInt16},          {"I8", DType::kInt8},
      {"U64", DType::kUint64},         {"U32", DType::kUint32},
      {"U16", DType::kUint16},         {"U8", DType::kUint8},
      {"BOOL", DType::kBool},          {"F8_E4M3", DType::kFloat8E4m3fn},
      {"F8_E5M2", DType::kFloat8E5m2}, {"F8_E8M0", DType::kFloat8E8m0}};
  for (const auto& [known, dtype] : kTypes) {
    if (known == name) return dtype;
  }
  fail(Fault::kUnsupported, "the type \"{}\" is unknown", name);
}

Entry read_entry(const Json& description, const std::shared_ptr<const MappedFile>& file, uint64_t start) {
  const DType dtype = dtype_named(description.string("dtype"));
  if (!description.has("shape")) fail(Fault::kInvalidFile, "\"shape\" is missing");
  Shape shape;
  for (const Json& size : description.items("shape")) shape.push_back(size.as_integer("shape"));

  const auto offsets = description.items("data_offsets");
  if (offsets.size() != 2) fail(Fault::kInvalidFile, "\"data_offsets\" must be two integers");
  const int64_t begin = offsets[0].as_integer("data_offsets");
  const int64_t end = offsets[1].as_integer("data_offsets");
  const size_t size = byte_count(dtype, shape);
  if (begin < 0 || end < begin || static_cast<size_t>(end - begin) != size) {
    fail(Fault::kInvalidFile, "{} takes {} bytes, but its offsets are {} and {}", describe(dtype, shape),
         size, begin, end);
  }
  return {dtype, std::move(shape), Tensor::map(DType::kUint8, {end - begin}, file, start + begin)};
}

// The format demands that the tensors fill the rest of the file, with no gap or overlap.
void expect_tiling(const Entries& entries, Bytes data) {
  std::vector<std::pair<const std::byte*, const Entries::value_type*>> order;
  for (const auto& entry : entries) {
    if (entry.second.bytes.size() > 0) order.emplace_back(entry.second.bytes.bytes(), &entry);
  }
  std::sort(order.begin(), order.end());

  const std::byte* next = data.data();
  for (const auto& [begin, entry] : order) {
    if (begin != next) {
      fail(Fault::kInvalidFile, "tensor \"{}\" {}", entry->first,
           begin < next ? "overlaps another" : "follows a gap");
    }
    next += entry->second.bytes.size();
  }
  const ptrdiff_t extra = data.data() + data.size() - next;
  if (extra != 0) fail(Fault::kInvalidFile, "{} bytes follow the last tensor", extra);
}

Entries read_shard(const std::string& folder, const std::string& name, std::vector<std::string>& files) {
  try {
    return read_file(files.emplace_back(text("{}/{}", folder, name)));
  } catch (const Error& error) {
    error.rethrow_in(name);
  }
}

// From each file's name to the tensors that it must hold.
std::map<std::string, std::set<std::string>> read_index(const std::string& path) {
  try {
    const Json index = Json::read(path);
    std::map<std::string, std::set<std::string>> shards;
    for (const auto& [tensor, file] : index.members("weight_map")) {
      const std::string& name = file.as_string(tensor);
      if (name.find('/') != std::string::npos)
        fail(Fault::kInvalidFile, "\"{}\" is not in this folder", name);
      shards[name].insert(tensor);
    }
    if (shards.empty()) fail(Fault::kInvalidFile, "\"weight_map\" is missing or empty");
    return shards;
  } catch (const Error& error) {
    error.rethrow_in(kIndexName);
  }
}

std::string_view header_of(Bytes bytes) {
  uint64_t size = 0;
  if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
  if (bytes.size() < sizeof size || size > bytes.size() - sizeof size) {
    fail(Fault::kInvalidFile, "the file is truncated inside its header, or is not safetensors");
  }
  return characters_of(bytes.subspan(sizeof size, size));
}

}  // namespace

Metadata read_metadata(const std::string& path) {
  const Json header = Json::parse(header_of(MappedFile::open(path)->bytes()));
  Metadata metadata;
  for (const auto& [key, value] : header.members("__metadata__")) metadata[key] = value.as_string(key);
  return metadata;
}

void write_floats(const std::string& path, const Metadata& metadata,
                  const std::map<std::string, Shape>& shapes,
                  FunctionRef<Tensor(const std::string& name)> fetch) {
  std::string header = R"({"__metadata__":{)";
  for (const auto& [key, value] : metadata)
    header += text("{}{}:{}", header.ends_with('{') ? "" : ",", quote_json(key), quote_json(value));
  header += '}';
  size_t end = 0;
  for (const auto& [name, shape] : shapes) {
    const size_t begin = std::exchange(end, end + byte_count(DType::kFloat32, shape));
    header += text(R"(,{}:{{"dtype":"F32","shape":{},"data_offsets":[{},{}]}})", quote_json(name),
                   describe(shape), begin, end);
  }
  header += '}';
  const uint64_t size = round_up(std::ssize(header), sizeof(uint64_t));
  header.resize(size, ' ');

  PendingFile file(path);
  file.append(std::as_bytes(std::span(&size, 1)));
  file.append(bytes_of(header));
  for (const auto& [name, shape] : shapes) {
    const Tensor tensor = fetch(name);
    file.append({tensor.bytes(), tensor.byte_count()});
  }
  file.commit();
}

Entries read_file(const std::string& path) {
  const auto file = MappedFile::open(path);
  const Bytes bytes = file->bytes();
  const Json header = Json::parse(header_of(bytes));
  const uint64_t start = sizeof(uint64_t) + header_of(bytes).size();
  Entries entries;
  for (const auto& [name, description] : header.as_members("the header")) {
    if (name == "__metadata__") continue;
    try {
      const bool is_new = entries.emplace(name, read_entry(description, file, start)).second;
      if (!is_new) fail(Fault::kInvalidFile, "it is listed twice");
    } catch (const Error& error) {
      error.rethrow_in(text("tensor \"{}\"", name));
    }
  }
  expect_tiling(entries, bytes.subspan(start));
  return entries;
}

Entries read_folder(const std::string& folder, std::vector<std::string>& files) {
  const auto has = [&](const char* name) { return access(text("{}/{}", folder, name).c_str(), F_OK) == 0; };
  if (has(kSingleName)) return read_shard(folder, kSingleName, files);
  if (!has(kIndexName)) fail(Fault::kIo, "there is neither {} nor {}", kSingleName, kIndexName);

  Entries entries;
  for (const auto& [name, tensors] : read_index(files.emplace_back(text("{}/{}", folder, kIndexName)))) {
    Entries part = read_shard(folder, name, files);
    for (const std::string& tensor : tensors) {
      if (!part.contains(tensor)) fail(Fault::kInvalidFile, "{}: tensor \"{}\" is missing", name, tensor);
    }
    entries.merge(part);
    if (!part.empty()) {
      fail(Fault::kInvalidFile, "{}: tensor \"{}\" is in another file too", name, part.begin()->first);
    }
  }
  return entries;
}

}  // namespace doppio::safetensors
