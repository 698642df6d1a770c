#include "llm/dimensions.h"

#include <cmath>

#include "core/error.h"

namespace doppio::llm {
namespace {

// Kernels give every code whole bits and every sub-scale a byte, and may pad rows. Allocators round up too.
uint64_t packed_bytes_of(const EncodedTensor& tensor) {
  constexpr int64_t kRowMultiple = 128;
  const EncodingInfo& info = info_of(tensor.encoding);
  const int64_t terms = (2 + info.sub_scale_count()) * (info.has_minimum ? 2 : 1);
  const int64_t block_bytes =
      info.is_float() ? info.block_bytes : info.planes * (terms + info.block_size * info.bits / 8);
  const int64_t blocks =
      tensor.bytes.shape()[0] * ceil_div(round_up(tensor.shape.back(), kRowMultiple), info.block_size);
  return blocks * block_bytes + blocks * block_bytes / 16;
}

}  // namespace

int64_t Settings::size(std::string_view key) const {
  constexpr int64_t kLargest = int64_t{1} << 24;
  const int64_t value = metadata_.integer(full(key));
  if (value < 1 || value > kLargest) {
    fail(Fault::kInvalidFile, "{} must be from 1 to {}, but is {}", full(key), kLargest, value);
  }
  return value;
}

float Settings::real(std::string_view key) const {
  constexpr double kLargest = 1e30;
  const double value = metadata_.real(full(key));
  if (!(value >= 0 && value <= kLargest)) fail(Fault::kInvalidFile, "{} cannot be {}", full(key), value);
  return static_cast<float>(value);
}

std::vector<bool> Settings::layer_pattern(std::string_view key, int64_t layers, int64_t period) const {
  if (has(key) && metadata_.is_array(full(key))) {
    const Integers listed = metadata_.integers(full(key));
    if (std::ssize(listed) != layers) {
      fail(Fault::kInvalidFile, "{} has {} entries for {} layers", full(key), listed.size(), layers);
    }
    return {listed.begin(), listed.end()};
  }
  period = metadata_.integer(full(key), period);
  std::vector<bool> chosen(layers);
  for (int64_t layer = 0; layer < layers; ++layer) chosen[layer] = period <= 0 || (layer + 1) % period != 0;
  return chosen;
}

Dimensions Dimensions::read(const Checkpoint& checkpoint) {
  const Settings settings(checkpoint);
  const auto embedding = checkpoint.tensors.find("token_embd.weight");
  if (embedding == checkpoint.tensors.end() || embedding->second.shape.size() != 2 ||
      embedding->second.shape[0] < 1) {
    fail(Fault::kInvalidFile, "it has no matrix token_embd.weight");
  }

  const int64_t width = settings.size("embedding_length");
  const int64_t heads = settings.size("attention.head_count");
  const int64_t context = settings.size("context_length");
  const bool has_two_ranges = checkpoint.tensors.contains("rope_factors_long.weight");
  Dimensions sizes{settings.size("block_count"),
                   width,
                   settings.size("feed_forward_length"),
                   heads,
                   settings.size("attention.head_count_kv", heads),
                   settings.size("attention.key_length", std::max<int64_t>(width / heads, 1)),
                   embedding->second.shape[0],
                   context,
                   has_two_ranges ? settings.size("rope.scaling.original_context_length") : context};
  if (sizes.layers > std::ssize(checkpoint.tensors)) {
    fail(Fault::kInvalidFile, "it has {} tensors for {} layers", checkpoint.tensors.size(), sizes.layers);
  }
  if (settings.size("attention.value_length", sizes.head_depth) != sizes.head_depth) {
    fail(Fault::kUnsupported, "keys and values of different lengths are not supported");
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    sizes.parameter_count += element_count(tensor.shape);
    sizes.weight_bytes += tensor.bytes.byte_count();
    sizes.packed_bytes += packed_bytes_of(tensor);
  }
  return sizes;
}

}  // namespace doppio::llm
