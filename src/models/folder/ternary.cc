// BitNet's matrices, in GGUF's I2_S.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "models/folder/tensors.h"

namespace doppio::models {
namespace {

// The weights are scale (code - 1). Rows that I2_S cannot hold become float32.
EncodedTensor encode_ternary(const std::vector<uint8_t>& codes, const Shape& shape, float scale) {
  const int block = info_of(Encoding::kI2S).block_size;
  if (shape[1] % block != 0) {
    std::vector<float> numbers(codes.size());
    std::ranges::transform(codes, numbers.begin(),
                           [&](int code) { return scale * static_cast<float>(code - 1); });
    return encode_floats(numbers, shape);
  }
  const Tensor bytes = Tensor::allocate(DType::kUint8, {shape[0], row_bytes(Encoding::kI2S, shape[1])});
  auto* target = bytes.data<uint8_t>();
  const int quarter = block / 4;
  for (const uint8_t* code = codes.data(); code != codes.data() + codes.size(); code += block) {
    for (int index = 0; index < quarter; ++index) {
      *target++ = static_cast<uint8_t>(code[index] << 6 | code[index + quarter] << 4 |
                                       code[index + 2 * quarter] << 2 | code[index + 3 * quarter]);
    }
  }
  return {Encoding::kI2S, shape, bytes, scale};
}

}  // namespace

EncodedTensor unpack_ternary(const safetensors::Entry& packed, float scale) {
  const auto size = static_cast<size_t>(packed.bytes.size());
  const auto* bytes = packed.bytes.data<uint8_t>();
  std::vector<uint8_t> codes(4 * size);
  for (size_t quarter = 0; quarter < 4; ++quarter) {
    for (size_t index = 0; index < size; ++index)
      codes[quarter * size + index] = bytes[index] >> 2 * quarter & 3;
  }
  packed.bytes.drop_pages();
  return encode_ternary(codes, {4 * packed.shape[0], packed.shape[1]}, scale);
}

EncodedTensor round_to_ternary(const EncodedTensor& source) {
  constexpr double kSmallestScale = 1e-5;
  const std::vector<float> numbers = source.to_float32().to_floats();
  source.bytes.drop_pages();
  double sum = 0;
  for (const float number : numbers) sum += std::abs(number);
  const auto scale = static_cast<float>(std::max(sum / static_cast<double>(numbers.size()), kSmallestScale));

  std::vector<uint8_t> codes(numbers.size());
  std::ranges::transform(numbers, codes.begin(), [inverse = 1 / scale](float number) {
    return number * inverse > 0.5F ? 2 : number * inverse < -0.5F ? 0 : 1;
  });
  return encode_ternary(codes, source.shape, scale);
}

}  // namespace doppio::models
