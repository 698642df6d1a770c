#include "quantize/importance.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "formats/gguf/layout.h"
#include "formats/gguf/reader.h"
#include "formats/gguf/writer.h"

namespace doppio::quantize {
namespace {

constexpr std::string_view kSumsEnding = ".in_sum2";
constexpr std::string_view kCountsEnding = ".counts";

// Experts' gates and ups have one input, and a file may hold them as one tensor or two.
std::string with_same_input(std::string name) {
  constexpr std::pair<std::string_view, std::string_view> kTwins[] = {{"ffn_gate_up_exps", "ffn_up_exps"},
                                                                      {"ffn_gate_exps", "ffn_gate_up_exps"},
                                                                      {"ffn_up_exps", "ffn_gate_up_exps"}};
  for (const auto& [own, other] : kTwins) {
    if (const size_t at = name.find(own); at != std::string::npos) return name.replace(at, own.size(), other);
  }
  return name;
}

}  // namespace

void MeasuredImportance::write(const std::string& path) const {
  gguf::Metadata keys;
  keys.set_string("general.type", "imatrix");
  keys.set_strings("imatrix.datasets", {"text"});  // llama.cpp needs a name. A path could be private.
  keys.set_integer("imatrix.chunk_count", chunks);
  keys.set_integer("imatrix.chunk_size", chunk_length);
  std::vector<gguf::Slot> slots;
  for (const auto& [name, inputs] : tensors) {
    const int64_t matrices = std::ssize(inputs.counts);
    slots.push_back(
        {text("{}{}", name, kSumsEnding), {matrices, std::ssize(inputs.sums) / matrices}, Encoding::kF32});
    slots.push_back({text("{}{}", name, kCountsEnding), {matrices, 1}, Encoding::kF32});
  }

  gguf::Writer writer(path, keys, slots);
  for (const auto& [name, inputs] : tensors) {
    for (const std::vector<double>* numbers : {&inputs.sums, &inputs.counts}) {
      const std::vector<float> floats(numbers->begin(), numbers->end());
      if (!std::ranges::all_of(floats, [](float number) { return std::isfinite(number); }))
        fail(Fault::kInvalidFile, "the inputs of {} are not finite", name);
      writer.append(std::as_bytes(std::span(floats)));
    }
  }
  writer.commit();
}

Importance::Importance(const std::string& path) {
  const auto file = MappedFile::open(path);
  if (characters_of(file->bytes()).starts_with(gguf::kMagic)) {
    read_gguf(path);
  } else {
    read_dat(file->bytes());
  }
  if (means_.empty()) fail(Fault::kInvalidFile, "this is not an importance matrix: it has no entries");
}

void Importance::read_gguf(const std::string& path) {
  const gguf::Contents contents = gguf::read(path);
  for (const auto& [key, sums] : contents.tensors) {
    if (!key.ends_with(kSumsEnding)) continue;
    const std::string name = key.substr(0, key.size() - kSumsEnding.size());
    const auto counts = contents.tensors.find(text("{}{}", name, kCountsEnding));
    if (counts == contents.tensors.end()) fail(Fault::kInvalidFile, "\"{:.100}\" has no counts", name);
    add(name, sums.to_float32().to_floats(), counts->second.to_float32().to_floats());
  }
}

// A count of entries. Each is a name's length, the name, a count of chunks, a count of numbers, and the means
// times the chunks. What follows them names the text.
void Importance::read_dat(Bytes bytes) {
  const auto take = [&](size_t count, size_t size_of_each) {
    if (count > bytes.size() / size_of_each)
      fail(Fault::kInvalidFile, "this is not an importance matrix, or it is truncated");
    return std::exchange(bytes, bytes.subspan(count * size_of_each)).first(count * size_of_each);
  };
  const auto number = [&] {
    uint32_t value = 0;
    std::memcpy(&value, take(1, sizeof value).data(), sizeof value);
    return value;
  };
  for (uint32_t entries = number(); entries > 0; --entries) {
    const std::string name(characters_of(take(number(), 1)));
    const auto chunks = static_cast<float>(std::max(number(), 1U));
    const Bytes stored = take(number(), sizeof(float));
    std::vector<float> sums(stored.size() / sizeof(float));
    std::ranges::copy(stored, std::as_writable_bytes(std::span(sums)).begin());
    add(name, std::move(sums), {chunks});
  }
}

// An expert that no token chose has equal columns.
void Importance::add(const std::string& name, std::vector<float> sums, const std::vector<float>& counts) {
  if (sums.empty() || sums.size() % counts.size() != 0)
    fail(Fault::kInvalidFile, "\"{:.100}\" has {} sums for {} matrices", name, sums.size(), counts.size());
  const size_t columns = sums.size() / counts.size();
  for (size_t index = 0; index < sums.size(); ++index) {
    const float count = counts[index / columns];
    const float mean = sums[index] = count == 0 ? 1 : sums[index] / count;
    if (!(mean >= 0 && std::isfinite(mean)))
      fail(Fault::kInvalidFile, "\"{:.100}\" has a mean square of {}", name, mean);
  }
  if (!means_.emplace(name, std::move(sums)).second)
    fail(Fault::kInvalidFile, "\"{:.100}\" is listed twice", name);
}

std::span<const float> Importance::of(const std::string& name, const Shape& shape) const {
  auto found = means_.find(name);
  if (found == means_.end()) found = means_.find(with_same_input(name));
  if (found == means_.end() || shape.size() < 2) return {};
  const int64_t columns = element_count(shape) / shape[shape.size() - 2];
  if (std::ssize(found->second) != columns) {
    reject("the importance matrix is another model's: it has {} columns for \"{}\", which has {}",
           found->second.size(), name, columns);
  }
  return found->second;
}

}  // namespace doppio::quantize
